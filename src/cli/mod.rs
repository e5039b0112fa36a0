//! Flags in, text or JSON out. Each command parses its flags, calls `ops`, and prints.

mod audit;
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
mod mount;
mod output;
mod probe;
mod publish;
mod pull;
mod render;
mod run;
mod sbom;
mod smoke;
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
use crate::base::{Error, Result};
use crate::context::Context;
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

Exit codes: 0 done, 1 refused, 2 bad usage or input, 3 a test could not run here, 4 network or disk trouble";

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
    /// Copy a tested image to a folder or a registry
    Publish(publish::Args),
    /// Show the images that are published in a folder or a registry
    List(list::Args),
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
    #[command(name = crate::deliver::smoke::jobs::COMMAND, hide = true)]
    SmokeNode { folder: PathBuf },
    /// What the `integrity` test starts, to die of a bus error in its place
    #[command(name = crate::deliver::smoke::pages::COMMAND, hide = true)]
    TouchPages { list: PathBuf },
}

/// The argument of the commands that work on a manifest.
#[derive(clap::Args)]
struct EnvArg {
    /// A manifest's path, or its name here or in `environments/` [default: the one locked last, or the only one]
    #[arg(value_name = "ENV")]
    env: Option<PathBuf>,
}

impl EnvArg {
    fn find(&self, context: &Context) -> Result<crate::context::project::Environment> {
        crate::context::project::find(self.env.as_deref(), &*context.report)
    }
}

/// Runs the command line `arguments`, of which the first is the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let arguments: Vec<_> = arguments.into_iter().collect();
    let matches = values::expanding_home(Cli::command()).try_get_matches_from(&arguments);
    let Cli { command, global } = match matches.and_then(|matches| Cli::from_arg_matches(&matches))
    {
        Ok(cli) => cli,
        Err(error) => return refuse_usage(&arguments, &error),
    };
    let verbosity = match (global.quiet, global.verbose) {
        (true, _) => Verbosity::Quiet,
        (_, 0) => Verbosity::Normal,
        _ => Verbosity::Verbose,
    };
    let output = Arc::new(Output::new(global.json, verbosity));
    logging::start(global.verbose, Arc::clone(&output));
    let cache_dir = global
        .cache_dir
        .filter(|dir| !dir.is_empty())
        .map(|dir| expand_home(dir.as_ref()));
    let context = cache_dir
        .transpose()
        .and_then(|dir| Context::new(dir, global.offline, output.clone()));
    let result = context.and_then(|context| match &command {
        Command::Init(args) => args.run(&output),
        Command::Lock(args) => args.run(&context, &output),
        Command::Check(args) => args.run(&context, &output),
        Command::Build(args) => args.run(&context, &output),
        Command::Smoke(args) => args.run(&context, &output),
        Command::Up(args) => args.run(&context, &output),
        Command::Publish(args) => args.run(&context, &output),
        Command::List(args) => args.run(&context, &output),
        Command::Pull(args) => args.run(&context, &output),
        Command::Run(args) => args.run(&context),
        Command::Shell(args) => args.run(&context),
        Command::Mount(args) => args.run(&context, &output),
        Command::Umount(args) => args.run(&context, &output),
        Command::Kernel(args) => args.run(&context, &output),
        Command::Audit(args) => args.run(&context, &output),
        Command::Explain(args) => args.run(&output),
        Command::Probe(args) => args.run(&output),
        Command::Inspect(args) => args.run(&context, &output),
        Command::Verify(args) => args.run(&context, &output),
        Command::Why(args) => args.run(&context, &output),
        Command::Diff(args) => args.run(&context, &output),
        Command::Sbom(args) => args.run(&context, &output),
        Command::Fetch(args) => args.run(&context, &output),
        Command::Cache(args) => args.run(&context, &output),
        Command::Completions(args) => args.run(&output),
        Command::Manual(args) => args.run(&output),
        Command::SmokeNode { folder } => crate::deliver::smoke::jobs::serve(&context, folder),
        Command::TouchPages { list } => {
            crate::deliver::smoke::pages::touch_listed(list, &mut std::io::stdout())
        }
    });
    output.finish(result)
}

/// Prints help, the version, or what is wrong with the command line.
fn refuse_usage(arguments: &[OsString], error: &clap::Error) -> ExitCode {
    let wants_json = arguments
        .iter()
        .take_while(|word| *word != "--")
        .any(|word| word == "--json");
    if wants_json && error.use_stderr() {
        let text = error.render().to_string();
        let message = text
            .split("\n\n")
            .next()
            .unwrap_or_default()
            .trim_start_matches("error: ");
        return Output::new(true, Verbosity::Normal)
            .finish(Err(Error::usage(message).hint("see `envbuild --help`")));
    }
    error.print().ok();
    ExitCode::from(if error.use_stderr() { 2 } else { 0 })
}
