//! Where the tree under audit will run: its mount point, the machine, and what activation sets.

use std::path::Path;

use serde_json::Value;

use crate::model::manifest::Site;
use crate::model::probe::Installation;
use crate::model::runtime::RuntimeKind;
use crate::model::runtime::{Provider, Supply};

/// What may be seen of the machine outside the tree.
#[derive(Clone, Copy, PartialEq)]
pub enum Visibility {
    /// The target is this machine.
    ThisMachine,
    /// The site's prefixes if they are here, else the probe.
    Site,
    /// Nothing, so that the findings are the same on every machine.
    Nothing,
}

#[derive(Clone)]
pub struct Deployment {
    /// An absolute path with no final slash, so empty for a whole root file system.
    pub mount: String,
    /// The tree is meant to work at any mount point.
    pub relocatable: bool,
    pub site: Site,
    pub visibility: Visibility,
    /// `LD_LIBRARY_PATH` and `LD_PRELOAD`.
    pub library_path: Vec<String>,
    pub preload: Vec<String>,
    /// The modules that must import.
    pub imports: Vec<String>,
}

/// A runtime that the site provides.
pub struct SiteRuntime {
    pub kind: RuntimeKind,
    pub prefix: Option<String>,
    pub is_here: bool,
    /// What its modules add to the search path, as the probe found it.
    pub module_folders: Vec<String>,
    /// Some of its libraries may be where nothing here can look.
    pub is_unseen: bool,
}

impl Deployment {
    pub fn new(mount: &str, site: Site, visibility: Visibility) -> Self {
        let mount = mount.trim_end_matches('/').to_owned();
        Self {
            mount,
            relocatable: false,
            site,
            visibility,
            library_path: Vec::new(),
            preload: Vec::new(),
            imports: Vec::new(),
        }
    }

    /// For a tree that does not say what its users set: this shell's variables, or the site's runtimes.
    pub fn activate_by_hand(&mut self) {
        if self.visibility == Visibility::ThisMachine {
            let list = |name, separators: &[char]| -> Vec<String> {
                let value = std::env::var(name).unwrap_or_default();
                value
                    .split(separators)
                    .filter(|item| !item.is_empty())
                    .map(str::to_owned)
                    .collect()
            };
            (self.library_path, self.preload) = (
                list("LD_LIBRARY_PATH", &[':', ';']),
                list("LD_PRELOAD", &[':', ' ']),
            );
        }
        for SiteRuntime { kind, prefix, .. } in self.site_runtimes() {
            let folders = if let RuntimeKind::Gpu(vendor) = kind
                && let Some(runtime) = self.site.runtimes.get(vendor)
            {
                (vendor.info().library_dirs)(runtime.version)
            } else {
                &["lib"]
            };
            self.library_path.extend(
                folders
                    .iter()
                    .filter_map(|folder| Some(format!("{}/{folder}", prefix.as_ref()?))),
            );
        }
        self.preload.extend(
            self.site
                .mpi
                .as_ref()
                .and_then(|mpi| mpi.gtl_library(&self.site.target)),
        );
    }

    /// Takes the variables from the default view of a uenv `env.json`.
    pub fn activate(&mut self, uenv: &Value) {
        let views = uenv["views"].as_object();
        let view = views.and_then(|views| views.get(uenv["default-view"].as_str()?));
        let Some(values) = view.map(|view| &view["env"]["values"]) else {
            return;
        };
        let old_mount = uenv["mount"].as_str().unwrap_or(&self.mount).to_owned();
        for (name, list) in [
            ("LD_LIBRARY_PATH", &mut self.library_path),
            ("LD_PRELOAD", &mut self.preload),
        ] {
            let items = |value: &Value| -> Vec<String> {
                let texts = value
                    .as_array()
                    .map_or(std::slice::from_ref(value), Vec::as_slice);
                let items = texts
                    .iter()
                    .filter_map(Value::as_str)
                    .flat_map(|text| text.split(':'));
                let moved = |item: &str| {
                    super::world::below(item, &old_mount)
                        .map(|rest| format!("{}/{rest}", self.mount))
                };
                items
                    .map(|item| moved(item).unwrap_or_else(|| item.to_owned()))
                    .collect()
            };
            for step in values["list"][name].as_array().into_iter().flatten() {
                match step["op"].as_str() {
                    Some("prepend") => drop(list.splice(..0, items(&step["value"]))),
                    Some("append") => list.extend(items(&step["value"])),
                    _ => *list = items(&step["value"]),
                }
            }
            if let Some(value) = values["scalar"].get(name) {
                *list = items(value);
            }
        }
    }

    /// Unlike an MPI, which is spread over the system, ROCm and CUDA each have all their libraries in one place.
    pub fn declares_gpu_runtime(&self, kind: RuntimeKind) -> bool {
        matches!(kind, RuntimeKind::Gpu(vendor) if self.site.runtimes.get(vendor).is_some())
    }

    pub fn site_runtimes(&self) -> Vec<SiteRuntime> {
        let site = &self.site;
        let mut all = Vec::new();
        for (vendor, runtime) in site.runtimes.iter() {
            let kind = RuntimeKind::Gpu(vendor);
            let version = Some(runtime.version.to_string());
            all.extend(self.provided_by(
                kind,
                kind.section(),
                version,
                runtime.supply.prefix.clone(),
                &runtime.supply,
            ));
        }
        all.extend(site.mpi.as_ref().and_then(|mpi| {
            self.provided_by(
                RuntimeKind::Mpi,
                &mpi.name.to_string(),
                mpi.version.clone(),
                mpi.site_prefix(),
                &mpi.supply,
            )
        }));
        all
    }

    fn provided_by(
        &self,
        kind: RuntimeKind,
        name: &str,
        version: Option<String>,
        prefix: Option<String>,
        supply: &Supply,
    ) -> Option<SiteRuntime> {
        if supply.from != Provider::Site {
            return None;
        }
        let is_it = |found: &&Installation| match (&prefix, &version, &found.version) {
            (Some(prefix), ..) => found.prefix == *prefix,
            (None, Some(wanted), Some(own)) => {
                found.name == name && format!("{own}.").starts_with(&format!("{wanted}."))
            }
            (None, wanted, _) => found.name == name && wanted.is_none(),
        };
        let probe = self
            .site
            .probe
            .as_ref()
            .filter(|_| self.visibility == Visibility::Site);
        let probed = probe.and_then(|probe| probe.runtimes.iter().find(is_it));
        let is_here = self.visibility != Visibility::Nothing
            && prefix
                .as_ref()
                .is_some_and(|prefix| Path::new(prefix).is_dir());
        let prefix = prefix.clone().or(probed.map(|found| found.prefix.clone()));
        let by_modules = !supply.modules.is_empty() || supply.prefix.is_none();
        Some(SiteRuntime {
            kind,
            is_here,
            module_folders: probed
                .filter(|_| by_modules)
                .map(|found| found.folders.clone())
                .unwrap_or_default(),
            is_unseen: probed.is_none() && (by_modules || !is_here),
            prefix,
        })
    }
}
