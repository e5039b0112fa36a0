//! `run` and `shell`: become a program inside an image.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::Subject;
use crate::base::Result;
use crate::base::fs::parent;
use crate::base::process::cannot_start;
use crate::context::Context;
use crate::deliver::publish::standing;
use crate::deliver::run::{Caller, RunOptions, enter, from_inside, write_bashrc};
use crate::formats::image::Image;
use crate::model::image::IMAGE_NAME;

/// Mounts the image and runs `argv` in it. This returns only if the command cannot be started.
pub fn run(
    context: &Context,
    subject: &Subject,
    options: RunOptions,
    argv: &[OsString],
) -> Result<Infallible> {
    warn_about_waiver(context, &subject.image)?;
    exec(context, &subject.image, options, Caller::User, argv)
}

/// Like [`run`], for a wrapper. A waiver was shown when its module was loaded.
pub fn start_program(
    context: &Context,
    image: &Path,
    options: RunOptions,
    argv: &[OsString],
) -> Result<Infallible> {
    if let Some(command) = from_inside(image, argv) {
        return become_command(command);
    }
    let subject = Subject::find(context, Some(image))?;
    exec(context, &subject.image, options, Caller::Wrapper, argv)
}

/// Runs the user's shell in the image. Bash also gets the image's name in its prompt.
pub fn shell(context: &Context, subject: &Subject, options: RunOptions) -> Result<Infallible> {
    let shell = std::env::var_os("SHELL")
        .filter(|shell| Path::new(shell).is_file())
        .unwrap_or("bash".into());
    if !Path::new(&shell).ends_with("bash") {
        return run(context, subject, options, &[shell]);
    }
    let name = format!("ENVBUILD_NAME={}", subject.image.info()?.name);
    let argv = [
        "env".into(),
        name.into(),
        shell,
        "--rcfile".into(),
        write_bashrc(context)?.into(),
    ];
    run(context, subject, options, &argv)
}

/// Shows what the publisher says of the image. A receipt that cannot be read is an error, since it
/// may hold a waiver.
pub(super) fn warn_about_waiver(context: &Context, image: &Image) -> Result<()> {
    let receipt = image.published_receipt()?;
    if let Some(waiver) = receipt.and_then(|receipt| receipt.waiver) {
        context.report.warn(&format!("this image was {waiver}"));
    }
    warn_about_standing(context, &image.path);
    Ok(())
}

/// Marks that cannot be read are only a warning, since one file holds those of every version.
pub(super) fn warn_about_standing(context: &Context, image: &Path) {
    let real = image.canonicalize().ok();
    let Some(image) = real.filter(|path| path.ends_with(IMAGE_NAME)) else {
        return;
    };
    match standing::of_version(parent(&image)).map(|standing| standing.notice()) {
        Ok(Some(notice)) => context.report.warn(&format!("this version is {notice}")),
        Ok(None) => {}
        Err(error) => context.report.warn(&error.message),
    }
}

fn exec(
    context: &Context,
    image: &Image,
    options: RunOptions,
    caller: Caller,
    argv: &[OsString],
) -> Result<Infallible> {
    let (entered, command) = enter(context, image, options, caller, argv)?;
    entered.pass_on()?;
    become_command(command)
}

/// The command replaces this process, so signals and the exit code need no forwarding.
fn become_command(mut command: Command) -> Result<Infallible> {
    let cause = command.exec();
    Err(cannot_start(&command, cause))
}
