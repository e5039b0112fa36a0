//! `envbuild lock`.

use super::{EnvArg, Output};
use crate::base::Result;
use crate::base::text::count;
use crate::context::Context;
use crate::make::resolve::Update;
use crate::model::PackageName;
use crate::model::report::Reporter;
use crate::ops::{self, Locked};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  envbuild lock tuolumne.toml
  envbuild lock tuolumne --update numpy scipy
  envbuild lock tuolumne --check")]
pub struct Args {
    #[command(flatten)]
    env: EnvArg,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
#[group(id = "lock-flags")]
pub struct Flags {
    /// Move these packages to the newest versions that fit; with no names, all packages
    #[arg(long, value_name = "PKG", num_args = 0..)]
    update: Option<Vec<String>>,
    /// Fail if the lock is missing or stale, and leave it as it is
    #[arg(long, conflicts_with = "update")]
    check: bool,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        self.flags.run(context, output, &self.env.find(context)?)
    }
}

impl Flags {
    pub fn run(
        &self,
        context: &Context,
        output: &Output,
        environment: &crate::context::project::Environment,
    ) -> Result<()> {
        let update = match &self.update {
            None => Update::Nothing,
            Some(names) if names.is_empty() => Update::All,
            Some(names) => Update::Only(names.iter().map(PackageName::new).collect()),
        };
        let locked = if self.check {
            ops::check_lock(context, environment)
        } else {
            ops::lock(context, environment, &update)
        }?;
        print(output, &locked);
        Ok(())
    }
}

fn print(output: &Output, locked: &Locked) {
    locked
        .changes
        .iter()
        .map(super::render::change)
        .for_each(|(verb, what)| output.status(verb, &what));
    let summary = format!(
        "`{}`, with {}",
        locked.lock.display(),
        count(locked.packages, "package")
    );
    output.status(if locked.changed { "Locked" } else { "Fresh" }, &summary);
    output.record(locked);
}
