//! Deals with a solve that uv finds unsatisfiable: moves conda out of the way, or explains why not.

use std::collections::BTreeSet;

use super::conda::CondaSolution;
use super::resolver::Resolver;
use crate::base::text::{join, quoted};
use crate::base::{Error, Result};
use crate::context::net::Denied;
use crate::make::packages::pypi::conflict::{summary, target_edit, unavailable_names};
use crate::make::packages::pypi::{Problem, SolveOutcome};
use crate::model::PackageName;
use crate::model::package::Metadata;

const RELEASES_SHOWN: usize = 4;

/// Whether uv's explanation names this package.
pub fn mentions(explanation: &str, name: &PackageName) -> bool {
    explanation
        .split(|c: char| !c.is_alphanumeric() && c != '-')
        .any(|word| word == name.as_str())
}

impl Resolver<'_> {
    /// Asks uv which versions it would take from PyPI for the conda packages in the conflict, and
    /// solves conda again towards those. Returns whether conda's packages changed.
    pub fn steer_conda(
        &self,
        conda: &mut CondaSolution,
        problem: &Problem,
        explanation: &str,
    ) -> Result<bool> {
        let is_in_conflict = |stub: &mut Metadata| {
            conda.distributions.contains_key(&stub.name) && mentions(explanation, &stub.name)
        };
        let mut relaxed = problem.clone();
        let released: Vec<_> = relaxed.stubs.extract_if(.., is_in_conflict).collect();
        if released.is_empty() {
            return Ok(false);
        }

        // Only the packages that have to move should move.
        for stub in &released {
            relaxed
                .preferences
                .insert(stub.name.clone(), stub.version.clone());
        }
        let Ok(SolveOutcome::Solved(pins)) = self.run_uv(&relaxed) else {
            return Ok(false);
        };

        let mut goals = Vec::new();
        for stub in &released {
            if let Some(pin) = pins.get(&stub.name)
                && let Some(chosen) = &pin.version
                && *chosen != stub.version
                && let Ok(version) = chosen.parse()
            {
                goals.push((&stub.name, version));
            }
        }
        if goals.is_empty() {
            return Ok(false);
        }
        conda.steer(&goals)
    }

    /// The error for a conflict that steering could not remove.
    pub fn conflict_error(
        &self,
        conda: &CondaSolution,
        problem: &Problem,
        explanation: &str,
    ) -> Error {
        if let Some(hint) = self.hint_about_indexes(problem, explanation) {
            return self.describe_conflict(conda, explanation).hint(hint);
        }
        if let Some(error) = self.explain_bindings(conda.rocm(), explanation) {
            return error;
        }
        if let Some(error) = self.index_error(explanation) {
            return error;
        }

        let error = self.describe_conflict(conda, explanation);
        // Moving the package is not enough by itself, but nothing else can help one that is absent.
        match self.movable(problem, explanation) {
            Some((name, index)) if explanation.contains(&format!("{name} was not found")) => {
                error.hint(self.edit(index, &[&name]))
            }
            _ => error,
        }
    }

    fn describe_conflict(&self, conda: &CondaSolution, explanation: &str) -> Error {
        let target_edit = target_edit(explanation, self.target.arch);
        let explanation = summary(explanation);
        let entries = self.manifest().pypi.iter();
        let involved: Vec<_> = entries
            .filter(|(name, _)| mentions(&explanation, name))
            .collect();
        let pinned = involved
            .iter()
            .filter(|(_, entry)| !entry.version.is_empty());
        let pinned = quoted(pinned.map(|(name, _)| name), "or");

        let message = format!("the Python requirements cannot all be met:\n{explanation}");
        let from_conda = describe_conda_packages(conda, &explanation);
        let error = if !from_conda.is_empty() {
            let provided = join(from_conda, "and");
            Error::refused(format!("{message}\nconda provides {provided}."))
                .hint("loosen one of the versions named above, in `[conda]` or in `[pypi]`")
        } else if let Some(edit) = target_edit {
            Error::refused(message).hint(format!("{edit}; or take other releases"))
        } else if let Some(offer) = self.vendor_s_releases(&explanation) {
            Error::refused(message).hint(offer)
        } else if involved.len() > 1 && !pinned.is_empty() {
            Error::refused(message).hint(format!("allow other versions of {pinned}"))
        } else {
            Error::refused(message).hint("check the names above, or loosen one of their versions")
        };
        match involved[..] {
            [(_, only)] => error.at(&only.span),
            _ => error,
        }
    }

    /// The newest releases on a named index that lacks the one asked for. Their local versions, such
    /// as `+rocm6.4`, are hard to guess.
    fn vendor_s_releases(&self, explanation: &str) -> Option<String> {
        let mut names = unavailable_names(explanation);
        names.retain(|name| explanation.contains(&format!("there is no version of {name}==")));
        names.iter().find_map(|name| {
            let index = self.manifest().index_of(name).ok()??;
            let files = self.index_files(name).ok()?;
            let versions = BTreeSet::from_iter(files.iter().filter_map(|file| file.version(name)));
            let newest = quoted(versions.iter().rev().take(RELEASES_SHOWN), "or");
            Some(format!(
                "choose a release of `{name}` that the index `{index}` has, such as {newest}"
            ))
        })
    }

    /// uv says that a package was not found when its index refuses the password. Asking the index
    /// directly gives the real error.
    pub fn index_error(&self, explanation: &str) -> Option<Error> {
        let (name, mut error) = unavailable_names(explanation)
            .into_iter()
            .filter(|name| explanation.contains(&format!("{name} was not found")))
            .find_map(|name| self.index_files(&name).err().map(|error| (name, error)))?;
        if Denied::behind(&error).is_some_and(Denied::may_mean_absent) {
            let login = error.hint.take().unwrap_or_default();
            error = error.hint(format!(
                "check the name `{name}`, since some servers answer so for one that they lack; \
                 or {login}"
            ));
        }
        Some(error)
    }
}

/// The distributions in the explanation that come from conda, which uv itself cannot know.
fn describe_conda_packages(conda: &CondaSolution, explanation: &str) -> Vec<String> {
    let mut described = Vec::new();
    for (name, found) in &conda.distributions {
        if mentions(explanation, name) {
            let version = &found.metadata.version;
            let package = &found.package;
            described.push(format!("`{name}` {version} (conda package `{package}`)"));
        }
    }
    described
}
