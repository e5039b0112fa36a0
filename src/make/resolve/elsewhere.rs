//! Finds out whether a failed solve would succeed with packages from another declared index.

use std::collections::BTreeMap;

use super::resolver::Resolver;
use crate::base::text::{join, quoted};
use crate::make::packages::pypi::conflict::unavailable_names;
use crate::make::packages::pypi::{Problem, SolveOutcome, declared_holders};
use crate::model::PackageName;

/// Each round is a solve, and may show one more name that the last one's packages need.
const ROUNDS: usize = 8;

impl Resolver<'_> {
    /// The edit that moves packages to the indexes that have them, if the problem then has a
    /// solution.
    pub fn hint_about_indexes(&self, problem: &Problem, explanation: &str) -> Option<String> {
        let mut trial = problem.clone();
        let mut explanation = explanation.to_owned();
        for _ in 0..ROUNDS {
            let (name, index) = self.movable(&trial, &explanation)?;
            trial.rerouted.insert(name, index.to_owned());
            match self.run_uv(&trial) {
                Ok(SolveOutcome::Solved(_)) => return Some(self.describe(&trial.rerouted)),
                Ok(SolveOutcome::Unsatisfiable(next)) => explanation = next,
                Err(error) => {
                    tracing::debug!("that does not solve: {}", error.message);
                    return None;
                }
            }
        }
        None
    }

    /// A package for which the solve found no release, and another index that has it.
    pub fn movable(&self, problem: &Problem, explanation: &str) -> Option<(PackageName, &str)> {
        let mut names = unavailable_names(explanation).into_iter();
        names.find_map(|name| {
            let is_settled = problem.rerouted.contains_key(&name)
                || problem.stubs.iter().any(|stub| stub.name == name);
            if is_settled {
                return None;
            }
            let holders = declared_holders(self.tools.context, self.manifest(), &name);
            Some((name, *holders.first()?))
        })
    }

    fn describe(&self, rerouted: &BTreeMap<PackageName, String>) -> String {
        let mut by_index = BTreeMap::<_, Vec<_>>::new();
        for (name, index) in rerouted {
            by_index.entry(index).or_default().push(name);
        }
        let edits = by_index
            .iter()
            .map(|(index, names)| self.edit(index, names));
        Vec::from_iter(edits).join("; ")
    }

    /// Says that `index` has these packages, and how to take them from there.
    pub fn edit(&self, index: &str, names: &[&PackageName]) -> String {
        let manifest = self.manifest();
        // Only an entry's own `index` overrides what the manifest already says of that very name.
        let is_spelt_out = |name: &&PackageName| {
            let patterns = manifest.indexes.values().flat_map(|one| &one.packages);
            let mut texts = patterns.map(|pattern| pattern.text.trim_start_matches('!'));
            let entry = manifest.pypi.get(*name);
            texts.any(|text| name.is(text)) || entry.is_some_and(|entry| entry.index().is_some())
        };
        let (spelt_out, others): (Vec<_>, Vec<_>) = names.iter().copied().partition(is_spelt_out);

        let mut edits = Vec::new();
        if !others.is_empty() {
            let items = quoted(others.iter().map(|name| format!("\"{name}\"")), "and");
            edits.push(format!("add {items} to `packages` in `[index.{index}]`"));
        }
        if !spelt_out.is_empty() {
            let entries = quoted(spelt_out, "and");
            edits.push(format!(
                "give {entries} the key `index = \"{index}\"` in `[pypi]`"
            ));
        }
        let names = quoted(names, "and");
        format!("the index `{index}` has {names}: {}", join(edits, "and"))
    }
}
