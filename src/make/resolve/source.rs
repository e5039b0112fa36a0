//! Finds out what a source project needs: to run, and to be built.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::{ChosenRelease, pinned_version};
use super::resolver::{Resolver, versions_of};
use crate::base::{Error, Result, Sha256};
use crate::context::host::BuildFiles;
use crate::context::store::Key;
use crate::make::packages::pypi::conflict::summary;
use crate::make::packages::pypi::{Pins, Problem, SolveOutcome, SourceProject, sdist};
use crate::model::PackageName;
use crate::model::lock::{BuildRequirement, Package};
use crate::model::manifest::pypi::DependencySource;
use crate::model::package::Metadata;
use crate::model::target::Platform;

/// What a source says about itself.
#[derive(Serialize, Deserialize)]
pub struct SourceInfo {
    /// May be `None` if only the build requirements were asked for.
    pub metadata: Option<Metadata>,
    pub build_requires: Vec<String>,
}

/// A source's answer in the cache.
#[derive(Serialize, Deserialize)]
struct CachedInfo {
    /// A digest of the files that the backend could reach when it gave the answer.
    machine: Option<Sha256>,
    #[serde(flatten)]
    info: SourceInfo,
}

/// What to find out about a source. Its metadata may cost a whole build.
#[derive(Clone, Copy, PartialEq)]
pub enum Inspection {
    BuildRequires,
    WithMetadata,
}

impl Resolver<'_> {
    /// Asks the project's backend, and caches the answer under `source_id`: a digest or a commit.
    /// `unpack` puts the source in a directory and returns its root.
    pub fn inspect_source(
        &self,
        name: &PackageName,
        source_id: &str,
        inspection: Inspection,
        unpack: impl FnOnce(&Path) -> Result<PathBuf>,
    ) -> Result<SourceInfo> {
        let context = self.tools.context;
        let dependency = self.manifest().pypi.get(name);
        let subdirectory = dependency.and_then(|entry| entry.subdirectory.as_deref());
        let build_requires = dependency.and_then(|entry| entry.build_requires.as_deref());
        let key = Key::SourceMetadata {
            source: source_id,
            with_metadata: inspection == Inspection::WithMetadata,
            subdirectory,
            build_requires,
            host: self.tools.host,
        };

        // A backend may ask for CMake only if the machine has none, or name itself after a ROCm.
        let machine = Some(BuildFiles::new(self.manifest())?.digest(&context.store)?);
        if let Some(cached) = context.store.memo::<CachedInfo>(&key) {
            // An update also brings in new tags and new releases of the backend.
            let is_updated = self.previous.refresh && self.previous.unchanged(name).is_none();
            // Asking again may need a clone or a download, so an older answer has to do offline.
            let source = dependency.map(|entry| &entry.source);
            let cannot_ask =
                context.net.offline && !matches!(source, Some(DependencySource::Path(_)));
            if (cached.machine == machine && !is_updated) || cannot_ask {
                return Ok(cached.info);
            }
        }

        let subject = format!("the source of `{name}`");
        context.report.status("Inspecting", &subject);
        let scratch = context.local.scratch()?;
        let root = unpack(&scratch.join("source"))?;
        let project = SourceProject::open(&root, subdirectory)?;
        project.warn_of_links(name, &*context.report);
        let info = self.ask_backend(name, &project, build_requires, inspection)?;

        let cached = CachedInfo { machine, info };
        context.store.remember(&key, &cached)?;
        Ok(cached.info)
    }

    /// `from_manifest` is the entry's `build-requires`, which replaces all that the project states.
    fn ask_backend(
        &self,
        name: &PackageName,
        project: &SourceProject,
        from_manifest: Option<&[String]>,
        inspection: Inspection,
    ) -> Result<SourceInfo> {
        // The backend runs here, so its wheels are for this machine and not for the target.
        let install = |requirements: &[String]| {
            let host = self.tools.host;
            let wheels = self.solve_build_requires(name, requirements, host, BTreeMap::new())?;
            self.tools.build_environment(self.tools.python()?, &wheels)
        };

        let mut build_requires = match from_manifest {
            Some(requirements) => requirements.to_vec(),
            None => project.build_requires(),
        };
        let mut backend = install(&build_requires)?;
        let installed_count = build_requires.len();
        if from_manifest.is_none() {
            build_requires.extend(backend.further_requirements(project)?);
        }

        let mut metadata = project.static_metadata();
        if inspection == Inspection::WithMetadata && metadata.is_none() {
            if build_requires.len() > installed_count {
                backend = install(&build_requires)?;
            }
            metadata = Some(backend.metadata(project)?);
        }
        Ok(SourceInfo {
            metadata,
            build_requires,
        })
    }

    /// The wheels to build `package` with. `known` is `None` for an sdist from an index, which only
    /// uv has looked at so far.
    pub fn lock_build_requires(
        &self,
        package: &Package,
        known: Option<Vec<String>>,
        pins: &Pins,
    ) -> Result<Vec<BuildRequirement>> {
        let requirements = match known {
            Some(requirements) => requirements,
            None => self.sdist_build_requires(package)?,
        };
        // An extension is best built against the NumPy that it will run with.
        let preferences = versions_of(pins);
        self.solve_build_requires(
            &package.normal_name(),
            &requirements,
            self.target,
            preferences,
        )
    }

    fn sdist_build_requires(&self, package: &Package) -> Result<Vec<String>> {
        let Some(archive) = package.archive() else {
            return Ok(Vec::new());
        };
        let name = package.normal_name();
        let digest = archive.sha256.to_string();
        let info = self.inspect_source(&name, &digest, Inspection::BuildRequires, |into| {
            let paths = self.tools.fetch(&[package])?;
            sdist::unpack(&paths[0], &archive.file, into)
        })?;
        Ok(info.build_requires)
    }

    /// Solves the build requirements of the package `name`, with wheels only.
    fn solve_build_requires(
        &self,
        name: &PackageName,
        requirements: &[String],
        platform: Platform,
        mut preferences: BTreeMap<PackageName, String>,
    ) -> Result<Vec<BuildRequirement>> {
        if requirements.is_empty() {
            return Ok(Vec::new());
        }
        let kept = self.previous.build_requires(name);
        for wheel in &kept {
            preferences.insert(wheel.name.clone(), wheel.version.clone());
        }

        let mut problem = Problem::new(platform, self.tools.index(None)?, requirements.to_vec());
        problem.wheels_only = true;
        problem.preferences = preferences;
        match self.tools.uv()?.solve(self.tools.context, &problem)? {
            SolveOutcome::Solved(pins) => self.choose_build_wheels(&pins, &kept, platform),
            SolveOutcome::Unsatisfiable(explanation) => {
                let explanation = summary(&explanation);
                let message =
                    format!("its build requirements cannot be met with wheels:\n{explanation}");
                Err(Error::refused(message).hint("list ones that can in its `build-requires`"))
            }
        }
    }

    fn choose_build_wheels(
        &self,
        pins: &Pins,
        kept: &[&BuildRequirement],
        platform: Platform,
    ) -> Result<Vec<BuildRequirement>> {
        let mut releases = Vec::new();
        for (name, pin) in pins {
            let version = pinned_version(name, pin)?;
            let same_release = kept
                .iter()
                .find(|wheel| wheel.name == *name && wheel.version == version);
            releases.push(ChosenRelease {
                name,
                version,
                index: None,
                sdist_only: false,
                previous_file: same_release.map(|wheel| &wheel.archive),
            });
        }

        let archives = self.choose_files(&releases, platform)?;
        let mut wheels = Vec::new();
        for (release, archive) in releases.iter().zip(archives) {
            wheels.push(BuildRequirement {
                name: release.name.clone(),
                version: release.version.to_owned(),
                index: release.index.map(str::to_owned),
                archive,
            });
        }
        Ok(wheels)
    }
}
