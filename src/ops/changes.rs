//! The differences between two locks or two tables of settings, for `lock` and `diff`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::model::Lock;
use crate::model::lock::Package;

/// An addition has no `from`, and a removal no `to`. Equal versions mean another build.
#[derive(Clone, Serialize)]
pub struct Change {
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

pub fn package_changes(old: &Lock, new: &Lock) -> Vec<Change> {
    let old = packages_by_name(old);
    let new = packages_by_name(new);
    let mut changes = Vec::new();
    for key in all_keys(&old, &new) {
        let from = old.get(key);
        let to = new.get(key);
        let is_same = from
            .zip(to)
            .is_some_and(|(from, to)| from.version == to.version && from.source == to.source);
        if !is_same {
            changes.push(Change {
                name: key.0.to_owned(),
                from: from.map(|package| package.version.clone()),
                to: to.map(|package| package.version.clone()),
            });
        }
    }
    changes
}

pub fn setting_changes(
    old: &BTreeMap<String, String>,
    new: &BTreeMap<String, String>,
) -> Vec<Change> {
    all_keys(old, new)
        .into_iter()
        .map(|key| Change {
            name: key.clone(),
            from: old.get(key).cloned(),
            to: new.get(key).cloned(),
        })
        .filter(|change| change.from != change.to)
        .collect()
}

/// A conda package and a wheel may share a name, as `tzdata` does, so the key tells them apart.
fn packages_by_name(lock: &Lock) -> BTreeMap<(&str, bool), &Package> {
    lock.packages
        .iter()
        .map(|package| ((package.name.as_str(), package.is_conda()), package))
        .collect()
}

fn all_keys<'a, K: Ord, V>(old: &'a BTreeMap<K, V>, new: &'a BTreeMap<K, V>) -> BTreeSet<&'a K> {
    old.keys().chain(new.keys()).collect()
}
