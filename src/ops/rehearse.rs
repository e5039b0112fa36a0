//! `run --rehearse`.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;

use signal_hook::consts::{SIGINT, SIGTERM};

use super::Subject;
use super::run::{Entry, enter};
use crate::base::process::{describe, supervise_and_copy};
use crate::base::{Error, ErrorKind, IoContext, Result};
use crate::context::Context;
use crate::deliver::rehearse::Rehearsal;
use crate::model::gpu::GpuArch;
use crate::model::vendor::Vendor;

/// Runs `line` up to its first kernel launch. Without `gpu`, it compiles for the first of the image's.
/// The command's standard error passes through to `stderr`, and explains a failure.
pub fn rehearse(
    context: &Context,
    subject: &Subject,
    entry: Entry,
    gpu: Option<&GpuArch>,
    line: &[OsString],
    stderr: Box<dyn Write + Send>,
) -> Result<()> {
    let info = subject.image.info()?;
    let Some(gpu) = gpu
        .or(info.target.amd_gpus().next())
        .filter(|gpu| gpu.vendor() == Vendor::Amd)
    else {
        return Err(Error::usage("a rehearsal needs an AMD GPU to compile for")
            .hint("name one, as in `--gpu gfx942`"));
    };
    let rehearsal = Rehearsal::new(context, gpu)?;
    let (_mounted, command) = enter(context, subject, entry, &rehearsal.wrap(line))?;
    context
        .report
        .status("Rehearsing", &format!("for {gpu}, with no GPU"));
    let log = rehearsal.folder().join("log");
    let status = supervise_and_copy(
        command,
        [stderr, Box::new(File::create(&log).on("create", &log)?)],
    )?;

    if !rehearsal.has_stopped() && !status.success() {
        if matches!(status.signal(), Some(SIGINT | SIGTERM)) {
            return Err(Error::new(ErrorKind::Interrupted, "interrupted"));
        }
        let causes = File::open(&log)
            .and_then(crate::diagnose::explain::explain)
            .on("read", &log)?;
        causes
            .iter()
            .for_each(|cause| context.report.finding(cause));
        return Err(Error::refused(format!(
            "the rehearsal failed: the command {} before any launch",
            describe(status)
        )));
    }
    let made = rehearsal.verify().map_err(|fault| {
        Error::refused(format!("the rehearsal failed: {fault}"))
            .hint("give the command with the options that make it use the GPU, and do not name an architecture in it")
    })?;
    let ending = if rehearsal.has_stopped() {
        "stopped before the first launch"
    } else {
        "launched nothing"
    };
    context.report.status(
        "Rehearsed",
        &format!("it made {made} for {gpu}, and {ending}"),
    );
    Ok(())
}
