//! Turns what the loader met into faults: what is missing, what comes from the host, and what cannot load.

use super::deployment::Visibility;
use super::knowledge::KNOWN;
use super::loader::{Outcome, Search, Shortfall};
use super::roots::{RootKind, Run};
use super::tally::{Fault, Tally};
use super::tree::{file_name, folder};
use super::world::{File, Origin, World};
use crate::base::sort::numbers_in;
use crate::base::text::quoted;
use crate::base::wildcard::{matches_any_wildcard, matches_wildcard};
use crate::formats::elf::Scan;
use crate::model::version::Release;
use crate::model::{Code, Finding, Severity};

/// From this release on, `dlopen` refuses a library that wants an executable stack.
const STRICT_GLIBC: Release = Release::new(2, 41);
const STACK_SOURCE: &str = "glibc's NEWS for release 2.41";
const GTL: &str = "libmpi_gtl_*";
const GTL_SOURCE: &str = "https://github.com/eth-cscs/alps-uenv/pull/273";

/// "`a` needs `b`, which needs `c`", from the root of the run down to `object`, and on to `last`.
pub fn chain_text(run: &Run, object: usize, last: Option<&str>) -> String {
    let chain = run.chain(object);
    let names = chain.iter().map(|file| file.shown.as_str()).chain(last);
    let words = ["", " needs "]
        .into_iter()
        .chain(std::iter::repeat(", which needs "));
    words
        .zip(names)
        .map(|(word, name)| format!("{word}`{name}`"))
        .collect()
}

/// Why the loader cannot use a file.
pub fn unusable(world: &World, file: &File) -> (Code, String) {
    let foreign = |own: &dyn std::fmt::Display| {
        (
            Code::WrongArchitecture,
            format!("is for {own}, not {}", world.arch()),
        )
    };
    match &file.scan {
        Scan::Loadable(arch, _) => foreign(arch),
        Scan::Foreign(what) => foreign(what),
        Scan::Damaged(why) => (Code::FileDamaged, format!("is damaged: {why}")),
        _ => (
            Code::FileDamaged,
            "is empty, or no shared library".to_owned(),
        ),
    }
}

pub fn unusable_fault(world: &World, file: &File, lead: &str) -> Fault {
    let (code, why) = unusable(world, file);
    let hint = match code {
        Code::FileDamaged => "install or copy it again, and check that the disk is not full",
        _ => "install that package's build for the target's processor",
    };
    let finding = Finding::new(
        code,
        Severity::Error,
        [&file.shown],
        format!("{lead}`{}` {why}", file.shown),
    );
    Fault::new("unusable", finding.hint(hint)).about(&file.shown)
}

pub fn check(run: &Run, tally: &mut Tally) {
    for (index, search) in run.process.searches.iter().enumerate() {
        for mut fault in search_faults(run, search) {
            // A program may have work that never needs the library, but a declared import is there to be used.
            let is_late = index >= run.first_late_search
                && matches!(run.kind, RootKind::Program | RootKind::Helper);
            if is_late && fault.finding.code == Code::LibraryMissing {
                fault.finding.severity = Severity::Warning;
            }
            tally.in_run(run, search.by, fault);
        }
    }
    for shortfall in &run.process.shortfalls {
        tally.in_run(run, shortfall.by, version_fault(run, shortfall));
    }
    if let Some(fault) = interpreter_fault(run).filter(|_| run.first == 0) {
        tally.in_run(run, 0, fault);
    }
    if matches!(run.kind, RootKind::Module | RootKind::Plugin) {
        for object in run.first..run.process.objects.len() {
            if let Some(fault) = stack_fault(run, object) {
                tally.in_run(run, object, fault);
            }
        }
    }
}

/// A program names its loader by path.
fn interpreter_fault(run: &Run) -> Option<Fault> {
    let (world, program) = (run.process.world, run.file(0));
    let path = program
        .linkage()?
        .interpreter
        .as_ref()
        .filter(|path| !matches!(folder(path), "/lib" | "/lib64"))?;
    let message = format!("`{}` needs the loader `{path}`", program.shown);
    let finding = match world.file(path) {
        Some(file) if file.origin != Origin::Host => return None,
        None if !world.is_out_of_sight(folder(path)) => Finding::new(
            Code::LibraryMissing,
            Severity::Error,
            [&program.shown],
            message + ", which is missing",
        ),
        _ => leak(
            Severity::Warning,
            program,
            message + ", which is outside the image and the declared site",
        ),
    };
    Some(Fault::new(
        path,
        finding.hint("use a build of it that takes the system's loader"),
    ))
}

fn search_faults(run: &Run, search: &Search) -> Vec<Fault> {
    let world = run.process.world;
    let is_root = search.by < run.first;
    let chain = || chain_text(run, search.by, Some(&search.name));
    let mut faults = Vec::from_iter(gtl_fault(run, search));
    faults.extend(match &search.outcome {
        Outcome::Found(_) if is_root => None,
        Outcome::Found(object) => found_fault(run, search, run.file(*object)),
        Outcome::Unusable(file) | Outcome::Missing(Some(file)) => {
            Some(unusable_fault(world, file, &format!("{}, and ", chain())))
        }
        Outcome::Missing(None) => {
            Some(unchecked(world, search).unwrap_or_else(|| missing_fault(run, search)))
        }
    });
    faults
}

fn gtl_missing(name: &str, message: String) -> Finding {
    Finding::new(Code::MpiGtlMissing, Severity::Error, [name], message)
        .hint("set `prefix` in `[mpi]` to the folder that holds `gtl/lib`, or set `gpu-aware = false`")
        .source("https://github.com/gyselax/gyselalibxx/issues/479")
}

/// A note, if the library may well be in a part of the site that cannot be seen.
fn unchecked(world: &World, search: &Search) -> Option<Fault> {
    let provider = KNOWN.provider(file_name(&search.name))?;
    let provided = world
        .provided
        .iter()
        .find(|provided| provided.kind == provider.kind && provided.is_unseen)?;
    if provided.is_here && search.name.contains('/') {
        return None;
    }
    let message = format!(
        "the site's {} was not checked, so `{}` is taken on trust",
        provider.kind.title(),
        search.name
    );
    let finding = Finding::new(
        Code::NotChecked,
        Severity::Note,
        [provider.kind.section()],
        message,
    )
    .hint("run `envbuild probe` on the cluster, and use the site file that it writes");
    Some(Fault::new(provider.kind.section(), finding).about(&search.name))
}

fn missing_fault(run: &Run, search: &Search) -> Fault {
    let (world, name) = (run.process.world, search.name.as_str());
    let by = run.chain(search.by).pop().unwrap_or(&run.root);
    let chain = chain_text(run, search.by, Some(name));
    if matches_wildcard(GTL, file_name(name)) && world.deployment.preload.contains(&search.name) {
        return Fault::new(
            "",
            gtl_missing(
                name,
                format!("GPU-aware MPI preloads `{name}`, which is not there"),
            ),
        );
    }
    if !search.unseen.is_empty() && world.namesake(name).is_none() {
        let places = quoted(&search.unseen, "or");
        let message = format!(
            "{chain}, which can only come from {places}, outside the image and the declared site"
        );
        return Fault::new(places, leak(Severity::Warning, by, message)).about(name);
    }
    let provider = KNOWN.provider(name);
    let is_driver = matches_any_wildcard(&KNOWN.driver, name);
    let (ending, hint) = match (world.namesake(name), provider) {
        (Some(file), _) => (
            format!("is at `{}`, where the loader does not look", file.shown),
            format!(
                "put `{}` in the RPATH of `{}`, or on `LD_LIBRARY_PATH`",
                folder(&file.shown),
                file_name(&by.shown)
            ),
        ),
        (None, _) if is_driver => (
            "comes with NVIDIA's driver, and the target has no such GPU".to_owned(),
            "add the GPU to `gpus` in `[target]`".to_owned(),
        ),
        (None, Some(provider)) => (
            "is missing".to_owned(),
            format!(
                "provide a release of {} that has it: through `[{}]`, or as packages",
                provider.kind.title(),
                provider.kind.section()
            ),
        ),
        (None, None) => (
            "is missing".to_owned(),
            "add the package that has it; if the target has it, say so with a site file from `envbuild probe`"
                .to_owned(),
        ),
    };
    // What the site's own libraries take from the system may be on its compute nodes only.
    let is_certain = by.origin == Origin::Image
        || provider.is_some()
        || world.deployment.preload.contains(&search.name);
    let severity =
        if is_certain && !(is_driver && world.deployment.visibility == Visibility::ThisMachine) {
            Severity::Error
        } else {
            Severity::Warning
        };
    let finding = Finding::new(
        Code::LibraryMissing,
        severity,
        [&by.shown],
        format!("{chain}, which {ending}"),
    )
    .hint(hint);
    Fault::new(
        provider.map_or(name, |provider| provider.kind.title()),
        finding,
    )
    .about(name)
}

fn leak(severity: Severity, by: &File, message: String) -> Finding {
    Finding::new(Code::HostLeak, severity, [&by.shown], message)
        .hint("put that library in the image, or declare its folder as the `prefix` of `[rocm]`, `[cuda]` or `[mpi]`")
}

fn found_fault(run: &Run, search: &Search, file: &File) -> Option<Fault> {
    let (world, by, name) = (run.process.world, run.file(search.by), search.name.as_str());
    let chain = || chain_text(run, search.by, Some(name));
    let provider = KNOWN.provider(file_name(name));
    if let Some(entry) = search
        .fixed_folder
        .as_ref()
        .filter(|_| world.deployment.relocatable)
    {
        let message = format!(
            "{}, and finds it only through the fixed folder `{entry}`",
            chain()
        );
        let finding = Finding::new(
            Code::PathNotRelocatable,
            Severity::Warning,
            [&by.shown],
            message,
        );
        return Some(Fault::new(
            "rpath",
            finding.hint("link it with an RPATH that starts with `$ORIGIN`"),
        ));
    }
    if file.origin != Origin::Host {
        let folder = search
            .unseen
            .first()
            .filter(|_| provider.is_some() && by.origin == Origin::Image)?;
        // Wheels keep the folders of the machines that built them, which no cluster has.
        ["/opt/rocm", "/opt/cray", "/usr/local/cuda"]
            .iter()
            .find(|usual| folder.starts_with(*usual))?;
        let message = format!(
            "{}, and would take it from `{folder}` if the target has that, not `{}`",
            chain(),
            file.shown
        );
        let finding = Finding::new(Code::HostLeak, Severity::Warning, [&by.shown], message);
        return Some(
            Fault::new(
                folder,
                finding.hint("link it again without that folder in its RPATH"),
            )
            .about(name),
        );
    }

    // The system's libraries, and what the site's or the host's take from it, are the site's own business.
    let is_declared =
        provider.is_some_and(|provider| world.deployment.declares_gpu_runtime(provider.kind));
    if KNOWN.is_baseline(name)
        || matches_any_wildcard(&KNOWN.driver, name)
        || (by.origin != Origin::Image && !is_declared)
    {
        return None;
    }
    let own = world.namesake(name);
    let instead = match &own {
        Some(own) => format!("instead of the image's `{}`", own.shown),
        None => "which is outside the image and the declared site".to_owned(),
    };
    let is_mixed = provider.is_some()
        && (own.is_some()
            || (is_declared && !world.provided.iter().any(|one| one.prefix.is_none())));
    let severity = if is_mixed {
        Severity::Error
    } else {
        Severity::Warning
    };
    let message = format!("{}, and gets `{}`, {instead}", chain(), file.path);
    let mut finding = leak(severity, by, message);
    if own.is_some() {
        finding = finding.hint(
            "have the RPATH find the image's first, and take that folder off `LD_LIBRARY_PATH`",
        );
    }
    Some(Fault::new(folder(&file.path), finding).about(name))
}

/// Cray's GPU transport library needs the HIP runtime of one major release.
fn gtl_fault(run: &Run, search: &Search) -> Option<Fault> {
    let (world, by) = (run.process.world, run.file(search.by));
    let rocm = world
        .deployment
        .site
        .runtimes
        .rocm()
        .filter(|_| matches_wildcard(GTL, by.name()))?;
    let wanted = search.name.strip_prefix("libamdhip64.so.")?;
    let is_served =
        matches!(search.outcome, Outcome::Found(object) if run.file(object).origin != Origin::Host);
    (!is_served && wanted != rocm.version.major.to_string()).then(|| {
        let message = format!(
            "`{}` needs `{}`, which ROCm {} does not have",
            by.shown, search.name, rocm.version
        );
        let finding = Finding::new(Code::MpiRocmMismatch, Severity::Error, [&by.shown], message)
            .hint("use a cray-mpich that is built for this ROCm, or set `gpu-aware = false`");
        Fault::new("", finding.source(GTL_SOURCE))
    })
}

fn version_fault(
    run: &Run,
    Shortfall {
        by,
        provider,
        versions,
    }: &Shortfall,
) -> Fault {
    let (target, file) = (
        &run.process.world.deployment.site.target,
        run.file(*provider),
    );
    let newest = versions
        .iter()
        .max_by_key(|version| numbers_in(version))
        .cloned()
        .unwrap_or_default();
    let is_glibc = matches_any_wildcard(&KNOWN.glibc, file.name());
    let (has, hint) = match file.origin {
        _ if is_glibc => (
            format!("the target has glibc {}", target.glibc),
            "use a build for an older glibc; for a source build, add `c-compiler` to `[conda]`",
        ),
        Origin::Assumed => (
            format!("the target's `{}` lacks it", file.name()),
            "add `libstdcxx` to `[conda]`",
        ),
        _ => (
            format!("`{}` lacks it", file.shown),
            "use a newer build of that library, or an older one of its user",
        ),
    };
    let message = format!("{}, and {has}", chain_text(run, *by, Some(&newest)));
    let finding = Finding::new(
        Code::SymbolVersionMissing,
        Severity::Error,
        [&run.file(*by).shown],
        message,
    )
    .hint(hint);
    Fault::new(if is_glibc { "glibc" } else { &file.path }, finding).about(&newest)
}

fn stack_fault(run: &Run, object: usize) -> Option<Fault> {
    let (file, glibc) = (
        run.file(object),
        run.process.world.deployment.site.target.glibc,
    );
    let wants_it = |file: &File| {
        file.linkage()
            .is_some_and(|linkage| linkage.executable_stack)
    };
    // A program that starts with such a stack has nothing to change.
    (wants_it(file) && !(0..run.process.global).any(|object| wants_it(run.file(object)))).then(
        || {
            let (severity, outcome) = match glibc >= STRICT_GLIBC {
                true => (Severity::Error, format!("glibc {glibc} refuses")),
                false => (
                    Severity::Warning,
                    format!("glibc {STRICT_GLIBC} and later refuse, as SELinux may"),
                ),
            };
            let chain = chain_text(run, object, None);
            let which = if object > run.first { ", which" } else { "" };
            let message = format!("{chain}{which} asks for an executable stack, which {outcome}");
            let finding = Finding::new(Code::ExecutableStack, severity, [&file.shown], message)
                .hint("link it with `-z noexecstack`, or use a newer release of its package");
            Fault::new("", finding.source(STACK_SOURCE))
        },
    )
}
