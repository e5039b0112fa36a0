//! Explains why the loader did not find a library.

use super::collector::Fault;
use super::deployment::Visibility;
use super::host_leaks::leak_finding;
use super::knowledge::KNOWN;
use super::loader::{LibrarySearch, SearchOutcome};
use super::paths::{file_name, parent_dir};
use super::simulation::Simulation;
use super::target_file::{FileOrigin, TargetFile};
use super::target_fs::TargetFs;
use crate::base::text::quoted;
use crate::base::wildcard::matches_wildcard;
use crate::model::{Code, Finding, Severity};

/// Cray's GPU transport layer, which a GPU-aware cray-mpich needs preloaded.
const GTL: &str = "libmpi_gtl_*";
const GTL_MISSING_SOURCE: &str = "https://github.com/gyselax/gyselalibxx/issues/479";
const GTL_MISMATCH_SOURCE: &str = "https://github.com/eth-cscs/alps-uenv/pull/273";

/// The fault for a search that found no file at all.
pub fn fault(simulation: &Simulation, search: &LibrarySearch) -> Fault {
    let fs = simulation.fs();
    let name = search.name.as_str();
    if let Some(note) = unchecked_note(fs, name) {
        return other_release_fault(simulation, search).unwrap_or(note);
    }

    let is_preload = fs.deployment.preload.contains(&search.name);
    if is_preload && matches_wildcard(GTL, file_name(name)) {
        return gtl_missing_fault(name);
    }

    // Taken from the chain, the requester is the Python file if that is what opens the library.
    let requester = simulation.chain(search.requester).pop();
    let requester = requester.unwrap_or(&simulation.root.file);
    let chain = simulation.describe_chain(search.requester, Some(name));
    let in_tree = fs.library_in_tree(name);
    if in_tree.is_none() && !search.unseen_dirs.is_empty() {
        let dirs = quoted(&search.unseen_dirs, "or");
        let message = format!(
            "{chain}, which can only come from {dirs}, outside the image and the declared site"
        );
        let finding = leak_finding(Severity::Warning, requester, message);
        return Fault::new(dirs, finding).about_absent(name);
    }

    let runtime = KNOWN.runtime_of(name);
    // What the site's own libraries take from the system may exist only on its compute nodes, and
    // so may the GPU driver.
    let is_certain = requester.origin == FileOrigin::Image || runtime.is_some() || is_preload;
    let is_local_driver =
        KNOWN.is_nvidia_driver(name) && fs.deployment.visibility == Visibility::ThisMachine;
    let unseen = fs
        .unseen_library()
        .filter(|_| runtime.is_none() && in_tree.is_none());
    let severity = if is_certain && !is_local_driver && unseen.is_none() {
        Severity::Error
    } else {
        Severity::Warning
    };

    let (reason, hint) = reason_and_hint(name, requester, in_tree.as_deref());
    let mut message = format!("{chain}, which {reason}");
    if let Some(library) = unseen {
        message += &format!(", unless the site's {} has it", library.declared.name);
    }
    let finding = Finding::new(Code::LibraryMissing, severity, [&requester.shown], message);
    let cause = runtime.map_or(name, |runtime| runtime.title());
    Fault::new(cause, finding.hint(hint)).about_absent(name)
}

/// The reason completes "…, which". `in_tree` is the tree's library of that name, if it has one.
fn reason_and_hint(
    name: &str,
    requester: &TargetFile,
    in_tree: Option<&TargetFile>,
) -> (String, String) {
    if let Some(library) = in_tree {
        let reason = format!("is at `{}`, where the loader does not look", library.shown);
        let hint = format!(
            "put `{}` in the RPATH of `{}`, or on `LD_LIBRARY_PATH`",
            parent_dir(&library.shown),
            file_name(&requester.shown)
        );
        return (reason, hint);
    }
    if KNOWN.is_nvidia_driver(name) {
        return (
            "comes with NVIDIA's driver, and the target has no such GPU".to_owned(),
            "add the GPU to `gpus` in `[target]`".to_owned(),
        );
    }
    let hint = match KNOWN.runtime_of(name) {
        Some(runtime) => format!(
            "provide a release of {} that has it: through `[{}]`, or as packages",
            runtime.title(),
            runtime.section()
        ),
        None => {
            "add the package that has it; if the target has it, declare it as `[site.NAME]`, or \
                 say so with a site file from `envbuild probe`"
                .to_owned()
        }
    };
    ("is missing".to_owned(), hint)
}

/// A note, if the library may well be in a part of the site that cannot be seen.
fn unchecked_note(fs: &TargetFs, name: &str) -> Option<Fault> {
    let runtime = fs.unseen_runtime_of(name)?;
    let section = runtime.declared.section();
    // Environment modules can add search directories, but cannot supply a file named by its path.
    if runtime.is_local && name.contains('/') {
        return None;
    }

    let message = format!(
        "the site's {} was not checked, so `{name}` is taken on trust",
        runtime.declared.title()
    );
    let finding = Finding::new(Code::NotChecked, Severity::Note, [&section], message)
        .hint("run `envbuild probe` on the cluster, and use the site file that it writes");
    Some(Fault::new(section, finding).about(name))
}

/// Reports the tree's need for another major release of a toolkit than the site's. The library's
/// name shows that, even if the site cannot be seen.
fn other_release_fault(simulation: &Simulation, search: &LibrarySearch) -> Option<Fault> {
    let (vendor, declared) = simulation.fs().declared_instead_of(&search.name)?;
    let requester = simulation.file(search.requester);
    if requester.origin != FileOrigin::Image {
        return None;
    }
    let title = vendor.info().title;
    let chain = simulation.describe_chain(search.requester, Some(&search.name));
    let message = format!("{chain}, which the declared {title} {declared} does not have");
    let subjects = [&requester.shown];
    let finding =
        Finding::new(Code::ToolkitMismatch, Severity::Error, subjects, message).hint(format!(
            "use a build of its package for {title} {}, or declare the release that it is \
             built for",
            declared.major
        ));
    Some(Fault::new(&search.name, finding).about_absent(&search.name))
}

fn gtl_missing_fault(path: &str) -> Fault {
    let message = format!("GPU-aware MPI preloads `{path}`, which is not there");
    let finding = Finding::new(Code::MpiGtlMissing, Severity::Error, [path], message)
        .hint(
            "set `prefix` in `[mpi]` to the directory that holds `gtl/lib`, or set \
             `gpu-aware = false`",
        )
        .source(GTL_MISSING_SOURCE);
    Fault::new("", finding)
}

/// Reports a GTL that needs the HIP runtime of another major release than the declared ROCm's.
pub fn gtl_mismatch_fault(simulation: &Simulation, search: &LibrarySearch) -> Option<Fault> {
    let rocm = simulation.fs().deployment.site.runtimes.rocm()?;
    let requester = simulation.file(search.requester);
    if !matches_wildcard(GTL, requester.name()) {
        return None;
    }

    let needed_major = search.name.strip_prefix("libamdhip64.so.")?;
    let is_provided = match search.outcome {
        SearchOutcome::Found(object) => simulation.file(object).origin != FileOrigin::Host,
        _ => false,
    };
    if is_provided || needed_major == rocm.version.major.to_string() {
        return None;
    }

    let message = format!(
        "`{}` needs `{}`, which ROCm {} does not have",
        requester.shown, search.name, rocm.version
    );
    let subjects = [&requester.shown];
    let finding = Finding::new(Code::MpiRocmMismatch, Severity::Error, subjects, message)
        .hint("use a cray-mpich that is built for this ROCm, or set `gpu-aware = false`")
        .source(GTL_MISMATCH_SOURCE);
    Some(Fault::new("", finding))
}
