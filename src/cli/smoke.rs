//! `envbuild smoke`.

use std::ffi::OsString;
use std::path::PathBuf;

use super::Output;
use super::args::{LauncherArgs, MountArg};
use crate::base::shell::shell_line;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::model::gpu::GpuArch;
use crate::model::manifest::is_module_name;
use crate::model::receipt::{Status, TestResult};
use crate::model::report::Reporter;
use crate::ops::{self, DirectoryOptions, SmokeOptions, Smoked, Subject, Tested};

#[derive(clap::Args)]
#[command(after_help = "\
The receipt goes beside the image, as IMAGE.smoke.json. Runs on other nodes and GPUs add to it.
A venv or a conda prefix gets the built-in tests, with this shell's variables, and no receipt.

Examples:
  envbuild smoke
  envbuild smoke images/mcdc-rocm.sqfs --no-device
  envbuild smoke tuolumne --emulate
  envbuild smoke --only 'import:*' --only slab-gpu
  envbuild smoke .venv --gpu sm_90
  envbuild smoke --launcher slurm --queue mi300 --nodes 2 --dry-run")]
pub struct Args {
    /// An image, an environment whose image is meant, a venv or a conda prefix [default: the
    /// environment locked last, or the only one]
    #[arg(value_name = "ENV|IMAGE|DIR")]
    subject: Option<PathBuf>,
    /// For DIR, a GPU to test for [default: those of `--target`, or of this machine]
    #[arg(long = "gpu", value_name = "ARCH")]
    architectures: Vec<GpuArch>,
    /// For DIR, a site file or a manifest that names the GPUs, the MPI and what to allow
    #[arg(long, value_name = "FILE")]
    target: Option<PathBuf>,
    /// For DIR, a module that must import
    #[arg(long = "import", value_name = "MODULE", value_parser = module)]
    imports: Vec<String>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Clone, clap::Args)]
#[group(id = "smoke-flags")]
pub struct Flags {
    /// Leave out the tests that need a GPU, and exit 0 if the rest pass
    #[arg(long)]
    no_device: bool,
    /// Run the tests that need a GPU on AMD's emulator, `rocjitsu` in ROCm or on PATH, which never
    /// counts as hardware
    /// [default CONFIG: the emulator's own for that GPU]
    #[arg(long, value_name = "CONFIG", conflicts_with = "no_device")]
    emulate: Option<Option<PathBuf>>,
    /// Run only the tests whose names match, where `*` is any text; may be repeated. Such a run
    /// adds its failures to the receipt, and no pass
    #[arg(long, value_name = "GLOB", conflicts_with = "fresh")]
    only: Vec<String>,
    #[command(flatten)]
    launcher: LauncherArgs,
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

fn module(text: &str) -> Result<String, &'static str> {
    if is_module_name(text) {
        Ok(text.to_owned())
    } else {
        Err("give what follows `import`, such as `numba.cuda`")
    }
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let (flags, argument) = self.flags.split_argument(self.subject.clone());
        if let Some(path) = &argument
            && ops::is_python_directory(path)
        {
            let described = DirectoryOptions {
                target: self.target.as_deref(),
                gpus: &self.architectures,
                imports: &self.imports,
            };
            let smoked = ops::smoke_directory(context, path, &described, &flags.options())?;
            return finish(output, smoked).map(drop);
        }

        if self.target.is_some() || !self.architectures.is_empty() || !self.imports.is_empty() {
            let message = "`--gpu`, `--target` and `--import` are for a venv or a conda prefix";
            return Err(Error::usage(message).hint(
                "an image's GPUs and imports are in its manifest's `[target]` and `[smoke]`",
            ));
        }
        let subject = Subject::find(context, argument.as_deref())?;
        let smoked = ops::smoke(context, &subject, &flags.options())?;
        finish(output, smoked).map(drop)
    }
}

impl Flags {
    /// Returns these flags, and the command's environment or image.
    ///
    /// In `smoke --emulate mcdc`, clap takes `mcdc` for the optional value of `--emulate`. The
    /// emulator's configuration is a JSON file, so any other word there is the missing argument.
    pub fn split_argument(&self, argument: Option<PathBuf>) -> (Self, Option<PathBuf>) {
        let mut flags = self.clone();
        if argument.is_none()
            && let Some(config) = &mut flags.emulate
        {
            let argument = config.take_if(|path| path.extension() != Some("json".as_ref()));
            return (flags, argument);
        }
        (flags, argument)
    }

    /// Gives one of several environments a report of its own: `report.xml` becomes
    /// `report-STEM.xml`.
    pub fn name_report_after(&mut self, stem: &str) {
        if let Some(file) = &mut self.junit {
            let mut name = file.file_stem().unwrap_or_default().to_owned();
            name.push(format!("-{stem}.xml"));
            file.set_file_name(name);
        }
    }

    pub fn options(&self) -> SmokeOptions<'_> {
        SmokeOptions {
            no_device: self.no_device,
            emulate: self.emulate.as_ref().map(Option::as_deref),
            mount: self.mount.method,
            launcher_kind: self.launcher.kind(),
            launcher: self.launcher.settings(),
            only: &self.only,
            dry_run: self.dry_run,
            fresh: self.fresh,
            junit: self.junit.as_deref(),
        }
    }
}

/// Prints the result, and ends the command with its verdict, which is a summary if all is well.
pub fn finish(output: &Output, smoked: Smoked) -> Result<String> {
    match smoked {
        Smoked::Planned(commands) => {
            print_plan(output, &commands);
            Ok("planned, and not tested".to_owned())
        }
        Smoked::Tested(tested) => {
            let summary = print_summary(output, &tested);
            tested.verdict.map(|()| summary)
        }
    }
}

fn print_plan(output: &Output, commands: &[Vec<OsString>]) {
    let mut as_text = Vec::new();
    for command in commands {
        let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
        output.data(shell_line(&words));
        as_text.push(words);
    }
    if commands.is_empty() {
        let reason = "the tests run on this machine, so there is nothing to submit";
        output.status("Planned", reason);
    }
    output.record(&serde_json::json!({ "commands": as_text }));
}

/// Each test has been printed already, when it ended.
fn print_summary(output: &Output, tested: &Tested) -> String {
    let count = |status| {
        let has_status = |test: &&TestResult| test.outcome.status == status;
        tested.tests.iter().filter(has_status).count()
    };
    let passed = count(Status::Passed);
    let failed = count(Status::Failed);
    let not_run = count(Status::NotRun);
    let summary = format!("{passed} passed, {failed} failed, {not_run} not run");
    output.status("Tested", &summary);
    if tested.receipt.is_some() && tested.tests.iter().any(|test| test.outcome.emulated) {
        output.warn("`publish` does not count the results that are marked as emulated");
    }
    output.record(tested);
    summary
}
