//! States the problem for uv, from the manifest and from what is already decided.

use std::collections::BTreeSet;

use pep440_rs::Version;

use super::conda::CondaSolution;
use super::direct::{DirectPackage, DirectPackages};
use super::resolver::Resolver;
use crate::base::{Error, Result};
use crate::make::packages::pypi::Problem;
use crate::model::PackageName;
use crate::model::manifest::pypi::{Dependency, DependencySource};
use crate::model::package::Metadata;

impl Resolver<'_> {
    pub fn problem(&self, conda: &CondaSolution, direct: &DirectPackages) -> Result<Problem> {
        let manifest = self.manifest();
        let requirements = manifest
            .pypi
            .iter()
            .map(|(name, dependency)| dependency.line(name))
            .collect();
        let mut problem = Problem::new(self.target, self.tools.index(None)?, requirements);
        problem.preferences = self.previous.pypi_versions();
        problem.refresh = self.previous.refresh;
        problem.constraints = self.constraints.to_vec();

        let from_conda = conda.distributions.values();
        let from_conda = from_conda.map(|found| found.metadata.clone());
        problem.stubs = from_conda
            .chain(direct.values().map(DirectPackage::stub))
            .collect();
        // No bound can be checked on a source that has yet to tell its version.
        let is_unread = |name: &&PackageName| {
            let found = direct.get(self.substituted(name));
            found.is_some_and(|found| found.metadata.is_none())
        };
        let names = direct.keys().chain(manifest.substitute.keys());
        problem.unbounded = names.filter(is_unread).cloned().collect();

        for (name, dependency) in &manifest.pypi {
            check_not_provided_twice(conda, name, dependency, manifest.index_of(name)?)?;
            if let DependencySource::Index { sdist: true, .. } = dependency.source {
                problem.sdist_only.push(name.clone());
            }
        }

        for (old, new) in &manifest.substitute {
            let aliases = self
                .aliases(old, &new.value, &problem.stubs)
                .map_err(|error| error.at(&new.span))?;
            problem.aliases.extend(aliases);
        }
        self.constrain_bindings(conda.rocm(), &mut problem);
        Ok(problem)
    }

    /// A made-up release of `old` for each release of `new`, which requires exactly that one. A
    /// bound on the old name then applies to the new name too.
    fn aliases(
        &self,
        old: &PackageName,
        new: &PackageName,
        stubs: &[Metadata],
    ) -> Result<Vec<Metadata>> {
        let versions: BTreeSet<Version> = match stubs.iter().find(|stub| stub.name == *new) {
            Some(stub) => stub.version.parse().into_iter().collect(),
            None => self
                .index_files(new)?
                .iter()
                .filter(|file| !file.yanked)
                .filter_map(|file| file.version(new))
                .collect(),
        };
        if versions.is_empty() {
            let message = format!("the index has no package `{new}` to substitute for `{old}`");
            let hint = "check the name, or give it a source in `[pypi]`";
            return Err(Error::refused(message).hint(hint));
        }

        let alias = |version: Version| Metadata {
            name: old.clone(),
            version: version.to_string(),
            requires: vec![format!("{new}=={version}")],
            ..Metadata::default()
        };
        Ok(versions.into_iter().map(alias).collect())
    }
}

/// What conda brings can meet a plain requirement, but not one that asks for a particular source.
fn check_not_provided_twice(
    conda: &CondaSolution,
    name: &PackageName,
    dependency: &Dependency,
    index: Option<&str>,
) -> Result<()> {
    let is_plain = matches!(
        dependency.source,
        DependencySource::Index { sdist: false, .. }
    );
    if (!is_plain || index.is_some())
        && let Some(found) = conda.distributions.get(name)
    {
        let package = &found.package;
        let message =
            format!("`{name}` would come twice: the conda package `{package}` brings it too");
        let hint = "take what needs it from `[pypi]` instead of `[conda]`, or remove this entry";
        return Err(Error::refused(message).at(&dependency.span).hint(hint));
    }
    Ok(())
}
