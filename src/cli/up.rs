//! `envbuild up`.

use super::args::EnvArg;
use super::{Output, build, lock, smoke};
use crate::base::Result;
use crate::context::Context;
use crate::ops::{self, UpOptions, UpStep};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  envbuild up mcdc-cpu
  envbuild up mcdc-rocm --no-device")]
pub struct Args {
    #[command(flatten)]
    env: EnvArg,
    #[command(flatten)]
    lock: lock::Flags,
    #[command(flatten)]
    build: build::Flags,
    #[command(flatten)]
    smoke: smoke::Flags,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let (smoke_flags, env) = self.smoke.split_argument(self.env.env.clone());
        let environment = EnvArg { env }.find(context)?;
        let options = UpOptions {
            lock: self.lock.mode(),
            build: self.build.options(),
            smoke: smoke_flags.options(),
        };
        let smoked = ops::up(context, environment, &options, |step| match step {
            UpStep::Locked(locked) => lock::print(output, locked),
            UpStep::Built(built) => build::print(output, built),
        })?;
        smoke::finish(output, smoked)
    }
}
