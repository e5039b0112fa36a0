//! `envbuild up`.

use super::{EnvArg, Output, build, lock, smoke};
use crate::base::Result;
use crate::context::Context;
use crate::formats::image::Image;
use crate::ops::Subject;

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
        let (smoke, env) = self.smoke.with_subject(self.env.env.clone());
        let environment = EnvArg { env }.find(context)?;
        self.lock.run(context, output, &environment)?;
        let built = self.build.run(context, output, &environment)?;
        smoke.run(
            context,
            output,
            &Subject {
                image: Image::open(&built.path)?,
                environment: Some(environment),
            },
        )
    }
}
