//! Submits jobs to Flux, through `flux run`.

use super::interface::{JOB_NAME, JobPosition, JobRequest, OutputPatterns, Scheduler, is_set};
use super::time_limit::seconds;

pub struct Flux;

impl Scheduler for Flux {
    fn program(&self) -> &'static str {
        "flux"
    }

    fn position(&self) -> JobPosition {
        // A task has `FLUX_URI` too, so `FLUX_JOB_ID` is checked first.
        if is_set("FLUX_JOB_ID") {
            JobPosition::Task
        } else if is_set("FLUX_URI") {
            JobPosition::Allocation
        } else {
            JobPosition::Outside
        }
    }

    fn arguments(&self, job: &JobRequest) -> Vec<String> {
        let mut words = vec![
            "run".to_owned(),
            format!("--nodes={}", job.nodes),
            format!("--ntasks={}", job.tasks),
        ];
        if job.gpus_per_task > 0 {
            words.push(format!("--gpus-per-task={}", job.gpus_per_task));
        }
        if self.position() == JobPosition::Outside {
            if let Some(queue) = &job.launcher.queue {
                words.push(format!("--queue={queue}"));
            }
            if let Some(account) = &job.launcher.account {
                words.push(format!("--setattr=bank={account}"));
            }
            if let Some(time) = &job.launcher.time {
                let with_unit = seconds(time).map(|seconds| format!("{seconds}s"));
                let limit = with_unit.as_ref().unwrap_or(time);
                words.push(format!("--time-limit={limit}"));
            }
        }
        words.push(format!("--job-name={JOB_NAME}"));

        // One node's end must not end the others' tests, but a failed rank must end the ranks that
        // wait for it.
        let on_failure = if job.mpi.is_some() {
            "exit-on-error"
        } else {
            "exit-timeout=none"
        };
        words.push(format!("--setopt={on_failure}"));
        words
    }

    fn output_patterns(&self) -> OutputPatterns {
        OutputPatterns {
            queued: &["waiting for resources"],
            time_limit: &["type=timeout", "allocation expired"],
            cancelled: &["type=cancel", "cancelled"],
        }
    }
}
