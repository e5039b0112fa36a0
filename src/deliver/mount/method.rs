//! The ways to mount an image, and the fallback from one to the next.

use std::path::Path;

use super::kernel;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::formats::image::Image;
use crate::formats::squashfs::Reader;
use crate::model::keywords;

keywords!(MountMethod { Auto = "auto", Kernel = "kernel", Fuse = "fuse", Extract = "extract" });

/// Calls `attempt` with the requested method, or for `Auto` with each method until one succeeds.
/// Returns the method that was used. `attempt` never gets `Auto` itself.
pub fn first_that_works<T>(
    requested: MountMethod,
    attempt: impl Fn(MountMethod) -> Result<T>,
) -> Result<(MountMethod, T)> {
    if requested != MountMethod::Auto {
        let mounted = attempt(requested).map_err(|error| add_requirements(requested, error))?;
        return Ok((requested, mounted));
    }

    let preferred: &[MountMethod] = if rustix::process::geteuid().is_root() {
        &[MountMethod::Kernel, MountMethod::Fuse]
    } else {
        &[MountMethod::Fuse]
    };
    for &method in preferred {
        match attempt(method) {
            Ok(mounted) => return Ok((method, mounted)),
            Err(error) => tracing::debug!("{}", error.message),
        }
    }
    Ok((MountMethod::Extract, attempt(MountMethod::Extract)?))
}

/// Adds a hint that says what the method needs of the machine.
fn add_requirements(method: MountMethod, error: Error) -> Error {
    match method {
        MountMethod::Kernel => error.hint(format!(
            "that takes root, or the site's `{}`; use `--mount auto`",
            kernel::HELPER
        )),
        MountMethod::Fuse => {
            error.hint("that takes FUSE, and squashfuse on `PATH`; use `--mount auto`")
        }
        MountMethod::Auto | MountMethod::Extract => error,
    }
}

/// The `Extract` method, which works on every machine.
pub fn unpack(context: &Context, image: &Image, root: &Path) -> Result<()> {
    let name = format!("`{}`", image.path.display());
    context.report.status("Unpacking", &name);
    Reader::open(&image.path)?.unpack(root)
}
