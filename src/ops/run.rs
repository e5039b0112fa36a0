//! `run` and `shell`: start a program inside an image.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::Subject;
use crate::base::process::{cannot_start, current_exe, exit_like, supervise};
use crate::base::temp::write_atomic;
use crate::base::{Result, fs};
use crate::context::store::LocalBucket;
use crate::context::{Context, host};
use crate::deliver::mount::{self, MountMethod, Mounted};
use crate::formats::image::Image;
use crate::model::image::ACTIVATE;

/// Activates the image again after the user's own file, which may have changed `PATH`.
const BASHRC: &str = r#"[ ! -r ~/.bashrc ] || . ~/.bashrc
. "$ENVBUILD_PREFIX/activate"
PS1="(\${ENVBUILD_NAME}) $PS1"
"#;

#[derive(Clone, Copy)]
pub struct RunOptions {
    pub method: MountMethod,
    /// Whether to empty the image's run-time caches first.
    pub fresh_cache: bool,
}

/// Mounts the image and runs `argv` in it. This returns only if the command cannot be started.
pub fn run(
    context: &Context,
    subject: &Subject,
    options: RunOptions,
    argv: &[OsString],
) -> Result<Infallible> {
    let (mounted, mut command) = enter(context, subject, options, argv)?;
    // With `exec`, signals and the exit code need no forwarding. envbuild stays as the parent only
    // where it has to remove the mount afterwards.
    if !mounted.must_outlive_command() {
        let cause = command.exec();
        return Err(cannot_start(&command, cause));
    }
    let status = supervise(&mut command)?;
    drop(mounted);
    exit_like(status)
}

/// Runs the user's shell in the image. Bash also gets the image's name in its prompt.
pub fn shell(context: &Context, subject: &Subject, options: RunOptions) -> Result<Infallible> {
    let shell = std::env::var_os("SHELL")
        .filter(|shell| Path::new(shell).is_file())
        .unwrap_or("bash".into());
    if !Path::new(&shell).ends_with("bash") {
        return run(context, subject, options, &[shell]);
    }
    let rc_file = context.local.dir(LocalBucket::Shell)?.join("bashrc");
    write_atomic(&rc_file, BASHRC)?;
    let name = format!("ENVBUILD_NAME={}", subject.image.info()?.name);
    let argv = [
        "env".into(),
        name.into(),
        shell,
        "--rcfile".into(),
        rc_file.into(),
    ];
    run(context, subject, options, &argv)
}

/// Mounts the image, and returns the mount with the command that runs `argv` in it.
pub(super) fn enter(
    context: &Context,
    subject: &Subject,
    options: RunOptions,
    argv: &[OsString],
) -> Result<(Mounted, Command)> {
    let image = &subject.image;
    if let Some(waiver) = image.published_receipt().and_then(|receipt| receipt.waiver) {
        context.report.warn(&format!("this image was {waiver}"));
    }
    if options.fresh_cache {
        remove_caches(context, image)?;
    }
    let mounted = mount::for_command(context, image, options.method)?;
    let mut command = host::activated(&mounted.root.join(ACTIVATE), &mounted.root, argv);
    // A venv that is made inside the image uses these two to mount the image again later.
    command.env("ENVBUILD_IMAGE", image.absolute_path()?);
    if let Ok(program) = current_exe() {
        command.env("ENVBUILD_PROGRAM", program);
    }
    let command = mounted.wrap(command);
    Ok((mounted, command))
}

fn remove_caches(context: &Context, image: &Image) -> Result<()> {
    // The ID comes from the image, so it must not be able to name any other directory.
    let id = image.info()?.id;
    if !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        fs::remove_tree(&context.local.dir(LocalBucket::Caches)?.join(id))?;
    }
    Ok(())
}
