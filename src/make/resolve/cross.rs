//! Adds to a lock what an x86-64 machine needs to build an image for another processor.

use std::collections::BTreeSet;

use super::previous::Update;
use crate::base::text::quoted;
use crate::base::{ErrorKind, Result};
use crate::context::Context;
use crate::context::host::processor::is_native;
use crate::make::packages::conda::{self, SolveRequest, Spec};
use crate::model::lock::{self, CROSS_BUILDER, Package, conda_release};
use crate::model::version::Release;
use crate::model::{Lock, Manifest};

/// RHEL 8's C library, the oldest on which envbuild runs.
const BUILDER_GLIBC: Release = Release::new(2, 28);

/// Locks the image's release of Python once more, for the machine that compiles its bytecode.
///
/// Every machine does this, so that a lock does not depend on where it was made. Without that
/// Python the image can still be built on the target's processor, so its absence is no error.
pub fn with_cross_python(
    context: &Context,
    manifest: &Manifest,
    new: Lock,
    old: Option<&Lock>,
    update: &Update,
) -> Result<Lock> {
    let target = lock::platform(manifest, &new.packages);
    if target.arch == CROSS_BUILDER {
        return Ok(new);
    }
    let warn = |reason: &str| {
        if !is_native(target.arch) {
            let arch = target.arch;
            let warning = format!("building this image takes an {arch} machine: {reason}");
            context.report.warn(&warning);
        }
    };
    let sources = new.packages.iter().filter(|package| package.needs_build());
    let names: BTreeSet<_> = sources.map(|package| &package.name).collect();
    if !names.is_empty() {
        warn(&format!("it builds {} from source", quoted(names, "and")));
    }

    let kept = old.filter(|_| !matches!(update, Update::All));
    let kept = kept.map_or(&[][..], |old| &old.cross_python);
    if conda_release(kept, "python") == Some(target.python) {
        return Ok(new.with_cross_python(kept.to_vec()));
    }
    let refresh = !matches!(update, Update::Nothing);
    match solve(context, manifest, target.python, kept, refresh) {
        Ok(packages) => Ok(new.with_cross_python(packages)),
        Err(error) if error.kind == ErrorKind::Interrupted => Err(error),
        Err(error) => {
            tracing::debug!("{}", error.message);
            let python = format!("Python {} for {CROSS_BUILDER}", target.python);
            warn(&match error.kind {
                ErrorKind::Refused => format!(
                    "no {python} is to be had; set `python` to a release that exists for both"
                ),
                _ => format!("{python} could not be locked: {}", error.message),
            });
            Ok(new)
        }
    }
}

fn solve(
    context: &Context,
    manifest: &Manifest,
    python: Release,
    keep: &[Package],
    refresh: bool,
) -> Result<Vec<Package>> {
    let spec = Spec::new(format!("python {python}.*"), &manifest.python.span);
    let request = SolveRequest {
        manifest,
        arch: CROSS_BUILDER,
        glibc: BUILDER_GLIBC,
        cuda: None,
        specs: vec![spec],
        constraints: Vec::new(),
        keep: keep.iter().collect(),
        refresh,
    };
    conda::solve(context, &request)
}
