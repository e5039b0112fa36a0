//! The edits that envbuild adds to a manifest's own: a package's `fixes`, and a working cache for each image.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::assembler::Assembler;
use crate::base::limits::read_whole;
use crate::base::{IoContext, Result, Sha256};
use crate::context::store::Pack;
use crate::model::Finding;
use crate::model::PackageName;
use crate::model::files::ImagePath;
use crate::model::fixes::FIXES;
use crate::model::manifest::Replacement;
use crate::model::version::{LLVM_BINDINGS, Range};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WorkingCache {
    package: String,
    folder: String,
}

impl Assembler<'_> {
    /// With the findings for fixes that are needed and not asked for. `id` is the image's.
    pub fn own_edits(&self, packs: &[Pack], id: &str) -> Result<(Vec<Replacement>, Vec<Finding>)> {
        let (mut edits, findings) = self.fixes(packs)?;
        // Another release of envbuild may have other fixes for the same manifest, and they change the GPU code.
        let name = Sha256::of_json(&(id, &edits)).short();
        let caches: BTreeMap<String, Vec<WorkingCache>> =
            toml::from_str(include_str!("working_caches.toml"))
                .expect("the built-in caches are valid");
        for WorkingCache { package, folder } in caches.into_values().flatten() {
            let start = format!("{}/{package}/", self.target.site_packages());
            let is_source = |path: &ImagePath| {
                path.as_str().starts_with(&start) && path.as_str().ends_with(".py")
            };
            for file in files_holding(packs, is_source, &folder)? {
                edits.push(Replacement {
                    file,
                    old: folder.clone(),
                    new: format!("{folder}/{name}"),
                });
            }
        }
        Ok((edits, findings))
    }

    fn fixes(&self, packs: &[Pack]) -> Result<(Vec<Replacement>, Vec<Finding>)> {
        let manifest = &self.environment.manifest;
        let version_of = |name: &PackageName| {
            self.lock
                .pypi(name)?
                .version
                .parse::<pep440_rs::Version>()
                .ok()
        };
        let bindings =
            version_of(&PackageName::new(LLVM_BINDINGS)).map_or(Range::full(), Range::singleton);
        let (mut edits, mut findings) = (Vec::new(), Vec::new());
        for fixes in FIXES
            .iter()
            .filter(|fixes| version_of(&fixes.name).is_some_and(|own| own == fixes.version))
        {
            let mut unmade = Vec::new();
            for edit in fixes.suiting(&bindings) {
                let path = format!("{}/{}", self.target.site_packages(), edit.file);
                // A fork may have the fix in its source.
                let Some(file) = files_holding(packs, |own| own.as_str() == path, &edit.old)?.pop()
                else {
                    continue;
                };
                if fixes.are_asked_for(manifest) {
                    edits.push(Replacement {
                        file,
                        old: edit.old.clone(),
                        new: edit.new.clone(),
                    });
                } else {
                    unmade.push(edit);
                }
            }
            // The version checks have spoken of a known commit.
            let commit = self
                .lock
                .pypi(&fixes.name)
                .and_then(|package| package.commit());
            if !commit.is_some_and(|commit| fixes.have_commit(commit)) {
                findings.extend(fixes.finding(manifest, &bindings, &unmade));
            }
        }
        Ok((edits, findings))
    }
}

fn files_holding(
    packs: &[Pack],
    wanted: impl Fn(&ImagePath) -> bool,
    text: &str,
) -> Result<Vec<ImagePath>> {
    let mut found = Vec::new();
    for pack in packs.iter().filter(|pack| pack.files.keys().any(&wanted)) {
        pack.read_files(&wanted, |path, _, bytes| {
            let bytes = read_whole(bytes).on("read", path.as_str())?;
            found.extend(memchr::memmem::find(&bytes, text.as_bytes()).map(|_| path.clone()));
            Ok(())
        })?;
    }
    Ok(found)
}
