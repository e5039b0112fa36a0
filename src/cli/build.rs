//! `envbuild build`.

use std::path::PathBuf;

use indicatif::DecimalBytes;

use super::Output;
use super::args::EnvArg;
use crate::base::Result;
use crate::base::text::count;
use crate::context::Context;
use crate::model::report::Reporter;
use crate::ops::{self, BuildOptions, Built};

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

// `up` takes these too. clap names a group after its struct, so each `Flags` needs its own ID.
#[derive(clap::Args)]
#[group(id = "build-flags")]
pub struct Flags {
    /// Where to write the image [default: images/STEM.sqfs]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How many threads to use; the image is the same for any number [default: one for each core,
    /// up to 16]
    #[arg(short, long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// Take the packages from a file that `envbuild fetch --bundle` wrote
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let environment = self.env.find(context)?;
        let built = ops::build(context, &environment, &self.flags.options())?;
        print(output, &built);
        output.data(built.path.display());
        Ok(())
    }
}

impl Flags {
    pub fn options(&self) -> BuildOptions<'_> {
        BuildOptions {
            output: self.output.as_deref(),
            jobs: self.jobs.map(usize::from),
            bundle: self.bundle.as_deref(),
        }
    }
}

pub fn print(output: &Output, built: &Built) {
    let path = built.path.display();
    let files = count(built.files, "file");
    let size = DecimalBytes(built.size);
    let contents = format!("{files}, {size} with {}", built.compression);
    if built.unchanged {
        output.status("Fresh", &format!("`{path}`: {contents}"));
    } else {
        let seconds = built.elapsed.as_secs_f64();
        output.status("Built", &format!("`{path}` in {seconds:.1} s: {contents}"));
    }
    output.status("", &built.image);
    output.record(built);
}
