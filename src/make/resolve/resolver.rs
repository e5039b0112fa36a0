//! The inputs that all steps of the PyPI solve share. Each step adds its methods in its own file.

use std::collections::BTreeMap;

use super::previous::PreviousLock;
use crate::base::Result;
use crate::context::project::Environment;
use crate::make::packages::Tools;
use crate::make::packages::pypi::Pins;
use crate::make::packages::pypi::index::{self, IndexFile};
use crate::model::target::Platform;
use crate::model::{Manifest, PackageName};

pub struct Resolver<'a> {
    pub environment: &'a Environment,
    pub tools: Tools<'a>,
    pub previous: &'a PreviousLock<'a>,
    /// The target's platform, with the Python that conda chose.
    pub target: Platform,
    /// Limits on packages' versions beyond the manifest's, as requirement lines.
    pub constraints: &'a [String],
    /// Whether only the versions are wanted, and no lock.
    pub is_preview: bool,
}

impl Resolver<'_> {
    pub fn manifest(&self) -> &Manifest {
        &self.environment.manifest
    }

    /// The files of a package on the index that serves it.
    pub fn index_files(&self, package: &PackageName) -> Result<Vec<IndexFile>> {
        let index = self.tools.index(self.manifest().index_of(package)?)?;
        let may_use_cache = !self.previous.refresh;
        index::files(self.tools.context, &index, package, |_| may_use_cache)
    }

    /// The package that `[substitute]` puts in the place of `name`, or else `name` itself.
    pub fn substituted<'n>(&'n self, name: &'n PackageName) -> &'n PackageName {
        match self.manifest().substitute.get(name) {
            Some(substitute) => &substitute.value,
            None => name,
        }
    }
}

/// The versions in a solution, as preferences for another solve.
pub fn versions_of(pins: &Pins) -> BTreeMap<PackageName, String> {
    pins.iter()
        .filter_map(|(name, pin)| Some((name.clone(), pin.version.clone()?)))
        .collect()
}
