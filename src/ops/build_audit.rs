//! The audit of an image that is being built, which runs before any of it is written.

use std::collections::{BTreeMap, BTreeSet};

use super::check::CheckFindings;
use crate::base::{Result, Sha256};
use crate::context::Context;
use crate::context::host::processor::is_native;
use crate::diagnose::audit::{self, Deployment, Tree, Visibility};
use crate::make::assemble::Draft;
use crate::model::declaration::Declaration;
use crate::model::{Code, Finding, Manifest, PackageName, Severity};

pub struct BuildAudit {
    /// The findings that are the same on any build machine, and so can go into the image.
    pub portable: Vec<Finding>,
    /// The findings given what this machine, or the probe, shows of the site.
    pub local: Vec<Finding>,
    /// The digests of the site's libraries that the image loads, for `smoke` to compare.
    pub site_files: BTreeMap<String, Sha256>,
    /// The paths outside the image on which `local` depends.
    pub looked_at: BTreeSet<String>,
    /// Whether all of those that exist could be read.
    pub read_all: bool,
}

/// Reports the findings, and fails if one is an error. It leaves out what `checks` has told.
pub fn audit_draft(
    context: &Context,
    manifest: &Manifest,
    draft: &Draft,
    checks: &CheckFindings,
) -> Result<BuildAudit> {
    let told = &checks.versions;
    let tree = Tree::of_packs(&context.store, draft.files(), &draft.packs)?;
    let uenv = draft.uenv();
    let audit_with = |visibility| {
        let mut deployment = Deployment::new(&manifest.image.prefix, manifest.site(), visibility);
        deployment.relocatable = true;
        deployment.installed.clone_from(&checks.installed);
        deployment.imports = manifest.smoke.imports.clone();
        deployment.activate(&uenv);
        let mut audit = audit::audit(&tree, &deployment, &manifest.allow);
        audit
            .findings
            .retain(|finding| !told.iter().any(|earlier| repeats(finding, earlier)));
        audit
    };
    // The image's bytes must not depend on the build machine, so the findings that it carries come
    // from a second audit, which sees nothing of the site.
    let (with_site, without_site) = rayon::join(
        || audit_with(Visibility::Site),
        || audit_with(Visibility::Nothing),
    );
    tree.check_reads()?;

    let mut site_files = BTreeMap::new();
    for path in with_site.site_files {
        let probed = || manifest.probe.as_ref()?.libraries.get(&path)?.sha256;
        let mut local = None;
        if is_native(manifest.target.arch) {
            local = context.store.digest_of(path.as_ref())?;
        }
        if let Some(digest) = local.or_else(probed) {
            site_files.insert(path, digest);
        }
    }
    let local = context.report_findings(&manifest.allow, with_site.findings)?;

    // The first audit has passed, so an error in the second only says that the site was hidden. So
    // does a note that a part of the site was not checked.
    let sections = Vec::from_iter(manifest.declarations().iter().map(Declaration::section));
    let is_for_hidden_site = |finding: &Finding| {
        finding.code == Code::NotChecked && finding.subjects.iter().any(|it| sections.contains(it))
    };
    let portable = without_site
        .findings
        .into_iter()
        .map(|finding| manifest.allow.apply(finding))
        .filter(|finding| finding.severity != Severity::Error && !is_for_hidden_site(finding))
        .collect();
    Ok(BuildAudit {
        portable,
        local,
        site_files,
        looked_at: with_site.looked_at,
        read_all: with_site.read_all,
    })
}

/// Whether the audit has found in the files what the rules had found in the lock.
fn repeats(finding: &Finding, earlier: &Finding) -> bool {
    // conda spells `torch` as `pytorch` and `pytorch-gpu`.
    let plain = |subject: &String| {
        let name = PackageName::new(subject);
        let name = name.trim_end_matches("-cpu").trim_end_matches("-gpu");
        name.strip_prefix("py").unwrap_or(name).to_owned()
    };
    let package = finding.subjects.last().map(plain);
    // The files can turn a doubt into an error. But only the rules know what the user has asked
    // for, on which the severity of a wrong build depends.
    let is_worse = finding.severity == Severity::Error
        && earlier.severity == Severity::Warning
        && finding.code != Code::WrongGpuBuild;
    finding.code == earlier.code
        && !is_worse
        && earlier.subjects.iter().any(|it| Some(plain(it)) == package)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_told_once_unless_the_files_show_that_it_is_worse() {
        use Code::{NumpyMismatch, WrongGpuBuild};
        use Severity::{Error, Note, Warning};
        let about = |code, severity, package| Finding::new(code, severity, [package], "");

        let wrong_build = about(WrongGpuBuild, Error, "torch");
        assert!(repeats(
            &wrong_build,
            &about(WrongGpuBuild, Warning, "pytorch-cpu")
        ));
        assert!(!repeats(
            &wrong_build,
            &about(WrongGpuBuild, Warning, "jax")
        ));
        assert!(!repeats(
            &wrong_build,
            &about(NumpyMismatch, Warning, "torch")
        ));

        let old_numpy = about(NumpyMismatch, Error, "torch");
        assert!(repeats(&old_numpy, &about(NumpyMismatch, Note, "torch")));
        assert!(!repeats(
            &old_numpy,
            &about(NumpyMismatch, Warning, "torch")
        ));
    }
}
