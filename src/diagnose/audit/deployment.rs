//! Where the tree under audit will run: its mount point, the site, and what activation sets.

use std::path::Path;

use serde_json::Value;

use super::paths::strip_dir;
use crate::context::host::processor::is_native;
use crate::model::declaration::Declaration;
use crate::model::manifest::Site;
use crate::model::probe::{Installation, Probe};
use crate::model::runtime::{Provider, RuntimeKind, is_system_prefix};
use crate::model::site_library::is_named_after;

/// What the audit may look at outside the tree.
#[derive(Clone, Copy, PartialEq)]
pub enum Visibility {
    /// Everything, since the target is this machine.
    ThisMachine,
    /// The site's prefixes if they exist on this machine, and otherwise the probe. For a target
    /// with another processor, it is only the probe.
    Site,
    /// Nothing, so that the findings are the same on every machine.
    Nothing,
}

/// The surroundings in which a tree's programs will start.
#[derive(Clone)]
pub struct Deployment {
    /// An absolute path with no final slash. It is empty for a whole root file system.
    pub mount: String,
    /// Whether the tree is meant to work at any mount point.
    pub relocatable: bool,
    pub site: Site,
    pub visibility: Visibility,
    /// The libraries of `[site.NAME]` that this machine has.
    pub installed: Vec<Installation>,
    /// The entries of `LD_LIBRARY_PATH`.
    pub library_path: Vec<String>,
    /// The entries of `LD_PRELOAD`.
    pub preload: Vec<String>,
    /// The declared imports: modules that must import without an error.
    pub imports: Vec<String>,
}

/// A ROCm, CUDA, MPI or other library that the site provides.
pub struct SiteRuntime {
    pub declared: Declaration,
    /// The declared prefix, or else the one where it was found.
    pub prefix: Option<String>,
    /// Whether it exists on this machine, and the audit may look at it.
    pub is_local: bool,
    /// What its environment modules add to the search path.
    pub module_dirs: Vec<String>,
    /// For a library of `[site.NAME]`, the paths of the shared libraries in its directories.
    pub libraries: Vec<String>,
    /// Whether it may have libraries that neither this machine nor the probe shows.
    pub has_unseen_libraries: bool,
}

impl SiteRuntime {
    /// The directories and files that count as the site's on its account.
    pub fn paths(&self) -> Vec<&String> {
        let mut paths = Vec::from_iter(&self.prefix);
        if self.is_library() {
            paths.retain(|prefix| !is_system_prefix(Path::new(prefix)));
            // Its files may be links into another tree, as those of a Spack view are.
            paths.extend(self.module_dirs.iter().chain(&self.libraries));
        }
        paths
    }

    pub fn is_library(&self) -> bool {
        self.declared.kind == RuntimeKind::Library
    }

    /// Those of its `libraries` that are named after it, since a prefix may be shared. A plugin's
    /// files have another name, so all count if none is.
    pub fn own_libraries(&self) -> Vec<&String> {
        let mut own = Vec::from_iter(&self.libraries);
        let is_named = |path: &&String| is_named_after(&self.declared.name, path);
        if own.iter().any(is_named) {
            own.retain(is_named);
        }
        own
    }
}

impl Deployment {
    pub fn new(mount: &str, site: Site, visibility: Visibility) -> Self {
        Self {
            mount: mount.trim_end_matches('/').to_owned(),
            relocatable: false,
            site,
            visibility,
            installed: Vec::new(),
            library_path: Vec::new(),
            preload: Vec::new(),
            imports: Vec::new(),
        }
    }

    /// The site file's probe, if the audit may use it.
    pub fn probe(&self) -> Option<&Probe> {
        match self.visibility {
            Visibility::Site => self.site.probe.as_ref(),
            Visibility::ThisMachine | Visibility::Nothing => None,
        }
    }

    /// Whether this machine's files say anything of the target. A cluster's nodes of another
    /// processor have other files, often under the same paths.
    pub fn may_read_this_machine(&self) -> bool {
        match self.visibility {
            Visibility::ThisMachine => true,
            Visibility::Site => is_native(self.site.target.arch),
            Visibility::Nothing => false,
        }
    }

    /// Starts from this shell's `LD_LIBRARY_PATH` if the target is this machine.
    pub fn inherit_library_path(&mut self) {
        if self.visibility == Visibility::ThisMachine {
            self.library_path = list_variable("LD_LIBRARY_PATH", &[':', ';']);
        }
    }

    /// Guesses the variables for a tree that does not say what its users set. They are those of
    /// this shell if the target is this machine, and what the site's runtimes need.
    pub fn guess_activation(&mut self) {
        self.inherit_library_path();
        if self.visibility == Visibility::ThisMachine {
            self.preload = list_variable("LD_PRELOAD", &[':', ' ']);
        }

        for runtime in self.site_runtimes() {
            let Some(prefix) = runtime.prefix else {
                continue;
            };
            for dir in self.library_dirs(runtime.declared.kind) {
                self.library_path.push(format!("{prefix}/{dir}"));
            }
        }

        if let Some(mpi) = &self.site.mpi {
            self.preload.extend(mpi.gtl_library(&self.site.target));
        }
    }

    /// The directories of a runtime's libraries, relative to its prefix.
    fn library_dirs(&self, kind: RuntimeKind) -> &'static [&'static str] {
        if let RuntimeKind::Gpu(vendor) = kind
            && let Some(runtime) = self.site.runtimes.get(vendor)
        {
            (vendor.info().library_dirs)(runtime.version)
        } else if kind == RuntimeKind::Library {
            // Its `module_dirs` have them.
            &[]
        } else {
            &["lib"]
        }
    }

    /// Takes the variables from the default view of a uenv's `env.json`.
    pub fn activate(&mut self, uenv: &Value) {
        let default_view = uenv["default-view"].as_str();
        let Some(view) = default_view.and_then(|name| uenv["views"].get(name)) else {
            return;
        };
        let values = &view["env"]["values"];
        let recorded_mount = uenv["mount"].as_str().unwrap_or(&self.mount);
        let entries = |value: &Value| remounted_entries(value, recorded_mount, &self.mount);

        let variables = [
            ("LD_LIBRARY_PATH", &mut self.library_path),
            ("LD_PRELOAD", &mut self.preload),
        ];
        for (name, list) in variables {
            for step in values["list"][name].as_array().into_iter().flatten() {
                let new = entries(&step["value"]);
                match step["op"].as_str() {
                    Some("prepend") => {
                        list.splice(..0, new);
                    }
                    Some("append") => list.extend(new),
                    _ => *list = new,
                }
            }
            if let Some(value) = values["scalar"].get(name) {
                *list = entries(value);
            }
        }
    }

    /// Whether `kind` is a GPU runtime that is declared. Such a runtime has all its libraries in
    /// one place, unlike an MPI, so a copy from anywhere else belongs to another release.
    pub fn declares_gpu_runtime(&self, kind: RuntimeKind) -> bool {
        matches!(kind, RuntimeKind::Gpu(vendor) if self.site.runtimes.get(vendor).is_some())
    }

    /// The declared runtimes that come from the site rather than from the image.
    pub fn site_runtimes(&self) -> Vec<SiteRuntime> {
        let declared = self.site.declarations().into_iter();
        declared
            .filter(|declared| declared.supply.from == Provider::Site)
            .map(|declared| match declared.kind {
                RuntimeKind::Library => self.locate_library(declared),
                RuntimeKind::Gpu(_) | RuntimeKind::Mpi => self.locate(declared),
            })
            .collect()
    }

    fn probed(&self, declared: &Declaration) -> Option<&Installation> {
        declared.find_in(&self.probe()?.runtimes)
    }

    /// Looks for a declared runtime on this machine and in the probe.
    fn locate(&self, declared: Declaration) -> SiteRuntime {
        let probed = self.probed(&declared);
        let exists = |prefix: &String| Path::new(prefix).is_dir();
        let is_local = self.may_read_this_machine() && declared.prefix.as_ref().is_some_and(exists);
        let uses_modules = !declared.supply.modules.is_empty() || declared.supply.prefix.is_none();
        let module_dirs = match probed {
            Some(found) if uses_modules => found.library_dirs.clone(),
            _ => Vec::new(),
        };

        let probed_prefix = probed.map(|found| found.prefix.clone());
        SiteRuntime {
            prefix: declared.prefix.clone().or(probed_prefix),
            declared,
            is_local,
            module_dirs,
            libraries: Vec::new(),
            has_unseen_libraries: probed.is_none() && (uses_modules || !is_local),
        }
    }

    /// Unlike a runtime's, a library's modules have been loaded here, so all of it is seen or none.
    fn locate_library(&self, declared: Declaration) -> SiteRuntime {
        let local = declared.find_in(&self.installed);
        let local = local.filter(|_| self.visibility != Visibility::Nothing);
        let found = local.or(self.probed(&declared));
        SiteRuntime {
            prefix: found
                .map(|it| &it.prefix)
                .or(declared.prefix.as_ref())
                .cloned(),
            declared,
            is_local: local.is_some(),
            module_dirs: found.map(|it| it.library_dirs.clone()).unwrap_or_default(),
            libraries: found.map(|it| it.libraries.clone()).unwrap_or_default(),
            has_unseen_libraries: found.is_none(),
        }
    }
}

fn list_variable(name: &str, separators: &[char]) -> Vec<String> {
    std::env::var(name)
        .unwrap_or_default()
        .split(separators)
        .filter(|entry| !entry.is_empty())
        .map(str::to_owned)
        .collect()
}

/// The paths in a value of `env.json`, which is a string or a list of strings. Those below
/// `old_mount` are moved to `new_mount`.
fn remounted_entries(value: &Value, old_mount: &str, new_mount: &str) -> Vec<String> {
    let items = match value {
        Value::Array(items) => items.as_slice(),
        single => std::slice::from_ref(single),
    };
    items
        .iter()
        .filter_map(Value::as_str)
        .flat_map(|text| text.split(':'))
        .map(|entry| match strip_dir(entry, old_mount) {
            Some(rest) => format!("{new_mount}/{rest}"),
            None => entry.to_owned(),
        })
        .collect()
}
