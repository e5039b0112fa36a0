//! `envbuild build`.

use std::path::PathBuf;

use indicatif::DecimalBytes;

use super::Output;
use super::several::EnvArgs;
use crate::base::text::count;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::model::report::Reporter;
use crate::ops::{self, BuildOptions, Built};

#[derive(clap::Args)]
#[command(after_help = "\
It never solves, and refuses a stale lock. The image's path goes to standard output, or for
several environments a table.

Examples:
  envbuild build
  envbuild build --all
  envbuild build --reuse /shared/images
  envbuild build mcdc-cpu -j 8 -o /scratch/mcdc.sqfs")]
pub struct Args {
    #[command(flatten)]
    envs: EnvArgs,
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
    /// Take prepared packages from an image, a published version or a published directory, which
    /// is trusted as the cache is; may be repeated
    #[arg(long, value_name = "PATH")]
    reuse: Vec<PathBuf>,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        self.flags.check_output(&self.envs)?;
        self.envs.run(context, output, |environment| {
            let built = ops::build(context, &environment, &self.flags.options())?;
            print(output, &built);
            let path = built.path.display();
            if !self.envs.are_several() {
                output.data(&path);
            }
            let state = if built.unchanged { ", unchanged" } else { "" };
            Ok(format!("{path}, {}{state}", DecimalBytes(built.size)))
        })
    }
}

impl Flags {
    pub fn check_output(&self, envs: &EnvArgs) -> Result<()> {
        if self.output.is_some() && envs.are_several() {
            let message = "`--output` names one file, and there are several environments";
            return Err(Error::usage(message).hint(
                "leave it out, so that each image goes to `images/`, or build one at a time",
            ));
        }
        Ok(())
    }

    pub fn options(&self) -> BuildOptions<'_> {
        BuildOptions {
            output: self.output.as_deref(),
            jobs: self.jobs.map(usize::from),
            bundle: self.bundle.as_deref(),
            reuse: &self.reuse,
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
