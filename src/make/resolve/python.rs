//! The PyPI half of a lock: puts the question to uv, and turns the answer into packages.

use std::collections::{BTreeMap, BTreeSet};

use pep440_rs::Version;

use super::conda::CondaSolution;
use super::direct::Direct;
use super::files::ChosenRelease;
use super::resolver::Resolver;
use crate::base::text::join;
use crate::base::{Error, Result};
use crate::make::packages::pypi::index::{self, IndexFile};
use crate::make::packages::pypi::{Pins, Problem, SolveOutcome};
use crate::model::PackageName;
use crate::model::lock::{Package, Source};
use crate::model::manifest::pypi;
use crate::model::package::Metadata;

/// How often conda is solved again towards what uv wants.
const STEERING_ROUNDS: usize = 4;

/// Whether uv's explanation names this package.
pub fn mentions(explanation: &str, name: &PackageName) -> bool {
    explanation
        .split(|c: char| !c.is_alphanumeric() && c != '-')
        .any(|word| word == name.as_str())
}

impl Resolver<'_> {
    pub fn python_packages(&self, conda: &mut CondaSolution) -> Result<Vec<Package>> {
        let context = self.tools.context;
        let mut direct = BTreeMap::new();
        for (name, request) in &self.environment.manifest.pypi {
            let found = self
                .direct(name, request)
                .map_err(|error| error.context(format!("`{name}`")).at(&request.span))?;
            direct.extend(found.map(|found| (name.clone(), found)));
        }
        self.tools.uv()?;

        context.report.status(
            "Solving",
            &format!("PyPI packages for Python {}", self.target.python),
        );

        let mut round = 0;
        let pins = loop {
            let problem = self.problem(conda, &direct)?;
            match self.solve(&problem)? {
                SolveOutcome::Solved(pins) => {
                    break self.nearest_bindings(conda.rocm(), problem, pins)?;
                }
                SolveOutcome::Unsatisfiable(why)
                    if round < STEERING_ROUNDS && self.steer(conda, &problem, &why)? => {}
                SolveOutcome::Unsatisfiable(why) => return Err(self.unsatisfiable(conda, &why)),
            }
            round += 1;
        };
        self.packages(conda, direct, &pins)
    }

    pub fn solve(&self, problem: &Problem) -> Result<SolveOutcome> {
        let mut problem = problem.clone();
        for (old, new) in &self.environment.manifest.substitute {
            problem.preferences.extend(
                problem
                    .preferences
                    .get(&new.value)
                    .map(|version| (old.clone(), version.clone())),
            );
        }
        self.tools.uv()?.solve(self.tools.context, &problem)
    }

    /// The files of a package on the index that serves it.
    pub fn listing(&self, name: &PackageName) -> Result<Vec<IndexFile>> {
        let address = self.tools.index(self.index_of(name))?;
        index::files(self.tools.context, &address, name, |_| {
            !self.previous.refresh
        })
    }

    fn index_of(&self, name: &PackageName) -> Option<&str> {
        self.environment.manifest.pypi.get(name)?.index()
    }

    fn problem(
        &self,
        conda: &CondaSolution,
        direct: &BTreeMap<PackageName, Direct>,
    ) -> Result<Problem> {
        let manifest = &self.environment.manifest;
        let requirements = manifest
            .pypi
            .iter()
            .map(|(name, request)| request.line(name))
            .collect();
        let mut problem = Problem::new(self.target, self.tools.index(None)?, requirements);
        problem.preferences = self.previous.pypi_versions();
        problem.refresh = self.previous.refresh;
        problem.stubs.extend(
            conda
                .distributions
                .values()
                .map(|found| found.metadata.clone()),
        );
        problem
            .stubs
            .extend(direct.values().map(|found| found.metadata.clone()));
        for (name, request) in &manifest.pypi {
            let is_plain = matches!(
                request.source,
                pypi::DependencySource::Index {
                    name: None,
                    sdist: false
                }
            );
            if let Some(found) = conda.distributions.get(name).filter(|_| !is_plain) {
                return Err(Error::refused(format!(
                    "`{name}` would come twice: the conda package `{}` brings it too",
                    found.package
                ))
                .at(&request.span)
                .hint(
                    "take what needs it from `[pypi]` instead of `[conda]`, or remove this entry",
                ));
            }
            if let pypi::DependencySource::Index { name: index, sdist } = &request.source {
                problem.sdist_only.extend(sdist.then(|| name.clone()));
                if index.is_some() && !manifest.substitute.contains_key(name) {
                    problem
                        .indexes
                        .insert(name.clone(), self.tools.index(index.as_deref())?);
                }
            }
        }
        for (old, new) in &manifest.substitute {
            let aliases = self
                .aliases(old, &new.value, &problem.stubs)
                .map_err(|error| error.at(&new.span))?;
            problem.aliases.extend(aliases);
        }
        self.hold_bindings(conda.rocm(), &mut problem);
        Ok(problem)
    }

    /// A made-up release of `old` for each release of `new`, which needs just that one. So a bound on the old name
    /// binds the new.
    fn aliases(
        &self,
        old: &PackageName,
        new: &PackageName,
        stubs: &[Metadata],
    ) -> Result<Vec<Metadata>> {
        let versions: BTreeSet<Version> = match stubs.iter().find(|stub| stub.name == *new) {
            Some(stub) => stub.version.parse().into_iter().collect(),
            None => self
                .listing(new)?
                .iter()
                .filter(|file| !file.yanked)
                .filter_map(|file| file.version(new))
                .collect(),
        };
        if versions.is_empty() {
            return Err(Error::refused(format!(
                "the index has no package `{new}` to substitute for `{old}`"
            ))
            .hint("check the name, or give it a source in `[pypi]`"));
        }
        let alias = |version: Version| Metadata {
            name: old.to_owned(),
            version: version.to_string(),
            requires: vec![format!("{new}=={version}")],
            ..Metadata::default()
        };
        Ok(versions.into_iter().map(alias).collect())
    }

    /// Asks uv what it would choose for the conda packages in the clash, and moves conda there if it can.
    fn steer(&self, conda: &mut CondaSolution, problem: &Problem, why: &str) -> Result<bool> {
        let mut free = problem.clone();
        let in_clash = |stub: &mut Metadata| {
            conda.distributions.contains_key(&stub.name) && mentions(why, &stub.name)
        };
        let released: Vec<_> = free.stubs.extract_if(.., in_clash).collect();
        if released.is_empty() {
            return Ok(false);
        }
        free.preferences.extend(
            released
                .iter()
                .map(|stub| (stub.name.clone(), stub.version.clone())),
        );
        let Ok(SolveOutcome::Solved(pins)) = self.solve(&free) else {
            return Ok(false);
        };
        let wanted: Vec<_> = (released.iter())
            .filter_map(|stub| {
                let version = pins
                    .get(&stub.name)?
                    .version
                    .as_ref()
                    .filter(|version| **version != stub.version)?;
                Some((&stub.name, version.parse().ok()?))
            })
            .collect();
        Ok(!wanted.is_empty() && conda.steer(&wanted)?)
    }

    fn unsatisfiable(&self, conda: &CondaSolution, why: &str) -> Error {
        if let Some(error) = self.explain_bindings(conda.rocm(), why) {
            return error;
        }
        // uv takes an index that refuses the password for one that lacks the package.
        let mut absent = self
            .environment
            .manifest
            .pypi
            .keys()
            .filter(|name| why.contains(&format!("{name} was not found")));
        if let Some(refusal) = absent.find_map(|name| self.listing(name).err()) {
            return refusal;
        }
        let from_conda: Vec<_> = (conda
            .distributions
            .iter()
            .filter(|(name, _)| mentions(why, name)))
        .map(|(name, found)| {
            format!(
                "`{name}` {} (conda package `{}`)",
                found.metadata.version, found.package
            )
        })
        .collect();
        let error = Error::refused(format!("the Python requirements cannot all be met:\n{why}"));
        let mut named = self
            .environment
            .manifest
            .pypi
            .iter()
            .filter(|(name, _)| mentions(why, name));
        let error = match (named.next(), named.next()) {
            (Some((_, only)), None) => error.at(&only.span),
            _ => error,
        };
        if from_conda.is_empty() {
            return error.hint("check the names above, or loosen one of their versions");
        }
        Error {
            message: format!(
                "{}\nconda provides {}.",
                error.message,
                join(from_conda, "and")
            ),
            ..error
        }
        .hint("loosen one of the versions named above, in `[conda]` or in `[pypi]`")
    }

    fn packages(
        &self,
        conda: &CondaSolution,
        mut direct: BTreeMap<PackageName, Direct>,
        pins: &Pins,
    ) -> Result<Vec<Package>> {
        let manifest = &self.environment.manifest;
        let is_ours = |name: &PackageName| {
            !conda.distributions.contains_key(name) && !manifest.substitute.contains_key(name)
        };
        direct.retain(|name, _| is_ours(name));
        let mut wanted = Vec::new();
        for (name, pin) in pins
            .iter()
            .filter(|(name, _)| is_ours(name) && !direct.contains_key(*name))
        {
            let version = super::files::version_of(name, pin)?;
            let kept = self
                .previous
                .unchanged(name)
                .filter(|old| old.version == version);
            let sdist = matches!(
                manifest.pypi.get(name),
                Some(pypi::Dependency {
                    source: pypi::DependencySource::Index { sdist: true, .. },
                    ..
                })
            );
            wanted.push(ChosenRelease {
                name,
                version,
                index: self.index_of(name),
                sdist,
                kept: kept.and_then(Package::archive),
            });
        }

        let mut found: Vec<_> = direct
            .into_values()
            .map(|direct| (direct.package, direct.build_requires))
            .collect();
        for (wanted, archive) in wanted.iter().zip(self.choose_files(&wanted, self.target)?) {
            let source = Source::Pypi {
                index: wanted.index.map(str::to_owned),
                archive,
            };
            found.push((
                Package::new(wanted.name.as_str(), wanted.version, source),
                None,
            ));
        }

        let name_in_lock = |name: &PackageName| {
            let name = manifest.substitute.get(name).map_or(name, |new| &new.value);
            conda
                .distributions
                .get(name)
                .map_or(name.to_string(), |found| found.package.clone())
        };
        let mut packages = Vec::new();
        for (mut package, build_requires) in found {
            let needs = pins
                .iter()
                .filter(|(_, pin)| pin.needed_by.contains(&package.normal_name()));
            let needs: BTreeSet<_> = needs.map(|(name, _)| name_in_lock(name)).collect();
            package.dependencies = needs
                .into_iter()
                .filter(|name| *name != package.name)
                .collect();
            if package.needs_build() {
                let wheels = self.lock_build(&package, build_requires, pins);
                package.build_requires =
                    wheels.map_err(|error| error.context(format!("`{}`", package.name)))?;
            }
            packages.push(package);
        }
        Ok(packages)
    }
}
