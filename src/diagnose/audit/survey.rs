//! Records this machine's libraries, so that an audit elsewhere finds what one here would.

use std::collections::BTreeMap;

use super::deployment::Deployment;
use super::knowledge::KNOWN;
use super::loader::Process;
use super::roots::bare_program;
use super::tree::{Tree, is_named_as_library};
use super::world::World;
use crate::base::wildcard::matches_any_wildcard;
use crate::model::probe::{Library, Probe};

/// Fills in the probe's cache, links and libraries: those of its runtimes and of the system, with all that they need.
/// The libraries come without hashes.
pub fn survey(deployment: &Deployment, probe: &mut Probe) {
    let tree = Tree::empty();
    let mut libraries = BTreeMap::new();
    let mut record = |library_path: &[String], paths: &dyn Fn(&World) -> Vec<String>| {
        let deployment = Deployment {
            library_path: library_path.to_vec(),
            ..deployment.clone()
        };
        let world = World::new(&tree, &deployment);
        let start = Process::start(&world, bare_program(&world), &[]);
        for path in paths(&world) {
            let mut process = start.clone();
            process.open(&path, 0, &|_| None);
            for file in process.objects[1..].iter().map(|object| &object.file) {
                // An audit takes the C library's version from `[target]`.
                let Some(linkage) = file
                    .linkage()
                    .filter(|_| !matches_any_wildcard(&KNOWN.glibc, file.name()))
                else {
                    continue;
                };
                let library = || Library {
                    sha256: None,
                    kernel_data: world.kernel_data(file),
                    linkage: linkage.clone(),
                };
                libraries.entry(file.path.clone()).or_insert_with(library);
            }
        }
        (world.live_cache().clone(), world.links.take())
    };

    // Without the runtimes' folders on the search path too, since that is how one ROCm leaks into another's job.
    for runtime in &probe.runtimes {
        let entries = runtime
            .folders
            .iter()
            .flat_map(std::fs::read_dir)
            .flatten()
            .flatten();
        let paths: Vec<_> = entries
            .map(|entry| entry.path().to_string_lossy().into_owned())
            .filter(|path| is_named_as_library(path))
            .collect();
        for library_path in [&runtime.folders[..], &[]] {
            probe
                .links
                .extend(record(library_path, &|_| paths.clone()).1);
        }
    }
    let is_wanted = |name: &str| KNOWN.is_baseline(name) || KNOWN.provider(name).is_some();
    let (cache, links) = record(&[], &|world| {
        world
            .live_cache()
            .iter()
            .filter(|(name, _)| is_wanted(name))
            .map(|(_, path)| path.clone())
            .collect()
    });
    probe.links.extend(links);
    (probe.cache, probe.libraries) = (cache, libraries);
}
