//! The site file that `envbuild probe` writes.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use crate::context::host::machine;
use crate::model::manifest::LauncherKind;
use crate::model::probe::{self, Installation, Probe};
use crate::model::runtime::{MpiKind, Provider, Runtimes};
use crate::model::site_library::SiteLibraries;
use crate::model::target::Target;
use crate::model::vendor::Vendor;

/// The environment modules that a stack needs in order to use cray-mpich.
const CRAY_MPICH_MODULES: [&str; 2] = ["libfabric", "cray-mpich-abi"];

/// The sections that a user may edit, followed by `[probe]`.
#[derive(Serialize)]
pub struct SiteFile {
    target: toml::Table,
    #[serde(flatten)]
    runtimes: Runtimes<toml::Table>,
    mpi: Option<toml::Table>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    site: BTreeMap<String, toml::Table>,
    launcher: toml::Table,
    probe: ProbeSection,
}

#[derive(Serialize)]
struct ProbeSection {
    format: u32,
    #[serde(flatten)]
    probe: Probe,
}

impl SiteFile {
    /// Each runtime's section describes the first of its installations that the probe lists.
    pub(super) fn new(target: &Target, libraries: &SiteLibraries, probe: Probe) -> Self {
        // A runtime for another vendor's GPUs is of no use on this machine.
        let runtimes = Vendor::ALL
            .into_iter()
            .filter(|vendor| target.gpus.is_empty() || target.has_gpu_of(*vendor))
            .filter_map(|vendor| Some((vendor, gpu_runtime_section(&probe, vendor)?)))
            .collect();
        let site = libraries.iter();
        let site = site.map(|(name, library)| (name.clone(), to_table(json!(library))));
        Self {
            target: to_table(json!(target)),
            runtimes,
            mpi: probe.runtimes.iter().find_map(mpi_section),
            site: site.collect(),
            launcher: to_table(json!({ "kind": launcher_kind() })),
            probe: ProbeSection {
                format: probe::FORMAT,
                probe,
            },
        }
    }

    pub fn render(&self) -> String {
        let Probe { host, time, .. } = &self.probe.probe;
        let body = toml::to_string(self).expect("a site file is plain data");
        format!(
            "# Written by `envbuild probe` on {host} at {time}.\n\
             # Name it in a manifest's `extends`. You may edit all but `[probe]`, which lists the \
             other runtimes too.\n\n{body}"
        )
    }
}

fn gpu_runtime_section(probe: &Probe, vendor: Vendor) -> Option<toml::Table> {
    let mut runtimes = probe.runtimes.iter();
    let found = runtimes.find(|found| found.name == vendor.info().section)?;
    Some(to_table(json!({
        "from": Provider::Site,
        "version": found.version,
        "prefix": prefix_to_declare(found),
    })))
}

/// Returns `None` if the installation is not an MPI.
fn mpi_section(found: &Installation) -> Option<toml::Table> {
    let kind: MpiKind = found.name.parse().ok()?;
    let modules = (kind == MpiKind::CrayMpich).then_some(CRAY_MPICH_MODULES);
    Some(to_table(json!({
        "from": Provider::Site,
        "name": kind,
        "version": found.version,
        "prefix": prefix_to_declare(found),
        "modules": modules,
    })))
}

/// What is installed in `/usr` is on every search path, and needs no `prefix`.
fn prefix_to_declare(found: &Installation) -> Option<&str> {
    (found.prefix != "/usr").then_some(&found.prefix)
}

fn launcher_kind() -> LauncherKind {
    if machine::program("flux").is_some() {
        LauncherKind::Flux
    } else if machine::program("srun").is_some() {
        LauncherKind::Slurm
    } else {
        LauncherKind::Local
    }
}

/// The fields of a JSON object, without those that are null or an empty list.
fn to_table(object: Value) -> toml::Table {
    let mut table = toml::Table::new();
    for (key, value) in object.as_object().into_iter().flatten() {
        let is_empty = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        if !is_empty && let Ok(value) = toml::Value::try_from(value) {
            table.insert(key.clone(), value);
        }
    }
    table
}
