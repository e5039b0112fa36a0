//! Reads what a source project's own files say about the project and how to build it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::patch;
use crate::base::temp::ScratchDir;
use crate::base::text::some_of;
use crate::base::{Error, Result, fs};
use crate::context::Context;
use crate::context::project::links::remove_outside_links;
use crate::model::package::{Metadata, requirement};
use crate::model::report::Reporter;
use crate::model::{Manifest, PackageName};

/// What a project with no `[build-system]` is built with.
const LEGACY_REQUIRES: &str = "setuptools>=40.8.0";
const LEGACY_BACKEND: &str = "setuptools.build_meta:__legacy__";

/// What follows `from` or `import` at the start of a statement.
static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)(?:^|[;:])[ \t]*(?:from +(\w+)[\w.]* +import|import +([\w., ]+))")
        .expect("a valid pattern")
});

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Pyproject {
    build_system: Option<BuildSystem>,
    project: Option<ProjectTable>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct BuildSystem {
    requires: Vec<String>,
    build_backend: Option<String>,
    backend_path: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct ProjectTable {
    name: String,
    version: Option<String>,
    requires_python: Option<String>,
    dependencies: Vec<String>,
    optional_dependencies: BTreeMap<String, Vec<String>>,
    /// The keys whose values only the backend knows.
    dynamic: Vec<String>,
}

/// A disposable copy of a project's source. Its backend may write there.
pub struct SourceProject {
    pub scratch: ScratchDir,
    /// The top of the source.
    pub root: PathBuf,
    /// The directory in it that holds the project.
    pub dir: PathBuf,
    /// Whether the manifest steers its build, which may then differ from that of its authors.
    has_settings: bool,
    pyproject: Pyproject,
    removed_links: Vec<String>,
}

impl SourceProject {
    /// A patched copy of the source of the package `name`. `unpack` puts the source in a new
    /// directory, and returns its root.
    pub fn open(
        context: &Context,
        manifest: &Manifest,
        name: &PackageName,
        unpack: impl FnOnce(&Path) -> Result<PathBuf>,
    ) -> Result<Self> {
        let scratch = context.local.scratch()?;
        let root = unpack(&scratch.join("source"))?;
        // A commit or an archive's hash does not cover what such links lead to.
        let removed_links = remove_outside_links(&root)?;
        let subdirectory = manifest
            .pypi
            .get(name)
            .and_then(|entry| entry.subdirectory.as_ref());
        let dir = subdirectory.map_or(root.clone(), |inside| root.join(inside));

        let settings = manifest.build_settings.get(name);
        for file in settings.iter().flat_map(|settings| &settings.patches) {
            let applied = patch::apply(&file.value, &[&root, &dir], &scratch);
            applied.map_err(|error| error.at(&file.span))?;
        }

        let pyproject = match fs::read_optional(&dir.join("pyproject.toml"))? {
            Some(text) => toml::from_str(&text).map_err(|cause| {
                let message = format!("its `pyproject.toml` is not valid: {}", cause.message());
                // The cause is not kept, since it quotes the line, which may hold a secret.
                Error::refused(message).hint("fix that file, or use another release")
            })?,
            None if dir.join("setup.py").exists() => Pyproject::default(),
            None => {
                let message = "it has neither `pyproject.toml` nor `setup.py`";
                return Err(Error::usage(message).hint(
                    "check the source; `subdirectory` names a project that is not at its root",
                ));
            }
        };
        Ok(Self {
            scratch,
            root,
            dir,
            has_settings: settings.is_some(),
            pyproject,
            removed_links,
        })
    }

    /// Names the links that were removed, in case the backend of `package` misses them.
    pub fn warn_of_links(&self, package: &str, report: &dyn Reporter) {
        if !self.removed_links.is_empty() {
            let links = some_of(&self.removed_links);
            report.warn(&format!(
                "the source of `{package}` has links that lead outside it, which are left out: \
                 {links}; if it needs them, give an unpacked copy as its `path`"
            ));
        }
    }

    /// What must be installed before the backend can be asked anything.
    pub fn build_requires(&self) -> Vec<String> {
        match &self.pyproject.build_system {
            Some(system) => system.requires.clone(),
            None => vec![LEGACY_REQUIRES.to_owned()],
        }
    }

    /// The one of those that is for the package `name`.
    pub fn build_requirement_on(&self, name: &PackageName) -> Option<String> {
        let mut lines = self.build_requires().into_iter();
        lines.find(|line| requirement(line).is_ok_and(|parsed| name.is(parsed.name.as_ref())))
    }

    /// A file that cannot be read counts as empty, since the backend will say what is wrong.
    fn text_of(&self, name: &str) -> String {
        let bytes = fs::read_optional_bytes(&self.dir.join(name)).ok().flatten();
        String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
    }

    /// The top-level modules that `setup.py` imports from outside the source, as packages' names.
    pub fn setup_imports(&self) -> BTreeSet<PackageName> {
        let is_own = |module: &str| {
            let path = self.dir.join(module);
            path.join("__init__.py").exists() || path.with_extension("py").exists()
        };
        let mut names = BTreeSet::new();
        for statement in IMPORT.captures_iter(&self.text_of("setup.py")) {
            let (_, [modules]) = statement.extract();
            let modules = modules
                .split(',')
                .filter_map(|one| one.trim().split(['.', ' ']).next());
            names.extend(
                modules
                    .filter(|module| !is_own(module))
                    .map(PackageName::new),
            );
        }
        names
    }

    pub fn setup_mentions(&self, word: &str) -> bool {
        self.text_of("setup.py").contains(word)
    }

    /// The backend as `module` or `module:object`.
    pub fn backend(&self) -> &str {
        let system = self.pyproject.build_system.as_ref();
        let stated = system.and_then(|system| system.build_backend.as_deref());
        stated.unwrap_or(LEGACY_BACKEND)
    }

    /// The directories to import the backend from, if it is part of the source.
    pub fn backend_path(&self) -> &[String] {
        match &self.pyproject.build_system {
            Some(system) => &system.backend_path,
            None => &[],
        }
    }

    /// The metadata that the project had where its sdist was made.
    pub fn packaged_metadata(&self) -> Option<Metadata> {
        Metadata::parse(&self.text_of("PKG-INFO"))
    }

    /// The metadata, if it holds for any build. `index_version` is that of an sdist from an index.
    pub fn static_metadata(&self, index_version: Option<&str>) -> Option<Metadata> {
        let may_trust_sdist = index_version.is_some() && !self.has_settings;
        let stated = self.stated_metadata(index_version);
        stated.or_else(|| {
            self.packaged_metadata()
                .filter(|_| may_trust_sdist && self.is_packaged_for_good())
        })
    }

    /// Since version 2.2 of the format, `PKG-INFO` marks the fields that a build may change.
    fn is_packaged_for_good(&self) -> bool {
        let text = self.text_of("PKG-INFO").to_lowercase();
        let mut headers = text.lines().take_while(|line| !line.is_empty());
        headers.all(|line| match line.split_once(": ") {
            Some(("metadata-version", version)) => version >= "2.2",
            Some(("dynamic", field)) => !field.starts_with("requires"),
            _ => true,
        })
    }

    /// The metadata, if `pyproject.toml` states all of it.
    fn stated_metadata(&self, known_version: Option<&str>) -> Option<Metadata> {
        let project = self.pyproject.project.as_ref()?;
        let affects_solve =
            |key: &String| key.ends_with("dependencies") || key == "requires-python";
        if project.dynamic.iter().any(affects_solve) {
            return None;
        }

        let mut requires = project.dependencies.clone();
        for (extra, requirements) in &project.optional_dependencies {
            requires.extend(requirements.iter().map(|line| only_for_extra(line, extra)));
        }
        Some(Metadata {
            name: PackageName::new(&project.name),
            version: project.version.as_deref().or(known_version)?.to_owned(),
            requires_python: project.requires_python.clone(),
            requires,
            extras: project.optional_dependencies.keys().cloned().collect(),
        })
    }
}

/// Adds the marker with which a wheel's metadata ties a requirement to an extra.
fn only_for_extra(requirement: &str, extra: &str) -> String {
    match requirement.split_once(';') {
        Some((requirement, marker)) => format!("{requirement} ; ({marker}) and extra == '{extra}'"),
        None => format!("{requirement} ; extra == '{extra}'"),
    }
}
