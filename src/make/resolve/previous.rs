//! Which choices of an earlier lock still stand.

use std::collections::BTreeMap;

use crate::base::spelling::nearest;
use crate::base::{Error, Result};
use crate::model::inputs::Inputs;
use crate::model::lock::{BuildRequirement, Package};
use crate::model::{Lock, PackageName};

/// Which packages may move to newer versions.
pub enum Update {
    Nothing,
    All,
    Only(Vec<PackageName>),
}

pub struct PreviousLock<'a> {
    /// `None` if there is no lock, or if all of it is to be updated.
    lock: Option<&'a Lock>,
    /// The packages that `--update` names.
    to_update: Vec<PackageName>,
    /// What the manifest says today, to compare with what the lock recorded.
    inputs: &'a Inputs,
    /// Whether package lists must be fetched again, however recent the cached ones are.
    pub refresh: bool,
}

impl<'a> PreviousLock<'a> {
    pub fn new(lock: Option<&'a Lock>, update: &Update, inputs: &'a Inputs) -> Result<Self> {
        let to_update = match update {
            Update::Only(names) => names.clone(),
            Update::Nothing | Update::All => Vec::new(),
        };
        if let Some(lock) = lock {
            check_names_are_locked(std::slice::from_ref(lock), &to_update)?;
        }
        Ok(Self {
            lock: lock.filter(|_| !matches!(update, Update::All)),
            to_update,
            inputs,
            refresh: !matches!(update, Update::Nothing),
        })
    }

    fn keeps(&self, name: &PackageName) -> bool {
        !self.to_update.contains(name)
    }

    /// The packages that should stay as they are.
    pub fn kept(&self) -> impl Iterator<Item = &'a Package> {
        self.lock
            .into_iter()
            .flat_map(|lock| &lock.packages)
            .filter(|package| self.keeps(&package.normal_name()))
    }

    pub fn pypi_versions(&self) -> BTreeMap<PackageName, String> {
        self.kept()
            .filter(|package| !package.is_conda())
            .map(|package| (package.normal_name(), package.version.clone()))
            .collect()
    }

    /// Whether the manifest says the same about this input as when it was locked.
    pub fn same_input(&self, key: &str) -> bool {
        self.lock
            .is_some_and(|lock| lock.inputs.agree_on(self.inputs, key))
    }

    /// Whether a wheel that was the best for the target still is.
    pub fn same_platform(&self) -> bool {
        self.lock
            .is_some_and(|lock| lock.inputs.agree_on_platform(self.inputs))
    }

    /// A kept Python package whose entry in the manifest, if it has one, is as it was.
    pub fn unchanged(&self, name: &PackageName) -> Option<&'a Package> {
        let package = self.kept_pypi(name)?;
        self.same_input(&format!("pypi.{name}")).then_some(package)
    }

    /// The wheels that the package `name` was built with, less those that are to be updated.
    pub fn build_requires(&self, name: &PackageName) -> Vec<&'a BuildRequirement> {
        let Some(package) = self.kept_pypi(name) else {
            return Vec::new();
        };
        let wheels = package.build_requires.iter();
        wheels.filter(|wheel| self.keeps(&wheel.name)).collect()
    }

    fn kept_pypi(&self, name: &PackageName) -> Option<&'a Package> {
        let package = self.lock?.pypi(name)?;
        self.keeps(name).then_some(package)
    }
}

/// The names that `--update` can take: those of the packages, and of what builds them.
pub fn updatable_names(lock: &Lock) -> impl Iterator<Item = &str> {
    let packages = lock.packages.iter().map(|package| package.name.as_str());
    let build_tools = lock
        .packages
        .iter()
        .flat_map(|package| &package.build_requires)
        .map(|wheel| wheel.name.as_str());
    packages.chain(build_tools)
}

/// A misspelt name after `--update` would otherwise update nothing, and say nothing.
pub fn check_names_are_locked(locks: &[Lock], names: &[PackageName]) -> Result<()> {
    let locked: Vec<_> = locks.iter().flat_map(updatable_names).collect();
    let is_locked = |name: &PackageName| locked.iter().any(|known| name.is(known));
    let Some(unknown) = names.iter().find(|name| !is_locked(name)) else {
        return Ok(());
    };
    let hint = match nearest(unknown, locked.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => {
            "name packages of the lock after `--update`, and the environment before it".to_owned()
        }
    };
    let subject = match locks {
        [_] => "the lock has",
        _ => "the locks have",
    };
    Err(Error::usage(format!("{subject} no package `{unknown}` to update")).hint(hint))
}
