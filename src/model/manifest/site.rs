//! Reads a site file: a partial manifest that describes a machine, for other manifests to extend.

use super::machine::{self, RocmSection};
use super::merge::{Fragment, SECTIONS};
use super::{allow, libraries};
use crate::base::Result;
use crate::model::declaration::Declaration;
use crate::model::finding::Allow;
use crate::model::probe::Probe;
use crate::model::runtime::{Mpi, RuntimeKind, Runtimes};
use crate::model::site_library::SiteLibraries;
use crate::model::target::Target;

/// What a manifest or a site file says of the machine.
#[derive(Clone, Debug)]
pub struct Site {
    pub target: Target,
    pub runtimes: Runtimes,
    pub mpi: Option<Mpi>,
    pub libraries: SiteLibraries,
    pub probe: Option<Probe>,
}

impl Site {
    /// A machine that provides no runtime.
    pub fn bare(target: Target) -> Self {
        Self {
            target,
            runtimes: Runtimes::default(),
            mpi: None,
            libraries: SiteLibraries::new(),
            probe: None,
        }
    }

    /// The GPU runtimes, the MPI and the other libraries, in that order, whoever provides them.
    pub fn declarations(&self) -> Vec<Declaration> {
        let gpu_runtimes = self.runtimes.iter().map(|(vendor, runtime)| Declaration {
            kind: RuntimeKind::Gpu(vendor),
            name: vendor.info().section.to_owned(),
            version: Some(runtime.version.to_string()),
            prefix: runtime.supply.prefix.clone(),
            supply: runtime.supply.clone(),
        });
        let mpi = self.mpi.as_ref().map(|mpi| Declaration {
            kind: RuntimeKind::Mpi,
            name: mpi.name.to_string(),
            version: mpi.version.clone(),
            prefix: mpi.site_prefix(),
            supply: mpi.supply.clone(),
        });
        let libraries = self.libraries.iter().map(|(name, library)| Declaration {
            kind: RuntimeKind::Library,
            name: name.clone(),
            version: library.version.clone(),
            prefix: library.supply.prefix.clone(),
            supply: library.supply.clone(),
        });
        gpu_runtimes.chain(mpi).chain(libraries).collect()
    }

    /// Reads a site file, and returns its `[allow]` too.
    pub fn read(merged: &Fragment) -> Result<(Self, Allow)> {
        let root = merged.root.table("the site file", SECTIONS)?;
        let machine = machine::read(&root, RocmSection::Optional)?;
        let site = Self {
            target: machine.target,
            runtimes: machine.runtimes.map(|runtime| runtime.value.clone()),
            mpi: machine.mpi.map(|mpi| mpi.value),
            libraries: libraries::read(&root)?,
            probe: machine.probe,
        };
        Ok((site, allow::read(&root)?))
    }
}
