//! Describes a conda package's file to the solver, as a channel would.

use std::path::Path;

use rattler_conda_types::package::DistArchiveIdentifier;
use rattler_conda_types::{PackageRecord, RepoDataRecord};
use url::Url;

use super::archive::CondaArchive;
use super::repodata::subdir;
use crate::base::{Error, IoContext, Result, Sha256};
use crate::model::target::Arch;

/// The record of the file at `path`, which the manifest gives for the package `name`.
pub fn record(name: &str, path: &Path, arch: Arch) -> Result<RepoDataRecord> {
    let shown = path.display();
    let not_a_package = |reason: String| {
        Error::usage(format!("`{shown}` is not a conda package: {reason}"))
            .hint("give the file that `conda build` or `rattler-build` has written")
    };
    let (sha256, size) = Sha256::of_file(path)?;
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut index = CondaArchive::new(path, &file_name)
        .index()?
        .ok_or_else(|| not_a_package("it has no `info/index.json`".to_owned()))?;

    let own_name = index.name.as_normalized();
    if own_name != name {
        let message = format!("`{shown}` holds the package `{own_name}`, and not `{name}`");
        return Err(Error::usage(message).hint(format!("name the entry `{own_name}`")));
    }
    let wanted = subdir(arch);
    let built_for = index.subdir.get_or_insert_with(|| "noarch".to_owned());
    if built_for != "noarch" && built_for != wanted.as_str() {
        let message = format!("`{shown}` is built for {built_for}, and the target is {wanted}");
        return Err(Error::refused(message).hint(format!("give a file for {wanted} or noarch")));
    }

    // The file may have been renamed, so the lock gives it the name that its contents call for.
    let ending = if file_name.ends_with(".conda") {
        "conda"
    } else {
        "tar.bz2"
    };
    let proper_name = format!("{name}-{}-{}.{ending}", index.version, index.build);
    let identifier = DistArchiveIdentifier::try_from_filename(&proper_name)
        .filter(|_| !proper_name.contains('/'))
        .ok_or_else(|| not_a_package(format!("`{proper_name}` cannot be its name")))?;
    let package_record =
        PackageRecord::from_index_json(index, Some(size), Some(sha256.0.into()), None)
            .map_err(|cause| not_a_package(cause.to_string()))?;
    let absolute = std::path::absolute(path).on("find", path)?;
    Ok(RepoDataRecord {
        package_record,
        identifier,
        url: Url::from_file_path(absolute).expect("the path is absolute"),
        channel: None,
    })
}
