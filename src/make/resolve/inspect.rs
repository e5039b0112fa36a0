//! Asks a source's backend what it needs, in the environment in which it will be built.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::direct::declared_build_requires;
use super::requirements::{BuildPlan, BuildRequest, HeldPackages};
use super::resolver::Resolver;
use super::solution::Solution;
use super::source::{Answer, Sources, index_version};
use crate::base::{Error, ErrorKind, Result};
use crate::make::assemble::source::{
    BuildEnvironment, BuildStack, KNOWLEDGE, Missing, SourceBuilder, own_copy_findings,
};
use crate::make::packages::pypi::SourceProject;
use crate::model::PackageName;
use crate::model::lock::{BuildRequirement, Package, Source};
use crate::model::manifest::pypi::DependencySource;
use crate::model::package::{Metadata, applies, requirement};
use crate::model::target::Platform;

pub struct Inspector<'i> {
    resolver: &'i Resolver<'i>,
    sources: &'i Sources<'i>,
    solution: &'i Solution<'i>,
    stack: BuildStack<'i>,
    /// The sources whose requirements the solution does not have yet.
    unread: BTreeSet<PackageName>,
    /// The sources whose builds are locked.
    locked: RefCell<BTreeMap<PackageName, Package>>,
    /// The sources that are being worked on. Each is to be built against the next.
    waiting: RefCell<Vec<PackageName>>,
}

/// One attempt at running a backend, which a failure may add to.
struct Attempt {
    answer: Answer,
    /// Whether the sources that it is built against are built first. Most backends describe a
    /// project without importing those, and `lock` should not compile if it need not.
    builds_sources: bool,
    /// Whether the environment lacked such a package.
    lacks_sources: bool,
}

impl<'i> Inspector<'i> {
    pub fn new(
        resolver: &'i Resolver,
        sources: &'i Sources,
        solution: &'i Solution,
        unread: impl IntoIterator<Item = PackageName>,
    ) -> Self {
        let conda = &solution.conda.packages;
        Self {
            resolver,
            sources,
            solution,
            stack: sources.stack.with_packages(conda),
            unread: unread.into_iter().collect(),
            locked: RefCell::default(),
            waiting: RefCell::default(),
        }
    }

    /// All the Python packages outside conda, as the lock has them.
    pub fn lock_packages(&self) -> Result<Vec<Package>> {
        let packages = self.solution.packages(self.solution.names())?.into_iter();
        let packages = packages.map(|package| self.lock_build(package));
        let packages = packages.collect::<Result<Vec<_>>>()?;

        let manifest = self.resolver.manifest();
        let image = [packages.as_slice(), &self.solution.conda.packages].concat();
        let findings = packages.iter();
        let findings = findings.flat_map(|package| own_copy_findings(manifest, package, &image));
        let context = self.resolver.tools.context;
        context.report_findings(&manifest.allow, findings.collect())?;
        Ok(packages)
    }

    /// Adds what the package is built with, if it is built from source.
    fn lock_build(&self, mut package: Package) -> Result<Package> {
        let name = package.normal_name();
        if !package.needs_build() {
            return Ok(package);
        }
        if let Some(locked) = self.locked.borrow().get(&name) {
            return Ok(locked.clone());
        }

        let manifest = self.resolver.manifest();
        let plan = self.working_on(&name, || {
            let answer = match declared_build_requires(manifest, &name) {
                Some(requirements) => Answer {
                    build_requires: Some(requirements),
                    ..Answer::default()
                },
                None => self.answer(&package)?,
            };
            let plan = self.plan(&name, &answer, self.resolver.target, self.held())?;
            // Locking these while this one waits keeps any of them from being built against it.
            for needed in self.solution.packages(&plan.from_image)? {
                self.lock_build(needed)?;
            }
            Ok(plan)
        })?;
        let context = self.resolver.tools.context;
        context.report_findings(&manifest.allow, plan.findings)?;

        self.record(&mut package, plan.own, &plan.from_image)?;
        self.locked.borrow_mut().insert(name, package.clone());
        Ok(package)
    }

    /// Writes down in `package` what it is built with.
    fn record(
        &self,
        package: &mut Package,
        own: Vec<BuildRequirement>,
        from_image: &BTreeSet<PackageName>,
    ) -> Result<()> {
        package.build_requires = own;
        package.built_against = from_image.iter().cloned().collect();
        for copy in self.solution.packages(from_image)? {
            let name = copy.normal_name();
            if let Source::Pypi {
                index: None,
                archive,
            } = copy.source
                && archive.is_wheel()
            {
                package.built_against.retain(|other| *other != name);
                package.build_requires.push(BuildRequirement {
                    name,
                    version: copy.version,
                    index: None,
                    archive,
                });
            }
        }
        package.build_requires.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(())
    }

    fn working_on<T>(&self, name: &PackageName, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.waiting.borrow_mut().push(name.clone());
        let outcome = work();
        self.waiting.borrow_mut().pop();
        outcome.map_err(|error| self.resolver.about(name, error))
    }

    /// The metadata that the source's backend gives.
    pub fn metadata(&self, package: &Package) -> Result<Metadata> {
        let answer = self.working_on(&package.normal_name(), || self.answer(package))?;
        Ok(answer.metadata.unwrap_or_default())
    }

    /// An sdist's `setup.py` may import a package that only the sdist's own requirements bring into
    /// the image. This is then its `PKG-INFO` with just those requirements, for the next solve.
    pub fn provisional_metadata(&self, package: &Package) -> Result<Option<Metadata>> {
        if package.archive().is_none() || self.current_answer(package)?.is_some() {
            return Ok(None);
        }
        let project = self.sources.open(package)?;
        let imported = project.setup_imports();
        let mut metadata = project.packaged_metadata().unwrap_or_default();
        metadata.requires.retain(|line| {
            requirement(line).is_ok_and(|needed| {
                let name = PackageName::new(&needed.name);
                let is_held = self.solution.release_of(&name).is_some();
                imported.contains(&name) && !is_held && applies(&needed, &self.resolver.target)
            })
        });
        self.sources.put_back(package, project);
        Ok((!metadata.requires.is_empty()).then_some(metadata))
    }

    /// The image's packages that the source at hand can be built against.
    fn held(&self) -> HeldPackages {
        let mut held = self.solution.held();
        held.retain(|name, _| !self.waiting.borrow().contains(name));
        held
    }

    fn plan(
        &self,
        name: &PackageName,
        answer: &Answer,
        platform: Platform,
        held: HeldPackages,
    ) -> Result<BuildPlan> {
        let mut requirements = answer.build_requires.clone().unwrap_or_default();
        requirements.extend(answer.implied.iter().map(ToString::to_string));
        let versions = self.solution.held().into_iter();
        let mut plan = self.resolver.plan_build(BuildRequest {
            name,
            requirements: &requirements,
            platform,
            held,
            preferences: versions
                .map(|(name, copy)| (name, copy.metadata.version))
                .collect(),
        })?;
        let waiting = self.waiting.borrow();
        plan.from_image = self.solution.with_dependencies(&plan.from_image, &waiting);
        Ok(plan)
    }

    /// The cached answer, if the backend gave it in an environment like this one.
    fn current_answer(&self, package: &Package) -> Result<Option<Answer>> {
        let cached = self.sources.cached(package)?;
        let Some(answer) = cached.filter(|answer| answer.build_requires.is_some()) else {
            return Ok(None);
        };
        let release_of = |name| self.solution.release_of(name);
        let has_same_packages = answer.implied.iter().all(|name| release_of(name).is_some())
            && (answer.seen.iter())
                .all(|(name, then)| release_of(name).is_none_or(|now| Some(now) == *then));
        let is_current = self.sources.takes_any_answer(package)
            || (has_same_packages
                && answer.machine == Some(self.stack.digest(&package.normal_name())?));
        Ok(is_current.then_some(answer))
    }

    fn answer(&self, package: &Package) -> Result<Answer> {
        if let Some(answer) = self.current_answer(package)? {
            return Ok(answer);
        }
        let name = package.normal_name();
        let subject = format!("the source of `{name}`");
        self.resolver
            .tools
            .context
            .report
            .status("Inspecting", &subject);
        let machine = Some(self.stack.digest(&name)?);

        let mut project = self.sources.open(package)?;
        let mut attempt = self.first_attempt(&name, &project);
        while let Err(error) = self.ask(package, &project, &mut attempt) {
            let widened = self.widen(&name, &mut attempt, error);
            widened.map_err(|error| self.offer_wheel(package, error))?;
            // The failed backend may have left files that would mislead the next.
            project = self.sources.open(package)?;
        }

        let answer = Answer {
            machine,
            ..attempt.answer
        };
        self.sources.remember(package, &answer)?;
        Ok(answer)
    }

    /// Many a `setup.py` imports torch or NumPy, declares neither, and does without if it has to.
    fn first_attempt(&self, name: &PackageName, project: &SourceProject) -> Attempt {
        let mut answer = Answer::default();
        if self.listed_requirements(name).is_none() {
            let held = self.held();
            let mut used = project.setup_imports();
            let programs = KNOWLEDGE.optional_programs.iter();
            used.extend(
                programs
                    .filter(|one| project.setup_mentions(one))
                    .map(PackageName::new),
            );
            for needed in used {
                answer
                    .seen
                    .insert(needed.clone(), self.solution.release_of(&needed));
                if held.contains_key(&needed) && project.build_requirement_on(&needed).is_none() {
                    answer.implied.push(needed);
                }
            }
        }
        Attempt {
            builds_sources: !answer.implied.is_empty(),
            lacks_sources: false,
            answer,
        }
    }

    /// The entry's `build-requires`, which replaces all that the project states.
    fn listed_requirements(&self, name: &PackageName) -> Option<&Vec<String>> {
        self.resolver
            .manifest()
            .pypi
            .get(name)?
            .build_requires
            .as_ref()
    }

    /// Fills in the attempt's answer.
    fn ask(&self, package: &Package, project: &SourceProject, attempt: &mut Attempt) -> Result<()> {
        let name = package.normal_name();
        let version = index_version(package);
        let listed = self.listed_requirements(&name);
        let requirements = listed.cloned().unwrap_or_else(|| project.build_requires());
        attempt.answer.build_requires = Some(requirements.clone());
        attempt.answer.metadata = project.static_metadata(version);
        attempt.answer.is_static = attempt.answer.metadata.is_some();
        if listed.is_some() && attempt.answer.is_static {
            return Ok(());
        }

        let mut environment = self.environment(package, attempt)?;
        if listed.is_none() {
            let further = environment.further_requirements(project)?;
            let has_grown = !further.is_empty();
            attempt.answer.build_requires = Some([requirements, further].concat());
            if has_grown && !attempt.answer.is_static {
                environment = self.environment(package, attempt)?;
            }
        }
        if !attempt.answer.is_static {
            attempt.answer.metadata = Some(environment.metadata(project)?);
        }
        Ok(())
    }

    fn environment<'e>(
        &'e self,
        package: &'e Package,
        attempt: &mut Attempt,
    ) -> Result<BuildEnvironment<'e>> {
        let name = package.normal_name();
        // The image's packages cannot run on another processor, so the same releases stand in.
        let host = self.resolver.tools.host;
        let can_run = host.arch == self.resolver.target.arch;
        let held = if can_run {
            self.held()
        } else {
            HeldPackages::new()
        };
        let plan = self.plan(&name, &attempt.answer, host, held)?;
        if let Some(unread) = plan.from_image.intersection(&self.unread).next() {
            return Err(Unread(unread.clone()).into());
        }

        let seen = &mut attempt.answer.seen;
        for wheel in &plan.own {
            let held = self.solution.release_of(&wheel.name);
            seen.insert(wheel.name.clone(), held.or(Some(wheel.version.clone())));
        }
        for needed in &plan.from_image {
            seen.insert(needed.clone(), self.solution.release_of(needed));
        }

        let mut packages = self.solution.packages(&plan.from_image)?;
        let sources: Vec<_> = packages.extract_if(.., |one| one.needs_build()).collect();
        attempt.lacks_sources = !attempt.builds_sources && !sources.is_empty();
        if attempt.builds_sources && !sources.is_empty() {
            for source in sources {
                self.lock_build(source)?;
            }
            // Each of those is built against packages of its own.
            let locked = self.locked.borrow();
            let is_needed = |name: &&PackageName| {
                plan.from_image.contains(name) || locked.values().any(|one| one.is_built_with(name))
            };
            packages = self
                .solution
                .packages(self.solution.names().filter(is_needed))?;
            packages.retain(|package| !package.needs_build());
            packages.extend(locked.values().cloned());
        }

        let mut planned = package.clone();
        self.record(&mut planned, plan.own, &plan.from_image)?;
        let inputs = SourceBuilder::new(&self.stack, &packages).inputs(&planned)?;
        BuildEnvironment::new(&self.stack, name, index_version(package), &inputs)
    }

    /// Gives the next attempt what this one lacked, if the image has it. Otherwise returns `error`.
    fn widen(&self, name: &PackageName, attempt: &mut Attempt, mut error: Error) -> Result<()> {
        if error.kind != ErrorKind::Refused || waits_for_another(&error) {
            return Err(error);
        }
        if attempt.lacks_sources && !attempt.builds_sources {
            attempt.builds_sources = true;
            return Ok(());
        }
        let Some(missing) = Missing::take(&mut error) else {
            return Err(error);
        };

        let held = self.held();
        let mut provider = Some(missing.namesake()).filter(|name| held.contains_key(name));
        if provider.is_none() && matches!(missing, Missing::Module(_)) {
            let packages = self.solution.packages(self.solution.names())?;
            provider = missing.provider(&self.resolver.tools, &packages)?;
        }
        let answer = &mut attempt.answer;
        match provider.filter(|found| held.contains_key(found)) {
            Some(found) if !answer.implied.contains(&found) => {
                answer.implied.push(found);
                Ok(())
            }
            _ => {
                let requirements = self.as_build_requires(name, answer);
                let hint = missing.hint(self.resolver.manifest(), name, &requirements);
                Err(error.hint(hint))
            }
        }
    }

    /// What the entry would have to list for the build that `answer` describes. A bound there must
    /// be met, so those on the packages that extensions link to are left out.
    fn as_build_requires(&self, name: &PackageName, answer: &Answer) -> Vec<String> {
        if let Some(listed) = self.listed_requirements(name) {
            return listed.clone();
        }
        let held = self.held();
        let without_bound = |line: &String| {
            let needed = PackageName::new(&requirement(line).ok()?.name);
            let needed = KNOWLEDGE.stands_for.get(&needed).unwrap_or(&needed);
            held.get(needed)?.is_linked.then(|| needed.to_string())
        };
        let stated = answer.build_requires.iter().flatten();
        let stated = stated.map(|line| without_bound(line).unwrap_or(line.clone()));
        let implied = answer.implied.iter().map(ToString::to_string);
        Vec::from_iter(stated.chain(implied).collect::<BTreeSet<_>>())
    }

    /// The user may not know that the package is built at all.
    fn offer_wheel(&self, package: &Package, mut error: Error) -> Error {
        let entry = self.resolver.manifest().pypi.get(&package.normal_name());
        let is_asked_for = entry.is_some_and(|entry| {
            !matches!(entry.source, DependencySource::Index { sdist: false, .. })
        });
        if !is_asked_for && let Some(hint) = &mut error.hint {
            let version = &package.version;
            *hint += &format!(
                "; or, since {version} has no wheel for the target, ask for a release that has"
            );
        }
        error
    }
}

/// A source that another is built against, and whose own requirements are not known yet.
#[derive(Debug)]
struct Unread(PackageName);

impl fmt::Display for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "it is built against `{}`, whose source cannot be read first",
            self.0
        )
    }
}

impl std::error::Error for Unread {}

impl From<Unread> for Error {
    /// This reaches the user only if every source waits for another.
    fn from(unread: Unread) -> Self {
        let hint = "sources cannot be built against each other; give one a `build-requires` without the other";
        Self::refused(unread.to_string())
            .hint(hint)
            .caused_by(unread)
    }
}

/// Whether a source failed only because it has to wait for another.
pub fn waits_for_another(error: &Error) -> bool {
    error
        .cause
        .as_ref()
        .is_some_and(|cause| cause.is::<Unread>())
}
