//! What a source project needs: to run, and to be built.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::{ChosenRelease, version_of};
use super::resolver::Resolver;
use crate::base::{Error, Result};
use crate::context::store::Key;
use crate::make::packages::pypi::{Pins, Problem, SolveOutcome, SourceProject, sdist};
use crate::model::PackageName;
use crate::model::lock::{BuildRequirement, Package};
use crate::model::package::Metadata;
use crate::model::target::Platform;

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub metadata: Option<Metadata>,
    pub build_requires: Vec<String>,
}

impl Resolver<'_> {
    /// Asks the project's backend, once for each `identity`. `unpack` puts the source in a folder and returns its root.
    pub fn describe(
        &self,
        name: &PackageName,
        identity: &str,
        with_metadata: bool,
        unpack: impl FnOnce(&Path) -> Result<PathBuf>,
    ) -> Result<Description> {
        let context = self.tools.context;
        let request = self.environment.manifest.pypi.get(name);
        let subdirectory = request.and_then(|request| request.subdirectory.as_deref());
        let given = request.and_then(|request| request.build_requires.as_ref());
        let key = Key::SourceMetadata {
            source: identity,
            with_metadata,
            subdirectory,
            build_requires: given.map(Vec::as_slice),
            host: self.tools.host,
        };
        context.store.memoize(&key, || {
            context
                .report
                .status("Inspecting", &format!("the source of `{name}`"));
            let scratch = context.local.scratch()?;
            let project = SourceProject::open(&unpack(&scratch.join("source"))?, subdirectory)?;
            let install = |requirements: &[String]| {
                let wheels =
                    self.build_wheels(name, requirements, self.tools.host, BTreeMap::new())?;
                self.tools.build_environment(self.tools.python()?, &wheels)
            };

            let mut build_requires = given.cloned().unwrap_or_else(|| project.build_requires());
            let mut backend = install(&build_requires)?;
            let further = if given.is_some() {
                Vec::new()
            } else {
                backend.further_requirements(&project)?
            };
            build_requires.extend(further.iter().cloned());
            let mut metadata = project.static_metadata();
            if with_metadata && metadata.is_none() {
                if !further.is_empty() {
                    backend = install(&build_requires)?;
                }
                metadata = Some(backend.metadata(&project)?);
            }
            Ok(Description {
                metadata,
                build_requires,
            })
        })
    }

    /// The wheels to build `package` with. `known` is `None` for an sdist from an index, which only uv has looked at.
    pub fn lock_build(
        &self,
        package: &Package,
        known: Option<Vec<String>>,
        pins: &Pins,
    ) -> Result<Vec<BuildRequirement>> {
        let requirements = match (known, package.archive()) {
            (None, Some(archive)) => {
                let unpack = |into: &Path| {
                    sdist::unpack(&self.tools.fetch(&[package])?[0], &archive.file, into)
                };
                self.describe(
                    &package.normal_name(),
                    &archive.sha256.to_string(),
                    false,
                    unpack,
                )?
                .build_requires
            }
            (known, _) => known.unwrap_or_default(),
        };
        // An extension is best built against the NumPy that it will run with.
        let at_run_time = pins
            .iter()
            .filter_map(|(name, pin)| Some((name.clone(), pin.version.clone()?)));
        self.build_wheels(
            &package.normal_name(),
            &requirements,
            self.target,
            at_run_time.collect(),
        )
    }

    fn build_wheels(
        &self,
        name: &PackageName,
        requirements: &[String],
        platform: Platform,
        preferences: BTreeMap<PackageName, String>,
    ) -> Result<Vec<BuildRequirement>> {
        if requirements.is_empty() {
            return Ok(Vec::new());
        }
        let kept = self.previous.build_requires(name);
        let mut problem = Problem::new(platform, self.tools.index(None)?, requirements.to_vec());
        problem.wheels_only = true;
        problem.preferences = preferences;
        problem.preferences.extend(
            kept.iter()
                .map(|wheel| (wheel.name.clone(), wheel.version.clone())),
        );
        let pins = match self.tools.uv()?.solve(self.tools.context, &problem)? {
            SolveOutcome::Solved(pins) => pins,
            SolveOutcome::Unsatisfiable(why) => {
                return Err(Error::refused(format!(
                    "its build requirements cannot be met with wheels:\n{why}"
                ))
                .hint("list ones that can in its `build-requires`"));
            }
        };
        let mut wanted = Vec::new();
        for (name, pin) in &pins {
            let version = version_of(name, pin)?;
            let kept = kept
                .iter()
                .find(|wheel| wheel.name == *name && wheel.version == version);
            wanted.push(ChosenRelease {
                name,
                version,
                index: None,
                sdist: false,
                kept: kept.map(|wheel| &wheel.archive),
            });
        }
        let lock = |(wanted, archive): (&ChosenRelease, _)| BuildRequirement {
            name: wanted.name.to_owned(),
            version: wanted.version.to_owned(),
            archive,
        };
        Ok(wanted
            .iter()
            .zip(self.choose_files(&wanted, platform)?)
            .map(lock)
            .collect())
    }
}
