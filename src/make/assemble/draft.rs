//! Runs the steps from a lock to the contents of an image, and reports what they find.

use std::collections::BTreeSet;

use super::activation::Activation;
use super::assembler::Assembler;
use super::merge::{MergedFiles, by_precedence};
use super::meta::{self, OwnFile};
use super::prepare::Prepared;
use super::reuse::PieceLabel;
use super::write::Assembly;
use super::{commands, conda_variables, programs};
use crate::base::text::some_of;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::context::project::Environment;
use crate::context::store::Pack;
use crate::formats::pieces::ReusableImage;
use crate::formats::squashfs::{LINK_TARGET_LIMIT, Placed};
use crate::model::files::{Entry, FileTable};
use crate::model::license::Licenses;
use crate::model::lock::Package;
use crate::model::setting::Setting;
use crate::model::{Code, Finding, Lock, Severity};

/// The packages' files, merged. envbuild's own files are still missing, since they record what the
/// audit of these finds.
pub struct Draft<'a> {
    assembler: Assembler<'a>,
    id: String,
    /// Each one's pack is at the same index in `packs`.
    packages: Vec<&'a Package>,
    pub packs: Vec<Pack>,
    labels: Vec<PieceLabel>,
    merged: MergedFiles,
    smoke_files: Vec<OwnFile>,
    commands: BTreeSet<String>,
    /// The variables that the packages need.
    variables: Vec<Setting>,
    findings: Vec<Finding>,
    local_findings: Vec<Finding>,
}

/// Prepares, edits and merges the locked packages.
pub fn assemble<'a>(
    context: &'a Context,
    environment: &'a Environment,
    lock: &'a Lock,
    reusable: &'a [ReusableImage],
) -> Result<Draft<'a>> {
    let manifest = &environment.manifest;
    let assembler = Assembler::new(context, environment, lock, reusable)?;
    let smoke_files = meta::smoke_files(manifest)?;

    let packages = by_precedence(&lock.packages);
    let Prepared {
        packs,
        labels,
        findings,
    } = assembler.prepare(&packages)?;
    let local_findings = context.report_findings(&manifest.allow, findings)?;

    let id = assembler.id(&packages, &packs, &smoke_files);
    let (own_edits, missing_fixes) = assembler.own_edits(&packs, &id)?;
    let (packs, mut findings) = assembler.edit(&packages, packs, &own_edits)?;
    findings.extend(missing_fixes);

    let mut merged = MergedFiles::default();
    findings.extend(merged.merge(&packages, &packs));
    check_link_lengths(&merged.files)?;
    findings.extend(link_script_finding(&packages, &packs));
    findings.extend(programs::long_prefix_findings(&packages, &packs));
    let (commands, unused_patterns) = commands::choose(manifest, &packages, &merged);
    findings.extend(unused_patterns);
    let findings = context.report_findings(&manifest.allow, findings)?;

    let mut variables = programs::variables(lock, |path| merged.has_path(path));
    let prefix = &manifest.image.prefix;
    variables.extend(conda_variables::of_packs(&packs, prefix, &*context.report)?);

    Ok(Draft {
        assembler,
        id,
        packages,
        variables,
        packs,
        labels,
        merged,
        smoke_files,
        commands,
        findings,
        local_findings,
    })
}

impl Draft<'_> {
    pub fn files(&self) -> &FileTable<Placed> {
        &self.merged.files
    }

    /// The variables that activation sets, as `meta/env.json` holds them.
    pub fn uenv(&self) -> serde_json::Value {
        let has_file = |path: &str| self.files().contains_key(path);
        Activation::new(self.assembler.manifest(), "", has_file)
            .with(&self.variables)
            .uenv()
    }

    /// Adds envbuild's own files. They record `check_findings`, followed by this build's findings.
    pub fn finish(self, check_findings: Vec<Finding>) -> Result<Assembly> {
        let Self {
            assembler,
            id,
            packages,
            variables,
            mut packs,
            mut labels,
            mut merged,
            smoke_files,
            commands,
            mut findings,
            local_findings,
        } = self;
        let manifest = assembler.manifest();
        let context = assembler.tools.context;
        let recorded = [check_findings, findings.clone()].concat();

        // The image lists these files themselves, so it need not record the finding about them.
        let fixed_prefix_files = merged.fixed_prefix_files(&packages, &packs);
        let finding = programs::fixed_prefix_finding(&fixed_prefix_files, &manifest.image.prefix);
        findings.extend(context.report_findings(&manifest.allow, Vec::from_iter(finding))?);

        let fixed_prefix_files = fixed_prefix_files
            .into_iter()
            .map(|(_, path)| path)
            .collect();
        let mut licenses = Licenses::default();
        for (package, pack) in packages.iter().zip(&packs) {
            licenses.set(package, pack.index.notes.licenses.clone());
        }
        let info = assembler.image_info(id, fixed_prefix_files, commands, licenses, &recorded);
        let own = assembler.own_pack(&info, &merged.files, &variables, smoke_files)?;
        merged.add_own(&own, packs.len())?;
        merged.check_limits()?;
        labels.push(PieceLabel {
            package: None,
            key: own.key,
            machine: None,
        });
        packs.push(own);

        Ok(Assembly {
            name: manifest.name.to_string(),
            packs,
            labels,
            files: merged.files,
            local_findings,
            findings,
        })
    }
}

fn check_link_lengths(files: &FileTable<Placed>) -> Result<()> {
    for (path, entry) in files {
        if let Entry::Symlink(target) = entry
            && target.len() > LINK_TARGET_LIMIT
        {
            let message =
                format!("the link `{path}` has a target of over {LINK_TARGET_LIMIT} bytes");
            let hint = "envbuild could not read such an image back; \
                        add the link to `exclude` in `[image]`";
            return Err(Error::refused(message).hint(hint));
        }
    }
    Ok(())
}

fn link_script_finding(packages: &[&Package], packs: &[Pack]) -> Option<Finding> {
    let names: Vec<_> = packages
        .iter()
        .zip(packs)
        .filter(|(_, pack)| pack.index.notes.link_script)
        .map(|(package, _)| &package.name)
        .collect();
    if names.is_empty() {
        return None;
    }

    let listed = some_of(&names);
    let message = format!("conda would run an install script for {listed}; envbuild runs none");
    let finding = Finding::new(Code::LinkScriptSkipped, Severity::Note, names, message);
    Some(finding)
}
