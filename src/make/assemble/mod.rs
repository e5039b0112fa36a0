//! Lock to one file table.
//!
//! No prefix is staged. Each package is prepared once into a pack in the store; packs that the manifest edits get
//! an edited copy; and their tables are merged.

mod activation;
mod assembler;
mod bytecode;
mod edit;
mod merge;
mod meta;
mod own_edits;
#[cfg(test)]
mod pack_digest;
mod prepare;
mod source;
mod write;

use crate::base::text::{count, some_of};
use crate::base::{Error, Result};
use crate::context::Context;
use crate::context::project::Environment;
use crate::context::store::Pack;
use crate::formats::squashfs::{LINK_TARGET_LIMIT, Placed};
use crate::model::files::{Entry, FileTable, ImagePath};
use crate::model::lock::Package;
use crate::model::{Code, Finding, Lock, Severity};
use assembler::Assembler;

pub use meta::{identity, smoke_files};
pub use write::{Assembly, write};

/// The packages' files, merged. envbuild's own come last, since they record what the audit of these finds.
pub struct Draft<'a> {
    assembler: Assembler<'a>,
    pub packs: Vec<Pack>,
    table: merge::MergedFiles,
    smoke_files: Vec<meta::OwnFile>,
    findings: Vec<Finding>,
    local_findings: Vec<Finding>,
}

pub fn assemble<'a>(
    context: &'a Context,
    environment: &'a Environment,
    lock: &'a Lock,
) -> Result<Draft<'a>> {
    let manifest = &environment.manifest;
    let assembler = Assembler::new(context, environment, lock)?;
    let smoke_files = meta::smoke_files(manifest)?;

    let packages = merge::by_precedence(&lock.packages);
    let (packs, build_findings) = assembler.prepare(&packages)?;
    let local_findings = context.report_findings(&manifest.allow, build_findings)?;
    let (own_edits, unfixed) =
        assembler.own_edits(&packs, &meta::identity_of(manifest, lock, &smoke_files))?;
    let (packs, mut found) = assembler.edit(packs, &own_edits)?;
    found.extend(unfixed);
    let mut table = merge::MergedFiles::default();
    found.extend(table.merge(&packages, &packs));
    refuse_long_links(&table.files)?;
    found.extend(link_scripts(&packages, &packs));
    let findings = context.report_findings(&manifest.allow, found)?;
    Ok(Draft {
        assembler,
        packs,
        table,
        smoke_files,
        findings,
        local_findings,
    })
}

impl Draft<'_> {
    pub fn files(&self) -> &FileTable<Placed> {
        &self.table.files
    }

    /// The variables that activation sets, as `meta/env.json` holds them.
    pub fn uenv(&self) -> serde_json::Value {
        activation::Activation::new(&self.assembler.environment.manifest, "", |path| {
            self.files().contains_key(path)
        })
        .uenv()
    }

    /// `checked` holds the findings of the checks, which travel with the image.
    pub fn finish(self, checked: Vec<Finding>) -> Result<Assembly> {
        let Self {
            assembler,
            mut packs,
            mut table,
            smoke_files,
            findings,
            local_findings,
        } = self;
        let manifest = &assembler.environment.manifest;
        let fixed: Vec<ImagePath> = table.kept(&packs, |pack| &pack.remarks.fixed_prefix);
        let noted = assembler.tools.context.report_findings(
            &manifest.allow,
            Vec::from_iter(fixed_prefix(&fixed, &manifest.image.prefix)),
        )?;
        let own = assembler.own_files(
            &table.files,
            smoke_files,
            fixed,
            &[&checked[..], &findings].concat(),
        )?;
        table.add_own(&own, packs.len())?;
        table.refuse_excess()?;
        packs.push(own);
        Ok(Assembly {
            packs,
            files: table.files,
            local_findings,
            findings: [findings, noted].concat(),
        })
    }
}

fn refuse_long_links(files: &FileTable<Placed>) -> Result<()> {
    match files.iter().find(
        |(_, entry)| matches!(entry, Entry::Symlink(target) if target.len() > LINK_TARGET_LIMIT),
    ) {
        None => Ok(()),
        Some((path, _)) => Err(Error::refused(format!(
            "the link `{path}` has a target of over {LINK_TARGET_LIMIT} bytes"
        ))
        .hint(
            "envbuild could not read such an image back; add the link to `exclude` in `[image]`",
        )),
    }
}

fn link_scripts(packages: &[&Package], packs: &[Pack]) -> Option<Finding> {
    let scripted = packages
        .iter()
        .zip(packs)
        .filter(|(_, pack)| pack.remarks.link_script);
    let names: Vec<_> = scripted.map(|(package, _)| &package.name).collect();
    let message = format!(
        "conda would run an install script for {}; envbuild runs none",
        some_of(&names)
    );
    (!names.is_empty())
        .then(|| Finding::new(Code::LinkScriptSkipped, Severity::Note, names, message))
}

fn fixed_prefix(files: &[ImagePath], prefix: &str) -> Option<Finding> {
    let message = format!(
        "the fixed prefix `{prefix}` stays in {}, which `{}` lists",
        count(files.len(), "file"),
        crate::model::image::INFO
    );
    (!files.is_empty())
        .then(|| Finding::new(Code::PathNotRelocatable, Severity::Note, files, message))
}
