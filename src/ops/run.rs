//! `run` and `shell`.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::Subject;
use crate::base::process::{cannot_start, current_exe, end_like, supervise};
use crate::base::temp::write_atomic;
use crate::base::{Result, fs};
use crate::context::Context;
use crate::context::host;
use crate::context::store::LocalBucket;
use crate::deliver::mount::{self, Method, Mounted};
use crate::model::image::ACTIVATE;

/// After the user's own file, so that the image comes first on `PATH` whatever that does.
const BASHRC: &str = r#"[ ! -r ~/.bashrc ] || . ~/.bashrc
. "$ENVBUILD_PREFIX/activate"
PS1="(\${ENVBUILD_NAME}) $PS1"
"#;

/// How to enter an image.
#[derive(Clone, Copy)]
pub struct Entry {
    pub method: Method,
    pub fresh_cache: bool,
}

/// Brings the image into view, and becomes `line` in it, or as near to that as the mount allows.
pub fn run(
    context: &Context,
    subject: &Subject,
    entry: Entry,
    line: &[OsString],
) -> Result<Infallible> {
    let (mounted, mut command) = enter(context, subject, entry, line)?;
    if !mounted.needs_keeper() {
        let cause = command.exec();
        return Err(cannot_start(&command, &cause));
    }
    let status = supervise(&mut command)?;
    drop(mounted);
    end_like(status)
}

/// The image in view, and the command that runs `line` in it.
pub(super) fn enter(
    context: &Context,
    subject: &Subject,
    Entry {
        method,
        fresh_cache,
    }: Entry,
    line: &[OsString],
) -> Result<(Mounted, Command)> {
    let image = &subject.image;
    if let Some(waiver) = image.published_receipt().and_then(|receipt| receipt.waiver) {
        context.report.warn(&format!("this image was {waiver}"));
    }
    if fresh_cache
        && let Some(id) = Some(image.info()?.id)
            .filter(|id| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
    {
        fs::remove_tree(&context.local.dir(LocalBucket::Caches)?.join(id))?;
    }
    let mounted = mount::for_command(context, image, method)?;
    let mut command = host::activated(&mounted.root.join(ACTIVATE), &mounted.root, line);
    // A venv that is made inside finds its way back with these.
    command
        .env("ENVBUILD_IMAGE", image.absolute_path()?)
        .envs(current_exe().map(|program| ("ENVBUILD_PROGRAM", program)));
    let command = mounted.wrap(command);
    Ok((mounted, command))
}

/// The line that starts the user's shell.
pub fn shell_line(context: &Context, subject: &Subject) -> Result<Vec<OsString>> {
    let shell = std::env::var_os("SHELL")
        .filter(|shell| Path::new(shell).is_file())
        .unwrap_or("bash".into());
    if !Path::new(&shell).ends_with("bash") {
        return Ok(vec![shell]);
    }
    let file = context.local.dir(LocalBucket::Shell)?.join("bashrc");
    write_atomic(&file, BASHRC)?;
    let name = format!("ENVBUILD_NAME={}", subject.image.info()?.name);
    Ok(vec![
        "env".into(),
        name.into(),
        shell,
        "--rcfile".into(),
        file.into(),
    ])
}
