//! Tests a finished image, here or through a scheduler: read-only, at a fresh path, each test in a child process.

mod child;
mod emulator;
mod integrity;
pub mod jobs;
pub mod junit;
mod node;
mod obstacles;
pub mod pages;
mod plan;
mod runner;
pub mod scheduler;

use std::ffi::OsString;
use std::time::Instant;

pub use emulator::Emulation;
pub use node::Task;

use crate::base::Result;
use crate::context::Context;
use crate::model::image::ImageInfo;
use crate::model::manifest::Launcher;
use crate::model::receipt::{Outcome, Status, TestResult};
use plan::{INTEGRITY, Test};
use scheduler::{Job, Scheduler};

/// One smoke test of one image.
pub struct Session<'a> {
    pub info: &'a ImageInfo,
    pub launcher: &'a Launcher,
    /// With no tests in it yet.
    pub task: Task,
}

impl Session<'_> {
    /// One job runs a process on each node. Each test with several ranks is a job of its own, since an MPI can start
    /// only once in a job. The tests that are `done` are left out.
    fn jobs(&self, scheduler: &'static dyn Scheduler, done: &[TestResult]) -> Vec<(Task, Job<'_>)> {
        let Self {
            info,
            launcher,
            task,
        } = self;
        let mut tests = plan::plan(info, task.nodes);
        tests.retain(|test| !done.iter().any(|result| result.name == test.name));
        let (with_ranks, rest): (Vec<_>, Vec<_>) = tests
            .iter()
            .partition(|test| test.ranks > 1 && !(test.needs_gpu && task.no_device));
        let gpus = match task.no_device || task.emulation.is_some() {
            true => 0,
            false => launcher
                .gpus
                .unwrap_or(tests.iter().any(|test| test.needs_gpu).into()),
        };
        let names = rest.iter().map(|test| test.name.clone()).collect();
        let mut jobs = vec![(
            Task {
                tests: names,
                ..task.clone()
            },
            Job {
                scheduler,
                launcher,
                nodes: task.nodes,
                tasks: task.nodes,
                gpus,
                mpi: None,
                is_gpu_aware: false,
            },
        )];
        jobs.extend(with_ranks.into_iter().map(|test| {
            // A GPU-aware MPI looks for a GPU as it starts.
            let is_gpu_aware = info.mpi.as_ref().is_some_and(|mpi| mpi.gpu_aware);
            let wants_gpu = test.needs_gpu || is_gpu_aware;
            let (nodes, mpi) = (
                task.nodes.min(test.ranks),
                info.mpi.as_ref().map(|mpi| mpi.name),
            );
            let job = Job {
                scheduler,
                launcher,
                nodes,
                tasks: test.ranks,
                gpus: gpus.min(wants_gpu.into()),
                mpi,
                is_gpu_aware,
            };
            (
                Task {
                    tests: vec![test.name.clone()],
                    is_rank: true,
                    ..task.clone()
                },
                job,
            )
        }));
        jobs
    }

    /// What would be submitted.
    pub fn commands(&self) -> Result<Vec<Vec<OsString>>> {
        let jobs = scheduler::of(self.launcher.kind)
            .map_or_else(Vec::new, |scheduler| self.jobs(scheduler, &[]));
        jobs.iter()
            .map(|(task, job)| Ok(job.command(&jobs::line(task)?)))
            .collect()
    }

    /// The results of the rehearsals that can run on this machine. They need no GPU, so no wait in the queue.
    fn rehearse(&self, context: &Context, tests: &[Test]) -> Result<Vec<TestResult>> {
        let names: Vec<_> = tests
            .iter()
            .filter(|test| test.is_rehearsal())
            .map(|test| test.name.clone())
            .collect();
        let mut results = Vec::new();
        if !names.is_empty() {
            let task = Task {
                tests: names,
                is_before_queue: true,
                ..self.task.clone()
            };
            node::run(context, &task, "local", true, &mut |result| {
                results
                    .extend(Some(result).filter(|result| result.outcome.status != Status::NotRun));
                Ok(())
            })?;
        }
        Ok(results)
    }

    /// Adds each result to `results` as it comes, so that they outlast an error. `is_whole` is of the image's seal.
    pub fn run(
        &self,
        context: &Context,
        is_whole: bool,
        results: &mut Vec<TestResult>,
    ) -> Result<()> {
        let tests = plan::plan(self.info, self.task.nodes);
        let scheduler = scheduler::of(self.launcher.kind);
        let tell = |results: &mut Vec<_>, result| {
            context.report.test(&result, scheduler.is_some());
            results.push(result);
            Ok(())
        };
        let unrun = |test: &Test, status, reason| {
            node::result_of(test, Outcome::because(status, reason), Instant::now())
        };
        if !is_whole {
            tell(
                results,
                unrun(
                    &tests[0],
                    Status::Failed,
                    "the image's bytes do not match its seal",
                ),
            )?;
            return tests[1..].iter().try_for_each(|test| {
                tell(results, unrun(test, Status::NotRun, node::AFTER_INTEGRITY))
            });
        }
        let Some(scheduler) = scheduler else {
            let task = Task {
                tests: tests.iter().map(|test| test.name.clone()).collect(),
                ..self.task.clone()
            };
            return node::run(context, &task, "local", true, &mut |result| {
                tell(results, result)
            });
        };
        for result in self.rehearse(context, &tests)? {
            tell(results, result)?;
        }
        if results
            .iter()
            .any(|result| result.outcome.status == Status::Failed)
        {
            context
                .report
                .warn("a rehearsal failed on this machine, so no job is submitted");
            return Ok(());
        }
        for (task, job) in self.jobs(scheduler, results) {
            let is_damaged = results
                .iter()
                .any(|told| told.name == INTEGRITY && told.outcome.status == Status::Failed);
            match tests
                .iter()
                .find(|test| is_damaged && task.tests.contains(&test.name))
            {
                Some(test) => tell(results, unrun(test, Status::NotRun, node::AFTER_INTEGRITY))?,
                None => jobs::run(context, &task, &job, &mut |result| tell(results, result))?,
            }
        }
        results.sort_by_key(|result| tests.iter().position(|test| test.name == result.name));
        Ok(())
    }
}
