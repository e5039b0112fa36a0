//! `envbuild smoke`.

use std::path::PathBuf;

use super::Output;
use super::run::MountArg;
use crate::base::Result;
use crate::context::Context;
use crate::model::manifest::{Launcher, LauncherKind};
use crate::model::receipt::{Receipt, Status};
use crate::model::report::Reporter;
use crate::ops::{self, SmokeOptions, Smoked, Subject};

#[derive(clap::Args)]
#[command(after_help = "\
The receipt goes beside the image, as IMAGE.smoke.json. Runs on other nodes and GPUs add to it.

Examples:
  envbuild smoke
  envbuild smoke images/mcdc-rocm.sqfs --no-device
  envbuild smoke tuolumne --emulate
  envbuild smoke --launcher slurm --queue mi300 --nodes 2 --dry-run")]
pub struct Args {
    /// An image, or an environment whose image is meant [default: the one locked last, or the only one]
    #[arg(value_name = "ENV|IMAGE")]
    subject: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Clone, clap::Args)]
#[group(id = "smoke-flags")]
pub struct Flags {
    /// Leave out the tests that need a GPU, and exit 0 if the rest pass
    #[arg(long)]
    no_device: bool,
    /// Run the tests that need a GPU on AMD's emulator, `rocjitsu` in ROCm or on PATH, which never counts as hardware
    /// [default CONFIG: the emulator's own for that GPU]
    #[arg(long, value_name = "CONFIG", conflicts_with = "no_device")]
    emulate: Option<Option<PathBuf>>,
    /// Where the tests run [default: as in the manifest]
    #[arg(long, value_name = "KIND", value_parser = super::values::keyword::<LauncherKind>(&["local", "slurm", "flux"]))]
    launcher: Option<LauncherKind>,
    /// The scheduler's queue or partition
    #[arg(long, value_name = "NAME", visible_alias = "partition")]
    queue: Option<String>,
    /// The account or bank to charge
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// How many nodes to test
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    nodes: Option<u32>,
    /// How many GPUs to ask for on each node [default: 1 if a test needs one]
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// The job's time limit, such as 30m or 1:00:00
    #[arg(long)]
    time: Option<String>,
    /// Print the scheduler's commands, and run no test
    #[arg(long)]
    dry_run: bool,
    /// Start a new receipt, and forget what earlier runs found
    #[arg(long)]
    fresh: bool,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    mount: MountArg,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let (flags, subject) = self.flags.with_subject(self.subject.clone());
        flags.run(
            context,
            output,
            &Subject::find(context, subject.as_deref())?,
        )
    }
}

impl Flags {
    /// In `--emulate mcdc` the word is the environment or image, unless one is `given`: a configuration is JSON.
    pub fn with_subject(&self, given: Option<PathBuf>) -> (Self, Option<PathBuf>) {
        let mut flags = self.clone();
        let is_subject = |path: &mut PathBuf| path.extension().is_none_or(|end| end != "json");
        let subject = given.or_else(|| flags.emulate.as_mut()?.take_if(is_subject));
        (flags, subject)
    }

    pub fn run(&self, context: &Context, output: &Output, subject: &Subject) -> Result<()> {
        let emulate = self.emulate.as_ref().map(Option::as_deref);
        let Self {
            no_device,
            nodes,
            gpus,
            dry_run,
            fresh,
            ..
        } = *self;
        let (queue, account, time) = (self.queue.clone(), self.account.clone(), self.time.clone());
        let launcher = Launcher {
            queue,
            account,
            nodes,
            gpus,
            time,
            ..Launcher::default()
        };
        let (mount, kind, junit) = (self.mount.method, self.launcher, self.junit.as_deref());
        match ops::smoke(
            context,
            subject,
            &SmokeOptions {
                no_device,
                emulate,
                mount,
                kind,
                launcher,
                dry_run,
                fresh,
                junit,
            },
        )? {
            Smoked::Planned(commands) => {
                let commands: Vec<Vec<_>> = commands
                    .iter()
                    .map(|words| words.iter().map(|word| word.to_string_lossy()).collect())
                    .collect();
                commands
                    .iter()
                    .for_each(|words| output.data(crate::base::shell::shell_line(words)));
                if commands.is_empty() {
                    output.status(
                        "Planned",
                        "the tests run on this machine, so there is nothing to submit",
                    );
                }
                output.record(&serde_json::json!({ "commands": commands }));
                Ok(())
            }
            Smoked::Tested(receipt, own) => {
                let tally = |status| {
                    own.iter()
                        .filter(|test| test.outcome.status == status)
                        .count()
                };
                let (passed, failed, not_run) = (
                    tally(Status::Passed),
                    tally(Status::Failed),
                    tally(Status::NotRun),
                );
                let path = Receipt::path_for(&subject.image.path);
                output.status(
                    "Tested",
                    &format!("{passed} passed, {failed} failed, {not_run} not run"),
                );
                if own.iter().any(|test| test.outcome.emulated) {
                    output.warn("results from the emulator are marked, and `publish` does not count them as hardware");
                }
                output.record(
                    &serde_json::json!({ "image": receipt.image, "tests": own, "receipt": path.to_string_lossy() }),
                );
                ops::verdict(&receipt, &own, no_device)
            }
        }
    }
}
