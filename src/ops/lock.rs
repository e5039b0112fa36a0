//! `lock`: solves a manifest, checks the result, and writes the lock.

use std::path::PathBuf;

use serde::Serialize;

use super::changes::{Change, package_changes};
use super::check::enforce_checks;
use super::lock_hints::HintSearch;
use crate::base::Result;
use crate::base::serialize::lossy_path;
use crate::base::temp::write_atomic;
use crate::context::Context;
use crate::context::host::libraries::locate;
use crate::context::project::{self, Environment, LockState};
use crate::diagnose::check;
use crate::make::resolve::{
    Update, check_names_are_locked, resolve, updatable_names, with_cross_python,
};
use crate::model::{Code, Finding, Lock, Manifest, PackageName};

pub enum LockMode {
    /// Solve if the lock is missing or stale, or if packages are to be updated.
    Solve(Update),
    /// The same, but write nothing.
    DryRun(Update),
    /// Fail if the lock is missing or stale, and write nothing.
    Check,
}

#[derive(Serialize)]
pub struct Locked {
    #[serde(serialize_with = "lossy_path")]
    pub lock: PathBuf,
    pub packages: usize,
    /// Whether the file was written.
    pub changed: bool,
    /// For a dry run, whether it would have been.
    #[serde(rename = "would-change", skip_serializing_if = "Option::is_none")]
    pub would_change: Option<bool>,
    /// The changes from the earlier lock, if there was one.
    pub changes: Vec<Change>,
}

pub fn lock(context: &Context, environment: &Environment, mode: &LockMode) -> Result<Locked> {
    match mode {
        LockMode::Solve(update) => solve(context, environment, update, false),
        LockMode::DryRun(update) => solve(context, environment, update, true),
        LockMode::Check => check_only(context, environment),
    }
}

/// What `--update NAMES` means for one of several environments: the names that its lock has.
pub fn update_among(environment: &Environment, mut names: Vec<PackageName>) -> Update {
    if let Some(lock) = existing_lock(environment) {
        names.retain(|name| updatable_names(&lock).any(|known| name.is(known)));
    }
    if names.is_empty() {
        return Update::Nothing;
    }
    Update::Only(names)
}

/// Refuses a name that none of the manifests' locks has, which would otherwise be ignored.
pub fn check_some_lock_has(manifests: &[PathBuf], names: &[PackageName]) -> Result<()> {
    let lock_of = |path: &PathBuf| existing_lock(&Environment::load(path).ok()?);
    let locks: Vec<_> = manifests.iter().filter_map(lock_of).collect();
    if locks.is_empty() {
        return Ok(());
    }
    check_names_are_locked(&locks, names)
}

fn existing_lock(environment: &Environment) -> Option<Lock> {
    match environment.lock_state().ok()? {
        LockState::Fresh(lock) | LockState::Stale(lock) => Some(lock),
        LockState::Missing => None,
    }
}

fn solve(
    context: &Context,
    environment: &Environment,
    update: &Update,
    dry_run: bool,
) -> Result<Locked> {
    let manifest = &environment.manifest;
    let state = environment.lock_state();
    let hints = HintSearch {
        context,
        environment,
        old: match (&state, update) {
            (Ok(LockState::Fresh(old) | LockState::Stale(old)), Update::Nothing) => {
                Some(old.clone())
            }
            _ => None,
        },
    };
    // Warnings wait for the lock, so that they are not printed twice.
    let refuse_errors = |lock: Option<&Lock>, findings: Vec<Finding>| -> Result<()> {
        if findings
            .iter()
            .any(|finding| manifest.allow.leaves_error(finding))
        {
            context.report_findings(&manifest.allow, hints.improve(lock, findings)?)?;
        }
        Ok(())
    };
    // A known incompatibility among the pins gets its own explanation instead of a solver error.
    refuse_errors(None, all_findings(context, manifest, None)?)?;

    let (old, is_fresh) = match state {
        Ok(LockState::Fresh(old)) => (Some(old), true),
        Ok(LockState::Stale(old)) => (Some(old), false),
        Ok(LockState::Missing) => (None, false),
        // Updating everything is the way out of a damaged lock.
        Err(_) if matches!(update, Update::All) => (None, false),
        Err(error) => return Err(error),
    };
    let new = match (&old, update) {
        (Some(old), Update::Nothing) if is_fresh && suits_gpus(manifest, old)? => {
            old.clone().with_site_of(manifest)
        }
        _ => resolve(context, environment, old.as_ref(), update, &|outline| {
            let faults = check::builds(manifest, Some(outline))?.into_iter();
            refuse_errors(Some(outline), faults.map(|fault| fault.finding).collect())
        })?,
    };
    let findings = hints.improve(Some(&new), all_findings(context, manifest, Some(&new))?)?;
    context.report_findings(&manifest.allow, findings)?;
    let new = with_cross_python(context, manifest, new, old.as_ref(), update)?;

    let is_outdated = old.as_ref() != Some(&new);
    let changed = is_outdated && !dry_run;
    if changed {
        write_atomic(&environment.lock_path(), new.render())?;
    }
    if !dry_run {
        project::remember(environment);
    }
    Ok(Locked {
        lock: environment.lock_path(),
        packages: new.packages.len(),
        changed,
        would_change: dry_run.then_some(is_outdated),
        changes: old.map_or(Vec::new(), |old| package_changes(&old, &new)),
    })
}

/// The target's GPUs and driver guide a solve, but changing them does not make a lock stale.
fn suits_gpus(manifest: &Manifest, lock: &Lock) -> Result<bool> {
    let curable = [
        Code::WrongGpuBuild,
        Code::JitIncomplete,
        Code::DriverMismatch,
        Code::GpuUnsupported,
    ];
    let is_curable =
        |one: &Finding| manifest.allow.leaves_error(one) && curable.contains(&one.code);
    Ok(!check::versions(manifest, Some(lock))?
        .iter()
        .any(is_curable))
}

fn all_findings(
    context: &Context,
    manifest: &Manifest,
    lock: Option<&Lock>,
) -> Result<Vec<Finding>> {
    let installed = locate(&context.local, &manifest.declared_site())?;
    Ok([
        check::site(manifest, lock)?,
        check::libraries(manifest, &installed),
        check::versions(manifest, lock)?,
    ]
    .concat())
}

fn check_only(context: &Context, environment: &Environment) -> Result<Locked> {
    let lock = environment.fresh_lock()?;
    enforce_checks(context, &environment.manifest, Some(&lock))?;
    Ok(Locked {
        lock: environment.lock_path(),
        packages: lock.packages.len(),
        changed: false,
        would_change: None,
        changes: Vec::new(),
    })
}
