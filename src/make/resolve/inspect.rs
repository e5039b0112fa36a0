//! Locks what each source is built with, after the sources that it is built against.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::direct::declared_build_requires;
use super::requirements::{BuildPlan, BuildRequest, HeldPackages};
use super::resolver::Resolver;
use super::solution::Solution;
use super::source::{Answer, Sources};
use crate::base::{ErrorKind, Result};
use crate::make::assemble::source::{BuildStack, own_copy_findings};
use crate::model::PackageName;
use crate::model::lock::{BuildRequirement, Package, Source};
use crate::model::package::requirement;
use crate::model::target::Platform;

pub const CIRCLE_HINT: &str =
    "sources cannot be built against each other; give one a `build-requires` without the other";

/// Looks at the sources in one solution. `backend.rs` has the methods that run their backends.
pub struct Inspector<'i> {
    pub(super) resolver: &'i Resolver<'i>,
    pub(super) sources: &'i Sources<'i>,
    pub(super) solution: &'i Solution<'i>,
    pub(super) stack: BuildStack<'i>,
    /// The sources whose requirements the solution does not have yet.
    pub(super) unread: BTreeSet<PackageName>,
    /// The sources whose builds are locked.
    pub(super) locked: RefCell<BTreeMap<PackageName, Package>>,
    /// The sources that are being worked on. Each is to be built against the next.
    waiting: RefCell<Vec<PackageName>>,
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
    pub(super) fn lock_build(&self, mut package: Package) -> Result<Package> {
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
    pub(super) fn record(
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

    pub(super) fn working_on<T>(
        &self,
        name: &PackageName,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.waiting.borrow_mut().push(name.clone());
        let outcome = work();
        self.waiting.borrow_mut().pop();
        outcome.map_err(|error| self.resolver.about(name, error))
    }

    /// The image's packages that the source at hand can be built against.
    pub(super) fn held(&self) -> HeldPackages {
        let mut held = self.solution.held();
        held.retain(|name, _| !self.waiting.borrow().contains(name));
        held
    }

    pub(super) fn plan(
        &self,
        name: &PackageName,
        answer: &Answer,
        platform: Platform,
        held: HeldPackages,
    ) -> Result<BuildPlan> {
        let mut requirements = answer.build_requires.clone().unwrap_or_default();
        requirements.extend(answer.implied.iter().map(ToString::to_string));
        let copies = self.solution.held().into_iter();
        let versions = copies.map(|(name, copy)| (name, copy.metadata.version));
        let planned = self.resolver.plan_build(BuildRequest {
            name,
            requirements: &requirements,
            platform,
            held,
            preferences: versions.collect(),
        });

        let waiting = self.waiting.borrow();
        let mut needed = requirements
            .iter()
            .filter_map(|line| requirement(line).ok());
        let is_circle = needed.any(|one| {
            let needed = PackageName::new(&one.name);
            needed != *name && waiting.contains(&needed)
        });
        let mut plan = match planned {
            Err(error) if is_circle && error.kind == ErrorKind::Refused => {
                return Err(error.hint(CIRCLE_HINT));
            }
            other => other?,
        };
        plan.from_image = self.solution.with_dependencies(&plan.from_image, &waiting);
        Ok(plan)
    }
}
