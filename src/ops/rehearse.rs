//! `run --rehearse`: takes a program through its GPU compile on a machine with no GPU.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;

use signal_hook::consts::{SIGINT, SIGTERM};

use super::Subject;
use super::run::warn_about_waiver;
use crate::base::process::{describe, supervise_and_copy};
use crate::base::{Error, ErrorKind, IoContext, Result};
use crate::context::Context;
use crate::context::host::processor;
use crate::deliver::rehearse::Rehearsal;
use crate::deliver::run::{Caller, RunOptions, enter};
use crate::diagnose::explain::explain;
use crate::model::gpu::GpuArch;
use crate::model::vendor::Vendor;

/// Runs `argv` up to its first kernel launch, for `gpu` or else the image's first AMD GPU.
///
/// The command's standard error passes through to `stderr`. A copy is kept, to explain a failure.
pub fn rehearse(
    context: &Context,
    subject: &Subject,
    options: RunOptions,
    gpu: Option<&GpuArch>,
    argv: &[OsString],
    stderr: Box<dyn Write + Send>,
) -> Result<()> {
    let report = &context.report;
    let info = subject.image.info()?;
    let gpu = gpu.or(info.target.amd_gpus().next());
    let Some(gpu) = gpu.filter(|gpu| gpu.vendor() == Vendor::Amd) else {
        return Err(Error::usage("a rehearsal needs an AMD GPU to compile for")
            .hint("name one, as in `--gpu gfx942`"));
    };

    if let Some(mismatch) = processor::mismatch(info.target.arch)? {
        let hint = format!("rehearse on an {} machine", info.target.arch);
        return Err(Error::usage(mismatch).hint(hint));
    }

    let rehearsal = Rehearsal::new(context, gpu)?;
    warn_about_waiver(context, &subject.image)?;
    let argv = rehearsal.wrap(argv);
    let (_entered, command) = enter(context, &subject.image, options, Caller::User, &argv)?;
    report.status("Rehearsing", &format!("for {gpu}, with no GPU"));
    let log = rehearsal.dir().join("log");
    let log_file = File::create(&log).on("create", &log)?;
    let status = supervise_and_copy(command, [stderr, Box::new(log_file)])?;

    // Once the rehearsal has stopped the program, its exit status says nothing about the compile.
    if !rehearsal.has_stopped() && !status.success() {
        if matches!(status.signal(), Some(SIGINT | SIGTERM)) {
            return Err(Error::new(ErrorKind::Interrupted, "interrupted"));
        }
        for cause in File::open(&log).and_then(explain).on("read", &log)? {
            report.finding(&cause);
        }
        let ending = describe(status);
        let message = format!("the rehearsal failed: the command {ending} before any launch");
        return Err(Error::refused(message));
    }

    let made = rehearsal.verify().map_err(|problem| {
        Error::refused(format!("the rehearsal failed: {problem}")).hint(
            "give the command with the options that make it use the GPU, and do not name an \
             architecture in it",
        )
    })?;
    let ending = if rehearsal.has_stopped() {
        "stopped before the first launch"
    } else {
        "launched nothing"
    };
    let summary = format!("it made {made} for {gpu}, and {ending}");
    report.status("Rehearsed", &summary);
    Ok(())
}
