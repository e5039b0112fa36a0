//! Starts `srun` or `flux run`, follows its output, and cancels its job if envbuild stops early.
//!
//! No timeout applies here, because the wait in the queue says nothing about the image.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::exit::SchedulerExit;
use super::interface::{JobRequest, Scheduler};
use crate::base::process::{cannot_start, interrupted};
use crate::base::{IoContext, Result};
use crate::model::manifest::LauncherKind;
use crate::model::report::Reporter;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long the scheduler gets to confirm that a job is cancelled.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(40);

/// A job that has been submitted. Dropping this cancels the job, unless it has ended.
pub struct Submission<'a> {
    kind: LauncherKind,
    scheduler: &'static dyn Scheduler,
    child: Child,
    log_path: PathBuf,
    log_reader: File,
    /// All that has been read from the log so far.
    printed: Vec<u8>,
    report: &'a dyn Reporter,
}

impl<'a> Submission<'a> {
    /// Submits a job whose tasks run `line`. The scheduler's output goes to `log_path`.
    pub fn start(
        job: &JobRequest,
        line: &[OsString],
        log_path: &Path,
        report: &'a dyn Reporter,
    ) -> Result<Self> {
        let words = job.command(line);
        tracing::debug!("{}", words.join(" ".as_ref()).to_string_lossy());
        let log = File::create(log_path).on("create", log_path)?;

        // It gets a process group of its own, so that Ctrl-C reaches it only through `drop`.
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(log.try_clone().on("write", log_path)?)
            .stderr(log);

        // This also installs the signal handlers, without which Ctrl-C would leave the job running.
        interrupted()?;
        let child = command
            .spawn()
            .map_err(|cause| cannot_start(&command, cause))?;
        Ok(Self {
            kind: job.launcher.kind,
            scheduler: job.scheduler,
            child,
            log_path: log_path.to_owned(),
            log_reader: File::open(log_path).on("read", log_path)?,
            printed: Vec::new(),
            report,
        })
    }

    /// Waits a moment, and returns how the scheduler's command ended, if it has.
    pub fn poll(&mut self) -> Result<Option<SchedulerExit>> {
        std::thread::sleep(POLL_INTERVAL);
        if let Err(mut error) = interrupted() {
            error.message = "interrupted; the job is cancelled".to_owned();
            return Err(error);
        }

        let program = self.scheduler.program();
        let status = self.child.try_wait().on("wait for", program)?;
        self.read_new_output()?;
        Ok(status.map(|status| SchedulerExit {
            kind: self.kind,
            scheduler: self.scheduler,
            status,
            printed: String::from_utf8_lossy(&self.printed).into_owned(),
            log_path: self.log_path.clone(),
        }))
    }

    /// Shows the user what the scheduler says about the queue, and logs the rest.
    fn read_new_output(&mut self) -> Result<()> {
        let already_read = self.printed.len();
        self.log_reader
            .read_to_end(&mut self.printed)
            .on("read", &self.log_path)?;

        let queued = self.scheduler.output_patterns().queued;
        for line in String::from_utf8_lossy(&self.printed[already_read..]).lines() {
            if queued.iter().any(|pattern| line.contains(pattern)) {
                self.report.status("Queued", line);
            } else {
                tracing::debug!("{line}");
            }
        }
        Ok(())
    }
}

impl Drop for Submission<'_> {
    fn drop(&mut self) {
        // Both schedulers cancel a job on a second interrupt that closely follows the first.
        let start = Instant::now();
        let mut interrupts = 0;
        while matches!(self.child.try_wait(), Ok(None)) && start.elapsed() < CANCEL_TIMEOUT {
            if interrupts < 2 {
                kill_process(Pid::from_child(&self.child), Signal::INT).ok();
                interrupts += 1;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
