//! The libraries of the site other than its GPU runtimes and its MPI, as `[site.NAME]` declares them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::runtime::{RuntimeKind, Supply};
use crate::base::{Error, Result};

/// The libraries by name. The order in which a manifest lists them does not matter.
pub type SiteLibraries = BTreeMap<String, SiteLibrary>;

/// A library such as HDF5, or a plugin that nothing links.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SiteLibrary {
    pub version: Option<String>,
    #[serde(flatten)]
    pub supply: Supply,
}

impl SiteLibrary {
    /// The module that provides the library `name` itself. The others are what that one needs.
    pub fn main_module(&self, name: &str) -> Option<&str> {
        let modules = &self.supply.modules;
        let stem = stem(name);
        let named = modules.iter().rfind(|it| it.to_lowercase().contains(stem));
        named.or(modules.last()).map(String::as_str)
    }
}

/// Refuses a name that cannot be part of a variable's, or that has a section of its own.
pub fn check_name(name: &str) -> Result<()> {
    if name.parse::<RuntimeKind>().is_ok() {
        let message = format!("`{name}` has a section of its own");
        return Err(Error::usage(message).hint(format!("declare it as `[{name}]`")));
    }
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(is_allowed) {
        return Ok(());
    }
    let message = format!("`{}` cannot name a library", name.escape_debug());
    Err(Error::usage(message).hint("start with a letter, and use letters, digits, `-` and `_`"))
}

/// The library's table in a manifest, which is also the name under which a probe lists it.
pub fn section(name: &str) -> String {
    format!("site.{name}")
}

/// How the names of its variables start: `HDF5` for `HDF5_DIR`.
pub fn variable_stem(name: &str) -> String {
    name.to_uppercase().replace('-', "_")
}

/// The name without what sites add to it: `sci` for `cray-libsci`, `hdf5` for `hdf5-parallel`.
pub fn plain_name(name: &str) -> &str {
    let name = name.strip_prefix("cray-").unwrap_or(name);
    let name = name.strip_suffix("-parallel").unwrap_or(name);
    let rest = name.strip_prefix("lib");
    rest.filter(|rest| rest.starts_with(char::is_alphanumeric))
        .unwrap_or(name)
}

/// What is likely to follow `lib` in the names of its files: `rccl` for `rccl-plugin`.
pub fn stem(name: &str) -> &str {
    plain_name(name).split(['-', '_']).next().unwrap_or(name)
}

/// Whether the file is named after the library `name`, as `libhdf5_hl.so.200` is after `hdf5`.
pub fn is_named_after(name: &str, path: &str) -> bool {
    let file = path.rsplit('/').next().unwrap_or(path).to_lowercase();
    file.starts_with(&format!("lib{}", stem(name)))
}

/// Whether a site's version is the declared one. 1.14 matches 1.14.3 and 1.14-gcc, and not 1.140.
pub fn is_version(found: &str, declared: &str) -> bool {
    let rest = found.strip_prefix(declared);
    rest.is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_and_versions_are_matched_as_sites_spell_them() {
        assert!(is_named_after("cray-libsci", "/l/libsci_gnu_mpi.so.6"));
        assert!(is_named_after("libfabric", "libfabric.so.1"));
        assert!(is_named_after("hdf5-parallel", "libhdf5_hl.so"));
        assert!(!is_named_after("hdf5", "/hdf5/libz.so.1"));
        assert!(is_version("1.14.3.1", "1.14.3") && is_version("1.14-gcc", "1.14"));
        assert!(!is_version("1.14.30", "1.14.3") && !is_version("1.14", "1.14.3"));
    }
}
