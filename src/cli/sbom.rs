//! `envbuild sbom`.

use std::path::PathBuf;

use super::Output;
use crate::base::Result;
use crate::context::Context;
use crate::ops::{Described, Prefer};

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
        let described = Described::find(context, self.subject.as_deref(), Prefer::Lock)?;
        let (version, digest) = match &described.image {
            Some((image, info)) => (Some(info.version.as_str()), Some(image.verify()?)),
            None => (None, None),
        };
        output.document(crate::ops::describe::sbom(
            &described.name,
            version,
            digest,
            &described.lock,
        ));
        Ok(())
    }
}
