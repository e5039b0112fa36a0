//! Explains why a job ended before all of its processes had reported.

use std::path::PathBuf;
use std::process::ExitStatus;

use super::interface::Scheduler;
use crate::base::process::describe;
use crate::base::text::{quoted, tail};
use crate::base::{Error, ErrorKind};
use crate::model::manifest::LauncherKind;

/// The exit code, as in a shell, for a program that exists but cannot be started.
const CANNOT_EXECUTE: i32 = 126;

/// How many lines of the scheduler's output an error shows.
const QUOTED_LINES: usize = 8;

/// How `srun` or `flux run` ended.
pub struct SchedulerExit {
    pub(super) kind: LauncherKind,
    pub(super) scheduler: &'static dyn Scheduler,
    pub(super) status: ExitStatus,
    pub(super) printed: String,
    pub(super) log_path: PathBuf,
}

enum EarlyEnd {
    TimeLimit,
    Cancelled,
    /// The tests had started, and the scheduler gives no known reason.
    Unexplained,
    /// The node could not start envbuild, or envbuild could not read its task there.
    CannotStart,
    Rejected,
}

impl SchedulerExit {
    /// The error for a job that did not finish. `unfinished_hosts` had started their tests.
    pub fn to_error(&self, has_started: bool, unfinished_hosts: &[&str]) -> Error {
        let on_hosts = if unfinished_hosts.is_empty() {
            String::new()
        } else {
            format!(" on {}", quoted(unfinished_hosts, "and"))
        };
        let incomplete =
            |what: &str| Error::new(ErrorKind::Incomplete, format!("the job {what}{on_hosts}"));

        let mut error = match self.classify(has_started) {
            EarlyEnd::TimeLimit => incomplete("reached its time limit")
                .hint("raise `time` in `[launcher]`, or pass `--time`"),
            EarlyEnd::Cancelled => incomplete("was cancelled").hint("run `envbuild smoke` again"),
            EarlyEnd::Unexplained => {
                incomplete("ended early").hint("check that node, and run `envbuild smoke` again")
            }
            EarlyEnd::CannotStart => Error::outside("the job could not start its tests")
                .hint("keep envbuild and the image on a file system that the compute nodes share"),
            EarlyEnd::Rejected => Error::outside(format!("{} refused the job", self.kind))
                .hint("check `[launcher]`; `--dry-run` prints the command"),
        };

        let mut evidence = tail(&self.printed, QUOTED_LINES);
        if evidence.is_empty() {
            evidence = format!("`{}` {}", self.scheduler.program(), describe(self.status));
        }
        error.message += &format!(":\n{evidence}\nlog: {}", self.log_path.display());
        error
    }

    fn classify(&self, has_started: bool) -> EarlyEnd {
        let printed = self.printed.to_lowercase();
        let mentions = |patterns: &[&str]| patterns.iter().any(|text| printed.contains(text));
        let patterns = self.scheduler.output_patterns();
        let exited_with = |code| self.status.code() == Some(code);

        // The time limit is looked for first, because Slurm's message for it says "cancelled" too.
        if has_started && mentions(patterns.time_limit) {
            EarlyEnd::TimeLimit
        } else if mentions(patterns.cancelled) {
            EarlyEnd::Cancelled
        } else if has_started {
            EarlyEnd::Unexplained
        } else if mentions(&["execve", "no such file"])
            || exited_with(ErrorKind::Outside as i32)
            || exited_with(CANNOT_EXECUTE)
        {
            EarlyEnd::CannotStart
        } else {
            EarlyEnd::Rejected
        }
    }
}
