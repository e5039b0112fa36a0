//! One run of `envbuild smoke`: decides where each test runs, and gathers the results.

use std::ffi::OsString;
use std::time::Instant;

use super::plan::{PlannedTest, is_failed_integrity, plan};
use super::scheduler::{self, JobRequest, Scheduler};
use super::task::Task;
use super::{jobs, runner};
use crate::base::Result;
use crate::context::Context;
use crate::context::host::processor::is_native;
use crate::model::manifest::Launcher;
use crate::model::receipt::{Status, TestOutcome, TestResult};
use crate::model::{Code, Finding};

/// One run of the smoke tests on one image or directory.
pub struct Session<'a> {
    pub launcher: &'a Launcher,
    /// The template for each job's task. It has no tests.
    pub task: Task,
}

/// Records a failure, before anything else is done with it.
pub type OnFailure<'a> = &'a (dyn Fn(&TestResult) + Sync);

/// Shows each result to the user as it arrives, and keeps it.
struct ResultLog<'a> {
    context: &'a Context,
    uses_scheduler: bool,
    on_failure: OnFailure<'a>,
    results: &'a mut Vec<TestResult>,
}

impl ResultLog<'_> {
    fn add(&mut self, mut result: TestResult) {
        if !result.has_failed() {
            // Every test that imports a package repeats what that prints. A leak is about its test.
            let is_new =
                |finding: &Finding| finding.code == Code::HostLeak || !self.has_shown(finding);
            result.outcome.findings.retain(is_new);
        }
        if result.has_failed() {
            (self.on_failure)(&result);
        }
        self.context.report.test(&result, self.uses_scheduler);
        self.results.push(result);
    }

    fn has_shown(&self, finding: &Finding) -> bool {
        let mut shown = self
            .results
            .iter()
            .flat_map(|result| &result.outcome.findings);
        shown.any(|old| {
            (old.code, &old.subjects, &old.hint) == (finding.code, &finding.subjects, &finding.hint)
        })
    }
}

impl Session<'_> {
    /// The scheduler's commands, for `--dry-run`.
    pub fn commands(&self) -> Result<Vec<Vec<OsString>>> {
        let Some(scheduler) = scheduler::of(self.launcher.kind) else {
            return Ok(Vec::new());
        };
        let mut commands = Vec::new();
        for (task, job) in self.jobs(scheduler, &[]) {
            commands.push(job.command(&jobs::node_command(&task)?));
        }
        Ok(commands)
    }

    /// The names of all the tests that the image may need, in order.
    pub fn test_names(&self) -> Vec<String> {
        let tests = plan(&self.task.stack, self.task.nodes);
        tests.into_iter().map(|test| test.name).collect()
    }

    /// Runs the tests. Each result is added to `results` at once, so that it survives an error.
    pub fn run(
        &self,
        context: &Context,
        seal_matches: bool,
        results: &mut Vec<TestResult>,
        on_failure: OnFailure,
    ) -> Result<()> {
        let tests = self.task.plan();
        let scheduler = scheduler::of(self.launcher.kind);
        let mut log = ResultLog {
            context,
            uses_scheduler: scheduler.is_some(),
            on_failure,
            results,
        };

        if !seal_matches {
            let reason = "the image's bytes do not match its seal";
            let outcome = TestOutcome::because(Status::Failed, reason);
            log.add(PlannedTest::integrity().result(outcome, Instant::now()));
            for test in tests.iter().filter(|test| !test.is_integrity()) {
                log.add(test.result(runner::skipped_after_integrity(), Instant::now()));
            }
            return Ok(());
        }

        match scheduler {
            Some(scheduler) => self.run_through(context, scheduler, &tests, &mut log),
            None => runner::run_here(context, &self.task.with_tests(&tests), |result| {
                log.add(result);
            }),
        }
    }

    fn run_through(
        &self,
        context: &Context,
        scheduler: &'static dyn Scheduler,
        tests: &[PlannedTest],
        log: &mut ResultLog,
    ) -> Result<()> {
        self.compile_here(context, tests, log)?;
        if log.results.iter().any(TestResult::has_failed) {
            let warning = "a compile failed on this machine, so no job is submitted";
            context.report.warn(warning);
            return Ok(());
        }

        for (task, job) in self.jobs(scheduler, log.results) {
            // The first job has the integrity test, and each later one has a single test.
            if log.results.iter().any(is_failed_integrity)
                && let Some(test) = tests.iter().find(|test| task.tests.contains(&test.name))
            {
                log.add(test.result(runner::skipped_after_integrity(), Instant::now()));
            } else {
                jobs::run(context, &task, &job, &mut |result| log.add(result))?;
            }
        }

        let planned_order =
            |result: &TestResult| tests.iter().position(|test| test.name == result.name);
        log.results.sort_by_key(planned_order);
        Ok(())
    }

    /// Runs the `jit` tests and rehearsals that this machine can. They need no GPU, so a failure shows without a
    /// wait in the queue. Those that cannot run here get no result, and go into the job.
    fn compile_here(
        &self,
        context: &Context,
        tests: &[PlannedTest],
        log: &mut ResultLog,
    ) -> Result<()> {
        let early = tests.iter().filter(|test| test.runs_before_queue());
        let task = Task {
            is_before_queue: true,
            ..self.task.with_tests(early)
        };
        if task.tests.is_empty() || !is_native(task.stack.target.arch) {
            return Ok(());
        }
        runner::run_here(context, &task, |result| {
            if result.has_run() {
                log.add(result);
            }
        })
    }

    /// The jobs for the tests that are not `done`.
    ///
    /// The first job runs one process on each node. Each test with several ranks then gets a job of
    /// its own, since MPI can start only once in a job.
    fn jobs(
        &self,
        scheduler: &'static dyn Scheduler,
        done: &[TestResult],
    ) -> Vec<(Task, JobRequest<'_>)> {
        let mut tests = self.task.plan();
        tests.retain(|test| !done.iter().any(|result| result.name == test.name));
        // A test that `--no-device` skips needs no ranks. The first job reports it as not run.
        let (with_ranks, on_each_node): (Vec<_>, Vec<_>) = tests
            .iter()
            .partition(|test| test.ranks > 1 && !(test.needs_gpu && self.task.no_device));

        let node_job = JobRequest {
            scheduler,
            launcher: self.launcher,
            nodes: self.task.nodes,
            tasks: self.task.nodes,
            gpus_per_task: self.gpus_per_node(&tests),
            mpi: None,
            is_gpu_aware: false,
        };
        let mut jobs = Vec::new();
        if !on_each_node.is_empty() {
            jobs.push((self.task.with_tests(on_each_node), node_job));
        }

        let mpi = self.task.stack.mpi.as_ref();
        let is_gpu_aware = mpi.is_some_and(|mpi| mpi.gpu_aware);
        for test in with_ranks {
            // A GPU-aware MPI looks for a GPU as it starts, even if the test uses none.
            let wants_gpu = test.needs_gpu || is_gpu_aware;
            let job = JobRequest {
                nodes: self.task.nodes.min(test.ranks),
                tasks: test.ranks,
                gpus_per_task: node_job.gpus_per_task.min(u32::from(wants_gpu)),
                mpi: mpi.map(|mpi| mpi.name),
                is_gpu_aware,
                ..node_job
            };
            let task = Task {
                is_rank: true,
                ..self.task.with_tests([test])
            };
            jobs.push((task, job));
        }
        jobs
    }

    fn gpus_per_node(&self, tests: &[PlannedTest]) -> u32 {
        if self.task.no_device || self.task.emulation.is_some() {
            return 0;
        }
        let needs_gpu = tests.iter().any(|test| test.needs_gpu);
        self.launcher.gpus.unwrap_or(u32::from(needs_gpu))
    }
}
