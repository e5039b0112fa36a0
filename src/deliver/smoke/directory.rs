//! Describes a venv or a conda prefix, so that it can be tested as an image is.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::frameworks::{self, Contents};
use super::process::{Setting, TestProcess};
use super::stack::Stack;
use crate::base::process::{output_tail, path_variable};
use crate::base::wildcard::matches_wildcard;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::model::finding::Allow;
use crate::model::frameworks::Framework;
use crate::model::manifest::{Site, Smoke};
use crate::model::site_library::SiteLibraries;
use crate::model::vendor::Vendor;

/// A venv may also use its base's packages, so only its Python knows where they all are. The list
/// is the last line, since a `.pth` file may print.
const PRINT_SEARCH_PATH: &str = "import json, sys; print(); print(json.dumps(sys.path))";

/// A venv or a conda prefix, with what the user has said of it.
pub struct Directory<'a> {
    root: &'a Path,
    search_path: Vec<PathBuf>,
    site: &'a Site,
    allow: &'a Allow,
    imports: &'a [String],
}

impl<'a> Directory<'a> {
    /// Starts the Python in `root` once.
    pub fn open(
        context: &Context,
        root: &'a Path,
        site: &'a Site,
        allow: &'a Allow,
        imports: &'a [String],
    ) -> Result<Self> {
        let python = root.join("bin/python");
        let line: [OsString; 3] = [python.clone().into(), "-c".into(), PRINT_SEARCH_PATH.into()];
        let output = TestProcess::new(context, root, Setting::Directory)?.capture(&line)?;
        let printed = String::from_utf8_lossy(&output.stdout);
        let Ok(search_path) = serde_json::from_str(printed.lines().last().unwrap_or_default())
        else {
            let message = format!(
                "`{}` does not start:\n{}",
                python.display(),
                output_tail(&output)
            );
            return Err(Error::refused(message)
                .hint("load the modules that it was made with, or make it again"));
        };
        Ok(Self {
            root,
            search_path,
            site,
            allow,
            imports,
        })
    }

    pub fn stack(&self) -> Stack {
        let declared = Stack {
            target: self.site.target.clone(),
            runtimes: self.site.runtimes.clone(),
            mpi: self.site.mpi.clone(),
            // A directory gets the site's libraries from the user's shell, and not from modules.
            libraries: SiteLibraries::new(),
            smoke: Smoke {
                imports: self.imports.to_vec(),
                tests: Vec::new(),
            },
            frameworks: Vec::new(),
            has_own_hiprtc: false,
        };
        let mut stack = declared.with_contents(self);
        for one in &mut stack.frameworks {
            one.is_bystander &= !self.is_imported(one.framework());
        }
        stack
    }

    fn is_imported(&self, framework: &Framework) -> bool {
        let mut packages = self.imports.iter().map(|module| module.split('.').next());
        packages.any(|package| package == Some(&framework.module))
    }

    /// Whether an installed package requires the framework, other than for an extra.
    fn is_dependency(&self, framework: &Framework) -> bool {
        let requires_it = |line: &str| {
            let requirement = line.strip_prefix("Requires-Dist: ").unwrap_or_default();
            let mut words = requirement.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c));
            words
                .next()
                .is_some_and(|name| framework.smoke.has_package(name))
                && !words.any(|word| word == "extra")
        };
        let dirs = self
            .search_path
            .iter()
            .filter_map(|dir| dir.read_dir().ok());
        dirs.flatten()
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.extension() == Some("dist-info".as_ref()))
            .filter_map(|path| std::fs::read_to_string(path.join("METADATA")).ok())
            .any(|metadata| metadata.lines().any(requires_it))
    }

    /// The titles of the frameworks that would be tested on some GPU.
    pub fn framework_titles(&self) -> Vec<&'static str> {
        let is_for_gpu = |framework: &Framework| {
            let backends = framework.smoke.backends.iter();
            let mut files = backends
                .filter(|backend| backend.needs_toolkit.is_none())
                .flat_map(|backend| &backend.files);
            !framework.smoke.gpu_optional || files.any(|pattern| self.has(pattern))
        };
        frameworks::installed(self)
            .filter(|(_, framework)| is_for_gpu(framework))
            .map(|(_, framework)| framework.title.as_str())
            .collect()
    }
}

impl Contents for Directory<'_> {
    fn has(&self, pattern: &str) -> bool {
        let Some(rest) = pattern.strip_prefix("{site-packages}/") else {
            return has_match(self.root, pattern);
        };
        // The relative entry is the working directory, which a job will not share with this one.
        let mut dirs = self.search_path.iter().filter(|dir| dir.is_absolute());
        dirs.any(|dir| has_match(dir, rest))
    }

    fn has_runtime(&self, vendor: Vendor) -> bool {
        let mut variables = vendor.info().home_variables.iter();
        self.site.runtimes.get(vendor).is_some()
            || variables.any(|name| path_variable(name).is_some())
    }

    fn imports(&self) -> &[String] {
        self.imports
    }

    /// Installers do not record that reliably, but what nothing depends on must have been asked for.
    fn is_requested(&self, framework: &Framework) -> bool {
        self.is_imported(framework) || !self.is_dependency(framework)
    }

    fn was_let_through(&self, _framework: &Framework) -> bool {
        false
    }

    fn allow(&self) -> &Allow {
        self.allow
    }
}

/// Whether a path below `dir` matches the pattern, one component at a time.
fn has_match(dir: &Path, pattern: &str) -> bool {
    let (first, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
    let goes_on = |path: &Path| {
        if rest.is_empty() {
            path.exists()
        } else {
            has_match(path, rest)
        }
    };
    if !first.contains('*') {
        return goes_on(&dir.join(first));
    }
    let mut entries = dir.read_dir().into_iter().flatten().flatten();
    entries.any(|entry| {
        matches_wildcard(first, &entry.file_name().to_string_lossy()) && goes_on(&entry.path())
    })
}
