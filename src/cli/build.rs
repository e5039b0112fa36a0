//! `envbuild build`.

use std::path::PathBuf;
use std::time::Instant;

use super::{EnvArg, Output};
use crate::base::Result;
use crate::base::text::count;
use crate::context::Context;
use crate::context::project::Environment;
use crate::model::report::Reporter;
use crate::ops::{self, Built};

#[derive(clap::Args)]
#[command(after_help = "\
It never solves, and refuses a stale lock. The image's path goes to standard output.

Examples:
  envbuild build
  envbuild build mcdc-cpu -j 8 -o /scratch/mcdc.sqfs")]
pub struct Args {
    #[command(flatten)]
    env: EnvArg,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
#[group(id = "build-flags")]
pub struct Flags {
    /// Where to write the image [default: images/STEM.sqfs]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How many threads to use; the image is the same for any number [default: one for each core, up to 16]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// Take the packages from a file that `envbuild fetch --bundle` wrote
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let built = self.flags.run(context, output, &self.env.find(context)?)?;
        output.data(built.path.display());
        Ok(())
    }
}

impl Flags {
    pub fn run(
        &self,
        context: &Context,
        output: &Output,
        environment: &Environment,
    ) -> Result<Built> {
        let start = Instant::now();
        self.bundle
            .iter()
            .try_for_each(|bundle| ops::import(context, bundle).map(drop))?;
        let built = ops::build(
            context,
            environment,
            self.output.as_deref(),
            self.jobs.map(usize::from),
        )?;
        let (files, size) = (
            count(built.files, "file"),
            indicatif::DecimalBytes(built.size),
        );
        let (path, seconds) = (built.path.display(), start.elapsed().as_secs_f64());
        let (verb, how) = if built.unchanged {
            ("Fresh", String::new())
        } else {
            ("Built", format!(" in {seconds:.1} s"))
        };
        output.status(
            verb,
            &format!("`{path}`{how}: {files}, {size} with {}", built.compression),
        );
        output.status("", &built.image);
        output.record(&built);
        Ok(built)
    }
}
