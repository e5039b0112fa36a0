//! `envbuild mount`.

use std::path::PathBuf;

use super::Output;
use super::args::MountArg;
use crate::base::Result;
use crate::context::Context;
use crate::ops::{self, Subject};

#[derive(clap::Args)]
#[command(after_help = "\
It prints the mount point. The image stays there until `envbuild umount`, and `run` uses it.

Examples:
  source \"$(envbuild mount mcdc.sqfs)/activate\"
  envbuild mount mcdc.sqfs ~/mcdc")]
pub struct Args {
    /// An image, the directory of a published version, or an environment whose image is meant
    #[arg(value_name = "IMAGE")]
    subject: PathBuf,
    /// An empty directory [default: one on the local disk]
    dir: Option<PathBuf>,
    #[command(flatten)]
    mount: MountArg,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let subject = Subject::find(context, Some(&self.subject))?;
        let mount_point = ops::mount(context, &subject, self.mount.method, self.dir.as_deref())?;
        output.data(mount_point.path.display());
        output.record(&mount_point);
        Ok(())
    }
}
