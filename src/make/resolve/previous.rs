//! Which choices of an earlier lock still stand.

use std::collections::BTreeMap;

use crate::base::spelling::nearest;
use crate::base::{Error, Result};
use crate::model::Lock;
use crate::model::PackageName;
use crate::model::inputs::Inputs;
use crate::model::lock::{BuildRequirement, Package};

/// Which packages may move to newer versions.
pub enum Update {
    Nothing,
    All,
    Only(Vec<PackageName>),
}

pub struct Previous<'a> {
    lock: Option<&'a Lock>,
    released: Vec<PackageName>,
    inputs: &'a Inputs,
    /// Package lists must be fetched anew.
    pub refresh: bool,
}

impl<'a> Previous<'a> {
    pub fn new(lock: Option<&'a Lock>, update: &Update, inputs: &'a Inputs) -> Result<Self> {
        let released = match update {
            Update::Only(names) => names.clone(),
            _ => Vec::new(),
        };
        if let Some(lock) = lock {
            let tools = lock
                .packages
                .iter()
                .flat_map(|package| &package.build_requires)
                .map(|wheel| wheel.name.as_str());
            let known: Vec<_> = lock
                .packages
                .iter()
                .map(|package| package.name.as_str())
                .chain(tools)
                .collect();
            if let Some(unknown) = released
                .iter()
                .find(|name| !known.iter().any(|known| name.is(known)))
            {
                let hint = match nearest(unknown, known.iter().copied()) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => {
                        "name packages of the lock after `--update`, and the environment before it"
                            .to_owned()
                    }
                };
                return Err(
                    Error::usage(format!("the lock has no package `{unknown}` to update"))
                        .hint(hint),
                );
            }
        }
        let lock = lock.filter(|_| !matches!(update, Update::All));
        Ok(Self {
            lock,
            released,
            inputs,
            refresh: !matches!(update, Update::Nothing),
        })
    }

    fn holds(&self, name: &PackageName) -> bool {
        !self.released.contains(name)
    }

    /// The packages that should stay as they are.
    pub fn kept(&self) -> impl Iterator<Item = &'a Package> {
        self.lock
            .into_iter()
            .flat_map(|lock| &lock.packages)
            .filter(|package| self.holds(&package.normal_name()))
    }

    pub fn pypi_versions(&self) -> BTreeMap<PackageName, String> {
        let packages = self.kept().filter(|package| !package.is_conda());
        packages
            .map(|package| (package.normal_name(), package.version.clone()))
            .collect()
    }

    /// Whether the manifest says the same about these inputs as it did.
    pub fn same(&self, keys: &[&str]) -> bool {
        self.lock.is_some_and(|lock| {
            keys.iter()
                .all(|key| lock.inputs.agree_on(self.inputs, key))
        })
    }

    /// Whether a wheel that was the best for the target still is.
    pub fn same_platform(&self) -> bool {
        self.same(&["python", "target.arch", "target.glibc"])
    }

    /// A Python package whose entry in the manifest, if it has one, is as it was.
    pub fn unchanged(&self, name: &PackageName) -> Option<&'a Package> {
        self.lock?
            .pypi(name)
            .filter(|_| self.holds(name) && self.same(&[&format!("pypi.{name}")]))
    }

    pub fn build_requires(&self, name: &PackageName) -> Vec<&'a BuildRequirement> {
        let package = self
            .lock
            .and_then(|lock| lock.pypi(name))
            .filter(|_| self.holds(name));
        package
            .into_iter()
            .flat_map(|package| &package.build_requires)
            .filter(|wheel| self.holds(&wheel.name))
            .collect()
    }
}
