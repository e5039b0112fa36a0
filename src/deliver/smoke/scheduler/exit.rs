//! Explains why a job ended before all of its processes had reported.

use std::path::PathBuf;
use std::process::ExitStatus;

use super::cancellation::Cancellation;
use super::interface::{EndCause, JobState, Scheduler};
use crate::base::process::describe;
use crate::base::text::{quoted, tail};
use crate::base::{Error, ErrorKind};
use crate::model::manifest::LauncherKind;

/// The exit codes, as in a shell, for a program that cannot be started and one that is not found.
const CANNOT_EXECUTE: i32 = 126;
const NOT_FOUND: i32 = 127;

/// How a scheduler passes on the kernel's refusal of a program for another processor.
const WRONG_PROCESSOR: &str = "Exec format error";

/// How many lines of the scheduler's output an error shows.
const QUOTED_LINES: usize = 8;

/// How `srun` or `flux run` ended.
pub struct SchedulerExit {
    pub(super) kind: LauncherKind,
    pub(super) scheduler: &'static dyn Scheduler,
    pub(super) status: ExitStatus,
    pub(super) job: JobState,
    /// What the program printed, without its reports of normal progress.
    pub(super) printed: String,
    pub(super) log_path: PathBuf,
    /// Set if the program ended before its job did.
    pub(super) cancellation: Option<Cancellation>,
}

impl SchedulerExit {
    pub fn has_reached_time_limit(&self) -> bool {
        self.job.cause == Some(EndCause::TimeLimit)
    }

    /// Whether the scheduler has ended the job, or lost it.
    pub fn was_cut_off(&self) -> bool {
        self.job.cause.is_some() || self.cancellation.is_some()
    }

    /// The error for a job that did not finish. `unfinished_hosts` had started their tests.
    pub fn to_error(&self, has_started: bool, unfinished_hosts: &[&str]) -> Error {
        let on_hosts = if unfinished_hosts.is_empty() {
            String::new()
        } else {
            format!(" on {}", quoted(unfinished_hosts, "and"))
        };
        let incomplete =
            |what: &str| Error::new(ErrorKind::Incomplete, format!("the job {what}{on_hosts}"));

        let run_again = "run the command again";
        let check_node = "check that node, and run the command again";
        let refused = || Error::outside(format!("{} refused the job", self.kind));

        let cause = self.job.cause.or_else(|| self.guess_cause(has_started));
        let mut error = match (&self.cancellation, cause) {
            (Some(cancellation), _) => {
                let program = self.scheduler.program();
                let message = format!("`{program}` ended before its job did");
                cancellation.add_to(Error::new(ErrorKind::Incomplete, message).hint(run_again))
            }
            (_, Some(EndCause::TimeLimit)) => incomplete("reached its time limit")
                .hint("raise `time` in `[launcher]`, or pass `--time`"),
            (_, Some(EndCause::Cancelled)) => incomplete("was cancelled").hint(run_again),
            (_, Some(EndCause::NodeLost)) => {
                Error::new(ErrorKind::Incomplete, "the job lost a node").hint(run_again)
            }
            (_, Some(EndCause::TaskKilled)) => {
                Error::new(ErrorKind::Incomplete, "a task of the job was killed")
                    .hint("check that its node has enough memory, and run the command again")
            }
            (_, Some(EndCause::CannotStart)) if self.printed.contains(WRONG_PROCESSOR) => {
                Error::outside("the job's nodes have another processor than the tests need")
                    .hint("choose other nodes, with `queue` in `[launcher]` or with `--queue`")
            }
            (_, Some(EndCause::CannotStart)) => Error::outside("the job could not start its tests")
                .hint("keep envbuild and the image on a file system that the compute nodes share"),
            (_, Some(EndCause::TooLarge)) => {
                refused().hint("ask for less, with `--nodes` or `--gpus`")
            }
            _ if has_started || self.job.has_run => incomplete("ended early").hint(check_node),
            _ => refused().hint("check `[launcher]`; `-v` prints the command"),
        };

        let mut evidence = tail(&self.printed, QUOTED_LINES);
        if evidence.is_empty() {
            evidence = format!("`{}` {}", self.scheduler.program(), describe(self.status));
        }
        error.message += &format!(":\n{evidence}\nlog: {}", self.log_path.display());
        error
    }

    /// Recognises a node that could not start envbuild, or on which envbuild could not read its
    /// task, where the scheduler has no word for that.
    fn guess_cause(&self, has_started: bool) -> Option<EndCause> {
        let exited_with = |code| self.status.code() == Some(code);
        let cannot_start = self.printed.contains("execve")
            || exited_with(ErrorKind::Outside as i32)
            || exited_with(CANNOT_EXECUTE)
            || exited_with(NOT_FOUND);
        (cannot_start && !has_started).then_some(EndCause::CannotStart)
    }
}
