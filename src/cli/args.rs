//! Arguments that several commands share.

use std::path::PathBuf;

use super::values::keyword;
use crate::base::Result;
use crate::context::Context;
use crate::context::project::{self, Environment};
use crate::deliver::mount::MountMethod;
use crate::model::manifest::{Launcher, LauncherKind};

/// The argument of the commands that work on a manifest.
#[derive(clap::Args)]
pub struct EnvArg {
    /// A manifest's path, or its name here or in `environments/` [default: the one locked last, or
    /// the only one]
    #[arg(value_name = "ENV")]
    pub env: Option<PathBuf>,
}

impl EnvArg {
    pub fn find(&self, context: &Context) -> Result<Environment> {
        project::find(self.env.as_deref(), &*context.report)
    }
}

#[derive(Clone, clap::Args)]
pub struct MountArg {
    /// How to bring the image into view; `auto` takes the first of the others that works here
    #[arg(
        long = "mount",
        value_name = "HOW",
        default_value = "auto",
        env = "ENVBUILD_MOUNT",
        value_parser = keyword::<MountMethod>(&["auto", "kernel", "fuse", "extract"])
    )]
    pub method: MountMethod,
}

#[derive(Clone, clap::Args)]
pub struct LauncherArgs {
    /// Where the tests run [default: as in the manifest]
    #[arg(long, value_name = "KIND")]
    #[arg(value_parser = keyword::<LauncherKind>(&["local", "slurm", "flux"]))]
    launcher: Option<LauncherKind>,
    /// The scheduler's queue or partition
    #[arg(long, value_name = "NAME", visible_alias = "partition")]
    queue: Option<String>,
    /// The account or bank to charge
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// How many nodes to test
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    nodes: Option<u32>,
    /// How many GPUs to ask for on each node [default: 1 if a test needs one]
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// The job's time limit, such as 30m or 1:00:00
    #[arg(long)]
    time: Option<String>,
}

impl LauncherArgs {
    pub fn kind(&self) -> Option<LauncherKind> {
        self.launcher
    }

    /// The settings that override the manifest's.
    pub fn settings(&self) -> Launcher {
        Launcher {
            queue: self.queue.clone(),
            account: self.account.clone(),
            nodes: self.nodes,
            gpus: self.gpus,
            time: self.time.clone(),
            ..Launcher::default()
        }
    }
}
