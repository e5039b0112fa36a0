//! `envbuild completions`.

use super::Output;
use crate::base::Result;
use crate::ops;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  envbuild completions bash > ~/.local/share/bash-completion/completions/envbuild")]
pub struct Args {
    /// The shell to complete for
    shell: clap_complete::Shell,
}

impl Args {
    pub fn run(&self, command: clap::Command, output: &Output) -> Result<()> {
        let script = ops::completions(command, self.shell);
        output.data(script.trim_end());
        output.record(&serde_json::json!({ "script": script }));
        Ok(())
    }
}
