//! Turns uv's solution into the lock's PyPI packages.

use std::collections::BTreeSet;

use super::conda::CondaSolution;
use super::direct::DirectPackages;
use super::files::{ChosenRelease, pinned_version};
use super::resolver::Resolver;
use crate::base::Result;
use crate::make::packages::pypi::{Pin, Pins};
use crate::model::PackageName;
use crate::model::files::Content;
use crate::model::lock::{Archive, Package, Source};
use crate::model::manifest::pypi::DependencySource;

impl Resolver<'_> {
    /// The packages with their versions and dependencies, but with no real files: choosing those
    /// takes a download from an index that states no sizes. Each is taken to have a wheel.
    pub fn outline_packages(
        &self,
        conda: &CondaSolution,
        direct: &DirectPackages,
        pins: &Pins,
    ) -> Result<Vec<Package>> {
        let mut packages = Vec::new();
        for (name, pin) in pins.iter().filter(|(name, _)| self.is_real(conda, name)) {
            let mut package = match direct.get(name) {
                Some(direct) => direct.package.clone(),
                None => {
                    let release = self.chosen_release(name, pin)?;
                    let extension = if release.sdist_only { "tar.gz" } else { "whl" };
                    let source = Source::Pypi {
                        index: release.index.map(str::to_owned),
                        archive: Archive::new(format!("{name}.{extension}"), Content::of(b"")),
                    };
                    Package::new(name.as_str(), release.version, source)
                }
            };
            package.dependencies = self.dependencies_of(&package, conda, pins);
            packages.push(package);
        }
        Ok(packages)
    }

    /// The solution also has the stubs for conda's packages, and the aliases.
    fn is_real(&self, conda: &CondaSolution, name: &PackageName) -> bool {
        !conda.distributions.contains_key(name) && !self.manifest().substitute.contains_key(name)
    }

    pub fn chosen_release<'r>(
        &'r self,
        name: &'r PackageName,
        pin: &'r Pin,
    ) -> Result<ChosenRelease<'r>> {
        let version = pinned_version(name, pin)?;
        let previous = self.previous.unchanged(name);
        let index = self.manifest().index_of(name)?;
        // Two indexes may have different files for one version.
        let same_release = previous.filter(|package| {
            let Source::Pypi { index: own, .. } = &package.source else {
                return false;
            };
            package.version == version && own.as_deref() == index
        });
        let source = self.manifest().pypi.get(name).map(|entry| &entry.source);
        Ok(ChosenRelease {
            name,
            version,
            index,
            sdist_only: matches!(source, Some(DependencySource::Index { sdist: true, .. })),
            previous_file: same_release.and_then(Package::archive),
        })
    }

    /// The names in the lock of the packages that `package` needs, sorted.
    fn dependencies_of(
        &self,
        package: &Package,
        conda: &CondaSolution,
        pins: &Pins,
    ) -> Vec<String> {
        let name_in_lock = |name: &PackageName| {
            let name = self.substituted(name);
            match conda.distributions.get(name) {
                Some(found) => found.package.clone(),
                None => name.to_string(),
            }
        };
        let own_name = package.normal_name();
        let mut needed: BTreeSet<_> = pins
            .iter()
            .filter(|(_, pin)| pin.needed_by.contains(&own_name))
            .map(|(name, _)| name_in_lock(name))
            .collect();
        needed.remove(&package.name);
        needed.into_iter().collect()
    }
}
