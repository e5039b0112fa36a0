//! Reports libraries that the loader finds, but only thanks to the host or to the mount point.
//!
//! A *leak* is a library that comes from outside both the image and the declared site.

use super::collector::Fault;
use super::knowledge::KNOWN;
use super::loader::LibrarySearch;
use super::paths::{file_name, parent_dir};
use super::simulation::Simulation;
use super::target_file::{FileOrigin, TargetFile};
use crate::model::{Code, Finding, Severity};

/// Where clusters usually install runtimes. Other directories in a wheel's RPATH are those of the
/// machine that built it, which no cluster has.
const USUAL_PREFIXES: [&str; 3] = ["/opt/rocm", "/opt/cray", "/usr/local/cuda"];

pub fn leak_finding(severity: Severity, requester: &TargetFile, message: String) -> Finding {
    Finding::new(Code::HostLeak, severity, [&requester.shown], message).hint(
        "put that library in the image, or declare it in `[rocm]`, `[cuda]`, `[mpi]` or \
         `[site.NAME]`",
    )
}

/// The fault, if there is one, in a search that ended at `found`.
pub fn fault(simulation: &Simulation, search: &LibrarySearch, found: &TargetFile) -> Option<Fault> {
    if let Some(dir) = &search.fixed_dir
        && simulation.fs().deployment.relocatable
    {
        Some(fixed_dir_fault(simulation, search, dir))
    } else if found.origin == FileOrigin::Host {
        leak_fault(simulation, search, found)
    } else {
        possible_leak_fault(simulation, search, found)
    }
}

fn fixed_dir_fault(simulation: &Simulation, search: &LibrarySearch, dir: &str) -> Fault {
    let chain = simulation.describe_chain(search.requester, Some(&search.name));
    let finding = Finding::new(
        Code::PathNotRelocatable,
        Severity::Warning,
        [&simulation.file(search.requester).shown],
        format!("{chain}, and finds it only through the fixed directory `{dir}`"),
    )
    .hint("link it with an RPATH that starts with `$ORIGIN`");
    Fault::new("rpath", finding)
}

/// Reports a runtime's library that the search would find earlier in a directory that cannot be
/// seen, if the target has that directory.
fn possible_leak_fault(
    simulation: &Simulation,
    search: &LibrarySearch,
    found: &TargetFile,
) -> Option<Fault> {
    let dir = search.unseen_dirs.first()?;
    let requester = simulation.file(search.requester);
    let is_likely = requester.origin == FileOrigin::Image
        && KNOWN.runtime_of(file_name(&search.name)).is_some()
        && USUAL_PREFIXES.iter().any(|prefix| dir.starts_with(prefix));
    if !is_likely {
        return None;
    }

    let chain = simulation.describe_chain(search.requester, Some(&search.name));
    let message = format!(
        "{chain}, and would take it from `{dir}` if the target has that, not `{}`",
        found.shown
    );
    let finding = leak_finding(Severity::Warning, requester, message)
        .hint("link it again without that directory in its RPATH");
    Some(Fault::new(dir, finding).about(&search.name))
}

fn leak_fault(
    simulation: &Simulation,
    search: &LibrarySearch,
    found: &TargetFile,
) -> Option<Fault> {
    let fs = simulation.fs();
    let name = search.name.as_str();
    if KNOWN.is_baseline(name) || KNOWN.is_nvidia_driver(name) {
        return None;
    }

    // What libraries outside the image take from the system is the site's business, unless it is
    // another release of a declared GPU runtime.
    let requester = simulation.file(search.requester);
    let runtime = KNOWN.runtime_of(file_name(name));
    let is_declared = runtime.is_some_and(|kind| fs.deployment.declares_gpu_runtime(kind));
    if requester.origin != FileOrigin::Image && !is_declared {
        return None;
    }

    // A site runtime whose prefix is unknown may be the very place that the file came from.
    let mut site_runtimes = fs.site_runtimes.iter();
    let knows_all_prefixes = site_runtimes.all(|site| site.prefix.is_some() || site.is_library());
    let in_tree = fs.library_in_tree(name);
    // An MPI or a library that is declared with no prefix may well be the system's own.
    let may_be_declared = fs
        .unseen_runtime_of(name)
        .is_some_and(|it| it.prefix.is_none());
    if may_be_declared && !is_declared && in_tree.is_none() {
        return None;
    }
    let mixes_releases =
        runtime.is_some() && (in_tree.is_some() || (is_declared && knows_all_prefixes));
    let severity = if mixes_releases {
        Severity::Error
    } else {
        Severity::Warning
    };

    let chain = simulation.describe_chain(search.requester, Some(name));
    let leak = format!("{chain}, and gets `{}`", found.path);
    let finding = match &in_tree {
        Some(own) => {
            let message = format!("{leak}, instead of the image's `{}`", own.shown);
            leak_finding(severity, requester, message).hint(
                "have the RPATH find the image's first, and take that directory off \
                 `LD_LIBRARY_PATH`",
            )
        }
        None => {
            let message = format!("{leak}, which is outside the image and the declared site");
            leak_finding(severity, requester, message)
        }
    };
    let fault = Fault::new(parent_dir(&found.path), finding);
    Some(match in_tree {
        Some(_) => fault.about(name),
        None => fault.about_absent(name),
    })
}
