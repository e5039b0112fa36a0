//! Solves the good end with some of the bad end's changes.
//!
//! Each package is held at the version of the end that it comes from. Only one that could change,
//! and is not asked to, is free to move. If it does, the set of changes needs that one too.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;

use super::end::End;
use super::search::Set;
use super::steps::{Step, follows_python, is_python_abi, packages_named};
use crate::base::text::quoted;
use crate::base::{Error, ErrorKind, Result};
use crate::context::Context;
use crate::context::project::Environment;
use crate::diagnose::check;
use crate::make::resolve::{Constraints, Update, resolve_within, with_cross_python};
use crate::model::lock::{Package, Source};
use crate::model::manifest::parts::Parts;
use crate::model::tree::Node;
use crate::model::{Finding, Lock, PackageName};
use crate::ops::changes::{Change, package_changes};

pub struct Mixer<'a> {
    pub context: &'a Context,
    pub good: &'a End,
    pub bad: &'a End,
    pub steps: &'a [Step],
    /// Where the trials' manifests are taken to be.
    pub manifest_path: &'a Path,
}

/// What a trial is built from.
pub struct Mix {
    pub environment: Environment,
    pub lock: Lock,
}

pub enum Solved {
    Mix(Box<Mix>),
    /// It has no solution without these further changes.
    Needs(Set),
    /// It has none, for this reason.
    Not(String),
}

/// Which of the packages that could change, and are not asked to, must stay.
#[derive(Clone, Copy)]
enum Hold {
    None,
    /// The conda packages that are built for one series of Python.
    PythonBuilds,
    All,
}

impl Mixer<'_> {
    /// One of the two ends, which needs no solve.
    pub fn end(&self, end: &End) -> Result<Mix> {
        Ok(Mix {
            environment: self.environment(&end.parts)?,
            lock: end.lock.clone(),
        })
    }

    fn environment(&self, parts: &Parts) -> Result<Environment> {
        let manifest = parts.to_manifest("bisect")?;
        Ok(Environment::new(manifest, self.manifest_path))
    }

    /// The same with a lock that can be built, even if the end has borrowed a package.
    pub fn buildable(&self, end: &End) -> Result<Mix> {
        if end.borrowed.is_empty() {
            return self.end(end);
        }
        let count = if std::ptr::eq(end, self.good) {
            0
        } else {
            self.steps.len()
        };
        let solved = self.solve_watching(&(0..count).collect(), Hold::All, &RefCell::default());
        let names = quoted(&end.borrowed, "and");
        solved
            .map_err(|error| error.context(format!("{}, with the other end's {names}", end.label)))
    }

    pub fn solve(&self, set: &Set) -> Result<Solved> {
        if set.is_empty() || set.len() == self.steps.len() {
            let end = if set.is_empty() { self.good } else { self.bad };
            return Ok(Solved::Mix(Box::new(self.buildable(end)?)));
        }
        // With another Python, a conda package needs another build, and would take the newest.
        let mut bad_packages = self.bad.lock.packages.iter();
        let (good, bad) = (&self.good.lock, &self.bad.lock);
        if bad_packages
            .any(|it| it.is_conda() && !is_python_abi(it) && follows_python(it, good, bad))
        {
            let solved = self.solve_holding(set, Hold::PythonBuilds)?;
            if !matches!(solved, Solved::Not(_)) {
                return Ok(solved);
            }
        }
        self.solve_holding(set, Hold::None)
    }

    fn solve_holding(&self, set: &Set, hold: Hold) -> Result<Solved> {
        let moved = RefCell::new(Set::new());
        match self.solve_watching(set, hold, &moved) {
            Ok(mix) => Ok(match self.new_fault(&mix)? {
                Some(fault) => Solved::Not(fault.message),
                None => Solved::Mix(Box::new(mix)),
            }),
            Err(_) if !moved.borrow().is_empty() => Ok(Solved::Needs(moved.into_inner())),
            Err(error) if matches!(error.kind, ErrorKind::Refused | ErrorKind::Usage) => {
                Ok(Solved::Not(error.message))
            }
            Err(error) => Err(error),
        }
    }

    /// The dependencies that come or go with a set of changes, and are not among them.
    pub fn followers(&self, set: &Set) -> Result<Vec<Change>> {
        let Solved::Mix(mix) = self.solve(set)? else {
            return Ok(Vec::new());
        };
        let mut changes = package_changes(&self.good.lock, &mix.lock);
        changes.retain(|change| {
            let comes_or_goes = change.from.is_none() || change.to.is_none();
            let step = self.step_of(&PackageName::new(&change.name));
            comes_or_goes && step.is_none_or(|position| !set.contains(&position))
        });
        Ok(changes)
    }

    /// Fails as soon as the solver has `moved` a package that is not in the set.
    fn solve_watching(&self, set: &Set, hold: Hold, moved: &RefCell<Set>) -> Result<Mix> {
        let environment = self.environment(&self.parts(set))?;
        let (packages, constraints) = self.packages(set, hold);
        let mut inputs = environment.inputs()?;
        if !self
            .good
            .lock
            .inputs
            .agree_on_platform(&self.bad.lock.inputs)
        {
            inputs.forget_platform();
        }
        let start = Lock::new(&environment.manifest, inputs, packages);

        let vet = |lock: &Lock| {
            moved.replace(self.moved_in(lock, set));
            if moved.borrow().is_empty() {
                return Ok(());
            }
            Err(Error::refused("it needs further changes"))
        };
        let lock = resolve_within(self.context, &environment, &start, &constraints, &vet)?;
        vet(&lock)?;
        let manifest = &environment.manifest;
        let old = Some(&self.end_for(&PackageName::new("python"), set).lock);
        let lock = with_cross_python(self.context, manifest, lock, old, &Update::Nothing)?;
        Ok(Mix { environment, lock })
    }

    fn parts(&self, set: &Set) -> Parts {
        let mut parts = self.good.parts.clone();
        parts
            .rule_files
            .extend_from_slice(&self.bad.parts.rule_files);
        // What is no change, such as `[allow]` or an index's URL, is wanted from both ends.
        let changed = BTreeSet::from_iter(self.steps.iter().flat_map(|step| &step.keys));
        for (key, node) in &self.bad.parts.settings {
            if !changed.contains(key) && parts.get(key).is_none() {
                parts.set(key, Some(node.clone()));
            }
        }

        for (position, step) in self.steps.iter().enumerate() {
            for key in &step.keys {
                if set.contains(&position) {
                    parts.set(key, self.bad.parts.get(key).cloned());
                } else if self.may_move(step) {
                    parts.set(key, parts.get(key).map(with_any_version));
                }
            }
        }
        parts
    }

    /// Python stays, since all the rest is solved for it.
    fn may_move(&self, step: &Step) -> bool {
        let is_at_both_ends = step.change.from.is_some() && step.change.to.is_some();
        is_at_both_ends && step.package.as_ref().is_some_and(|name| !name.is("python"))
    }

    fn step_of(&self, name: &PackageName) -> Option<usize> {
        let mut steps = self.steps.iter();
        steps.position(|step| step.package.as_ref() == Some(name))
    }

    fn end_for(&self, name: &PackageName, set: &Set) -> &End {
        match self.step_of(name) {
            Some(position) if set.contains(&position) => self.bad,
            _ => self.good,
        }
    }

    /// The files that the solver should prefer, and the versions that it must keep to.
    fn packages(&self, set: &Set, hold: Hold) -> (Vec<Package>, Constraints) {
        let (good, bad) = (&self.good.lock, &self.bad.lock);
        let names = good.packages.iter().chain(&bad.packages);
        let mut packages = Vec::new();
        let mut constraints = Constraints::default();
        for name in BTreeSet::from_iter(names.map(Package::normal_name)) {
            let step = self.step_of(&name);
            // A package that does not change has its build for the trial's Python at that end.
            let leader = step.map_or(PackageName::new("python"), |_| name.clone());
            let candidates = [&self.end_for(&leader, set).lock, good, bad];
            let candidates = candidates.map(|lock| packages_named(lock, &name));
            let chosen = candidates.into_iter().find(|found| !found.is_empty());

            let is_asked = step.is_some_and(|position| set.contains(&position));
            let is_free = !is_asked && step.is_some_and(|it| self.may_move(&self.steps[it]));
            for package in chosen.into_iter().flatten() {
                packages.push(package.clone());
                let pin = format!("{} =={}", package.name, package.version);
                let is_held = match hold {
                    Hold::None => false,
                    Hold::PythonBuilds => package.is_conda() && follows_python(package, good, bad),
                    Hold::All => true,
                };
                match &package.source {
                    _ if (is_free && !is_held) || is_python_abi(package) => {}
                    Source::Pypi { .. } => constraints.pypi.push(pin),
                    Source::Conda { .. } if is_asked && !follows_python(package, good, bad) => {
                        let build = package.conda_build().unwrap_or("*");
                        constraints.conda.push(format!("{pin} {build}"));
                    }
                    Source::Conda { .. } => constraints.conda.push(pin),
                    _ => {}
                }
            }
        }
        (packages, constraints)
    }

    /// The changes outside `set` whose packages the solver has not left as the good end has them.
    fn moved_in(&self, lock: &Lock, set: &Set) -> Set {
        let has_moved = |step: &Step| {
            let Some(name) = step.package.as_ref().filter(|_| self.may_move(step)) else {
                return false;
            };
            let before = packages_named(&self.good.lock, name);
            packages_named(lock, name).into_iter().any(|now| {
                let was = before.iter().find(|was| was.is_conda() == now.is_conda());
                was.is_some_and(|was| {
                    was.version != now.version
                        || (step.is_build_only && now.is_conda() && was.source != now.source)
                })
            })
        };
        let outside = (0..self.steps.len()).filter(|position| !set.contains(position));
        outside
            .filter(|position| has_moved(&self.steps[*position]))
            .collect()
    }

    /// An error of the version rules that neither end has. It would fail for a reason of its own.
    fn new_fault(&self, mix: &Mix) -> Result<Option<Finding>> {
        let findings = |mix: &Mix| check::versions(&mix.environment.manifest, Some(&mix.lock));
        let known = [
            findings(&self.end(self.good)?)?,
            findings(&self.end(self.bad)?)?,
        ]
        .concat();
        let allow = &mix.environment.manifest.allow;
        let is_new = |finding: &Finding| {
            allow.leaves_error(finding) && !known.iter().any(|old| old.code == finding.code)
        };
        Ok(findings(mix)?.into_iter().find(is_new))
    }
}

/// The entry with no bound on its version, unless it names one file or commit.
fn with_any_version(entry: &Node) -> Node {
    if entry.text().is_ok() {
        return entry.with_text("*");
    }
    let mut entry = entry.clone();
    if ["git", "path", "url"]
        .iter()
        .all(|key| entry.get(key).is_none())
    {
        entry.set("version", Some(entry.with_text("*")));
        // For conda, this is a build string.
        if entry
            .get("build")
            .is_some_and(|build| build.text().ok() != Some("source"))
        {
            entry.set("build", None);
        }
    }
    entry
}
