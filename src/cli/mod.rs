//! Flags in, text or JSON out.
//!
//! Each command has a file that declares its flags, calls its function in `ops`, and prints the
//! result through `output`. The doc comments on flags are the text of `--help`.

mod args;
mod audit;
mod bisect;
mod build;
mod cache;
mod check;
mod completions;
mod diff;
mod explain;
mod fetch;
mod init;
mod inspect;
mod kernel;
mod list;
mod lock;
mod logging;
mod manual;
mod mark;
mod mount;
mod output;
mod probe;
mod publish;
mod pull;
mod render;
mod run;
mod sbom;
mod several;
mod smoke;
mod text;
mod umount;
mod up;
mod values;
mod verify;
mod why;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::base::fs::expand_home;
use crate::base::{Error, ErrorKind, Result};
use crate::context::Context;
use crate::deliver::mount::{KEEPER_COMMAND, keep};
use crate::deliver::smoke::{jobs, pages};
use crate::deliver::wrappers;
use output::{Output, Verbosity};

/// Lock, check, build, test and publish GPU Python stacks as squashfs images
#[derive(Parser)]
#[command(name = "envbuild", version, max_term_width = 110, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

const EXAMPLES: &str = "\
Examples:
  envbuild lock tuolumne.toml
  envbuild build && envbuild smoke
  envbuild publish --to /shared/images
  envbuild run /shared/images/mcdc/1/store.sqfs -- python input.py

Exit codes: 0 done, 1 refused, 2 bad usage or input, 3 a test could not run here, 4 network or \
disk trouble";

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
struct Global {
    /// Print one JSON document on standard output, on failure too
    #[arg(long, global = true)]
    json: bool,
    /// Use only what is in the cache
    #[arg(long, global = true)]
    offline: bool,
    /// Where downloads and prepared packages are kept [default: ~/.cache/envbuild]
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        env = "ENVBUILD_CACHE_DIR",
        hide_env_values = true
    )]
    cache_dir: Option<OsString>,
    /// Print only errors and results
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    quiet: bool,
    /// Print more of what is going on; twice, also the programs started and the libraries' logs
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    /// Start a manifest
    Init(init::Args),
    /// Choose every package, check that they agree, and write the lock
    Lock(lock::Args),
    /// Check that the versions agree, offline
    Check(check::Args),
    /// Make the image from the lock, and audit it
    Build(build::Args),
    /// Test the image, and write its receipt
    Smoke(smoke::Args),
    /// Lock if need be, build, and test
    Up(up::Args),
    /// Copy a tested image to a directory or a registry
    Publish(publish::Args),
    /// Show the images that are published in a directory or a registry
    List(list::Args),
    /// Make a published version the default, deprecated or withdrawn
    Mark(mark::Args),
    /// Fetch a published image
    Pull(pull::Args),
    /// Run a command in an image
    Run(run::Args),
    /// Start your shell in an image
    Shell(run::ShellArgs),
    /// Mount an image until `umount`
    Mount(mount::Args),
    /// Take away what `mount` has mounted
    Umount(umount::Args),
    /// Register an image as a Jupyter kernel
    Kernel(kernel::Args),
    /// Find what will fail to load in any venv, conda prefix or squashfs
    Audit(audit::Args),
    /// Name the known failures in a job's output
    Explain(explain::Args),
    /// Describe this machine as a site file
    Probe(probe::Args),
    /// Show what an image holds, and what was tested on what
    Inspect(inspect::Args),
    /// Check that an image is whole, and who signed it
    Verify(verify::Args),
    /// Show why a package is there
    Why(why::Args),
    /// Compare two images, locks or environments
    Diff(diff::Args),
    /// Find the change between two images, locks or environments that makes a command fail
    Bisect(bisect::Args),
    /// Print a CycloneDX bill of materials
    Sbom(sbom::Args),
    /// Download all that a build needs, or move it to a machine with no network
    Fetch(fetch::Args),
    /// Show or prune the cache
    Cache(cache::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Write the man pages
    Manual(manual::Args),
    /// What `smoke` starts on each node
    #[command(name = jobs::COMMAND, hide = true)]
    SmokeNode { dir: PathBuf },
    /// What the `integrity` test starts, to die of a bus error in its place
    #[command(name = pages::COMMAND, hide = true)]
    TouchPages { list: PathBuf },
    /// What a wrapper runs, to start the image's program of its name
    #[command(name = wrappers::COMMAND, hide = true)]
    StartProgram(run::WrapperArgs),
    /// What removes a FUSE mount once nothing uses it
    #[command(name = KEEPER_COMMAND, hide = true)]
    KeepMount { root: PathBuf },
}

/// Runs the command line `arguments`, of which the first is the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let arguments: Vec<_> = arguments.into_iter().collect();
    let Cli { command, global } = match parse(&arguments) {
        Ok(cli) => cli,
        Err(error) => return finish_without_command(&arguments, &error),
    };
    let output = Arc::new(Output::new(global.json, global.verbosity(&command)));
    logging::start(global.verbose, Arc::clone(&output));
    let result = global
        .context(&output)
        .and_then(|context| command.run(&context, &output));
    output.finish(result)
}

fn parse(arguments: &[OsString]) -> Result<Cli, clap::Error> {
    let matches = values::expanding_home(Cli::command()).try_get_matches_from(arguments)?;
    Cli::from_arg_matches(&matches)
}

impl Global {
    fn verbosity(&self, command: &Command) -> Verbosity {
        if self.quiet {
            Verbosity::Quiet
        } else if self.verbose > 0 {
            Verbosity::Verbose
        } else if matches!(command, Command::StartProgram(_)) {
            Verbosity::Warnings
        } else {
            Verbosity::Normal
        }
    }

    fn context(&self, output: &Arc<Output>) -> Result<Context> {
        // An empty `ENVBUILD_CACHE_DIR` counts as unset. clap would refuse it as a path.
        let cache_dir = match &self.cache_dir {
            Some(dir) if !dir.is_empty() => Some(expand_home(dir.as_ref())?),
            _ => None,
        };
        Context::new(cache_dir, self.offline, output.clone())
    }
}

impl Command {
    fn run(&self, context: &Context, output: &Output) -> Result<()> {
        match self {
            Self::Init(args) => args.run(context, output),
            Self::Lock(args) => args.run(context, output),
            Self::Check(args) => args.run(context, output),
            Self::Build(args) => args.run(context, output),
            Self::Smoke(args) => args.run(context, output),
            Self::Up(args) => args.run(context, output),
            Self::Publish(args) => args.run(context, output),
            Self::List(args) => args.run(context, output),
            Self::Mark(args) => args.run(context, output),
            Self::Pull(args) => args.run(context, output),
            Self::Run(args) => args.run(context),
            Self::Shell(args) => args.run(context),
            Self::Mount(args) => args.run(context, output),
            Self::Umount(args) => args.run(context, output),
            Self::Kernel(args) => args.run(context, output),
            Self::Audit(args) => args.run(context, output),
            Self::Explain(args) => args.run(output),
            Self::Probe(args) => args.run(context, output),
            Self::Inspect(args) => args.run(context, output),
            Self::Verify(args) => args.run(context, output),
            Self::Why(args) => args.run(context, output),
            Self::Diff(args) => args.run(context, output),
            Self::Bisect(args) => args.run(context, output),
            Self::Sbom(args) => args.run(context, output),
            Self::Fetch(args) => args.run(context, output),
            Self::Cache(args) => args.run(context, output),
            Self::Completions(args) => args.run(Cli::command(), output),
            Self::Manual(args) => args.run(Cli::command(), output),
            Self::SmokeNode { dir } => jobs::serve(context, dir),
            Self::TouchPages { list } => pages::touch_listed(list, &mut std::io::stdout()),
            Self::StartProgram(args) => args.run(context),
            Self::KeepMount { root } => keep(root),
        }
    }
}

/// Prints help, the version, or what is wrong with the command line.
fn finish_without_command(arguments: &[OsString], error: &clap::Error) -> ExitCode {
    // clap returns help and the version as errors too, and only real ones are for standard error.
    let is_failure = error.use_stderr();
    // Parsing has failed, so `--json` has to be looked for by hand.
    let mut own_arguments = arguments.iter().take_while(|word| *word != "--");
    if is_failure && own_arguments.any(|word| word == "--json") {
        let text = error.render().to_string();
        let first_paragraph = text.split("\n\n").next().unwrap_or_default();
        let message = first_paragraph.trim_start_matches("error: ");
        let error = Error::usage(message).hint("see `envbuild --help`");
        return Output::new(true, Verbosity::Normal).finish(Err(error));
    }
    error.print().ok();
    if is_failure {
        ExitCode::from(ErrorKind::Usage as u8)
    } else {
        ExitCode::SUCCESS
    }
}
