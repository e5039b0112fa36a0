//! The last step of the loader's search for a library: its cache, then its default directories.

use std::rc::Rc;

use super::deployment::Visibility;
use super::knowledge::KNOWN;
use super::paths::is_within;
use super::target_file::{FileOrigin, FoundFile, TargetFile};
use super::target_fs::TargetFs;
use crate::model::vendor::Vendor;

/// The system library that the target would give to `requester` for this name.
pub fn find(fs: &TargetFs, name: &str, requester: &TargetFile) -> Option<FoundFile> {
    let is_root_file_system = fs.deployment.mount.is_empty();
    let found = if fs.deployment.visibility == Visibility::ThisMachine || is_root_file_system {
        find_installed(fs, name, requester)
    } else {
        find_on_other_machine(fs, name, requester)
    };

    // A login node has no GPU driver, which says nothing about the nodes that have GPUs.
    found.or_else(|| {
        let has_driver = fs.target().has_gpu_of(Vendor::Nvidia) && KNOWN.is_nvidia_driver(name);
        has_driver.then(|| assumed(fs, name))
    })
}

/// The directories that are built into the loader, in the order in which it searches them.
pub fn default_dirs(fs: &TargetFs) -> Vec<String> {
    let multiarch = format!("{}-linux-gnu", fs.arch()).replace("ppc64le", "powerpc64le");
    let debian_dir = format!("/usr/lib/{multiarch}");
    if fs.resolve(&debian_dir).is_some() {
        vec![
            format!("/lib/{multiarch}"),
            debian_dir,
            "/lib".to_owned(),
            "/usr/lib".to_owned(),
        ]
    } else {
        vec!["/lib64".to_owned(), "/usr/lib64".to_owned()]
    }
}

/// Searches a system whose cache and directories can be read.
fn find_installed(fs: &TargetFs, name: &str, requester: &TargetFile) -> Option<FoundFile> {
    let dirs = default_dirs(fs);
    let mut paths = Vec::from_iter(fs.ld_cache().get(name).cloned());
    paths.extend(dirs.iter().map(|dir| format!("{dir}/{name}")));

    // `-z nodefaultlib` also rules out the cache's entries that lie in those directories.
    let linkage = requester.linkage();
    if linkage.is_some_and(|linkage| linkage.no_default_dirs) {
        paths.retain(|path| !dirs.iter().any(|dir| is_within(path, dir)));
    }

    paths.into_iter().find_map(|opened_as| {
        let file = fs.file(&opened_as)?;
        Some(FoundFile { opened_as, file })
    })
}

/// Predicts what a target other than this machine has.
fn find_on_other_machine(fs: &TargetFs, name: &str, requester: &TargetFile) -> Option<FoundFile> {
    // The C library's version comes from `[target]`, even if there is a probe.
    if KNOWN.is_glibc(name) {
        return Some(assumed(fs, name));
    }

    if let Some(probe) = fs.deployment.probe() {
        let path = probe.cache.get(name)?;
        // A probe holds the whole cache, but describes only some of the libraries in it.
        let file = fs.file(path).unwrap_or_else(|| {
            let file = TargetFile::placeholder(path, Some(name), FileOrigin::Host, fs.arch());
            Rc::new(file)
        });
        return Some(FoundFile {
            opened_as: path.clone(),
            file,
        });
    }

    if KNOWN.is_baseline(name) {
        Some(assumed(fs, name))
    } else if requester.origin == FileOrigin::Image {
        None
    } else {
        // One of the site's libraries is asking. It could be read, so this machine is one of the
        // site's, and its system libraries are a fair guide.
        find_installed(fs, name, requester)
    }
}

fn assumed(fs: &TargetFs, name: &str) -> FoundFile {
    let file = TargetFile::placeholder(name, Some(name), FileOrigin::Assumed, fs.arch());
    FoundFile::by_real_path(Rc::new(file))
}
