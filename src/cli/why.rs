//! `envbuild why`.

use std::path::PathBuf;

use super::Output;
use crate::base::Result;
use crate::context::Context;
use crate::ops;

#[derive(clap::Args)]
#[command(after_help = "\
It shows the shortest chain to the package from each entry of the manifest.

Examples:
  envbuild why llvmlite
  envbuild why libfabric images/mcdc-cpu.sqfs")]
pub struct Args {
    /// A package's name
    #[arg(value_name = "PKG")]
    package: String,
    /// An image, a lock or an environment [default: the one locked last, or the only one]
    #[arg(value_name = "IMAGE|LOCK|ENV")]
    subject: Option<PathBuf>,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let reasons = ops::why(context, self.subject.as_deref(), &self.package)?;
        for reason in &reasons {
            output.data(format!("{}: {}", reason.entry, reason.chain.join(" -> ")));
        }
        output.record(&serde_json::json!({ "reasons": reasons }));
        Ok(())
    }
}
