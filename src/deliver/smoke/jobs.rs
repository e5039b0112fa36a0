//! Runs a task through the scheduler. Each process of the job writes its results to a file in the task's folder.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::node::{self, Task};
use crate::base::process::{current_exe, host_name, interrupted};
use crate::base::temp::write_json;
use crate::base::text::count;
use crate::base::{Error, ErrorKind, IoContext, Result};
use crate::context::Context;
use crate::deliver::smoke::scheduler::{Job, Submission};
use crate::model::receipt::{Status, TestResult};
use crate::model::report::Unit;

/// The hidden command that runs [`serve`].
pub const COMMAND: &str = "smoke-node";

const TASK: &str = "task.json";
const SIGNAL_DELAY: Duration = Duration::from_secs(2);

#[derive(Default, Serialize, Deserialize)]
struct Progress {
    host: String,
    results: Vec<TestResult>,
    is_done: bool,
}

fn job_folder(task: &Task) -> PathBuf {
    task.folder.join(if task.is_rank {
        task.tests[0].replace(':', "-")
    } else {
        "nodes".to_owned()
    })
}

/// What each process of the job runs.
pub fn line(task: &Task) -> Result<Vec<OsString>> {
    Ok(vec![
        current_exe()?.into(),
        COMMAND.into(),
        job_folder(task).into(),
    ])
}

/// The job's side.
pub fn serve(context: &Context, folder: &Path) -> Result<()> {
    let path = folder.join(TASK);
    let task: Task = std::fs::read(&path)
        .and_then(|json| Ok(serde_json::from_slice(&json)?))
        .on("read", &path)
        .map_err(|error| {
            error.hint("keep the image on a file system that the compute nodes share")
        })?;
    // Slurm's name for a node is the one that its commands take.
    let host = std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| host_name());
    let label = format!("{host}.{}", std::process::id());
    let own = folder.join(format!("{label}.progress"));
    let mut progress = Progress {
        host: host.clone(),
        ..Progress::default()
    };
    write_json(&own, &progress)?;
    node::run(context, &task, &label, false, &mut |result| {
        // A scheduler that ends a job signals its processes one by one, and a test may die before this one hears of it.
        // A rank cannot wait unless it was asked to end, since its own failure has the scheduler kill the job.
        let outcome = &result.outcome;
        if outcome.status == Status::Failed
            && (!task.is_rank || outcome.signal.as_deref() == Some("SIGTERM"))
        {
            std::thread::sleep(SIGNAL_DELAY);
            interrupted()?;
        }
        progress.results.push(TestResult {
            host: host.clone(),
            ..result
        });
        write_json(&own, &progress)
    })?;
    progress.is_done = true;
    write_json(&own, &progress)?;
    // The scheduler then ends the other ranks, which would wait for this one.
    match progress
        .results
        .iter()
        .find(|result| task.is_rank && result.outcome.status != Status::Passed)
    {
        Some(result) => Err(Error::refused(format!(
            "`{}` did not pass on {host}",
            result.name
        ))),
        None => Ok(()),
    }
}

/// Calls `tell` with each result as it comes. A job that ends early is an error, unless a rank ended it.
pub fn run(
    context: &Context,
    task: &Task,
    job: &Job,
    tell: &mut dyn FnMut(TestResult) -> Result<()>,
) -> Result<()> {
    let folder = job_folder(task);
    write_json(&folder.join(TASK), task)?;
    let report = &context.report;
    let what = if task.is_rank {
        format!(
            "`{}` on {}",
            task.tests[0],
            count(job.tasks as usize, "rank")
        )
    } else {
        format!("the tests for {}", count(job.nodes as usize, "node"))
    };
    report.status("Submitting", &format!("{what} to {}", job.launcher.kind));
    let mut submission =
        Submission::start(job, &line(task)?, &folder.join("scheduler.log"), &**report)?;
    let mut waiting = Some(report.bar("waiting in the queue", Unit::Items, 0));
    let mut processes = BTreeMap::<PathBuf, Progress>::new();
    let ending = loop {
        let ending = submission.poll()?;
        for path in folder
            .read_dir()
            .on("read", &folder)?
            .flatten()
            .map(|entry| entry.path())
        {
            let is_open = path.extension().is_some_and(|end| end == "progress")
                && !processes.get(&path).is_some_and(|old| old.is_done);
            let read = || serde_json::from_slice::<Progress>(&std::fs::read(&path).ok()?).ok();
            let Some(progress) = is_open.then(read).flatten() else {
                continue;
            };
            if waiting.take().is_some() {
                report.status("Running", &format!("on {}", progress.host));
            }
            let told = processes.get(&path).map_or(0, |old| old.results.len());
            progress
                .results
                .iter()
                .skip(told)
                .filter(|_| !task.is_rank)
                .try_for_each(|result| tell(result.clone()))?;
            processes.insert(path, progress);
        }
        if let Some(ending) = ending {
            break ending;
        }
    };

    let results = processes.values().flat_map(|progress| &progress.results);
    let is_ended_by_rank = task.is_rank
        && results
            .clone()
            .any(|result| result.outcome.status != Status::Passed);
    let done = processes
        .values()
        .filter(|progress| progress.is_done)
        .count();
    if done < job.tasks as usize && !is_ended_by_rank {
        let stuck: Vec<_> = processes
            .values()
            .filter(|progress| !progress.is_done)
            .map(|progress| progress.host.as_str())
            .collect();
        let error = ending.explain(!processes.is_empty(), &stuck);
        return Err(if error.kind == ErrorKind::Incomplete {
            error.context(format!("{done} of {} reported", job.tasks))
        } else {
            error
        });
    }
    if task.is_rank {
        // One rank speaks for all. If one could not run, the others failed for want of it.
        let rank = |result: &&TestResult| {
            [Status::NotRun, Status::Failed]
                .iter()
                .position(|bad| *bad == result.outcome.status)
        };
        if let Some(mut worst) = results
            .clone()
            .min_by_key(|result| rank(result).unwrap_or(usize::MAX))
            .cloned()
        {
            worst.outcome.output = results
                .map(|result| result.outcome.output.as_str())
                .collect::<Vec<_>>()
                .join("\n")
                .trim()
                .to_owned();
            tell(worst)?;
        }
    }
    Ok(())
}
