//! The image as one solve has left it, seen as the place where sources are built.

use std::collections::{BTreeMap, BTreeSet};

use super::conda::CondaSolution;
use super::direct::DirectPackages;
use super::requirements::{Held, HeldPackages};
use super::resolver::Resolver;
use crate::base::Result;
use crate::make::assemble::source::is_linked;
use crate::make::packages::pypi::Pins;
use crate::model::PackageName;
use crate::model::lock::{Package, Source};
use crate::model::package::Metadata;

pub struct Solution<'s> {
    resolver: &'s Resolver<'s>,
    pub conda: &'s CondaSolution<'s>,
    direct: &'s DirectPackages,
    pins: &'s Pins,
    /// The Python packages that are not conda's. Those from an index have no real file yet.
    outline: BTreeMap<PackageName, Package>,
}

impl<'s> Solution<'s> {
    pub fn new(
        resolver: &'s Resolver,
        conda: &'s CondaSolution,
        direct: &'s DirectPackages,
        pins: &'s Pins,
    ) -> Result<Self> {
        let outline = resolver.outline_packages(conda, direct, pins)?.into_iter();
        Ok(Self {
            resolver,
            conda,
            direct,
            pins,
            outline: outline.map(|one| (one.normal_name(), one)).collect(),
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &PackageName> {
        self.outline.keys()
    }

    /// Every Python distribution in the image.
    pub fn held(&self) -> HeldPackages {
        let mut held = HeldPackages::new();
        let mut add = |metadata: Metadata, package| {
            let name = metadata.name.clone();
            let copy = Held {
                is_linked: is_linked(&name, package),
                metadata,
            };
            held.insert(name, copy);
        };
        for package in &self.conda.packages {
            for name in package.provides.keys() {
                add(self.conda.distributions[name].metadata.clone(), package);
            }
        }
        for (name, package) in &self.outline {
            // The image has met the package's own requirements already.
            let metadata = Metadata {
                name: name.clone(),
                version: package.version.clone(),
                ..Metadata::default()
            };
            add(metadata, package);
        }
        held
    }

    /// What tells the image's copy of `name` from any other, if it holds one.
    pub fn release_of(&self, name: &PackageName) -> Option<String> {
        if let Some(found) = self.conda.distributions.get(name) {
            return Some(found.metadata.version.clone());
        }
        let package = self.outline.get(name)?;
        let settings = self.resolver.manifest().build_settings.get(name);
        let settings = settings.map(|settings| &settings.as_written);
        Some(match (&package.source, settings) {
            (Source::Pypi { .. }, None) => package.version.clone(),
            origin => serde_json::json!((&package.version, origin)).to_string(),
        })
    }

    /// Whether the manifest has the package `name` built from source.
    pub fn is_built(&self, name: &PackageName) -> bool {
        self.outline.get(name).is_some_and(Package::needs_build)
    }

    /// The packages that come from an index as sdists.
    pub fn sdists(&self) -> Result<BTreeSet<&PackageName>> {
        let mut releases = Vec::new();
        for name in self.names().filter(|name| !self.direct.contains_key(name)) {
            releases.push(self.resolver.chosen_release(name, &self.pins[name])?);
        }
        let is_sdist = self.resolver.come_as_sdists(&releases)?;
        let sdists = releases
            .iter()
            .zip(is_sdist)
            .filter(|(_, is_sdist)| *is_sdist);
        Ok(sdists.map(|(release, _)| release.name).collect())
    }

    /// `names`, and the distributions that they need in order to run. The search does not enter
    /// those that are `left_out`, nor go on among conda's, which every build has.
    pub fn with_dependencies(
        &self,
        names: &BTreeSet<PackageName>,
        left_out: &[PackageName],
    ) -> BTreeSet<PackageName> {
        let mut found = names.clone();
        let mut queue: Vec<_> = names
            .iter()
            .filter(|name| self.outline.contains_key(name))
            .collect();
        while let Some(name) = queue.pop() {
            let pins = self
                .pins
                .iter()
                .filter(|(_, pin)| pin.needed_by.contains(name));
            for needed in pins.map(|(needed, _)| self.resolver.substituted(needed)) {
                let is_new = !left_out.contains(needed) && found.insert(needed.clone());
                if is_new && self.outline.contains_key(needed) {
                    queue.push(needed);
                }
            }
        }
        found
    }

    /// The packages among `names` that are not conda's, each with its file. Choosing a file may
    /// take a download, so this is done for no more packages than need it.
    pub fn packages<'n>(
        &self,
        names: impl IntoIterator<Item = &'n PackageName>,
    ) -> Result<Vec<Package>> {
        let mut packages = Vec::new();
        let mut from_indexes = Vec::new();
        let mut releases = Vec::new();
        for (name, package) in names
            .into_iter()
            .filter_map(|name| self.outline.get_key_value(name))
        {
            if self.direct.contains_key(name) {
                packages.push(package.clone());
            } else {
                from_indexes.push(package.clone());
                releases.push(self.resolver.chosen_release(name, &self.pins[name])?);
            }
        }

        let archives = self
            .resolver
            .choose_files(&releases, self.resolver.target)?;
        for (mut package, chosen) in from_indexes.into_iter().zip(archives) {
            if let Source::Pypi { archive, .. } = &mut package.source {
                *archive = chosen;
            }
            packages.push(package);
        }
        Ok(packages)
    }
}
