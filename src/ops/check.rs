//! `check`, and the same checks for `lock` and `build`.

use serde::Serialize;

use crate::base::Result;
use crate::context::Context;
use crate::context::project::{Environment, LockState};
use crate::model::{Finding, Lock, Manifest};

#[derive(Serialize)]
pub struct Checked {
    /// `lock` or `manifest`.
    pub checked: &'static str,
}

pub fn check(context: &Context, environment: &Environment) -> Result<Checked> {
    let lock = match environment.lock_state()? {
        LockState::Fresh(lock) => Some(lock),
        LockState::Missing | LockState::Stale(_) => None,
    };
    enforce(context, &environment.manifest, lock.as_ref())?;
    crate::make::assemble::smoke_files(&environment.manifest)?;
    Ok(Checked {
        checked: if lock.is_some() { "lock" } else { "manifest" },
    })
}

/// What the checks found, after `[allow]`.
pub struct Verdict {
    pub versions: Vec<Finding>,
    /// About the site's files, and so true of this machine only.
    pub site: Vec<Finding>,
}

/// Reports all findings, and fails if one is an error.
pub fn enforce(context: &Context, manifest: &Manifest, lock: Option<&Lock>) -> Result<Verdict> {
    let versions = crate::diagnose::check::versions(manifest, lock)?;
    let site = crate::diagnose::check::site(manifest, lock)?;
    context.report_findings(&manifest.allow, [site.as_slice(), &versions].concat())?;
    let allowed = |findings: Vec<Finding>| {
        findings
            .into_iter()
            .map(|finding| manifest.allow.apply(finding))
            .collect()
    };
    Ok(Verdict {
        versions: allowed(versions),
        site: allowed(site),
    })
}
