//! `envbuild manual`.

use std::path::PathBuf;

use super::Output;
use crate::base::Result;
use crate::model::report::Reporter;
use crate::ops;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  envbuild manual ~/.local/share/man/man1")]
pub struct Args {
    /// The directory that gets a page for each command
    dir: PathBuf,
}

impl Args {
    pub fn run(&self, command: clap::Command, output: &Output) -> Result<()> {
        ops::manual(command, &self.dir)?;
        let summary = format!("the man pages to `{}`", self.dir.display());
        output.status("Wrote", &summary);
        output.record(&serde_json::json!({ "path": self.dir.to_string_lossy() }));
        Ok(())
    }
}
