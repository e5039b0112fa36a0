//! `envbuild umount`.

use std::path::PathBuf;

use super::Output;
use crate::base::Result;
use crate::context::Context;
use crate::ops;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  envbuild umount ~/mcdc
  envbuild umount")]
pub struct Args {
    /// A mount point or an image [default: all that `envbuild mount` has mounted for you here]
    #[arg(value_name = "DIR|IMAGE")]
    subject: Option<PathBuf>,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let unmounted = ops::umount(context, self.subject.as_deref())?;
        let paths: Vec<_> = unmounted.iter().map(|dir| dir.to_string_lossy()).collect();
        output.record(&serde_json::json!({ "unmounted": paths }));
        Ok(())
    }
}
