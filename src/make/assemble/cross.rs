//! Decides whether this machine can build an image for another processor.
//!
//! Binary packages are only unpacked, and a release of CPython writes the same bytecode on every
//! processor. So such a build needs nothing but that release for this machine, which the lock has.

use crate::base::text::quoted;
use crate::base::{Error, Result};
use crate::context::host::processor::{is_native, mismatch};
use crate::context::project::Environment;
use crate::model::Lock;
use crate::model::lock::{CROSS_BUILDER, Package};
use crate::model::manifest::pypi::DependencySource;

/// The conda packages that hold the Python with which this machine builds the image. It is an
/// error if this machine cannot build it.
pub fn build_python<'l>(environment: &Environment, lock: &'l Lock) -> Result<&'l [Package]> {
    let manifest = &environment.manifest;
    let arch = manifest.target.arch;
    let Some(mismatch) = mismatch(arch)? else {
        return Ok(&lock.packages);
    };
    let elsewhere = format!("build on an {arch} machine");

    if !is_native(CROSS_BUILDER) {
        let hint = format!("set `arch` in `[target]` to this machine's, or {elsewhere}");
        return Err(Error::usage(mismatch).hint(hint));
    }

    let packages = lock.packages.iter();
    let sources: Vec<_> = packages.filter(|package| package.needs_build()).collect();
    if let Some(first) = sources.first() {
        let names = quoted(sources.iter().map(|package| &package.name), "and");
        let entry = manifest.pypi.get(&first.normal_name());
        let edit = match entry.map(|entry| &entry.source) {
            Some(DependencySource::Index { sdist: true, .. }) => {
                "remove `build = \"source\"` to take a wheel".to_owned()
            }
            _ => format!(
                "take `{}` from `[conda]`, or give a wheel of it with `path` in `[pypi]`",
                first.name
            ),
        };
        let message = format!("{mismatch}, so it cannot build {names} from source");
        let error = Error::usage(message).hint(format!("{elsewhere}; or {edit}"));
        return Err(match entry {
            Some(entry) => error.at(&entry.span),
            None => error,
        });
    }

    if lock.cross_python.is_empty() {
        let message = format!("{mismatch}, for which the lock has no Python to compile bytecode");
        let argument = environment.argument();
        let hint = format!("run `envbuild lock {argument}` to add it, or {elsewhere}");
        return Err(Error::usage(message).hint(hint));
    }
    Ok(&lock.cross_python)
}
