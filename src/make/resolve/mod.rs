//! Solves a manifest into a lock: one consistent choice of conda and PyPI packages for the target.
//!
//! conda is solved first, and uv is told which Python distributions that provides. If uv then finds
//! a conflict, it is asked which versions would do, and conda is solved again towards those.
//!
//! - `previous` says which choices of an earlier lock should stay.
//! - `conda` solves the conda half.
//! - `python` drives the PyPI half, whose steps share a `resolver`. `direct` reads the packages
//!   that come from a path, a URL or git, and `problem` states what uv is to solve. `conflict`
//!   and `elsewhere` deal with a failed solve, and `packages` and `files` turn a solution into lock
//!   entries.
//! - `source` keeps the copies of source packages and their answers, and `backend` asks them in the
//!   `solution` so far. `requirements` decides what each is built with, and `inspect` locks that.
//! - `bindings` keeps AMD's Python bindings in step with the environment's ROCm.
//! - `toolkit` adds the parts of conda's CUDA that the chosen frameworks need, and `undeclared` the
//!   Python packages that they forget to ask for.
//! - `cross` adds the Python with which another processor can build the image.

mod backend;
mod bindings;
mod conda;
mod conflict;
mod cross;
mod direct;
mod elsewhere;
mod files;
mod inspect;
mod packages;
mod previous;
mod problem;
mod python;
mod requirements;
mod resolver;
mod solution;
mod source;
mod toolkit;
mod undeclared;

pub use cross::with_cross_python;
pub use previous::{Update, check_names_are_locked, updatable_names};

use crate::base::Result;
use crate::context::Context;
use crate::context::project::Environment;
use crate::make::packages::{Tools, named_index};
use crate::model::{Lock, Manifest, lock};
use conda::CondaSolution;
use inspect::Inspector;
use previous::PreviousLock;
use resolver::Resolver;
use solution::Solution;
use source::Sources;

/// Solves the environment's manifest. The choices of the lock `old` stay where they can, except for
/// those that `update` releases. `vet` sees an outline of the solution, and can refuse it before
/// any wheel is downloaded.
pub fn resolve(
    context: &Context,
    environment: &Environment,
    old: Option<&Lock>,
    update: &Update,
    vet: Vet,
) -> Result<Lock> {
    let none = Constraints::default();
    solve(context, environment, old, update, &none, Some(vet))
}

/// Limits on packages' versions beyond the manifest's. They ask for no package.
#[derive(Default)]
pub struct Constraints {
    /// As conda's match specs.
    pub conda: Vec<String>,
    /// As requirement lines.
    pub pypi: Vec<String>,
}

/// Like [`resolve`] with nothing to update, within these constraints.
pub fn resolve_within(
    context: &Context,
    environment: &Environment,
    old: &Lock,
    constraints: &Constraints,
    vet: Vet,
) -> Result<Lock> {
    let update = &Update::Nothing;
    solve(
        context,
        environment,
        Some(old),
        update,
        constraints,
        Some(vet),
    )
}

/// The versions that solving would give within these constraints on Python packages. The result has
/// no real wheels, and must not be written.
pub fn preview(
    context: &Context,
    environment: &Environment,
    old: Option<&Lock>,
    constraints: &[String],
) -> Result<Lock> {
    let constraints = Constraints {
        conda: Vec::new(),
        pypi: constraints.to_vec(),
    };
    solve(
        context,
        environment,
        old,
        &Update::Nothing,
        &constraints,
        None,
    )
}

type Vet<'a> = &'a dyn Fn(&Lock) -> Result<()>;

/// Without `vet`, the outline is the result.
fn solve(
    context: &Context,
    environment: &Environment,
    old: Option<&Lock>,
    update: &Update,
    constraints: &Constraints,
    vet: Option<Vet>,
) -> Result<Lock> {
    let manifest = &environment.manifest;
    check_indexes_have_urls(context, manifest)?;
    let inputs = environment.inputs()?;
    let previous = PreviousLock::new(old, update, &inputs)?;

    let mut conda = CondaSolution::solve(context, manifest, &previous, &constraints.conda)?;
    let mut packages = Vec::new();
    if !manifest.pypi.is_empty() {
        let resolver = Resolver {
            environment,
            tools: Tools::new(context, manifest, &conda.python_for_host()?)?,
            previous: &previous,
            target: lock::platform(manifest, &conda.packages),
            constraints: &constraints.pypi,
            is_preview: vet.is_none(),
        };
        let sources = Sources::new(&resolver);
        let (direct, pins) = resolver.solve_pypi(&mut conda, &sources)?;
        packages = resolver.outline_packages(&conda, &direct, &pins)?;
        if let Some(vet) = vet {
            let outline = [packages.as_slice(), &conda.packages].concat();
            vet(&Lock::new(manifest, inputs.clone(), outline))?;
            let solution = Solution::new(&resolver, &conda, &direct, &pins)?;
            packages = Inspector::new(&resolver, &sources, &solution, []).lock_packages()?;
        }
    }
    toolkit::complete(manifest, &mut conda, &mut packages)?;
    packages.extend(conda.packages);
    Ok(Lock::new(manifest, inputs.clone(), packages))
}

/// This runs before the conda solve, so that the user does not wait for such a simple error.
fn check_indexes_have_urls(context: &Context, manifest: &Manifest) -> Result<()> {
    for dependency in manifest.pypi.values() {
        if let Some(name) = dependency.index() {
            named_index(context, manifest, name).map_err(|error| error.at(&dependency.span))?;
        }
    }
    for (name, index) in &manifest.indexes {
        if !index.packages.is_empty() && !manifest.pypi.is_empty() {
            named_index(context, manifest, name).map_err(|error| error.at(&index.span))?;
        }
    }
    Ok(())
}
