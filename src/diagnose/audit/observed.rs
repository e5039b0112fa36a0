//! What a process really loaded, from the loader's own trace, and what of that is a leak.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use super::deployment::Deployment;
use super::knowledge::KNOWN;
use super::tree::{Tree, file_name};
use super::world::{World, below};
use crate::base::wildcard::matches_any_wildcard;
use crate::model::{Code, Finding, Severity};

/// The libraries of the processes that used the tree at `mount`, each with the file that asked for it.
///
/// `trace` is what `LD_DEBUG=files` wrote for one process, through all its `exec`s.
pub fn loaded(trace: &str, mount: &str) -> BTreeMap<String, String> {
    let mut askers = HashMap::new();
    let mut programs = vec![BTreeMap::new()];
    for line in trace
        .lines()
        .filter_map(|line| Some(line.split_once(':')?.1.trim()))
    {
        if let Some((name, rest)) = line
            .strip_prefix("file=")
            .and_then(|line| line.split_once(" ["))
        {
            let by = rest
                .split_once(" by ")
                .and_then(|(_, by)| by.rsplit_once(" ["));
            askers.extend(by.map(|(by, _)| (file_name(name), by)));
        } else if let Some(path) = line
            .strip_prefix("calling init: ")
            .filter(|path| path.starts_with('/'))
        {
            // The loader comes first in each new program.
            programs.extend(
                ["ld-linux", "ld64."]
                    .iter()
                    .any(|start| file_name(path).starts_with(start))
                    .then(BTreeMap::new),
            );
            let by = askers.get(file_name(path)).copied().unwrap_or_default();
            programs
                .last_mut()
                .map(|program| program.insert(path.to_owned(), by.to_owned()));
        }
    }
    // A shell or a compiler of the system that a test starts is not the stack.
    let uses_tree = |program: &BTreeMap<String, String>| {
        program
            .iter()
            .any(|(path, by)| below(path, mount).is_some() || file_name(by).starts_with("python"))
    };
    programs.into_iter().filter(uses_tree).flatten().collect()
}

/// What lies in the test's `own` folders, such as a library that it has just compiled, counts as the image's.
pub fn leaks(
    tree: &Tree,
    deployment: &Deployment,
    loaded: &BTreeMap<String, String>,
    own: &[&Path],
) -> Vec<Finding> {
    let own: Vec<_> = own
        .iter()
        .flat_map(|folder| [Ok(folder.to_path_buf()), folder.canonicalize()])
        .flatten()
        .collect();
    let is_own = |path: &str| own.iter().any(|folder| Path::new(path).starts_with(folder));
    let world = World::new(tree, deployment);
    let mut findings = Vec::new();
    for (path, by) in loaded {
        let name = file_name(path);
        let real = world.resolve(path).map_or(path.clone(), |(real, _)| real);
        if world.inside(&real).is_some()
            || is_own(&real)
            || KNOWN.is_baseline(name)
            || matches_any_wildcard(&KNOWN.driver, name)
        {
            continue;
        }
        // A program's name has no folder. The C library opens its own plugins.
        let is_for_image =
            !by.is_empty() && (!by.starts_with('/') || world.inside(by).is_some() || is_own(by));
        let provider = KNOWN.provider(name);
        let provided = provider
            .and_then(|provider| world.provided.iter().find(|one| one.kind == provider.kind));
        let is_declared = world.is_site(&real)
            || world.is_site(path)
            || provided.is_some_and(|one| one.is_unseen);
        let is_other_release = !is_declared
            && provider.is_some_and(|provider| deployment.declares_gpu_runtime(provider.kind));
        let (severity, ending) = match world.namesake(name).filter(|_| is_for_image) {
            Some(own) => (
                Severity::Error,
                format!("instead of the image's `{}`", own.shown),
            ),
            None if is_other_release => (
                Severity::Error,
                "which is not the declared runtime's".to_owned(),
            ),
            None if is_for_image && !is_declared => (
                Severity::Warning,
                "which is outside the image and the declared site".to_owned(),
            ),
            None => continue,
        };
        let message = format!(
            "`{}` loaded `{path}`, {ending}",
            world.inside(by).unwrap_or(by)
        );
        findings.push(Finding::new(Code::HostLeak, severity, [path], message).hint(
            "check the modules and `LD_LIBRARY_PATH` of the manifest; put the library in the image, or declare its `prefix`",
        ));
    }
    findings
}
