//! The edits that envbuild adds to those of the manifest: the known fixes that an entry's `fixes`
//! asks for, a separate cache directory for each image (see `working_caches.toml`), and those of
//! `programs.toml`.

use std::collections::BTreeMap;

use pep440_rs::Version;
use serde::Deserialize;

use super::assembler::Assembler;
use super::programs;
use crate::base::limits::read_whole;
use crate::base::{IoContext, Result, Sha256};
use crate::context::store::Unedited;
use crate::make::packages::relocate::contains;
use crate::model::files::ImagePath;
use crate::model::fixes::{FIXES, Fixes};
use crate::model::lock::Package;
use crate::model::manifest::Replacement;
use crate::model::version::{LLVM_BINDINGS, Range};
use crate::model::{Finding, PackageName};

/// A cache that a package keeps in the working directory.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WorkingCache {
    package: String,
    directory: String,
}

impl Assembler<'_> {
    /// The edits for the image `id`, and findings for fixes that are needed but not asked for.
    pub fn own_edits(
        &self,
        packs: &[Unedited],
        id: &str,
    ) -> Result<(Vec<Replacement>, Vec<Finding>)> {
        let mut edits = Vec::new();
        let mut findings = Vec::new();
        for fixes in FIXES.iter() {
            if self.locked_version(&fixes.name).as_ref() == Some(&fixes.version) {
                findings.extend(self.add_fixes(packs, fixes, &mut edits)?);
            }
        }

        // The id is not enough: another release of envbuild may have other fixes for the same
        // manifest, and they change the GPU code that is cached.
        let cache_name = Sha256::of_json(&(id, &edits)).short();
        edits.extend(self.working_cache_edits(packs, &cache_name)?);
        // An edit whose file or text is missing does nothing.
        edits.extend(programs::edits().cloned());
        Ok((edits, findings))
    }

    fn locked_version(&self, name: &PackageName) -> Option<Version> {
        self.lock.pypi(name)?.version.parse().ok()
    }

    /// Adds one package's fixes to `edits` if the manifest asks for them. If it does not, the
    /// finding says which are missing.
    fn add_fixes(
        &self,
        packs: &[Unedited],
        fixes: &Fixes,
        edits: &mut Vec<Replacement>,
    ) -> Result<Option<Finding>> {
        let manifest = self.manifest();
        let llvm_bindings = match self.locked_version(&PackageName::new(LLVM_BINDINGS)) {
            Some(version) => Range::singleton(version),
            None => Range::full(),
        };

        let mut missing = Vec::new();
        for edit in fixes.edits_for(&llvm_bindings) {
            let path = format!("{}/{}", self.target.site_packages(), edit.file);
            let mut unfixed =
                self.files_containing(packs, |file| file.as_str() == path, &edit.old)?;
            // A fork may already have the fix in its source.
            let Some(file) = unfixed.pop() else {
                continue;
            };
            if fixes.are_requested(manifest) {
                edits.push(Replacement {
                    file,
                    old: edit.old.clone(),
                    new: edit.new.clone(),
                });
            } else {
                missing.push(edit);
            }
        }

        // For a known commit, the version checks have already reported the same.
        let commit = self.lock.pypi(&fixes.name).and_then(Package::commit);
        if commit.is_some_and(|commit| fixes.affect_commit(commit)) {
            return Ok(None);
        }
        Ok(fixes.finding(manifest, &llvm_bindings, &missing))
    }

    /// Moves each package's working cache into its subdirectory `cache_name`.
    fn working_cache_edits(
        &self,
        packs: &[Unedited],
        cache_name: &str,
    ) -> Result<Vec<Replacement>> {
        let caches: BTreeMap<String, Vec<WorkingCache>> =
            toml::from_str(include_str!("working_caches.toml"))
                .expect("the built-in caches are valid");

        let mut edits = Vec::new();
        for WorkingCache { package, directory } in caches.into_values().flatten() {
            let package_dir = format!("{}/{package}/", self.target.site_packages());
            let is_source = |path: &ImagePath| {
                path.as_str().starts_with(&package_dir) && path.as_str().ends_with(".py")
            };
            for file in self.files_containing(packs, is_source, &directory)? {
                edits.push(Replacement {
                    file,
                    old: directory.clone(),
                    new: format!("{directory}/{cache_name}"),
                });
            }
        }
        Ok(edits)
    }

    /// The image's files that `is_candidate` accepts and that hold `text`.
    fn files_containing(
        &self,
        packs: &[Unedited],
        is_candidate: impl Fn(&ImagePath) -> bool,
        text: &str,
    ) -> Result<Vec<ImagePath>> {
        let is_candidate = |path: &ImagePath| is_candidate(path) && !self.is_excluded(path);
        let mut found = Vec::new();
        for pack in packs {
            if !pack.files().keys().any(is_candidate) {
                continue;
            }
            pack.read_files(is_candidate, |path, _, bytes| {
                let bytes = read_whole(bytes).on("read", path.as_str())?;
                if contains(&bytes, text) {
                    found.push(path.clone());
                }
                Ok(())
            })?;
        }
        Ok(found)
    }
}
