//! One view of all that a site may provide: a GPU runtime, the MPI or another library.

use super::probe::Installation;
use super::runtime::{RuntimeKind, Supply, is_system_prefix};
use super::site_library::{self, is_version, plain_name};
use crate::base::text::quoted;

/// What a manifest or a site file says of a GPU runtime, the MPI or a library, in one form.
pub struct Declaration {
    pub kind: RuntimeKind,
    /// Such as `rocm`, `cray-mpich` or `hdf5`.
    pub name: String,
    pub version: Option<String>,
    /// The declared prefix, or the one that follows from the version.
    pub prefix: Option<String>,
    pub supply: Supply,
}

impl Declaration {
    /// The name of its table in a manifest, such as `mpi` or `site.hdf5`.
    pub fn section(&self) -> String {
        match self.kind {
            RuntimeKind::Library => site_library::section(&self.name),
            kind => kind.section().to_owned(),
        }
    }

    /// Its name in messages.
    pub fn title(&self) -> &str {
        match self.kind {
            RuntimeKind::Library => &self.name,
            kind => kind.title(),
        }
    }

    /// The installation that is meant.
    pub fn find_in<'a>(&self, all: &'a [Installation]) -> Option<&'a Installation> {
        if self.kind == RuntimeKind::Library {
            // One of another version is better than none, since the module would give that.
            let candidates = all.iter().filter(|found| self.may_be_library(found));
            return candidates
                .min_by_key(|found| (found.name != self.section(), !self.has_version_of(found)));
        }
        all.iter().find(|found| match &self.prefix {
            Some(prefix) => found.library_name().is_none() && found.prefix == *prefix,
            None => found.name == self.name && self.has_version_of(found),
        })
    }

    /// A probe may list a library under a name of its own choosing.
    fn may_be_library(&self, found: &Installation) -> bool {
        let Some(name) = found.library_name() else {
            return false;
        };
        let has_same_name = plain_name(name) == plain_name(&self.name);
        match &self.prefix {
            Some(prefix) => {
                found.prefix == *prefix && (has_same_name || !is_system_prefix(prefix.as_ref()))
            }
            None => has_same_name,
        }
    }

    pub fn has_version_of(&self, found: &Installation) -> bool {
        match (&self.version, &found.version) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(wanted), Some(actual)) => is_version(actual, wanted),
        }
    }

    /// Says that this machine lacks it.
    pub fn absence(&self) -> String {
        let title = self.title();
        match &self.prefix {
            Some(prefix) if self.kind != RuntimeKind::Library || self.supply.modules.is_empty() => {
                format!("the site's {title}, `{prefix}`, is not on this machine")
            }
            _ => {
                let modules = quoted(&self.supply.modules, "and");
                format!("the site's {title} cannot be loaded on this machine through {modules}")
            }
        }
    }
}
