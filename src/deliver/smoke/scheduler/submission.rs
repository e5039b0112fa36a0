//! A running `srun` or `flux run`. No time limit applies here: the wait in the queue is not the tests' doing.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::interface::{Job, Scheduler};
use crate::base::process::{cannot_start, describe, interrupted};
use crate::base::text::{quoted, tail};
use crate::base::{Error, ErrorKind, IoContext, Result};
use crate::model::manifest::LauncherKind;
use crate::model::report::Reporter;

/// The exit code, as in a shell, of a program that is there and cannot be started.
const CANNOT_EXECUTE: i32 = 126;

const POLL: Duration = Duration::from_millis(200);
/// How long the scheduler gets to confirm that a job is cancelled.
const CANCELLING: Duration = Duration::from_secs(40);

pub struct Submission<'a> {
    kind: LauncherKind,
    scheduler: &'static dyn Scheduler,
    child: Child,
    log: (PathBuf, File),
    printed: Vec<u8>,
    report: &'a dyn Reporter,
}

/// How the scheduler's command ended.
pub struct Ending {
    kind: LauncherKind,
    scheduler: &'static dyn Scheduler,
    status: ExitStatus,
    printed: String,
    log: PathBuf,
}

impl<'a> Submission<'a> {
    pub fn start(
        job: &Job,
        line: &[OsString],
        log: &Path,
        report: &'a dyn Reporter,
    ) -> Result<Self> {
        let words = job.command(line);
        tracing::debug!("{}", words.join(" ".as_ref()).to_string_lossy());
        let file = File::create(log).on("create", log)?;
        let mut command = Command::new(&words[0]);
        // In a group of its own, so that Ctrl-C reaches it only through `cancel`.
        command
            .args(&words[1..])
            .stdin(Stdio::null())
            .process_group(0);
        command
            .stdout(file.try_clone().on("write", log)?)
            .stderr(file);
        interrupted()?;
        let child = command
            .spawn()
            .map_err(|cause| cannot_start(&command, &cause))?;
        Ok(Self {
            kind: job.launcher.kind,
            scheduler: job.scheduler,
            child,
            log: (log.to_owned(), File::open(log).on("read", log)?),
            printed: Vec::new(),
            report,
        })
    }

    /// Waits a moment, and passes on what the scheduler says of the queue.
    pub fn poll(&mut self) -> Result<Option<Ending>> {
        std::thread::sleep(POLL);
        interrupted().map_err(|error| Error {
            message: "interrupted; the job is cancelled".to_owned(),
            ..error
        })?;
        let status = self
            .child
            .try_wait()
            .on("wait for", self.scheduler.program())?;
        let known = self.printed.len();
        self.log
            .1
            .read_to_end(&mut self.printed)
            .on("read", &self.log.0)?;
        for line in String::from_utf8_lossy(&self.printed[known..]).lines() {
            match self
                .scheduler
                .phrases()
                .queued
                .iter()
                .any(|phrase| line.contains(phrase))
            {
                true => self.report.status("Queued", line),
                false => tracing::debug!("{}", line),
            }
        }
        let printed = || String::from_utf8_lossy(&self.printed).into_owned();
        Ok(status.map(|status| Ending {
            kind: self.kind,
            scheduler: self.scheduler,
            status,
            printed: printed(),
            log: self.log.0.clone(),
        }))
    }
}

/// Cancels a job that is still there. Both schedulers do that on a second interrupt that follows the first closely.
impl Drop for Submission<'_> {
    fn drop(&mut self) {
        let start = Instant::now();
        let mut interrupts = 0;
        while matches!(self.child.try_wait(), Ok(None)) && start.elapsed() < CANCELLING {
            if interrupts < 2 {
                kill_process(Pid::from_child(&self.child), Signal::INT).ok();
                interrupts += 1;
            }
            std::thread::sleep(POLL);
        }
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

impl Ending {
    /// Why the job gave no full report. `stuck` are the nodes that had started and not finished.
    pub fn explain(&self, has_started: bool, stuck: &[&str]) -> Error {
        let (kind, said) = (self.kind, self.printed.to_lowercase());
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
        let on = if stuck.is_empty() {
            String::new()
        } else {
            format!(" on {}", quoted(stuck, "and"))
        };
        let (class, what, hint) = if has_started && says(self.scheduler.phrases().time_limit) {
            (
                ErrorKind::Incomplete,
                format!("the job reached its time limit{on}"),
                "raise `time` in `[launcher]`, or pass `--time`",
            )
        } else if says(self.scheduler.phrases().cancelled) {
            (
                ErrorKind::Incomplete,
                format!("the job was cancelled{on}"),
                "run `envbuild smoke` again",
            )
        } else if has_started {
            (
                ErrorKind::Incomplete,
                format!("the job ended early{on}"),
                "check that node, and run `envbuild smoke` again",
            )
        } else if says(&["execve", "no such file"])
            || self.status.code() == Some(ErrorKind::Outside as i32)
            || self.status.code() == Some(CANNOT_EXECUTE)
        {
            // Either the node could not start envbuild, or envbuild could not read its task there.
            let hint = "keep envbuild and the image on a file system that the compute nodes share";
            (
                ErrorKind::Outside,
                "the job could not start its tests".to_owned(),
                hint,
            )
        } else {
            (
                ErrorKind::Outside,
                format!("{kind} refused the job"),
                "check `[launcher]`; `--dry-run` prints the command",
            )
        };
        let said = Some(tail(&self.printed, 8)).filter(|said| !said.is_empty());
        let said = said
            .unwrap_or_else(|| format!("`{}` {}", self.scheduler.program(), describe(self.status)));
        Error::new(
            class,
            format!("{what}:\n{said}\nlog: {}", self.log.display()),
        )
        .hint(hint)
    }
}
