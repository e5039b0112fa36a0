//! Drives the PyPI half of a lock, from the manifest's `[pypi]` table to a solution.
//!
//! What a source requires may depend on the image that it is built for, and the image on what the
//! source requires. So the first solve leaves those requirements out. The sources are then asked in
//! its result, and that is repeated until their answers are those that the solve was given.

use std::collections::{BTreeMap, BTreeSet};

use super::backend::waits_for_another;
use super::conda::CondaSolution;
use super::direct::DirectPackages;
use super::inspect::Inspector;
use super::resolver::Resolver;
use super::solution::Solution;
use super::source::Sources;
use crate::base::text::quoted;
use crate::base::{Error, ErrorKind, Result};
use crate::make::packages::pypi::{Pins, Problem, SolveOutcome, Wheel};
use crate::model::PackageName;
use crate::model::lock::Package;
use crate::model::package::Metadata;

/// How many times conda may be solved again towards what uv wants.
const STEERING_ROUNDS: usize = 4;
/// How many solves it may take for the sources' answers to settle. Each release of an sdist that
/// turns out not to fit takes one.
const SOURCE_ROUNDS: usize = 50;

/// What the sdists from indexes have answered, by name and version.
type Sdists = BTreeMap<(PackageName, String), Metadata>;

impl Resolver<'_> {
    /// The packages with a source of their own, and the versions of all. `conda` changes if that is
    /// what it takes to find a solution.
    pub fn solve_pypi(
        &self,
        conda: &mut CondaSolution,
        sources: &Sources,
    ) -> Result<(DirectPackages, Pins)> {
        let mut direct = self.direct_packages(sources)?;
        // Fetching uv here keeps its progress from appearing under the line about solving.
        self.tools.uv()?;

        let subject = format!("PyPI packages for Python {}", self.target.python);
        self.tools.context.report.status("Solving", &subject);
        let mut sdists = Sdists::new();
        let mut changed = Vec::new();
        for _ in 0..SOURCE_ROUNDS {
            let pins = self.solve_with_steering(conda, &direct, &sdists)?;
            changed = self.ask_sources(conda, sources, &direct, &sdists, &pins)?;
            if changed.is_empty() {
                return Ok((direct, pins));
            }
            for metadata in changed.iter().cloned() {
                match direct.get_mut(&metadata.name) {
                    Some(package) => package.set_metadata(metadata),
                    None => {
                        let release = (metadata.name.clone(), metadata.version.clone());
                        sdists.insert(release, metadata);
                    }
                }
            }
        }
        let names = quoted(changed.iter().map(|metadata| &metadata.name), "and");
        let message =
            format!("the requirements of {names} still change after {SOURCE_ROUNDS} solves");
        Err(Error::refused(message).hint("pin its version, and those that it is built against"))
    }

    /// The metadata of each source that says something else than the solve was given.
    fn ask_sources(
        &self,
        conda: &CondaSolution,
        sources: &Sources,
        direct: &DirectPackages,
        sdists: &Sdists,
        pins: &Pins,
    ) -> Result<Vec<Metadata>> {
        let solution = Solution::new(self, conda, direct, pins)?;
        let to_ask = self.sources_to_ask(&solution, direct, sdists, pins)?;
        let given = |package: &Package| match direct.get(&package.normal_name()) {
            Some(found) => found.metadata.as_ref(),
            None => sdists.get(&(package.normal_name(), package.version.clone())),
        };
        let unread = to_ask.iter().filter(|package| given(package).is_none());
        let unread: BTreeSet<_> = unread.map(Package::normal_name).collect();
        let inspector = Inspector::new(self, sources, &solution, unread.clone());

        let mut changed = Vec::new();
        let mut failures = Vec::new();
        for package in &to_ask {
            let is_first = unread.contains(&package.normal_name());
            match self.read_metadata(&inspector, sources, package, is_first) {
                Ok(metadata) if Some(&metadata) == given(package) => {}
                Ok(metadata) => changed.push(metadata),
                Err(error) if error.kind == ErrorKind::Refused => failures.push(error),
                Err(error) => return Err(error),
            }
        }
        // What one source requires may be just what another lacked.
        match failures.into_iter().min_by_key(waits_for_another) {
            Some(error) if changed.is_empty() => Err(error),
            _ => Ok(changed),
        }
    }

    /// The packages whose metadata is not uv's to read.
    fn sources_to_ask(
        &self,
        solution: &Solution,
        direct: &DirectPackages,
        sdists: &Sdists,
        pins: &Pins,
    ) -> Result<Vec<Package>> {
        let manifest = self.manifest();
        // uv may have taken an sdist's requirements from a wheel for another platform, which is
        // good enough only for a preview.
        let from_sdists = if self.is_preview {
            BTreeSet::new()
        } else {
            solution.sdists()?
        };
        let is_asked = |name: &&PackageName| {
            if let Some(found) = direct.get(name) {
                return !found.is_final;
            }
            let pin = &pins[name];
            let release = ((*name).clone(), pin.version.clone().unwrap_or_default());
            from_sdists.contains(name)
                || manifest.build_settings.contains_key(name)
                || pin.is_unread
                || sdists.contains_key(&release)
        };
        let packages = solution.packages(solution.names().filter(is_asked))?;

        for (name, settings) in &manifest.build_settings {
            let key = settings.first_key.value;
            if let Some(found) = solution.conda.distributions.get(name) {
                let origin = format!("with the conda package `{}`", found.package);
                let hint = format!("take it from `[pypi]` alone, or remove `{key}`");
                return Err(settings.unused(name, &origin).hint(hint));
            }
            if packages
                .iter()
                .any(|one| name.is(&one.name) && !one.needs_build())
            {
                let hint = format!("add `build = \"source\"` to its entry, or remove `{key}`");
                return Err(settings.unused(name, "as a wheel").hint(hint));
            }
        }
        Ok(packages)
    }

    /// `is_first` says that the solve was given nothing about the package.
    fn read_metadata(
        &self,
        inspector: &Inspector,
        sources: &Sources,
        package: &Package,
        is_first: bool,
    ) -> Result<Metadata> {
        let name = package.normal_name();
        let without_backend = || {
            if !package.needs_build() {
                let path = &self.tools.fetch(&[package])?[0];
                return Ok(Some(Wheel::open(path, &name)?.metadata()?));
            }
            let stated = sources.static_metadata(package)?;
            if stated.is_none() && is_first {
                return inspector.provisional_metadata(package);
            }
            Ok(stated)
        };
        let metadata = match without_backend().map_err(|error| self.about(&name, error))? {
            Some(metadata) => metadata,
            None => inspector.metadata(package)?,
        };
        let valid = self.validate_metadata(package, metadata);
        valid.map_err(|error| self.about(&name, error))
    }

    fn solve_with_steering(
        &self,
        conda: &mut CondaSolution,
        direct: &DirectPackages,
        sdists: &Sdists,
    ) -> Result<Pins> {
        let mut round = 0;
        loop {
            let mut problem = self.problem(conda, direct)?;
            problem.sdists = sdists.values().cloned().collect();
            let explanation = match self.run_uv(&problem)? {
                SolveOutcome::Solved(pins) => {
                    let pins = self.add_undeclared(&mut problem, pins)?;
                    return self.prefer_nearest_bindings(conda.rocm(), problem, pins);
                }
                SolveOutcome::Unsatisfiable(explanation) => explanation,
            };
            if round == STEERING_ROUNDS || !self.steer_conda(conda, &problem, &explanation)? {
                return Err(self.conflict_error(conda, &problem, &explanation));
            }
            round += 1;
        }
    }

    pub fn run_uv(&self, problem: &Problem) -> Result<SolveOutcome> {
        // An alias pins its substitute, so a preference for the substitute must cover the alias.
        let mut problem = problem.clone();
        for (old, new) in &self.manifest().substitute {
            if let Some(version) = problem.preferences.get(&new.value).cloned() {
                problem.preferences.insert(old.clone(), version);
            }
        }
        self.tools
            .uv()?
            .solve(self.tools.context, self.manifest(), &problem)
    }
}
