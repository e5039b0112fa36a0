//! Arguments that several commands share.

use std::path::PathBuf;

use super::values::keyword;
use crate::base::Result;
use crate::context::Context;
use crate::context::project::{self, Environment};
use crate::deliver::mount::MountMethod;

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
