//! Runs a task as a scheduler's job.
//!
//! The two sides communicate through the job's directory, on a shared file system. [`run`] writes
//! the task there and submits the job. Each of the job's processes runs [`serve`], which keeps a
//! progress file up to date, and [`run`] polls those files until the job ends.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use signal_hook::consts::SIGTERM;

use super::runner;
use super::scheduler::{JobRequest, SchedulerExit, Submission};
use super::task::Task;
use crate::base::process::{current_exe, host_name, interrupted, signal_name};
use crate::base::temp::write_json;
use crate::base::text::count;
use crate::base::{Error, ErrorKind, IoContext, Result};
use crate::context::Context;
use crate::model::receipt::{Status, TestOutcome, TestResult};
use crate::model::report::Unit;

/// The hidden command that runs [`serve`].
pub const COMMAND: &str = "smoke-node";

const TASK_FILE: &str = "task.json";
const PROGRESS_EXTENSION: &str = "progress";

/// How long a process waits, after a test has failed, for a signal that would explain the failure.
const SIGNAL_DELAY: Duration = Duration::from_secs(2);

/// What one of the job's processes has done so far.
#[derive(Serialize, Deserialize)]
struct TaskProgress {
    host: String,
    results: Vec<TestResult>,
    is_done: bool,
}

/// The latest progress of each process that has started, by the path of its file.
type JobProgress = BTreeMap<PathBuf, TaskProgress>;

fn job_dir(task: &Task) -> PathBuf {
    if task.is_rank {
        task.dir.join(task.tests[0].replace(':', "-"))
    } else {
        task.dir.join("nodes")
    }
}

/// The command line that each of the job's processes runs.
pub fn node_command(task: &Task) -> Result<Vec<OsString>> {
    let envbuild = current_exe()?;
    Ok(vec![envbuild.into(), COMMAND.into(), job_dir(task).into()])
}

/// The job's side: runs the task that is in `dir`, and writes its results there.
pub fn serve(context: &Context, dir: &Path) -> Result<()> {
    let task_file = dir.join(TASK_FILE);
    let task = read_task(&task_file)
        .on("read", &task_file)
        .map_err(|error| {
            error.hint("keep the image on a file system that the compute nodes share")
        })?;

    // Slurm's name for a node may differ from the host name, and is the one that its commands take.
    let host = std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| host_name());
    let label = format!("{host}.{}", std::process::id());
    let progress_file = dir.join(format!("{label}.{PROGRESS_EXTENSION}"));
    let mut progress = TaskProgress {
        host: host.clone(),
        results: Vec::new(),
        is_done: false,
    };
    write_json(&progress_file, &progress)?;

    runner::run_in_job(context, &task, &label, &mut |mut result| {
        stop_if_job_is_ending(&task, &result.outcome)?;
        result.host = host.clone();
        progress.results.push(result);
        write_json(&progress_file, &progress)
    })?;
    progress.is_done = true;
    write_json(&progress_file, &progress)?;

    // This error has the scheduler end the other ranks, which would otherwise wait for this one.
    if task.is_rank
        && let Some(result) = progress.results.iter().find(|result| !has_passed(result))
    {
        let name = &result.name;
        return Err(Error::refused(format!("`{name}` did not pass on {host}")));
    }
    Ok(())
}

fn read_task(path: &Path) -> io::Result<Task> {
    let json = std::fs::read(path)?;
    Ok(serde_json::from_slice(&json)?)
}

/// Keeps a test that the scheduler has killed from being recorded as a failure of the image.
///
/// A scheduler that ends a job signals its processes one by one, so a test may die before this
/// process gets its own signal. A rank only waits for that if its test got SIGTERM: any other
/// failure has the scheduler kill the job, and must be recorded before then.
fn stop_if_job_is_ending(task: &Task, outcome: &TestOutcome) -> Result<()> {
    let was_terminated = outcome.signal == Some(signal_name(SIGTERM));
    if outcome.status == Status::Failed && (!task.is_rank || was_terminated) {
        std::thread::sleep(SIGNAL_DELAY);
        interrupted()?;
    }
    Ok(())
}

/// The submitting side: runs the job, and calls `on_result` with each result as it arrives.
///
/// The ranks of a test give one result between them. A job that ends early is an error, unless a
/// rank that did not pass has ended it.
pub fn run(
    context: &Context,
    task: &Task,
    job: &JobRequest,
    on_result: &mut dyn FnMut(TestResult),
) -> Result<()> {
    let dir = job_dir(task);
    write_json(&dir.join(TASK_FILE), task)?;

    let report = &*context.report;
    report.status("Submitting", &describe_job(task, job));
    let log = dir.join("scheduler.log");
    let mut submission = Submission::start(job, &node_command(task)?, &log, report)?;

    let mut queue_spinner = Some(report.bar("waiting in the queue", Unit::Items, 0));
    let mut processes = JobProgress::new();
    let exit = loop {
        // The files are read after the poll, so that the last round sees all that the job wrote.
        let exit = submission.poll()?;
        for (path, progress) in read_updates(&dir, &processes)? {
            if queue_spinner.take().is_some() {
                report.status("Running", &format!("on {}", progress.host));
            }
            if !task.is_rank {
                let seen = processes.get(&path).map_or(0, |old| old.results.len());
                for result in progress.results.iter().skip(seen) {
                    on_result(result.clone());
                }
            }
            processes.insert(path, progress);
        }
        if let Some(exit) = exit {
            break exit;
        }
    };

    let results: Vec<_> = processes.values().flat_map(|one| &one.results).collect();
    let was_ended_by_rank = task.is_rank && results.iter().any(|result| !has_passed(result));
    if !was_ended_by_rank {
        check_all_finished(job, &processes, &exit)?;
    }
    if task.is_rank
        && let Some(result) = combine_ranks(&results)
    {
        on_result(result);
    }
    Ok(())
}

fn describe_job(task: &Task, job: &JobRequest) -> String {
    let scheduler = job.launcher.kind;
    if task.is_rank {
        let ranks = count(job.tasks as usize, "rank");
        format!("`{}` on {ranks} to {scheduler}", task.tests[0])
    } else {
        let nodes = count(job.nodes as usize, "node");
        format!("the tests for {nodes} to {scheduler}")
    }
}

/// Reads the progress files of the processes that are not `known` to be done.
fn read_updates(dir: &Path, known: &JobProgress) -> Result<Vec<(PathBuf, TaskProgress)>> {
    let mut updates = Vec::new();
    for entry in dir.read_dir().on("read", dir)?.flatten() {
        let path = entry.path();
        let is_progress_file = path.extension() == Some(PROGRESS_EXTENSION.as_ref());
        let is_done = known.get(&path).is_some_and(|progress| progress.is_done);
        if is_progress_file
            && !is_done
            && let Ok(json) = std::fs::read(&path)
            && let Ok(progress) = serde_json::from_slice(&json)
        {
            updates.push((path, progress));
        }
    }
    Ok(updates)
}

fn check_all_finished(
    job: &JobRequest,
    processes: &JobProgress,
    exit: &SchedulerExit,
) -> Result<()> {
    let unfinished = processes.values().filter(|progress| !progress.is_done);
    let unfinished_hosts: Vec<_> = unfinished.map(|progress| progress.host.as_str()).collect();
    let done = processes.len() - unfinished_hosts.len();
    if done >= job.tasks as usize {
        return Ok(());
    }

    let has_started = !processes.is_empty();
    let mut error = exit.to_error(has_started, &unfinished_hosts);
    if error.kind == ErrorKind::Incomplete {
        error = error.context(format!("{done} of {} reported", job.tasks));
    }
    Err(error)
}

/// One result for all the ranks of a test, with the output of each.
fn combine_ranks(results: &[&TestResult]) -> Option<TestResult> {
    // If one rank could not run, it aborted the others, so their failures say nothing.
    let decisive = results
        .iter()
        .min_by_key(|result| match result.outcome.status {
            Status::NotRun => 0,
            Status::Failed => 1,
            Status::Passed => 2,
        })?;

    let outputs: Vec<_> = results.iter().map(|rank| &*rank.outcome.output).collect();
    let mut combined = TestResult::clone(decisive);
    combined.outcome.output = outputs.join("\n").trim().to_owned();
    Some(combined)
}

fn has_passed(result: &TestResult) -> bool {
    result.outcome.status == Status::Passed
}
