//! Records this machine's libraries in a probe, so that an audit elsewhere finds what one here
//! would.

use std::collections::BTreeMap;

use super::deployment::Deployment;
use super::kernel_data;
use super::knowledge::KNOWN;
use super::loader::{PROGRAM, Process};
use super::paths::is_named_as_library;
use super::roots::placeholder_python;
use super::target_fs::TargetFs;
use super::tree::Tree;
use crate::model::probe::{Library, Linkage, Probe};

/// Fills in the probe's cache, links and libraries. The libraries are those of its runtimes and of
/// the system, with all that they need. Their hashes are left empty.
pub fn record_libraries(deployment: &Deployment, probe: &mut Probe) {
    let tree = Tree::empty();
    let with_library_path = |dirs: &[String]| Deployment {
        library_path: dirs.to_vec(),
        ..deployment.clone()
    };
    let mut libraries = BTreeMap::new();

    for runtime in &probe.runtimes {
        let mut paths = libraries_in(&runtime.library_dirs);
        paths.extend_from_slice(&runtime.libraries);
        // They are also loaded without their directories on the search path, since that is how
        // one ROCm leaks into a job that uses another.
        for library_path in [runtime.library_dirs.as_slice(), &[]] {
            let deployment = with_library_path(library_path);
            let fs = TargetFs::new(&tree, &deployment);
            record_closures(&fs, &paths, &mut libraries);
            probe.links.extend(fs.take_links());
        }
    }

    let deployment = with_library_path(&[]);
    let fs = TargetFs::new(&tree, &deployment);
    let system_paths: Vec<_> = fs
        .ld_cache()
        .iter()
        .filter(|(name, _)| KNOWN.is_baseline(name) || KNOWN.runtime_of(name).is_some())
        .map(|(_, path)| path.clone())
        .collect();
    record_closures(&fs, &system_paths, &mut libraries);

    probe.links.extend(fs.take_links());
    probe.cache = fs.ld_cache().clone();
    probe.libraries = libraries;
}

fn libraries_in(dirs: &[String]) -> Vec<String> {
    let entries = dirs.iter().flat_map(std::fs::read_dir).flatten().flatten();
    entries
        .map(|entry| entry.path().to_string_lossy().into_owned())
        .filter(|path| is_named_as_library(path))
        .collect()
}

/// Loads each of `paths` into a process of its own, and adds all that is loaded to `libraries`.
fn record_closures(fs: &TargetFs, paths: &[String], libraries: &mut BTreeMap<String, Library>) {
    let empty_process = Process::start(fs, placeholder_python(fs), &[]);
    for path in paths {
        let mut process = empty_process.clone();
        process.dlopen(path, PROGRAM);

        // The program is skipped, and so is the C library, whose version an audit takes from
        // `[target]`.
        for file in process.files().skip(1) {
            if let Some(linkage) = file.linkage()
                && !KNOWN.is_glibc(file.name())
                && !libraries.contains_key(&file.path)
            {
                let library = Library {
                    sha256: None,
                    kernel_data: kernel_data::gpus(fs, file),
                    linkage: Linkage {
                        symbols: None,
                        old_numpy: None,
                        ..linkage.clone()
                    },
                };
                libraries.insert(file.path.clone(), library);
            }
        }
    }
}
