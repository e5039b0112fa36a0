//! Finds the GPUs that a library supports if it keeps its kernels in data files, as rocBLAS does.

use std::collections::BTreeSet;

use super::knowledge::KNOWN;
use super::paths::parent_dir;
use super::target_file::{FileOrigin, TargetFile};
use super::target_fs::TargetFs;
use crate::model::vendor::Vendor;

/// The libraries that are known to have such files are all ROCm's.
pub const VENDOR: Vendor = Vendor::Amd;

/// The GPUs in the names of the library's data files, or `None` for any other kind of library.
pub fn gpus(fs: &TargetFs, library: &TargetFile) -> Option<BTreeSet<String>> {
    let data = KNOWN.kernel_data(library.name())?;
    if library.origin != FileOrigin::Image && !fs.is_read_locally(&library.path) {
        let probed = fs.deployment.probe()?.libraries.get(&library.path)?;
        return probed.kernel_data.clone();
    }

    let mut names = Vec::new();
    for dir in &data.dirs {
        if let Some(real) = fs.resolve(&format!("{}/{dir}", parent_dir(&library.path))) {
            names.extend(list_dir(fs, &real.path));
        }
    }

    let gpus = names
        .iter()
        .flat_map(|name| name.split(|c: char| !c.is_ascii_alphanumeric()))
        .filter(|word| word.starts_with("gfx"))
        .map(str::to_owned);
    Some(gpus.collect())
}

fn list_dir(fs: &TargetFs, dir: &str) -> Vec<String> {
    if let Some(tree_dir) = fs.tree_path(dir) {
        return fs
            .tree
            .starting_with(&format!("{tree_dir}/"))
            .map(|path| path[tree_dir.len()..].to_owned())
            .collect();
    }
    let Ok(entries) = std::fs::read_dir(dir) else {
        return Vec::new();
    };
    entries
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect()
}
