//! Reports what would stop the loader: failed searches, unusable files, missing symbol versions
//! and executable stacks.

use super::collector::{Collector, Fault};
use super::host_leaks::{self, leak_finding};
use super::knowledge::KNOWN;
use super::loader::{LibrarySearch, MissingVersions, ObjectId, PROGRAM, SearchOutcome};
use super::missing;
use super::paths::parent_dir;
use super::roots::{Root, RootKind, Roots};
use super::shadowing;
use super::simulation::Simulation;
use super::target_file::{FileOrigin, TargetFile};
use super::target_fs::TargetFs;
use crate::base::sort::numbers_in;
use crate::formats::elf::Scan;
use crate::model::version::Release;
use crate::model::{Code, Finding, Severity};

/// From this release on, `dlopen` refuses a library that asks for an executable stack.
const STRICT_GLIBC: Release = Release::new(2, 41);
const STACK_SOURCE: &str = "glibc's NEWS for release 2.41";

pub fn check(roots: &Roots, simulation: &Simulation, collector: &mut Collector) {
    let is_executable = simulation.root.kind.is_executable();

    for (index, search) in simulation.process.searches.iter().enumerate() {
        // A program may have work that never needs a library that is opened late. A declared
        // import, by contrast, is there to be used.
        let may_be_unneeded = is_executable && index >= simulation.first_late_search;
        let faults = [
            missing::gtl_mismatch_fault(simulation, search),
            search_fault(roots, simulation, search, collector),
        ];
        for mut fault in faults.into_iter().flatten() {
            if may_be_unneeded && fault.finding.code == Code::LibraryMissing {
                fault.finding.severity = Severity::Warning;
            }
            collector.add_at(simulation, search.requester, fault);
        }
    }

    for missing in &simulation.process.missing_versions {
        let fault = version_fault(simulation, missing);
        collector.add_at(simulation, missing.requester, fault);
    }

    if is_executable {
        if let Some(fault) = interpreter_fault(simulation) {
            collector.add_at(simulation, PROGRAM, fault);
        }
    } else {
        for object in simulation.own_objects() {
            if let Some(fault) = executable_stack_fault(simulation, object) {
                collector.add_at(simulation, object, fault);
            }
        }
    }
}

/// Reports a root that is damaged, or is for another processor.
pub fn check_unloadable(fs: &TargetFs, root: &Root, collector: &mut Collector) {
    let mut fault = unusable_fault(fs, &root.file, "");
    // Packages ship helpers for every processor, and choose among them when they run.
    if fault.finding.code == Code::WrongArchitecture
        && matches!(root.kind, RootKind::Plugin | RootKind::Helper)
    {
        let note = Finding {
            severity: Severity::Note,
            hint: None,
            ..fault.finding
        };
        fault = Fault::new("unused", note);
    }
    collector.add_reached(root, &[&root.file], fault);
}

fn search_fault(
    roots: &Roots,
    simulation: &Simulation,
    search: &LibrarySearch,
    collector: &Collector,
) -> Option<Fault> {
    match &search.outcome {
        // This is the interpreter opening the root itself.
        SearchOutcome::Found(_) if search.requester < simulation.first_own => None,
        SearchOutcome::Found(object) => {
            let found = simulation.file(*object);
            let shadowing = shadowing::fault(roots, simulation, search, found, collector);
            let replaces_wheel = found.origin != FileOrigin::Image
                && roots.fs.vendor_library(&search.name).is_some();
            if replaces_wheel {
                return shadowing;
            }
            shadowing.or_else(|| host_leaks::fault(simulation, search, found))
        }
        SearchOutcome::Unusable(file) | SearchOutcome::Missing(Some(file)) => {
            let chain = simulation.describe_chain(search.requester, Some(&search.name));
            let lead_in = format!("{chain}, and ");
            Some(unusable_fault(simulation.fs(), file, &lead_in))
        }
        // Whatever opens a plugin of the site has loaded the image's libraries before it.
        SearchOutcome::Missing(None)
            if simulation.root.file.origin == FileOrigin::Site
                && roots.fs.has_soname(&search.name) =>
        {
            None
        }
        SearchOutcome::Missing(None) => Some(missing::fault(simulation, search)),
    }
}

/// Says why the loader cannot use a file, in a message that starts with `lead_in`.
fn unusable_fault(fs: &TargetFs, file: &TargetFile, lead_in: &str) -> Fault {
    let finding = |code, reason: &str| {
        let message = format!("{lead_in}`{}` {reason}", file.shown);
        Finding::new(code, Severity::Error, [&file.shown], message)
    };
    let foreign = |arch: &str| {
        let reason = format!("is for {arch}, not {}", fs.arch());
        finding(Code::WrongArchitecture, &reason)
            .hint("install that package's build for the target's processor")
    };
    let damaged = |reason: &str| {
        finding(Code::FileDamaged, reason)
            .hint("install or copy it again, and check that the disk is not full")
    };

    let finding = match &file.scan {
        Scan::Loadable(arch, _) => foreign(&arch.to_string()),
        Scan::Foreign(arch) => foreign(arch),
        Scan::Damaged(reason) => damaged(&format!("is damaged: {reason}")),
        _ => damaged("is empty, or no shared library"),
    };
    Fault::new("unusable", finding).about(&file.shown)
}

/// Checks the loader that a program names by path, unless it is the system's own.
fn interpreter_fault(simulation: &Simulation) -> Option<Fault> {
    let fs = simulation.fs();
    let program = simulation.file(PROGRAM);
    let path = program.linkage()?.interpreter.as_ref()?;
    if matches!(parent_dir(path), "/lib" | "/lib64") {
        return None;
    }

    let need = format!("`{}` needs the loader `{path}`", program.shown);
    let finding = match fs.file(path) {
        Some(file) if file.origin != FileOrigin::Host => return None,
        None if !fs.is_unseen_dir(parent_dir(path)) => {
            let message = format!("{need}, which is missing");
            let subjects = [&program.shown];
            Finding::new(Code::LibraryMissing, Severity::Error, subjects, message)
        }
        _ => {
            let message = format!("{need}, which is outside the image and the declared site");
            leak_finding(Severity::Warning, program, message)
        }
    };
    let finding = finding.hint("use a build of it that takes the system's loader");
    Some(Fault::new(path, finding))
}

fn version_fault(simulation: &Simulation, missing: &MissingVersions) -> Fault {
    let provider = simulation.file(missing.provider);
    let newest = missing
        .versions
        .iter()
        .max_by_key(|version| numbers_in(version))
        .map_or("", String::as_str);

    let is_glibc = KNOWN.is_glibc(provider.name());
    let (reason, hint) = if is_glibc {
        (
            format!("the target has glibc {}", simulation.fs().target().glibc),
            "use a build for an older glibc; for a source build, add `c-compiler` to `[conda]`",
        )
    } else if provider.origin == FileOrigin::Assumed {
        (
            format!("the target's `{}` lacks it", provider.name()),
            "add `libstdcxx` to `[conda]`",
        )
    } else {
        (
            format!("`{}` lacks it", provider.shown),
            "use a newer build of that library, or an older one of its user",
        )
    };

    let chain = simulation.describe_chain(missing.requester, Some(newest));
    let finding = Finding::new(
        Code::SymbolVersionMissing,
        Severity::Error,
        [&simulation.file(missing.requester).shown],
        format!("{chain}, and {reason}"),
    );
    // The C library is several files, and one cause.
    let cause = if is_glibc { "glibc" } else { &provider.path };
    Fault::new(cause, finding.hint(hint)).about(newest)
}

fn executable_stack_fault(simulation: &Simulation, object: ObjectId) -> Option<Fault> {
    let asks_for_it = |object| {
        let linkage = simulation.file(object).linkage();
        linkage.is_some_and(|linkage| linkage.executable_stack)
    };
    // If the program starts with an executable stack, `dlopen` has nothing to change.
    if !asks_for_it(object) || (0..simulation.process.global_count).any(asks_for_it) {
        return None;
    }

    let glibc = simulation.fs().target().glibc;
    let (severity, refusal) = if glibc >= STRICT_GLIBC {
        (Severity::Error, format!("glibc {glibc} refuses"))
    } else {
        let refusal = format!("glibc {STRICT_GLIBC} and later refuse, as SELinux may");
        (Severity::Warning, refusal)
    };
    let subject = simulation.describe_as_subject(object);
    let message = format!("{subject} asks for an executable stack, which {refusal}");
    let file = simulation.file(object);
    let finding = Finding::new(Code::ExecutableStack, severity, [&file.shown], message)
        .hint("link it with `-z noexecstack`, or use a newer release of its package")
        .source(STACK_SOURCE);
    Some(Fault::new("", finding))
}
