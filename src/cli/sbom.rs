//! `envbuild sbom`.

use std::path::PathBuf;

use super::Output;
use crate::base::Result;
use crate::context::Context;
use crate::ops;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  envbuild sbom images/mcdc-cpu.sqfs > sbom.cdx.json")]
pub struct Args {
    /// An image, a lock or an environment [default: the one locked last, or the only one]
    #[arg(value_name = "IMAGE|LOCK|ENV")]
    subject: Option<PathBuf>,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        output.document(ops::sbom(context, self.subject.as_deref())?);
        Ok(())
    }
}
