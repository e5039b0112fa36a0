//! `envbuild lock`.

use super::several::EnvArgs;
use super::{Output, render};
use crate::base::Result;
use crate::base::text::count;
use crate::context::Context;
use crate::context::project::Environment;
use crate::make::resolve::Update;
use crate::model::PackageName;
use crate::model::report::Reporter;
use crate::ops::{self, LockMode, Locked};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  envbuild lock tuolumne.toml
  envbuild lock tuolumne --update numpy scipy
  envbuild lock tuolumne --update --dry-run
  envbuild lock tuolumne frontier
  envbuild lock --all --check")]
pub struct Args {
    #[command(flatten)]
    envs: EnvArgs,
    #[command(flatten)]
    flags: Flags,
    /// Show what would move, and write nothing
    #[arg(long, conflicts_with = "check")]
    dry_run: bool,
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
        self.flags.check_names(&self.envs)?;
        self.envs.run(context, output, |environment| {
            let mode = match self.flags.mode_for(&environment, &self.envs) {
                LockMode::Solve(update) if self.dry_run => LockMode::DryRun(update),
                mode => mode,
            };
            let locked = ops::lock(context, &environment, &mode)?;
            print(output, &locked);
            Ok(summary(&locked))
        })
    }
}

impl Flags {
    /// Of several locks, one is enough to have a package that is to be updated.
    pub fn check_names(&self, envs: &EnvArgs) -> Result<()> {
        match self.mode() {
            LockMode::Solve(Update::Only(names)) if envs.are_several() => {
                ops::check_some_lock_has(&envs.manifests()?, &names)
            }
            _ => Ok(()),
        }
    }

    pub fn mode_for(&self, environment: &Environment, envs: &EnvArgs) -> LockMode {
        match self.mode() {
            LockMode::Solve(Update::Only(names)) if envs.are_several() => {
                LockMode::Solve(ops::update_among(environment, names))
            }
            mode => mode,
        }
    }

    fn mode(&self) -> LockMode {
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

fn summary(locked: &Locked) -> String {
    let packages = count(locked.packages, "package");
    match locked.changes.len() {
        changes if locked.would_change == Some(true) => format!("{packages}, {changes} to change"),
        _ if !locked.changed => format!("{packages}, unchanged"),
        0 => packages,
        changes => format!("{packages}, {changes} changed"),
    }
}

pub fn print(output: &Output, locked: &Locked) {
    for change in &locked.changes {
        let (verb, what) = render::change(change);
        output.status(verb, &what);
    }
    let path = locked.lock.display();
    let packages = count(locked.packages, "package");
    if locked.would_change == Some(true) {
        let what = format!("`{path}`, with {packages}; nothing is written");
        output.status("Previewed", &what);
    } else {
        let verb = if locked.changed { "Locked" } else { "Fresh" };
        output.status(verb, &format!("`{path}`, with {packages}"));
    }
    output.record(locked);
}
