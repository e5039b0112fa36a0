//! Runs a task as a scheduler's job.
//!
//! The two sides communicate through the job's directory, on a shared file system. [`run`] writes
//! the task there and submits the job. Each of the job's processes runs [`serve`], which keeps a
//! progress file up to date, and [`run`] polls those files until the job ends.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::plan::node_name;
use super::runner;
use super::scheduler::{JobRequest, SchedulerExit, Submission};
use super::task::Task;
use crate::base::process::stop_when_orphaned;
use crate::base::temp::write_json;
use crate::base::text::count;
use crate::base::{Error, ErrorKind, IoContext, Result};
use crate::context::Context;
use crate::context::host::processor;
use crate::model::receipt::{Status, TestResult};
use crate::model::report::Unit;
use crate::model::target::Arch;

/// The hidden command that runs [`serve`].
pub const COMMAND: &str = "smoke-node";

const TASK_FILE: &str = "task.json";
const PROGRESS_EXTENSION: &str = "progress";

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

/// The envbuild that a job starts on nodes with this processor.
pub fn envbuild_for_nodes(arch: Arch) -> Result<PathBuf> {
    let alternative = format!("run `envbuild smoke` on an {arch} machine");
    processor::envbuild_for(arch, "the job", &alternative)
}

/// The command line that each of the job's processes runs.
pub fn node_command(task: &Task) -> Result<Vec<OsString>> {
    let envbuild = envbuild_for_nodes(task.stack.target.arch)?;
    Ok(vec![envbuild.into(), COMMAND.into(), job_dir(task).into()])
}

/// The job's side: runs the task that is in `dir`, and writes its results there.
pub fn serve(context: &Context, dir: &Path) -> Result<()> {
    stop_when_orphaned();
    let task_file = dir.join(TASK_FILE);
    let task = read_task(&task_file)
        .on("read", &task_file)
        .map_err(|error| {
            error.hint("keep the image, or for a directory the cache, on a file system that the compute nodes share")
        })?;

    let host = node_name();
    let label = format!("{host}.{}", std::process::id());
    let progress_file = dir.join(format!("{label}.{PROGRESS_EXTENSION}"));
    let mut progress = TaskProgress {
        host: host.clone(),
        results: Vec::new(),
        is_done: false,
    };
    write_json(&progress_file, &progress)?;

    runner::run_in_job(context, &task, &label, &mut |result| {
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

/// The submitting side: runs the job, and calls `on_result` with each result as it arrives.
///
/// The ranks of a test give one result for each host. A job that ends early is an error, unless a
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
    if task.is_rank {
        // A rank that was killed for another's failure has no result, but its host took part.
        let hosts: BTreeSet<_> = processes.values().map(|one| &one.host).collect();
        let combined = combine_ranks(&results, hosts);
        for result in &combined {
            on_result(result.clone());
        }
        // The ranks have made entries of their own, in case this process did not live to see them.
        if let Some(image) = task.image() {
            for result in &combined {
                image.journal.settle(result)?;
            }
        }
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

/// The one outcome of a test with several ranks, for each of the `hosts`, with its ranks' output.
fn combine_ranks(results: &[&TestResult], hosts: BTreeSet<&String>) -> Vec<TestResult> {
    // If one rank could not run, it aborted the others, so their failures say nothing. A pass
    // counts as one on hardware only if every rank's does.
    let weight = |result: &&&TestResult| match (result.outcome.status, result.outcome.emulated) {
        (Status::NotRun, _) => 0,
        (Status::Failed, false) => 1,
        (Status::Failed, true) => 2,
        (Status::Passed, true) => 3,
        (Status::Passed, false) => 4,
    };
    let Some(decisive) = results.iter().min_by_key(weight) else {
        return Vec::new();
    };

    let on_host = |host: &String| {
        let ranks = results.iter().filter(|rank| rank.host == *host);
        let outputs: Vec<_> = ranks.map(|rank| &*rank.outcome.output).collect();
        let mut result = TestResult::clone(decisive);
        result.outcome.output = outputs.join("\n").trim().to_owned();
        if *host != decisive.host {
            result.host = host.clone();
            result.outcome.findings.clear();
            if let Some(reason) = &mut result.outcome.reason {
                *reason = format!("on {}: {reason}", decisive.host);
            }
        }
        result
    };
    hosts.into_iter().map(on_host).collect()
}

fn has_passed(result: &TestResult) -> bool {
    result.outcome.status == Status::Passed
}
