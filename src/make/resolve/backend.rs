//! Asks a source's backend what it needs, in the environment in which it will be built.

use std::collections::BTreeSet;
use std::fmt;

use super::inspect::{CIRCLE_HINT, Inspector};
use super::requirements::HeldPackages;
use super::source::{Answer, index_version};
use crate::base::{Error, ErrorKind, Result};
use crate::make::assemble::source::{BuildEnvironment, KNOWLEDGE, Missing, SourceBuilder};
use crate::make::packages::pypi::SourceProject;
use crate::model::PackageName;
use crate::model::lock::Package;
use crate::model::manifest::pypi::DependencySource;
use crate::model::package::{Metadata, applies, requirement};

/// One attempt at running a backend, which a failure may add to.
struct Attempt {
    answer: Answer,
    /// Whether the sources that it is built against are built first. Most backends describe a
    /// project without importing those, and `lock` should not compile if it need not.
    builds_sources: bool,
    /// Whether the environment lacked such a package.
    lacks_sources: bool,
}

impl Inspector<'_> {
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

    /// The cached answer, if the backend gave it in an environment like this one.
    fn current_answer(&self, package: &Package) -> Result<Option<Answer>> {
        let cached = self.sources.cached(package)?;
        let Some(answer) = cached.filter(|answer| answer.build_requires.is_some()) else {
            return Ok(None);
        };
        let release_of = |name| self.solution.release_of(name);
        let mut seen = answer.seen.iter();
        // A package that the image lacks now may only be waiting for this one's requirements.
        let has_same_packages = answer.implied.iter().all(|name| release_of(name).is_some())
            && seen.all(|(name, then)| release_of(name).is_none_or(|now| Some(now) == *then));
        let machine = || self.stack.digest(&package.normal_name()).map(Some);
        let is_current = self.sources.takes_any_answer(package)
            || (has_same_packages && answer.machine == machine()?);
        Ok(is_current.then_some(answer))
    }

    pub(super) fn answer(&self, package: &Package) -> Result<Answer> {
        if let Some(answer) = self.current_answer(package)? {
            return Ok(answer);
        }
        let name = package.normal_name();
        let subject = format!("the source of `{name}`");
        let report = &self.resolver.tools.context.report;
        report.status("Inspecting", &subject);
        let machine = Some(self.stack.digest(&name)?);

        let mut project = self.sources.open(package)?;
        let mut attempt = self.first_attempt(&name, &project);
        while let Err(error) = self.ask(package, &project, &mut attempt) {
            self.widen(package, &mut attempt, error)?;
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
        let mut used = project.setup_imports();
        let builds_sources = used
            .iter()
            .any(|one| one != name && self.solution.is_built(one));
        let mut programs = KNOWLEDGE.optional_programs.clone();
        programs.retain(|program| project.setup_mentions(program));
        used.extend(programs.iter().map(PackageName::new));

        let mut answer = Answer::default();
        if self.listed_requirements(name).is_none() {
            let held = self.held();
            for needed in used {
                let release = self.solution.release_of(&needed);
                answer.seen.insert(needed.clone(), release);
                if held.contains_key(&needed) && project.build_requirement_on(&needed).is_none() {
                    answer.implied.push(needed);
                }
            }
        }
        Attempt {
            answer,
            builds_sources,
            lacks_sources: false,
        }
    }

    /// The entry's `build-requires`, which replaces all that the project states.
    fn listed_requirements(&self, name: &PackageName) -> Option<&Vec<String>> {
        let entry = self.resolver.manifest().pypi.get(name)?;
        entry.build_requires.as_ref()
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

    fn can_run_image(&self) -> bool {
        self.resolver.tools.host.arch == self.resolver.target.arch
    }

    fn environment<'e>(
        &'e self,
        package: &'e Package,
        attempt: &mut Attempt,
    ) -> Result<BuildEnvironment<'e>> {
        let name = package.normal_name();
        // The image's packages cannot run on another processor, so the same releases stand in.
        let host = self.resolver.tools.host;
        let held = if self.can_run_image() {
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
    fn widen(&self, package: &Package, attempt: &mut Attempt, mut error: Error) -> Result<()> {
        if error.kind != ErrorKind::Refused || waits_for_another(&error) {
            return Err(error);
        }
        if attempt.lacks_sources && !attempt.builds_sources {
            attempt.builds_sources = true;
            return Ok(());
        }
        let Some(missing) = Missing::take(&mut error) else {
            return Err(self.offer_wheel(package, error));
        };

        if matches!(missing, Missing::Program(_)) && !self.can_run_image() {
            let arch = self.resolver.target.arch;
            return Err(error.hint(format!(
                "it needs {missing}, and the image's programs cannot run here; \
                 lock on a machine whose processor is {arch}"
            )));
        }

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
                let name = package.normal_name();
                let requirements = self.as_build_requires(&name, answer);
                let hint = missing.hint(self.resolver.manifest(), &name, &requirements);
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
        let manifest = self.resolver.manifest();
        let name = package.normal_name();
        let is_asked_for = manifest.pypi.get(&name).is_some_and(|entry| {
            !matches!(entry.source, DependencySource::Index { sdist: false, .. })
        });
        let has_settings = manifest.build_settings.contains_key(&name);
        if !is_asked_for
            && !has_settings
            && let Some(hint) = &mut error.hint
        {
            let version = &package.version;
            *hint += &format!(
                "; or, since {version} has no wheel for the target, look for a release or a \
                 `python` that has"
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
        Self::refused(unread.to_string())
            .hint(CIRCLE_HINT)
            .caused_by(unread)
    }
}

/// Whether a source failed only because it has to wait for another.
pub fn waits_for_another(error: &Error) -> bool {
    let cause = error.cause.as_ref();
    cause.is_some_and(|cause| cause.is::<Unread>())
}
