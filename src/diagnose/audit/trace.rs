//! Reads the real loader's trace of a process, and finds the leaks among what it loaded.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::deployment::Deployment;
use super::distributions::Distributions;
use super::imports::ModuleFinder;
use super::knowledge::KNOWN;
use super::paths::{file_name, is_within};
use super::shadowing::is_older;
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
    let distributions = Distributions::new(tree, &ModuleFinder::new(tree).sys_path);
    loaded
        .iter()
        .filter_map(|(path, requester)| leak(&fs, &distributions, &own_dirs, path, requester))
        .collect()
}

fn leak(
    fs: &TargetFs,
    distributions: &Distributions,
    own_dirs: &[PathBuf],
    path: &str,
    requester: &str,
) -> Option<Finding> {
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
    let may_be_from_site = fs.unseen_runtime_of(name).is_some();
    let is_from_site = fs.is_in_site(&real) || fs.is_in_site(path) || may_be_from_site;

    let (severity, ending) = if let Some(own) = fs.vendor_library(name) {
        // The test has passed with it, so only an older release is a doubt. If that is the
        // declared site's, the build's audit has said so.
        let wheel = distributions.owner_of(&own.shown)?;
        if is_from_site || !is_older(&real, &wheel.version) {
            return None;
        }
        let ending = format!(
            "which is older than the image's {} {}",
            wheel.name, wheel.version
        );
        (Severity::Warning, ending)
    } else if is_for_image && let Some(own) = fs.library_in_tree(name) {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::host::machine::bare_target;
    use crate::diagnose::audit::deployment::Visibility;
    use crate::model::manifest::Site;

    #[test]
    fn a_library_in_place_of_a_wheel_s_is_a_leak_only_if_it_is_older() {
        let dir = tempfile::tempdir().unwrap();
        let base = dir.path().canonicalize().unwrap();
        let library = include_bytes!("../../../tests/fuzz/library/libf");
        let write = |path: &str, bytes: &[u8]| {
            let path = base.join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, bytes).unwrap();
        };
        let packages = "env/lib/python3.11/site-packages";
        let own = "nvidia/cublas/lib/libcublas.so.12";
        write(&format!("{packages}/{own}"), library);
        let record = format!("{packages}/nvidia_cublas_cu12-12.4.5.8.dist-info/RECORD");
        write(&record, format!("{own},sha256=a,1").as_bytes());

        let root = base.join("env");
        let tree = Tree::of_dir(&root, false).unwrap();
        let site = Site::bare(bare_target().unwrap());
        let deployment = Deployment::new(root.to_str().unwrap(), site, Visibility::ThisMachine);
        let severities_with = |version: &str| {
            let real = format!("libcublas.so.{version}");
            write(&format!("{version}/{real}"), library);
            let link = base.join(version).join("libcublas.so.12");
            std::os::unix::fs::symlink(real, &link).unwrap();
            let loaded = [(link.to_str().unwrap().to_owned(), "python".to_owned())];
            let findings = leaks(&tree, &deployment, &loaded.into(), &[]);
            Vec::from_iter(findings.iter().map(|finding| finding.severity))
        };
        assert_eq!(severities_with("12.1.3.1"), [Severity::Warning]);
        assert_eq!(severities_with("12.9.1.4"), []);
    }
}
