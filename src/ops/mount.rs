//! `mount` and `umount`: mounts that outlive the command.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Subject;
use crate::base::serialize::lossy_path;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::context::host::processor;
use crate::deliver::mount::MountMethod;
use crate::deliver::mount::persistent::{self, PersistentMount};

#[derive(Serialize)]
pub struct MountPoint {
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    pub method: MountMethod,
}

/// Without `dir`, the mount point is in the node-local directory.
pub fn mount(
    context: &Context,
    subject: &Subject,
    method: MountMethod,
    dir: Option<&Path>,
) -> Result<MountPoint> {
    let mount = persistent::mount(context, &subject.image, method, dir)?;
    // Mounting asks nothing of the image's description, which may be of a later format.
    if let Ok(info) = subject.image.info()
        && let Some(mismatch) = processor::mismatch(info.target.arch)?
    {
        let warning = format!("{mismatch}, so its programs do not run here");
        context.report.warn(&warning);
    }
    tracing::debug!("the way of mounting is `{}`", mount.method);
    Ok(MountPoint {
        path: mount.root,
        method: mount.method,
    })
}

/// Removes the mounts that `argument` names, or all, and returns their mount points.
pub fn umount(context: &Context, argument: Option<&Path>) -> Result<Vec<PathBuf>> {
    let mut mounts = persistent::all(context)?;
    if let Some(argument) = argument {
        mounts = select(context, mounts, argument)?;
    }
    for mount in &mounts {
        mount.remove(context)?;
        let mount_point = format!("`{}`", mount.root.display());
        context.report.status("Unmounted", &mount_point);
    }
    Ok(mounts.into_iter().map(|mount| mount.root).collect())
}

/// `argument` is a mount point, the path of a mounted image, or any other name for that image.
fn select(
    context: &Context,
    mut mounts: Vec<PersistentMount>,
    argument: &Path,
) -> Result<Vec<PersistentMount>> {
    // The path cannot be made canonical if the image was deleted or its FUSE daemon has died.
    let path = argument
        .canonicalize()
        .or_else(|_| std::path::absolute(argument))
        .unwrap_or_default();
    let has_path = |mount: &PersistentMount| mount.root == path || mount.image == path;
    if mounts.iter().any(has_path) {
        mounts.retain(has_path);
    } else {
        let subject = Subject::find(context, Some(argument)).ok();
        let seal = subject.map(|subject| subject.image.seal);
        mounts.retain(|mount| Some(mount.seal) == seal);
    }

    if mounts.is_empty() {
        let message = format!("envbuild has not mounted `{}` here", argument.display());
        return Err(Error::usage(message)
            .hint("give what `envbuild mount` printed; with no argument, all is unmounted"));
    }
    Ok(mounts)
}
