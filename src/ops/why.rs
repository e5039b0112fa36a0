//! `why`: the chains of dependencies that lead from the manifest to a package.

use std::collections::VecDeque;
use std::path::Path;

use serde::Serialize;

use super::contents::{Contents, Prefer};
use crate::base::spelling::nearest;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::model::lock::Package;
use crate::model::{Lock, PackageName};

/// One way in which the manifest leads to a package.
#[derive(Serialize)]
pub struct DependencyChain {
    /// The manifest's entry, such as `pypi.mcdc`.
    pub entry: String,
    /// From that entry's package down to the one asked about, each as `NAME VERSION`.
    pub chain: Vec<String>,
}

/// The shortest chain from each entry of the manifest that leads to the package.
pub fn why(context: &Context, argument: Option<&Path>, name: &str) -> Result<Vec<DependencyChain>> {
    let lock = Contents::find(context, argument, Prefer::Lock)?.lock;
    if !lock.packages.iter().any(|package| has_name(package, name)) {
        let names = lock.packages.iter().map(|package| package.name.as_str());
        let hint = match nearest(name, names) {
            Some(near) => format!("did you mean `{near}`?"),
            None => "`envbuild inspect` lists the packages".to_owned(),
        };
        return Err(Error::usage(format!("there is no package `{name}` in it")).hint(hint));
    }

    let release = |package: &Package| format!("{} {}", package.name, package.version);
    let mut chains = Vec::new();
    for (entry, root) in lock.inputs.roots() {
        if let Some(chain) = shortest_chain(&lock, root, name) {
            chains.push(DependencyChain {
                entry: entry.to_owned(),
                chain: chain.into_iter().map(release).collect(),
            });
        }
    }
    Ok(chains)
}

/// A conda package also answers to the names of the Python distributions that it installs.
fn has_name(package: &Package, name: &str) -> bool {
    package.normal_name().is(name) || package.provides.contains_key(&PackageName::new(name))
}

/// A breadth-first search from the package `from` to the package `to`.
fn shortest_chain<'a>(lock: &'a Lock, from: &str, to: &str) -> Option<Vec<&'a Package>> {
    let mut queue: VecDeque<_> = lock
        .packages
        .iter()
        .filter(|package| has_name(package, from))
        .map(|package| vec![package])
        .collect();
    let mut seen: Vec<&Package> = Vec::new();
    while let Some(chain) = queue.pop_front() {
        let last = *chain.last()?;
        if has_name(last, to) {
            return Some(chain);
        }
        for next in lock.dependencies(last) {
            if !seen.iter().any(|old| std::ptr::eq(*old, next)) {
                seen.push(next);
                queue.push_back([&chain[..], &[next]].concat());
            }
        }
    }
    None
}
