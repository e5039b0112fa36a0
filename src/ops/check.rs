//! `check`: the version rules and the checks of the site, which `lock` and `build` also run.

use serde::Serialize;

use crate::base::Result;
use crate::context::Context;
use crate::context::host::libraries::locate;
use crate::context::project::{Environment, LockState};
use crate::diagnose::check;
use crate::make::assemble::smoke_files;
use crate::model::probe::Installation;
use crate::model::{Finding, Lock, Manifest};

#[derive(Serialize)]
pub struct Checked {
    /// `lock` or `manifest`.
    pub checked: &'static str,
}

/// Checks the lock if it is fresh, and otherwise the manifest's own pins.
pub fn check(context: &Context, environment: &Environment) -> Result<Checked> {
    let lock = match environment.lock_state()? {
        LockState::Fresh(lock) => Some(lock),
        LockState::Missing | LockState::Stale(_) => None,
    };
    enforce_checks(context, &environment.manifest, lock.as_ref())?;
    // Reading the tests' files shows now, and not in `build`, that one is missing.
    smoke_files(&environment.manifest)?;

    let checked = if lock.is_some() { "lock" } else { "manifest" };
    Ok(Checked { checked })
}

/// What the checks found, with `[allow]` applied.
pub struct CheckFindings {
    pub versions: Vec<Finding>,
    /// These are about the site's files, and so true of this machine only.
    pub site: Vec<Finding>,
    /// The libraries of `[site.NAME]` that this machine has.
    pub installed: Vec<Installation>,
}

/// Reports all findings, and fails if one is an error.
pub fn enforce_checks(
    context: &Context,
    manifest: &Manifest,
    lock: Option<&Lock>,
) -> Result<CheckFindings> {
    let versions = check::versions(manifest, lock)?;
    let installed = locate(&context.local, &manifest.declared_site())?;
    let mut site = check::site(manifest, lock)?;
    site.extend(check::libraries(manifest, &installed));
    context.report_findings(&manifest.allow, [site.as_slice(), &versions].concat())?;

    let allow = |finding| manifest.allow.apply(finding);
    Ok(CheckFindings {
        versions: versions.into_iter().map(allow).collect(),
        site: site.into_iter().map(allow).collect(),
        installed,
    })
}
