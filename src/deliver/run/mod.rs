//! Prepares the command that runs a user's program in an image.
//!
//! The command is bash, which activates the image (`activate.bash`) and then becomes the program.
//! For a [wrapper](super::wrappers), `program.bash` finds that program, and `inherited` takes over
//! an activation from another node. `processor.bash` stops a program that is for another processor.
//! `caches` empties the run-time caches, and `shell` writes the start-up file of an interactive bash.

mod caches;
mod inherited;
mod shell;

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use super::mount::{self, MountMethod, Mounted};
use super::wrappers;
use crate::base::process::{current_exe, path_variable};
use crate::base::{Error, Result};
use crate::context::store::lease::Lease;
use crate::context::{Context, host};
use crate::formats::image::Image;
pub use shell::write_bashrc;

// The parts of the script, which gets the mount point and then the command line.
const READ_ARGUMENTS: &str = r#"_envbuild_root=$1 _envbuild_line=("${@:2}")"#;
const CHECK_PROCESSOR: &str = include_str!("processor.bash");
const ACTIVATE: &str = include_str!("activate.bash");
const FIND_PROGRAM: &str = include_str!("program.bash");
const EXEC: &str = r#"exec -- "${_envbuild_line[@]}""#;

#[derive(Clone, Copy)]
pub struct RunOptions {
    pub method: MountMethod,
    /// Whether to empty the image's run-time caches first.
    pub fresh_cache: bool,
}

/// Who asks for the command, which decides how its first word is understood.
#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    /// The word is looked up on `PATH`, where the image's programs come first.
    User,
    /// The word is a wrapper's path, which ends in the name of a program in the image.
    Wrapper,
}

/// What a command needs for as long as it runs.
pub struct Entered {
    mounted: Mounted,
    caches: Option<Lease>,
}

impl Entered {
    /// Leaves it all to the command, which is about to replace this process.
    pub fn pass_on(&self) -> Result<()> {
        self.mounted.pass_on()?;
        self.caches.as_ref().map_or(Ok(()), Lease::pass_on)
    }
}

/// The command for a wrapper that needs nothing set up, because it is called from inside its image.
/// That goes on working when the file `image` has been rebuilt or removed meanwhile.
pub fn from_inside(image: &Path, argv: &[OsString]) -> Option<Command> {
    let root = inherited::own_mount(image).filter(|_| inherited::is_intact())?;
    let mut command = host::bash(&[READ_ARGUMENTS, FIND_PROGRAM, EXEC].join("\n"));
    command.arg(root).args(argv);
    Some(command)
}

/// Mounts the image, and returns the command that runs `argv` in it.
pub fn enter(
    context: &Context,
    image: &Image,
    options: RunOptions,
    caller: Caller,
    argv: &[OsString],
) -> Result<(Entered, Command)> {
    let mut caches = None;
    if options.fresh_cache {
        caches = caches::empty(context, image)?;
    }
    let has_variables = inherited::is_from(image);
    let mut is_nested = has_variables;
    let mounted = if caller == Caller::Wrapper
        && !has_variables
        && let Some(root) = inherited::mount_of_ancestor(image)
    {
        is_nested = true;
        Mounted::borrowed(root)
    } else {
        mount::for_command(context, image, options.method)?
    };
    let root = &mounted.root;
    if std::env::join_paths([root]).is_err() {
        let message = format!("`{}` cannot go on `PATH`", root.display());
        return Err(Error::usage(message)
            .hint("set `ENVBUILD_LOCAL_DIR` to a directory with no `:` in its path"));
    }

    let is_active = has_variables && caller == Caller::Wrapper && inherited::is_intact();
    let facts = format!(
        "_envbuild_machine={} _envbuild_by_wrapper={}",
        host::machine::arch()?,
        caller == Caller::Wrapper
    );
    let mut script = vec![READ_ARGUMENTS, &facts, CHECK_PROCESSOR];
    if is_nested {
        // Activation has cleared it once, so this value is meant for the image.
        script.push("_envbuild_keep=1");
    } else {
        warn_about_python_path(context);
    }
    if !is_active {
        script.push(ACTIVATE);
    }
    if caller == Caller::Wrapper {
        script.push(FIND_PROGRAM);
    }
    script.push(EXEC);

    let mut command = host::bash(&script.join("\n"));
    command.arg(root).args(argv);
    if is_active {
        inherited::move_to(context, root, &mut command)?;
    } else {
        // The activation of an older image would leave the user's, which can supply libraries.
        command.env_remove("CONDA_PREFIX");
    }
    describe_image(context, image, &mut command)?;
    let command = mounted.wrap(command);
    Ok((Entered { mounted, caches }, command))
}

/// Sets the variables with which a wrapper, or a venv on the image, gets back into it.
fn describe_image(context: &Context, image: &Image, command: &mut Command) -> Result<()> {
    command
        .env("ENVBUILD_IMAGE", image.absolute_path()?)
        .env("ENVBUILD_SEAL", image.seal.short())
        .env("ENVBUILD_PLACE", host::job::place());
    if let Ok(program) = current_exe() {
        command.env("ENVBUILD_PROGRAM", program);
    }
    match wrappers::dir_for(context, image) {
        Ok(dir) => {
            command.env("ENVBUILD_WRAPPERS", dir);
        }
        Err(error) => {
            command.env_remove("ENVBUILD_WRAPPERS");
            tracing::debug!("there are no wrappers: {error}");
            if host::job::is_in_job() {
                context.warn_once(&format!(
                    "a task on another node will not find the image's programs ({error}); \
                     start it as `srun envbuild run IMAGE -- COMMAND`"
                ));
            }
        }
    }
    Ok(())
}

fn warn_about_python_path(context: &Context) {
    if let Some(path) = path_variable("PYTHONPATH")
        && path_variable("ENVBUILD_KEEP_PYTHONPATH").is_none()
    {
        let path = path.display();
        context.warn_once(&format!(
            "the image ignores `PYTHONPATH={path}`; set `ENVBUILD_KEEP_PYTHONPATH` to 1 to keep it, or \
             to 0 to drop it quietly"
        ));
    }
}
