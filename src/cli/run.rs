//! `envbuild run` and `envbuild shell`.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::base::Result;
use crate::context::Context;
use crate::deliver::mount::Method;
use crate::ops::{self, Subject};

#[derive(clap::Args)]
#[command(after_help = "\
The exit code and signals are the command's own. A rehearsal exits with 0 if it passes, and with 1 if not.

Examples:
  envbuild run images/mcdc-cpu.sqfs -- python input.py
  envbuild run tuolumne --rehearse -- python input.py --mode=numba --target=gpu
  srun -n 4 envbuild run /shared/images/mcdc/1 -- python input.py")]
pub struct Args {
    #[command(flatten)]
    entry: Entry,
    /// With no GPU, take the command through its GPU compile, and stop before its first kernel launch
    #[arg(long)]
    rehearse: bool,
    /// The GPU to compile for in a rehearsal [default: the image's first]
    #[arg(long, value_name = "ARCH", requires = "rehearse")]
    gpu: Option<String>,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  envbuild shell /shared/images/mcdc/1")]
pub struct ShellArgs {
    #[command(flatten)]
    entry: Entry,
}

#[derive(clap::Args)]
struct Entry {
    /// An image, the folder of a published version, or an environment whose image is meant
    #[arg(value_name = "IMAGE")]
    subject: PathBuf,
    #[command(flatten)]
    mount: MountArg,
    /// Empty this image's caches (Numba, Matplotlib, MIOpen) first
    #[arg(long)]
    fresh_cache: bool,
}

#[derive(Clone, clap::Args)]
pub struct MountArg {
    /// How to bring the image into view; `auto` takes the first of the others that works here
    #[arg(
        long = "mount",
        value_name = "HOW",
        default_value = "auto",
        env = "ENVBUILD_MOUNT"
    )]
    #[arg(value_parser = super::values::keyword::<Method>(&["auto", "kernel", "fuse", "extract"]))]
    pub method: Method,
}

impl Entry {
    fn how(&self) -> ops::Entry {
        ops::Entry {
            method: self.mount.method,
            fresh_cache: self.fresh_cache,
        }
    }

    fn run(
        &self,
        context: &Context,
        line: impl FnOnce(&Subject) -> Result<Vec<OsString>>,
    ) -> Result<()> {
        let subject = Subject::find(context, Some(&self.subject))?;
        match ops::run(context, &subject, self.how(), &line(&subject)?)? {}
    }
}

impl Args {
    pub fn run(&self, context: &Context) -> Result<()> {
        if !self.rehearse {
            return self.entry.run(context, |_| Ok(self.command.clone()));
        }
        let gpu = self.gpu.as_deref().map(str::parse).transpose()?;
        let subject = Subject::find(context, Some(&self.entry.subject))?;
        ops::rehearse(
            context,
            &subject,
            self.entry.how(),
            gpu.as_ref(),
            &self.command,
            Box::new(std::io::stderr()),
        )
    }
}

impl ShellArgs {
    pub fn run(&self, context: &Context) -> Result<()> {
        self.entry
            .run(context, |subject| ops::shell_line(context, subject))
    }
}
