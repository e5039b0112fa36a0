//! Describes this machine as a site file.

use std::path::PathBuf;

use rayon::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};

use crate::base::process::host_name;
use crate::base::text::count;
use crate::base::time::now;
use crate::base::{Error, Result, Sha256};
use crate::context::host::{installations, machine};
use crate::diagnose::audit::{self, Deployment, Visibility};
use crate::model::manifest::{LauncherKind, Site};
use crate::model::probe::{self, Installation, Probe};
use crate::model::report::{Reporter, Unit};
use crate::model::runtime::Runtimes;
use crate::model::target::Target;
use crate::model::vendor::Vendor;

#[derive(Serialize)]
pub struct SiteFile {
    target: toml::Table,
    #[serde(flatten)]
    runtimes: Runtimes<toml::Table>,
    mpi: Option<toml::Table>,
    launcher: toml::Table,
    probe: Versioned,
}

#[derive(Serialize)]
struct Versioned {
    format: u32,
    #[serde(flatten)]
    probe: Probe,
}

impl SiteFile {
    pub fn render(&self) -> String {
        let Probe { host, time, .. } = &self.probe.probe;
        format!(
            "# Written by `envbuild probe` on {host} at {time}.\n\
             # Name it in a manifest's `extends`. You may edit all but `[probe]`, which lists the other runtimes too.\n\n{}",
            toml::to_string(self).expect("a site file is plain data")
        )
    }
}

/// The fields that have a value.
fn table(fields: Value) -> toml::Table {
    let fields = fields
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| **value != json!([]));
    fields
        .filter_map(|(key, value)| {
            Some((
                key.clone(),
                toml::Value::try_from(value)
                    .ok()
                    .filter(|_| !value.is_null())?,
            ))
        })
        .collect()
}

/// `prefixes` are looked at first, and what is in them is preferred.
pub fn probe(prefixes: &[PathBuf], with_hashes: bool, report: &dyn Reporter) -> Result<SiteFile> {
    if let Some(empty) = prefixes
        .iter()
        .find(|prefix| installations::at(prefix).is_empty())
    {
        return Err(Error::usage(format!(
            "there is no ROCm, CUDA or MPI at `{}`",
            empty.display()
        ))
        .hint("give the folder that holds its `bin` and `lib`"));
    }
    let mut target = machine::target()?;
    let mut probe = Probe {
        host: host_name(),
        time: now(),
        kernel: machine::kernel(),
        processor: machine::processor(),
        fuse: machine::has_fuse(),
        user_namespaces: machine::has_user_namespaces(),
        runtimes: installations::all(prefixes),
        ..Probe::default()
    };
    for rocm in probe
        .runtimes
        .iter_mut()
        .filter(|found| found.name == "rocm")
    {
        rocm.lacks = crate::diagnose::check::files_lacking_in(rocm.prefix.as_ref());
    }
    for Installation {
        name,
        version,
        prefix,
        ..
    } in &probe.runtimes
    {
        report.status(
            "Found",
            &format!(
                "{name} {} in `{prefix}`",
                version.as_deref().unwrap_or("of an unknown version")
            ),
        );
    }
    let site = Site::bare(target.clone());
    audit::survey(
        &Deployment::new("/nonexistent", site, Visibility::ThisMachine),
        &mut probe,
    );
    if with_hashes {
        report.status("Hashing", &count(probe.libraries.len(), "file"));
        let bar = report.bar("libraries", Unit::Items, probe.libraries.len() as u64);
        probe
            .libraries
            .par_iter_mut()
            .try_for_each(|(path, library)| {
                library.sha256 = Some(Sha256::of_file(path.as_ref())?.0);
                bar.advance(1);
                Result::<()>::Ok(())
            })?;
    }

    let libstdcxx = probe
        .libraries
        .values()
        .filter(|library| library.linkage.soname.as_deref() == Some("libstdc++.so.6"));
    let versions = libstdcxx.flat_map(|library| &library.linkage.versions);
    target.glibcxx = versions
        .filter_map(|version| version.strip_prefix("GLIBCXX_")?.parse().ok())
        .max();
    if target.gpus.is_empty() {
        report.warn("this machine has no GPU; probe a compute node, or add `gpus` and `driver` to `[target]`");
    }
    if target.compressors.is_empty() {
        report.warn(
            "the kernel's configuration cannot be read, so `compressors` is left at its default",
        );
    }
    Ok(site_file(&target, probe))
}

fn site_file(target: &Target, probe: Probe) -> SiteFile {
    // A runtime for another make of GPU than the machine's is of no use on it.
    let suits = |vendor| target.gpus.is_empty() || target.has_gpu_of(vendor);
    let section = |names: &[&str]| {
        let found = probe
            .runtimes
            .iter()
            .find(|found| names.contains(&found.name.as_str()))?;
        let prefix = Some(&found.prefix).filter(|prefix| *prefix != "/usr");
        let modules = (found.name == "cray-mpich").then_some(["libfabric", "cray-mpich-abi"]);
        let name = Some(&found.name).filter(|_| names.len() > 1);
        Some(table(
            json!({ "from": "site", "name": name, "version": found.version, "prefix": prefix, "modules": modules }),
        ))
    };
    let schedulers = [("flux", LauncherKind::Flux), ("srun", LauncherKind::Slurm)];
    let scheduler = schedulers
        .iter()
        .find(|(name, _)| machine::program(name).is_some());
    SiteFile {
        target: table(json!(target)),
        runtimes: Vendor::ALL
            .into_iter()
            .filter(|vendor| suits(*vendor))
            .filter_map(|vendor| Some((vendor, section(&[vendor.info().section])?)))
            .collect(),
        mpi: section(&["cray-mpich", "mpich", "openmpi"]),
        launcher: table(
            json!({ "kind": scheduler.map_or(LauncherKind::Local, |(_, kind)| *kind) }),
        ),
        probe: Versioned {
            format: probe::FORMAT,
            probe,
        },
    }
}
