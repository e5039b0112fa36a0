//! Manifest to lock: one consistent choice of conda and PyPI packages for the declared target.
//!
//! conda is solved first, and uv is told what that provides. If the two clash, uv says which versions would do and
//! conda is solved again towards those.

mod bindings;
mod conda;
mod direct;
mod files;
mod previous;
mod python;
mod resolver;
mod source;

pub use previous::Update;

use crate::base::Result;
use crate::context::Context;
use crate::context::project::Environment;
use crate::make::packages::{Tools, named_index};
use crate::model::{Lock, lock};
use conda::CondaSolution;
use previous::Previous;
use resolver::Resolver;

pub fn resolve(
    context: &Context,
    environment: &Environment,
    old: Option<&Lock>,
    update: &Update,
) -> Result<Lock> {
    let manifest = &environment.manifest;
    for request in manifest.pypi.values() {
        let address = request
            .index()
            .map(|name| named_index(context, manifest, name));
        address
            .transpose()
            .map_err(|error| error.at(&request.span))?;
    }
    let inputs = environment.inputs()?;
    let previous = Previous::new(old, update, &inputs)?;

    let mut conda = CondaSolution::solve(context, manifest, &previous)?;
    let mut packages = Vec::new();
    if !manifest.pypi.is_empty() {
        let resolver = Resolver {
            environment,
            tools: Tools::new(context, manifest, &conda.python_for_host()?)?,
            previous: &previous,
            target: lock::platform(manifest, &conda.packages),
        };
        packages = resolver.python_packages(&mut conda)?;
    }
    packages.extend(conda.packages);
    Ok(Lock::new(manifest, inputs.clone(), packages))
}
