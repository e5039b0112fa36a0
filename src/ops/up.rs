//! `up`: `lock`, `build` and `smoke` in one go.

use super::Subject;
use super::build::{BuildOptions, Built, build};
use super::lock::{LockMode, Locked, lock};
use super::smoke::{SmokeOptions, Smoked, smoke};
use crate::base::Result;
use crate::context::Context;
use crate::context::project::Environment;
use crate::formats::image::Image;

pub struct UpOptions<'a> {
    pub lock: LockMode,
    pub build: BuildOptions<'a>,
    pub smoke: SmokeOptions<'a>,
}

/// The result of one of the first two steps.
pub enum UpStep<'a> {
    Locked(&'a Locked),
    Built(&'a Built),
}

/// `on_step` gets each result as soon as it is known, since a later step may take long or fail.
pub fn up(
    context: &Context,
    environment: Environment,
    options: &UpOptions,
    on_step: impl Fn(UpStep),
) -> Result<Smoked> {
    let locked = lock(context, &environment, &options.lock)?;
    on_step(UpStep::Locked(&locked));
    let built = build(context, &environment, &options.build)?;
    on_step(UpStep::Built(&built));

    let subject = Subject {
        image: Image::open(&built.path)?,
        environment: Some(environment),
    };
    smoke(context, &subject, &options.smoke)
}
