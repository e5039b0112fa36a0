//! `envbuild check`.

use super::Output;
use super::several::EnvArgs;
use crate::base::Result;
use crate::context::Context;
use crate::model::report::Reporter;
use crate::ops;

#[derive(clap::Args)]
#[command(after_help = "\
It checks the lock if that is fresh, else the manifest's own pins.

Examples:
  envbuild check tuolumne
  envbuild check --all --json")]
pub struct Args {
    #[command(flatten)]
    envs: EnvArgs,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        self.envs.run(context, output, |environment| {
            let checked = ops::check(context, &environment)?;
            let stem = &environment.stem;
            let summary = format!("the {} of `{stem}`: no errors", checked.checked);
            output.status("Checked", &summary);
            output.record(&checked);
            Ok(format!("checked the {}", checked.checked))
        })
    }
}
