//! `envbuild bisect`.

use std::ffi::OsString;
use std::path::PathBuf;

use super::args::{LauncherArgs, MountArg};
use super::{Output, render};
use crate::base::Result;
use crate::base::text::{count, some_of};
use crate::context::Context;
use crate::model::report::Reporter;
use crate::ops::{self, BisectOptions, SmokeOptions};

#[derive(clap::Args)]
#[command(after_help = "\
The culprits go to standard output. It exits with 0 if it finds them, and with 1 if the two ends
leave nothing to find. After Ctrl-C, the same command goes on where it stopped.

Examples:
  envbuild bisect /shared/images/mcdc/1 tuolumne
  envbuild bisect old.lock lockfiles/mcdc.lock -- python input.py")]
pub struct Args {
    /// An image, a lock or an environment that works
    good: PathBuf,
    /// One that does not
    bad: PathBuf,
    /// Run without a GPU: the command on this machine, and the smoke tests that need none
    #[arg(long)]
    no_device: bool,
    #[command(flatten)]
    launcher: LauncherArgs,
    /// Take prepared packages from an image or a published directory too; may be repeated
    #[arg(long, value_name = "PATH")]
    reuse: Vec<PathBuf>,
    /// Forget the trials of an interrupted run
    #[arg(long)]
    fresh: bool,
    #[command(flatten)]
    mount: MountArg,
    /// The command that fails; exit code 125 skips a trial [default: the smoke tests]
    #[arg(value_name = "CMD", last = true)]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let options = BisectOptions {
            good: &self.good,
            bad: &self.bad,
            argv: &self.command,
            reuse: &self.reuse,
            smoke: SmokeOptions {
                no_device: self.no_device,
                emulate: None,
                mount: self.mount.method,
                launcher_kind: self.launcher.kind(),
                launcher: self.launcher.settings(),
                dry_run: false,
                fresh: self.fresh,
                junit: None,
                only: &[],
            },
        };
        let bisected = ops::bisect(context, &options)?;
        output.record(&bisected);
        bisected.verdict?;

        let mut summary = match bisected.culprits.len() {
            1 => "the change that fails".to_owned(),
            several => format!("{several} changes that fail together"),
        };
        summary += &format!(", in {}", count(bisected.trials.len(), "trial"));
        if !bisected.skipped.is_empty() {
            summary += &format!(" and {} skipped", bisected.skipped.len());
        }
        output.status("Found", &summary);
        for change in &bisected.culprits {
            let (verb, what) = render::change(change);
            output.data(format!("{verb:<8}{what}"));
        }
        if !bisected.needed.is_empty() {
            let names = Vec::from_iter(bisected.needed.iter().map(|change| &change.name));
            output.status(
                "",
                &format!("it was tried with {}, which it needs", some_of(&names)),
            );
        }
        for change in &bisected.dependencies {
            let (verb, what) = render::change(change);
            output.status("", &format!("{} with it: {what}", verb.to_lowercase()));
        }
        if bisected.may_be_fewer {
            output.warn("fewer of these may be enough, since a trial with only some was skipped");
        }
        output.status(
            "",
            &format!("the logs are in `{}`", bisected.logs.display()),
        );
        Ok(())
    }
}
