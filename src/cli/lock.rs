//! `envbuild lock`.

use super::args::EnvArg;
use super::{Output, render};
use crate::base::Result;
use crate::base::text::count;
use crate::context::Context;
use crate::make::resolve::Update;
use crate::model::PackageName;
use crate::model::report::Reporter;
use crate::ops::{self, LockMode, Locked};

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
        let environment = self.env.find(context)?;
        let locked = ops::lock(context, &environment, &self.flags.mode())?;
        print(output, &locked);
        Ok(())
    }
}

impl Flags {
    pub fn mode(&self) -> LockMode {
        if self.check {
            return LockMode::Check;
        }
        LockMode::Solve(match &self.update {
            None => Update::Nothing,
            Some(names) if names.is_empty() => Update::All,
            Some(names) => Update::Only(names.iter().map(PackageName::new).collect()),
        })
    }
}

pub fn print(output: &Output, locked: &Locked) {
    for change in &locked.changes {
        let (verb, what) = render::change(change);
        output.status(verb, &what);
    }
    let verb = if locked.changed { "Locked" } else { "Fresh" };
    let path = locked.lock.display();
    let packages = count(locked.packages, "package");
    output.status(verb, &format!("`{path}`, with {packages}"));
    output.record(locked);
}
