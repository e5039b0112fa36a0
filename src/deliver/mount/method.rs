//! The ways to mount an image, and the fallback from one to the next.

use std::path::Path;

use super::kernel;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::formats::image::Image;
use crate::formats::squashfs::Reader;
use crate::model::keywords;

keywords!(Method { Auto = "auto", Kernel = "kernel", Fuse = "fuse", Extract = "extract" });

/// Calls `attempt` with the requested method, or for `Auto` with each method until one succeeds.
/// Returns the method that was used. `attempt` never gets `Auto` itself.
pub fn first_that_works<T>(
    requested: Method,
    attempt: impl Fn(Method) -> Result<T>,
) -> Result<(Method, T)> {
    if requested != Method::Auto {
        let mounted = attempt(requested).map_err(|error| add_requirements(requested, error))?;
        return Ok((requested, mounted));
    }

    let preferred: &[Method] = if rustix::process::geteuid().is_root() {
        &[Method::Kernel, Method::Fuse]
    } else {
        &[Method::Fuse]
    };
    for &method in preferred {
        match attempt(method) {
            Ok(mounted) => return Ok((method, mounted)),
            Err(error) => tracing::debug!("{}", error.message),
        }
    }
    Ok((Method::Extract, attempt(Method::Extract)?))
}

/// Adds a hint that says what the method needs of the machine.
fn add_requirements(method: Method, error: Error) -> Error {
    match method {
        Method::Kernel => error.hint(format!(
            "that takes root, or the site's `{}`; use `--mount auto`",
            kernel::HELPER
        )),
        Method::Fuse => error.hint("that takes FUSE, and squashfuse on `PATH`; use `--mount auto`"),
        Method::Auto | Method::Extract => error,
    }
}

/// The `Extract` method, which works on every machine.
pub fn unpack(context: &Context, image: &Image, root: &Path) -> Result<()> {
    let name = format!("`{}`", image.path.display());
    context.report.status("Unpacking", &name);
    Reader::open(&image.path)?.unpack(root)
}
