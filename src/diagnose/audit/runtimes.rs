//! Finds two copies of something that a process should hold only once.

use std::collections::BTreeMap;

use super::knowledge::{KNOWN, Runtime};
use super::linking::chain_text;
use super::roots::{RootKind, Run};
use super::tally::{Fault, Tally};
use super::world::{File, Origin, World};
use crate::base::wildcard::matches_any_wildcard;
use crate::model::runtime::RuntimeKind;
use crate::model::{Code, Finding, Severity};

fn is_named(runtime: &Runtime, file: &File) -> bool {
    matches_any_wildcard(&runtime.names, file.name())
}

fn is_copy(runtime: &Runtime, file: &File) -> bool {
    let exports = |symbol| {
        file.linkage()
            .is_some_and(|linkage| linkage.exports.contains(symbol))
    };
    is_named(runtime, file) || runtime.exports.iter().any(exports)
}

/// The copies among `objects`. One that needs another is a wrapper around that, such as a profiler.
fn copies(runtime: &Runtime, run: &Run, objects: impl Iterator<Item = usize>) -> Vec<usize> {
    let wraps = |object: &usize| {
        run.process.closure(*object)[1..]
            .iter()
            .any(|below| is_copy(runtime, run.file(*below)))
    };
    let mut found: Vec<_> = objects
        .filter(|object| is_copy(runtime, run.file(*object)) && !wraps(object))
        .collect();
    found.sort_unstable();
    found.dedup();
    found
}

fn finding(
    runtime: &Runtime,
    severity: Severity,
    place: &str,
    [one, other]: [(&Run, usize); 2],
) -> Finding {
    let [first, second] = [one, other].map(|(run, object)| chain_text(run, object, None));
    let message = format!(
        "two copies of {} {place}, and {}:\n{first}\n{second}",
        runtime.title, runtime.harm
    );
    Finding::new(
        Code::DuplicateRuntime,
        severity,
        [one, other].map(|(run, object)| &run.file(object).shown),
        message,
    )
    .hint("take the packages that bring them from one source, so that they share one copy")
    .source(&runtime.source)
}

pub fn check(world: &World, runs: &[Run], tally: &mut Tally) {
    for runtime in &KNOWN.runtime {
        let mut have_met = false;
        for run in runs.iter().filter(|run| !run.is_spare) {
            for scope in &run.scopes {
                let in_scope = (0..run.process.global).chain(run.process.closure(*scope));
                let [one, other, ..] = copies(runtime, run, in_scope)[..] else {
                    continue;
                };
                // Symbol versions keep LLVM's releases apart, for the most part.
                let versions = |object| {
                    run.file(object)
                        .linkage()
                        .and_then(|linkage| linkage.versions.get(1))
                };
                let are_versioned = runtime.private
                    && versions(one)
                        .zip(versions(other))
                        .is_some_and(|(a, b)| a != b);
                let severity = if runtime.tolerant || are_versioned {
                    Severity::Warning
                } else {
                    Severity::Error
                };
                let finding = finding(
                    runtime,
                    severity,
                    "meet in one symbol scope",
                    [(run, one), (run, other)],
                );
                tally.in_run(run, other, Fault::new(&runtime.title, finding));
                have_met = true;
            }
        }
        if !have_met {
            apart(runtime, runs, tally);
        }
    }
    renamed_copies(runs, tally);
    second_mpi(world, runs, tally);
}

/// Copies that different modules bring into one interpreter.
fn apart(runtime: &Runtime, runs: &[Run], tally: &mut Tally) {
    let is_optional = |run: &Run| {
        KNOWN
            .optional
            .iter()
            .any(|optional| matches_any_wildcard(&optional.files, &run.root.path))
    };
    let mut by_path = BTreeMap::new();
    for run in runs
        .iter()
        .filter(|run| run.kind == RootKind::Module && !run.is_spare && !is_optional(run))
    {
        for object in copies(runtime, run, 0..run.process.objects.len()) {
            by_path
                .entry(&run.file(object).path)
                .or_insert((run, object));
        }
    }
    let mut found: Vec<_> = by_path.into_values().collect();
    let is_shared =
        |(run, object): &(&Run, usize)| !runtime.private || is_named(runtime, run.file(*object));
    found.sort_by_key(|copy| !is_shared(copy));
    let [one, other, ..] = found[..] else { return };
    let finding = match is_shared(&other) {
        true => finding(
            runtime,
            Severity::Warning,
            "can be imported together",
            [one, other],
        ),
        false => {
            let [one, other] = [one, other].map(|(run, object)| &run.file(object).shown);
            let message = format!(
                "`{one}` and `{other}` each hold {}, in symbol scopes that never meet",
                runtime.title
            );
            Finding::new(
                Code::DuplicateRuntime,
                Severity::Note,
                [one, other],
                message,
            )
        }
    };
    tally.add(Fault::new(&runtime.title, finding));
}

/// `libfoo` of `libfoo.so.1`, and of the `libfoo-1a2b3c4d.so.1` that a wheel brings.
fn family(name: &str) -> &str {
    let stem = name.split(".so").next().unwrap_or(name);
    let is_hash = |end: &str| end.len() == 8 && end.bytes().all(|byte| byte.is_ascii_hexdigit());
    stem.rsplit_once('-')
        .filter(|(_, end)| is_hash(end))
        .map_or(stem, |(start, _)| start)
}

/// A module's own build of a library loses its symbols to another build that is loaded globally.
fn renamed_copies(runs: &[Run], tally: &mut Tally) {
    for run in runs.iter().filter(|run| run.kind == RootKind::Module) {
        let is_unlisted = |file: &File| {
            !KNOWN.is_baseline(file.name())
                && !KNOWN.runtime.iter().any(|runtime| is_copy(runtime, file))
        };
        for global in (1..run.process.global)
            .map(|object| run.file(object))
            .filter(|file| is_unlisted(file))
        {
            let is_twin =
                |object: &usize| family(run.file(*object).name()) == family(global.name());
            let Some(twin) = (run.first..run.process.objects.len()).find(is_twin) else {
                continue;
            };
            let chain = chain_text(run, twin, None);
            let message = format!(
                "{chain}, whose symbols lose to those of the globally loaded `{}`",
                global.shown
            );
            let finding = Finding::new(
                Code::DuplicateRuntime,
                Severity::Warning,
                [&run.file(twin).shown, &global.shown],
                message,
            )
            .hint("use one build of that library")
            .source("https://github.com/pytorch/pytorch/issues/186516");
            tally.in_run(run, twin, Fault::new(family(global.name()), finding));
        }
    }
}

/// The interpreter's RPATH finds the image's MPI first, whatever the site's modules put on the search path.
fn second_mpi(world: &World, runs: &[Run], tally: &mut Tally) {
    let is_declared = world.deployment.relocatable
        && world
            .provided
            .iter()
            .any(|provided| provided.kind == RuntimeKind::Mpi);
    let Some(mpi) = KNOWN
        .runtime
        .iter()
        .find(|runtime| runtime.title == "MPI" && is_declared)
    else {
        return;
    };
    let mut files = runs
        .iter()
        .flat_map(|run| &run.process.objects)
        .map(|object| &object.file);
    if let Some(own) = files.find(|file| file.origin == Origin::Image && is_named(mpi, file)) {
        let message = format!(
            "the image has its own MPI, `{}`, and `[mpi]` declares the site's; {}",
            own.shown, mpi.harm
        );
        let finding = Finding::new(
            Code::DuplicateRuntime,
            Severity::Error,
            [&own.shown],
            message,
        )
        .hint("drop the package that brings it, or set `from = \"conda\"` in `[mpi]`");
        tally.add(Fault::new("site MPI", finding.source(&mpi.source)));
    }
}
