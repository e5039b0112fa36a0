//! `envbuild up`.

use super::several::EnvArgs;
use super::{Output, build, lock, smoke};
use crate::base::Result;
use crate::context::Context;
use crate::context::project::{Environment, find_manifest};
use crate::ops::{self, UpOptions, UpStep};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  envbuild up mcdc-cpu
  envbuild up mcdc-rocm --no-device
  envbuild up --all --junit report.xml")]
pub struct Args {
    #[command(flatten)]
    envs: EnvArgs,
    #[command(flatten)]
    lock: lock::Flags,
    #[command(flatten)]
    build: build::Flags,
    #[command(flatten)]
    smoke: smoke::Flags,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let (smoke_flags, swallowed) = self.smoke.split_argument(None);
        let mut envs = self.envs.clone();
        let smoke_flags = match swallowed {
            // Beside other arguments, only a manifest's name is not the emulator's configuration.
            Some(word) if envs.envs.is_empty() || find_manifest(&word).is_some() => {
                envs.envs.insert(0, word);
                smoke_flags
            }
            _ => self.smoke.clone(),
        };
        self.lock.check_names(&envs)?;
        self.build.check_output(&envs)?;

        envs.run(context, output, |environment| {
            let mut smoke_flags = smoke_flags.clone();
            if envs.are_several() {
                smoke_flags.name_report_after(&environment.stem);
            }
            self.up(context, output, environment, &envs, &smoke_flags)
        })
    }

    fn up(
        &self,
        context: &Context,
        output: &Output,
        environment: Environment,
        envs: &EnvArgs,
        smoke_flags: &smoke::Flags,
    ) -> Result<String> {
        let options = UpOptions {
            lock: self.lock.mode_for(&environment, envs),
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
