//! Makes a patched copy of a package's locked source.

use std::path::{Path, PathBuf};

use super::stack::BuildStack;
use crate::base::Result;
use crate::make::packages::pypi::{SourceProject, git, sdist};
use crate::make::packages::source_mismatch;
use crate::model::lock::{Package, Source};
use crate::model::manifest::pypi::DependencySource;

impl BuildStack<'_> {
    /// The copy has only the files that the lock covers, and so no git history.
    pub fn open(&self, package: &Package) -> Result<SourceProject> {
        let tools = self.tools;
        let unpack = |into: &Path| self.unpack(package, into);
        SourceProject::open(
            tools.context,
            tools.manifest,
            &package.normal_name(),
            unpack,
        )
    }

    /// Puts the source in `into`, and returns its root.
    fn unpack(&self, package: &Package, into: &Path) -> Result<PathBuf> {
        if let Some(archive) = package.archive() {
            let paths = self.tools.fetch(&[package])?;
            return sdist::unpack(&paths[0], &archive.file, into);
        }

        let entry = self.tools.manifest.pypi.get(&package.normal_name());
        match (&package.source, entry.map(|entry| &entry.source)) {
            (Source::Git { commit, .. }, Some(DependencySource::Git { url, .. })) => {
                let snapshot = git::snapshot(self.tools.context, url, commit)?;
                sdist::unpack(&snapshot, git::SNAPSHOT_NAME, into)
            }
            (Source::Tree { nar_hash }, Some(DependencySource::Path(path))) => {
                let tree = self.environment.tree(path)?;
                tree.copy_to(into)?;
                // Hashing after the copy also catches an edit that was made during it.
                if tree.nar_hash()? != *nar_hash {
                    return Err(source_mismatch(&package.name));
                }
                Ok(into.to_owned())
            }
            _ => Err(source_mismatch(&package.name)),
        }
    }
}
