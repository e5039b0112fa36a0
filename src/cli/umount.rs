//! `envbuild umount`.

use std::path::PathBuf;

use super::Output;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::deliver::mount::persistent::{self, PersistentMount};
use crate::model::report::Reporter;
use crate::ops::Subject;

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
        let mut mounts = persistent::all(context)?;
        if let Some(subject) = &self.subject {
            let place = subject
                .canonicalize()
                .or_else(|_| std::path::absolute(subject))
                .unwrap_or_default();
            let is_at = |kept: &PersistentMount| kept.root == place || kept.image == place;
            let image = (!mounts.iter().any(is_at))
                .then(|| Subject::find(context, Some(subject)).ok())
                .flatten();
            mounts.retain(|kept| {
                is_at(kept)
                    || image
                        .as_ref()
                        .is_some_and(|found| found.image.seal == kept.seal)
            });
            if mounts.is_empty() {
                return Err(Error::usage(format!(
                    "envbuild has not mounted `{}` here",
                    subject.display()
                ))
                .hint("give what `envbuild mount` printed; with no argument, all is unmounted"));
            }
        }
        for kept in &mounts {
            kept.remove(context)?;
            output.status("Unmounted", &format!("`{}`", kept.root.display()));
        }
        output.record(
            &serde_json::json!({ "unmounted": Vec::from_iter(mounts.iter().map(|kept| kept.root.to_string_lossy())) }),
        );
        Ok(())
    }
}
