//! Runs a user's command in an image as `envbuild run` does, here or as a job, and keeps its
//! output.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::jobs::envbuild_for_nodes;
use super::scheduler::{self, JobRequest, Submission};
use crate::base::fs::read_optional;
use crate::base::process::watch;
use crate::base::{Error, ErrorKind, Result};
use crate::context::Context;
use crate::deliver::mount::MountMethod;
use crate::model::manifest::Launcher;
use crate::model::report::Unit;
use crate::model::target::Arch;

/// The exit code goes into a file, since a scheduler has codes of its own.
const SCRIPT: &str = r#"status=$1 log=$2; shift 2; "$@" >"$log" 2>&1; echo $? >"$status""#;

pub struct UserCommand<'a> {
    pub argv: &'a [OsString],
    pub launcher: &'a Launcher,
    /// How many GPUs its job asks for.
    pub gpus: u32,
    pub mount: MountMethod,
}

impl UserCommand<'_> {
    /// Returns the exit code, as a shell gives it, or `None` if the command was still running at
    /// its job's time limit. The compute nodes must be able to reach `log`.
    pub fn run(
        &self,
        context: &Context,
        image: &Path,
        arch: Arch,
        log: &Path,
    ) -> Result<Option<u8>> {
        let status = log.with_extension("status");
        std::fs::remove_file(&status).ok();
        let mut line = Vec::from(["/bin/sh", "-c", SCRIPT, "sh"].map(OsString::from));
        line.extend([&status, log, &envbuild_for_nodes(arch)?].map(OsString::from));
        line.extend(["-q", "run", "--mount", &self.mount.to_string()].map(OsString::from));
        line.extend([image.into(), "--".into()]);
        line.extend_from_slice(self.argv);
        let exit_code = || -> Result<Option<u8>> {
            Ok(read_optional(&status)?.and_then(|text| text.trim().parse().ok()))
        };

        let Some(scheduler) = scheduler::of(self.launcher.kind) else {
            watch(Command::new(&line[0]).args(&line[1..]), Duration::MAX)?;
            let killed = || Error::new(ErrorKind::Incomplete, "the command's shell was killed");
            return exit_code()?.map(Some).ok_or_else(killed);
        };
        let job = JobRequest {
            scheduler,
            launcher: self.launcher,
            nodes: 1,
            tasks: 1,
            gpus_per_task: self.gpus,
            mpi: None,
            is_gpu_aware: false,
        };
        let report = &*context.report;
        let scheduler_log = log.with_extension("scheduler.log");
        let mut submission = Submission::start(&job, &line, &scheduler_log, report)?;
        let _spinner = report.bar("waiting for the job", Unit::Items, 0);
        loop {
            if let Some(exit) = submission.poll()? {
                if exit.has_reached_time_limit() && log.exists() {
                    return Ok(None);
                }
                // A job that is cut off may end the command, and that is no failure of its own.
                let code = exit_code()?.filter(|_| !exit.was_cut_off());
                return code
                    .map(Some)
                    .ok_or_else(|| exit.to_error(log.exists(), &[]));
            }
        }
    }
}
