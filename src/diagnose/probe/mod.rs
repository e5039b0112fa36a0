//! Describes this machine as a site file.
//!
//! This file examines the machine, [`libraries`] adds those for `[site.NAME]`, and [`site_file`]
//! lays the result out as TOML.

mod libraries;
mod site_file;

use std::path::{Path, PathBuf};

use rayon::prelude::*;

pub use site_file::SiteFile;

use crate::base::process::host_name;
use crate::base::text::count;
use crate::base::threads::with_workers;
use crate::base::time::now;
use crate::base::{Error, Result, Sha256};
use crate::context::Context;
use crate::context::host::{installations, machine};
use crate::diagnose::audit::{self, Deployment, Visibility};
use crate::diagnose::check;
use crate::model::manifest::Site;
use crate::model::probe::{Installation, Probe};
use crate::model::report::{Reporter, Unit};
use crate::model::runtime::RuntimeKind;
use crate::model::site_library::SiteLibraries;
use crate::model::version::Release;

pub struct ProbeOptions {
    /// Installations to prefer to those that are found.
    pub prefixes: Vec<PathBuf>,
    /// More libraries to declare, each as `NAME=MODULE` or `NAME=DIR`.
    pub libraries: Vec<String>,
    pub with_hashes: bool,
}

/// Examines this machine. It also records the libraries that the sites of the `project` declare.
pub fn probe(context: &Context, options: &ProbeOptions, project: &[Site]) -> Result<SiteFile> {
    let report = &*context.report;
    let mut chosen = SiteLibraries::new();
    for prefix in &options.prefixes {
        if !installations::at(prefix).is_empty() {
            continue;
        }
        let Some((name, library)) = libraries::of_prefix(prefix)? else {
            let prefix = prefix.display();
            let message = format!("there is no ROCm, CUDA or MPI at `{prefix}`, nor any library");
            return Err(
                Error::usage(message).hint("give the directory that holds its `bin` and `lib`")
            );
        };
        chosen.insert(name, library);
    }
    for argument in &options.libraries {
        chosen.extend([libraries::of_argument(argument)?]);
    }

    let mut target = machine::target()?;
    let site = Site::bare(target.clone());
    let (declared, installed) = libraries::find(context, site.clone(), &chosen, project)?;
    let mut probe = Probe {
        host: host_name(),
        time: now(),
        kernel: machine::kernel(),
        processor: machine::processor(),
        fuse: machine::has_fuse(),
        user_namespaces: machine::has_user_namespaces(),
        runtimes: find_runtimes(&options.prefixes, installed, report),
        ..Probe::default()
    };

    // There is no image, so the mount point is one that hides nothing of this machine.
    let deployment = Deployment::new("/nonexistent", site, Visibility::ThisMachine);
    audit::record_libraries(&deployment, &mut probe);
    if options.with_hashes {
        with_workers(|| hash_libraries(&mut probe, report))?;
    }
    target.glibcxx = newest_glibcxx(&probe);

    if target.gpus.is_empty() {
        report.warn(
            "this machine has no GPU; probe a compute node, or add `gpus` and `driver` to \
             `[target]`",
        );
    }
    if target.compressors.is_empty() {
        report.warn(
            "the kernel's configuration cannot be read, so `compressors` is left at its default",
        );
    }
    Ok(SiteFile::new(&target, &declared, probe))
}

fn find_runtimes(
    prefixes: &[PathBuf],
    libraries: Vec<Installation>,
    report: &dyn Reporter,
) -> Vec<Installation> {
    let mut runtimes = installations::all(prefixes);
    runtimes.extend(libraries);
    for runtime in &mut runtimes {
        // With this, the rules about ROCm's files can be checked on another machine.
        if runtime.name == RuntimeKind::ROCM.section() {
            runtime.lacks = check::missing_rocm_files(Path::new(&runtime.prefix));
        }

        let version = runtime.version.as_deref();
        let version = version.unwrap_or("of an unknown version");
        let name = runtime.library_name().unwrap_or(&runtime.name);
        let found = format!("{name} {version} in `{}`", runtime.prefix);
        report.status("Found", &found);
    }
    runtimes
}

fn hash_libraries(probe: &mut Probe, report: &dyn Reporter) -> Result<()> {
    let libraries = &mut probe.libraries;
    report.status("Hashing", &count(libraries.len(), "file"));
    let bar = report.bar("libraries", Unit::Items, libraries.len() as u64);
    libraries.par_iter_mut().try_for_each(|(path, library)| {
        let (sha256, _size) = Sha256::of_file(Path::new(path))?;
        library.sha256 = Some(sha256);
        bar.advance(1);
        Ok(())
    })
}

/// The newest `GLIBCXX_` symbol version that a recorded libstdc++ defines.
fn newest_glibcxx(probe: &Probe) -> Option<Release> {
    probe
        .libraries
        .values()
        .filter(|library| library.linkage.soname.as_deref() == Some("libstdc++.so.6"))
        .flat_map(|library| &library.linkage.versions)
        .filter_map(|version| version.strip_prefix("GLIBCXX_")?.parse().ok())
        .max()
}
