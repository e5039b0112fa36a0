//! One view of all that a site may provide: a GPU runtime, the MPI or another library.

use super::probe::Installation;
use super::runtime::{RuntimeKind, Supply};
use super::site_library::{self, is_version};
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

    /// The installation that is meant. For a library that may be one of another version, since its
    /// module would give that.
    pub fn find_in<'a>(&self, all: &'a [Installation]) -> Option<&'a Installation> {
        let is_library = self.kind == RuntimeKind::Library;
        let is_meant = |found: &&Installation| match &self.prefix {
            Some(prefix) if !is_library => found.prefix == *prefix,
            None if !is_library => found.name == self.name && self.has_version_of(found),
            prefix => {
                let stem = found.library_name().map(site_library::stem);
                stem == Some(site_library::stem(&self.name))
                    && prefix.as_ref().is_none_or(|prefix| found.prefix == *prefix)
            }
        };
        let rank = |found: &&Installation| {
            let has_other_name = found.name != self.section();
            is_library.then(|| (has_other_name, !self.has_version_of(found)))
        };
        all.iter().filter(is_meant).min_by_key(rank)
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
