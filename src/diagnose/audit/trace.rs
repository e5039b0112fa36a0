//! Reads the real loader's trace of a process, and finds the leaks among what it loaded.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::deployment::Deployment;
use super::knowledge::KNOWN;
use super::paths::{file_name, is_within};
use super::target_fs::TargetFs;
use super::tree::Tree;
use crate::model::{Code, Finding, Severity};

/// The libraries of the programs that used the tree at `mount`, each with the file that asked
/// for it.
///
/// `trace` is what `LD_DEBUG=files` wrote for one process, through all its `exec`s.
pub fn loaded(trace: &str, mount: &str) -> BTreeMap<String, String> {
    let mut requesters = HashMap::new();
    let mut programs = Vec::new();
    let mut current = BTreeMap::new();

    for line in trace.lines() {
        let Some((_pid, line)) = line.split_once(':') else {
            continue;
        };
        let line = line.trim();
        if let Some((name, requester)) = parse_request(line) {
            requesters.insert(file_name(name), requester);
        } else if let Some(path) = line.strip_prefix("calling init: ")
            && path.starts_with('/')
        {
            let name = file_name(path);
            // The loader itself is initialised first in each new program.
            if name.starts_with("ld-linux") || name.starts_with("ld64.") {
                programs.push(std::mem::take(&mut current));
            }
            let requester = requesters.get(name).copied().unwrap_or_default();
            current.insert(path.to_owned(), requester.to_owned());
        }
    }
    programs.push(current);

    // A test may start the system's shell or compiler, which is not part of the stack.
    let uses_tree = |libraries: &BTreeMap<String, String>| {
        libraries.iter().any(|(path, requester)| {
            is_within(path, mount) || file_name(requester).starts_with("python")
        })
    };
    programs.into_iter().filter(uses_tree).flatten().collect()
}

/// The library and its requester in a line such as `file=libz.so.1 [0];  needed by python [0]`.
fn parse_request(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.strip_prefix("file=")?.split_once(" [")?;
    let (_, rest) = rest.split_once(" by ")?;
    let (requester, _) = rest.rsplit_once(" [")?;
    Some((name, requester))
}

/// Reports the `loaded` libraries that came from neither the image nor the declared site.
///
/// What lies in `test_dirs`, such as a library that the test has compiled, counts as the image's.
pub fn leaks(
    tree: &Tree,
    deployment: &Deployment,
    loaded: &BTreeMap<String, String>,
    test_dirs: &[&Path],
) -> Vec<Finding> {
    let mut own_dirs = Vec::new();
    for dir in test_dirs {
        own_dirs.push(dir.to_path_buf());
        own_dirs.extend(dir.canonicalize());
    }

    let fs = TargetFs::new(tree, deployment);
    loaded
        .iter()
        .filter_map(|(path, requester)| leak(&fs, &own_dirs, path, requester))
        .collect()
}

fn leak(fs: &TargetFs, own_dirs: &[PathBuf], path: &str, requester: &str) -> Option<Finding> {
    let is_own = |path: &str| {
        fs.is_in_tree(path) || own_dirs.iter().any(|dir| Path::new(path).starts_with(dir))
    };
    let name = file_name(path);
    let real = fs.resolve(path).map_or(path.to_owned(), |real| real.path);
    if is_own(&real) || KNOWN.is_baseline(name) || KNOWN.is_nvidia_driver(name) {
        return None;
    }

    // A requester without a directory is the program. What others load, such as the C library
    // with its plugins, is not the image's doing.
    let is_for_image = !requester.is_empty() && (!requester.starts_with('/') || is_own(requester));
    let runtime = KNOWN.runtime_of(name);
    let may_be_from_site = fs
        .site_runtimes
        .iter()
        .any(|site| Some(site.kind) == runtime && site.has_unseen_libraries);
    let is_from_site = fs.is_in_site(&real) || fs.is_in_site(path) || may_be_from_site;

    let (severity, ending) = if is_for_image && let Some(own) = fs.library_in_tree(name) {
        let ending = format!("instead of the image's `{}`", own.shown);
        (Severity::Error, ending)
    } else if is_from_site {
        return None;
    } else if runtime.is_some_and(|kind| fs.deployment.declares_gpu_runtime(kind)) {
        let ending = "which is not the declared runtime's";
        (Severity::Error, ending.to_owned())
    } else if is_for_image {
        let ending = "which is outside the image and the declared site";
        (Severity::Warning, ending.to_owned())
    } else {
        return None;
    };

    let requester = fs.tree_path(requester).unwrap_or(requester);
    let message = format!("`{requester}` loaded `{path}`, {ending}");
    let finding = Finding::new(Code::HostLeak, severity, [path], message).hint(
        "check the modules and `LD_LIBRARY_PATH` of the manifest; put the library in the image, \
         or declare its `prefix`",
    );
    Some(finding)
}
