//! `envbuild diff`.

use std::path::PathBuf;

use super::{Output, render};
use crate::base::Result;
use crate::context::Context;
use crate::model::report::Reporter;
use crate::ops;

#[derive(clap::Args)]
#[command(after_help = "\
It exits with 0 whether or not they differ.

Examples:
  envbuild diff /shared/images/mcdc/1 images/mcdc.sqfs
  envbuild diff tuolumne-rocm60 tuolumne-rocm60-py310")]
pub struct Args {
    /// An image, a lock or an environment
    a: PathBuf,
    /// Another
    b: PathBuf,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let difference = ops::diff(context, &self.a, &self.b)?;
        for change in difference.settings.iter().chain(&difference.changes) {
            let (verb, what) = render::change(change);
            output.data(format!("{verb:<8}{what}"));
        }
        if difference.settings.is_empty() && difference.changes.is_empty() {
            output.status("Compared", "there is no difference");
        }
        output.record(&difference);
        Ok(())
    }
}
