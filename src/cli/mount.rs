//! `envbuild mount`.

use std::path::PathBuf;

use super::Output;
use crate::base::Result;
use crate::context::Context;
use crate::deliver::mount::persistent;
use crate::ops::Subject;

#[derive(clap::Args)]
#[command(after_help = "\
It prints the mount point. The image stays there until `envbuild umount`, and `run` uses it.

Examples:
  source \"$(envbuild mount mcdc.sqfs)/activate\"
  envbuild mount mcdc.sqfs ~/mcdc")]
pub struct Args {
    /// An image, the folder of a published version, or an environment whose image is meant
    #[arg(value_name = "IMAGE")]
    subject: PathBuf,
    /// An empty folder [default: one on the local disk]
    dir: Option<PathBuf>,
    #[command(flatten)]
    mount: super::run::MountArg,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let subject = Subject::find(context, Some(&self.subject))?;
        let kept = persistent::keep(
            context,
            &subject.image,
            self.mount.method,
            self.dir.as_deref(),
        )?;
        tracing::debug!("the way of mounting is `{}`", kept.method);
        output.data(kept.root.display());
        output.record(
            &serde_json::json!({ "path": kept.root.to_string_lossy(), "method": kept.method }),
        );
        Ok(())
    }
}
