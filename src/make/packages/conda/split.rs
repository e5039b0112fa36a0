//! Keeps a package from before a split away from the library that was split off it.
//!
//! conda-forge moved the library of `sqlite` to `libsqlite`, and later releases of `sqlite` pin that
//! exactly. An old release pins nothing, so the solver may take it to get the newest `libsqlite`,
//! and the two then bring the same files.

use rattler_conda_types::{MatchSpec, ParseStrictness, RepoDataRecord};

use super::catalog::name_of;
use super::spec::name_in;

/// A constraint that leaves only the releases of `record` after its split, if it is from before one
/// and `chosen` has the other half too.
pub fn after_split(
    record: &RepoDataRecord,
    chosen: &[RepoDataRecord],
    records: &[&RepoDataRecord],
) -> Option<MatchSpec> {
    let name = name_of(record);
    let library = format!("lib{name}");
    if !chosen.iter().any(|other| name_of(other) == library) {
        return None;
    }

    let needs_library = |other: &RepoDataRecord| {
        let mut needs = other.package_record.depends.iter();
        needs.any(|spec| name_in(spec) == library)
    };
    let first = records
        .iter()
        .filter(|other| name_of(other) == name && needs_library(other))
        .map(|other| &other.package_record.version)
        .min()?;
    if record.package_record.version >= *first {
        return None;
    }
    MatchSpec::from_str(&format!("{name} >={first}"), ParseStrictness::Lenient).ok()
}
