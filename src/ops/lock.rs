//! `lock`.

use std::path::PathBuf;

use serde::Serialize;

use super::check::enforce;
use crate::base::Result;
use crate::base::serialize::lossy_path;
use crate::base::temp::write_atomic;
use crate::context::Context;
use crate::context::project::{self, Environment, LockState};
use crate::make::resolve::{Update, resolve};
use crate::model::Severity;
use crate::ops::describe::{Change, changes};

#[derive(Serialize)]
pub struct Locked {
    #[serde(serialize_with = "lossy_path")]
    pub lock: PathBuf,
    pub packages: usize,
    /// The file was written.
    pub changed: bool,
    /// Against the earlier lock. Empty if there was none.
    pub changes: Vec<Change>,
}

pub fn lock(context: &Context, environment: &Environment, update: &Update) -> Result<Locked> {
    let manifest = &environment.manifest;
    // A clash among the pins is told in the rules' words, not the solver's. Lesser findings wait for the lock.
    let early = crate::diagnose::check::versions(manifest, None)?
        .into_iter()
        .chain(crate::diagnose::check::site(manifest, None)?);
    if early
        .into_iter()
        .any(|finding| manifest.allow.apply(finding).severity == Severity::Error)
    {
        enforce(context, manifest, None)?;
    }

    let (old, new) = match (environment.lock_state(), update) {
        (Ok(LockState::Fresh(old)), Update::Nothing) => {
            (Some(old.clone()), old.with_site_of(manifest))
        }
        (Ok(LockState::Fresh(old) | LockState::Stale(old)), _) => {
            let new = resolve(context, environment, Some(&old), update)?;
            (Some(old), new)
        }
        // Updating everything is the way out of a damaged lock.
        (Ok(LockState::Missing), _) | (Err(_), Update::All) => {
            (None, resolve(context, environment, None, update)?)
        }
        (Err(error), _) => return Err(error),
    };
    enforce(context, manifest, Some(&new))?;

    let changed = old.as_ref() != Some(&new);
    if changed {
        write_atomic(&environment.lock_path(), new.render())?;
    }
    project::remember(environment);
    let changes = old.map(|old| changes(&old, &new)).unwrap_or_default();
    Ok(Locked {
        lock: environment.lock_path(),
        packages: new.packages.len(),
        changed,
        changes,
    })
}

/// `lock --check`: fails if the lock is missing or stale, and writes nothing.
pub fn check_lock(context: &Context, environment: &Environment) -> Result<Locked> {
    let lock = environment.fresh_lock()?;
    enforce(context, &environment.manifest, Some(&lock))?;
    Ok(Locked {
        lock: environment.lock_path(),
        packages: lock.packages.len(),
        changed: false,
        changes: Vec::new(),
    })
}
