//! Answers about a lock: its bill of materials, why a package is in it, and how it differs from another.

mod sbom;

use std::collections::{BTreeMap, VecDeque};

pub use sbom::sbom;
use serde::Serialize;

use crate::base::spelling::nearest;
use crate::base::{Error, Result};
use crate::model::Lock;
use crate::model::PackageName;
use crate::model::lock::Package;

#[derive(Serialize)]
pub struct Change {
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// The keys under which two tables differ. A value is what to show, and what else must be equal.
pub fn differences<K: Ord, T: PartialEq>(
    sides: [BTreeMap<K, (String, T)>; 2],
    name: impl Fn(&K) -> String,
) -> Vec<Change> {
    let keys: std::collections::BTreeSet<_> = sides.iter().flat_map(BTreeMap::keys).collect();
    let shown = |side: usize, key| sides[side].get(key).map(|(text, _)| text.clone());
    let changed = keys
        .into_iter()
        .filter(|key| sides[0].get(key) != sides[1].get(key));
    changed
        .map(|key| Change {
            name: name(key),
            from: shown(0, key),
            to: shown(1, key),
        })
        .collect()
}

pub fn changes(old: &Lock, new: &Lock) -> Vec<Change> {
    let table = |lock: &Lock| {
        let row = |package: &Package| {
            (
                (package.name.clone(), package.is_conda()),
                (package.version.clone(), package.source.clone()),
            )
        };
        lock.packages.iter().map(row).collect()
    };
    differences([old, new].map(table), |(name, _)| name.clone())
}

/// One way in which the manifest leads to a package.
#[derive(Serialize)]
pub struct Reason {
    /// The manifest's entry, such as `pypi.mcdc`.
    pub entry: String,
    /// From that entry's package down to the one asked about, each as `NAME VERSION`.
    pub chain: Vec<String>,
}

/// The shortest chain from each entry of the manifest that leads to the package.
pub fn why(lock: &Lock, wanted: &str) -> Result<Vec<Reason>> {
    let is = |package: &Package, name: &str| {
        package.normal_name().is(name) || package.provides.contains_key(&PackageName::new(name))
    };
    if !lock.packages.iter().any(|package| is(package, wanted)) {
        let near = nearest(
            wanted,
            lock.packages.iter().map(|package| package.name.as_str()),
        );
        let hint = near.map_or("`envbuild inspect` lists the packages".to_owned(), |near| {
            format!("did you mean `{near}`?")
        });
        return Err(Error::usage(format!("there is no package `{wanted}` in it")).hint(hint));
    }
    let chain_from = |root: &str| {
        let start = lock.packages.iter().filter(|package| is(package, root));
        let (mut queue, mut seen): (VecDeque<_>, Vec<&Package>) =
            (start.map(|package| vec![package]).collect(), Vec::new());
        while let Some(chain) = queue.pop_front() {
            let last = *chain.last()?;
            if is(last, wanted) {
                return Some(
                    chain
                        .iter()
                        .map(|package| format!("{} {}", package.name, package.version))
                        .collect(),
                );
            }
            for next in lock.dependencies(last) {
                if !seen.iter().any(|old| std::ptr::eq(*old, next)) {
                    seen.push(next);
                    queue.push_back([&chain[..], &[next]].concat());
                }
            }
        }
        None
    };
    let roots = lock.inputs.roots().into_iter();
    Ok(roots
        .filter_map(|(entry, root)| {
            Some(Reason {
                entry: entry.to_owned(),
                chain: chain_from(root)?,
            })
        })
        .collect())
}
