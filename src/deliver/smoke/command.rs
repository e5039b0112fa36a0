//! Runs one test: builds its command line, and runs it with an entry in the journal.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::checks::{CODE_OBJECT, LIBRARY, check_success};
use super::driver::DriverWatch;
use super::emulator::{Emulator, is_emulator_library};
use super::node::TestNode;
use super::plan::{PlannedTest, TestAction};
use super::process::{BUILT_IN_TIMEOUT, FINISHED, TestProcess};
use super::task::ImageTask;
use crate::base::process::interrupted;
use crate::base::temp::write_atomic;
use crate::base::{ErrorKind, IoContext, Result, fs};
use crate::deliver::rehearse::Rehearsal;
use crate::model::image::SMOKE;
use crate::model::manifest::SmokeTest;
use crate::model::receipt::{Status, TestOutcome, TestResult};

/// Fails if the Python that starts is not the one under test, whose root is the argument.
const CHECK_INTERPRETER: &str = "import os, sys; print(sys.version); \
                                 assert os.path.samefile(sys.prefix, sys.argv[1]), sys.prefix";

impl<'a> TestNode<'a> {
    /// A test that fails or cannot run has a result. An error is a problem of envbuild's own.
    pub fn run_test(&self, test: &PlannedTest) -> Result<TestResult> {
        let start = Instant::now();
        let not_run = |reason| Ok(test.result(TestOutcome::because(Status::NotRun, reason), start));
        if let Some(reason) = self.obstacle(test) {
            return not_run(reason);
        }
        let emulator = match self.emulator(test) {
            Ok(emulator) => emulator,
            Err(reason) => return not_run(reason),
        };
        let probe = self.probe_gpu(test, emulator.as_ref())?;
        let is_emulated = emulator.is_some() || probe.is_imitation;
        if let Some(outcome) = probe.early_outcome {
            return self.journaled(test, start, is_emulated, || Ok(outcome));
        }

        let mut process = self.new_process()?;
        process.is_rank = self.task.is_rank;
        let Some(mut line) = self.prepare_command(test, &probe.indexes, &mut process)? else {
            return self.journaled(test, start, false, || match test.action {
                TestAction::FindLibrary(name) => Ok(self.check_library(name)),
                _ => self.check_integrity(),
            });
        };

        // With no scheduler to start the ranks, `mpiexec` has to.
        if test.ranks > 1 && !self.task.is_rank {
            if self.stack.mpi.is_none() && !self.root.join("bin/mpiexec").exists() {
                let reason = format!("it asks for {} ranks, and the image has no MPI", test.ranks);
                return Ok(test.result(TestOutcome::because(Status::Failed, reason), start));
            }
            line = [words(["mpiexec", "-n", &test.ranks.to_string()]), line].concat();
        }

        let mut result = self.journaled(test, start, is_emulated, || {
            let mut outcome = self.run_command(test, &process, line, emulator.as_ref())?;
            if matches!(test.action, TestAction::Framework(..)) {
                outcome.devices = probe.devices;
            }
            Ok(outcome)
        })?;
        let examined = match result.outcome.status {
            Status::Failed => self.diagnose_failure(test, &process.log_path(), &mut result.outcome),
            Status::Passed => self.add_warnings(test, &process, &mut result.outcome),
            Status::NotRun => Ok(()),
        };
        if let Err(error) = examined {
            self.context.report.warn(&error.message);
        }
        Ok(result)
    }

    /// Calls `run` with the test in the journal, where it stays unless it is known not to have
    /// failed. `is_emulated` says that its GPU is known in advance not to be real.
    fn journaled(
        &self,
        test: &PlannedTest,
        start: Instant,
        is_emulated: bool,
        run: impl FnOnce() -> Result<TestOutcome>,
    ) -> Result<TestResult> {
        // This installs the signal handlers, without which Ctrl-C would leave the entry behind.
        interrupted()?;
        let unfinished = TestOutcome {
            emulated: is_emulated,
            ..TestOutcome::because(Status::NotRun, "it has started, and has no result")
        };
        let unfinished = test.result(unfinished, start);
        let begin = |image: &'a ImageTask| image.journal.begin(&unfinished);
        let attempt = self.task.image().map(begin).transpose()?;

        let mut result = match run() {
            Ok(outcome) => test.result(outcome, start),
            Err(error) => {
                if error.kind == ErrorKind::Interrupted
                    && let Some(attempt) = attempt
                {
                    attempt.withdraw()?;
                }
                return Err(error);
            }
        };
        if (is_emulated || result.outcome.emulated) && result.has_run() {
            mark_emulated(&mut result.outcome);
        }
        // A directory has no gate to keep closed, and so no journal.
        let Some(attempt) = attempt else {
            return Ok(result);
        };
        if !result.has_failed() {
            attempt.withdraw()?;
        } else if let Err(error) = attempt.fail(&result) {
            // The entry is still there, and the user has yet to see the failure.
            self.context.report.warn(&error.message);
        }
        Ok(result)
    }

    /// Writes the files that the test needs, and returns its command line. A test that runs in this
    /// process, as `integrity` does, has none.
    fn prepare_command(
        &self,
        test: &PlannedTest,
        gpu_indexes: &[u32],
        process: &mut TestProcess,
    ) -> Result<Option<Vec<OsString>>> {
        let line = match &test.action {
            TestAction::Integrity | TestAction::FindLibrary(_) => return Ok(None),
            TestAction::StartPython => {
                let mut line = python_to_its_end(CHECK_INTERPRETER);
                line.push(self.root.into());
                line
            }
            TestAction::Import(module) => python_to_its_end(&format!("import {module}")),
            TestAction::ImportFramework(one) => {
                python_to_its_end(&format!("import {}", one.framework().module))
            }
            TestAction::CompileHip(gpu) => {
                process.script("compile_hip", [gpu.as_str(), CODE_OBJECT])?
            }
            TestAction::Link(gpu) => process.script("link", [gpu.as_str(), LIBRARY])?,
            TestAction::Jit(jit) => process.script(&jit.script, test.gpu)?,
            TestAction::Device(gpu) => process.script("device", [gpu])?,
            TestAction::Framework(one, script) => {
                let mut arguments = vec![one.gpu.to_string()];
                arguments.extend(gpu_indexes.iter().map(ToString::to_string));
                process.script(script, arguments)?
            }
            TestAction::Exchange(mpi, gpus) => {
                let mut arguments = vec![mpi.name.to_string(), test.ranks.to_string()];
                arguments.extend(gpus.iter().map(ToString::to_string));
                process.script("exchange", arguments)?
            }
            TestAction::Command(declared) | TestAction::Rehearse(declared) => {
                if self.task.is_rank {
                    // Ranks expect to share their working directory.
                    process.work_dir = self.task.dir.join(format!("{}.work", declared.name));
                }
                self.copy_files(declared, &process.work_dir)?;
                declared.run.iter().map(OsString::from).collect()
            }
        };
        Ok(Some(line))
    }

    /// Copies the `files` of one of the manifest's tests out of the image.
    fn copy_files(&self, test: &SmokeTest, work_dir: &Path) -> Result<()> {
        fs::create_dir_all(work_dir)?;
        let source_dir = self.root.join(SMOKE).join(test.name.as_str());
        for entry in source_dir.read_dir().into_iter().flatten() {
            let entry = entry.on("read", &source_dir)?;
            let permissions = entry.metadata().on("read", &source_dir)?.permissions();
            let bytes = std::fs::read(entry.path()).on("read", entry.path())?;

            // Other ranks may already be reading their copy at the same path.
            let copy = work_dir.join(entry.file_name());
            write_atomic(&copy, bytes)?;
            fs::add_mode(&copy, permissions.mode() & 0o111)?;
        }
        Ok(())
    }

    fn run_command(
        &self,
        test: &PlannedTest,
        process: &TestProcess,
        mut line: Vec<OsString>,
        emulator: Option<&Emulator>,
    ) -> Result<TestOutcome> {
        let rehearsal = match test.gpu {
            Some(gpu) if test.is_rehearsal() => Some(Rehearsal::new(self.context, gpu)?),
            _ => None,
        };
        let rehearsal = rehearsal.as_ref();
        if let Some(rehearsal) = rehearsal {
            line = rehearsal.wrap(&line);
        }
        if let Some(emulator) = emulator {
            line = emulator.wrap(&process.home().join("emulator"), &line)?;
        }

        let own_ranks = if self.task.is_rank { 1 } else { test.ranks };
        let mut watch = DriverWatch::new(self.gpus_of(test), own_ranks);
        let run = || process.run(&line, timeout(test));
        let (mut outcome, loaded) = if test.needs_gpu {
            watch.during(process.home(), run)?
        } else {
            run()?
        };
        // A rehearsal that reaches a launch ends the command with a failure's exit code.
        if rehearsal.is_some_and(Rehearsal::has_stopped) {
            outcome = TestOutcome {
                output: outcome.output,
                ..TestOutcome::passed()
            };
        }

        // A site's module may have preloaded the emulator without `--emulate`.
        let is_emulated = emulator.is_some()
            || watch.has_seen_imitation
            || loaded.keys().any(|path| is_emulator_library(path));
        let real_paths = loaded.keys().map(|path| real_path(path));
        outcome.libraries = real_paths.map(|path| process.canonical(&path)).collect();
        outcome.findings = self.leaks(loaded, process, rehearsal);

        if outcome.status == Status::Passed
            && let Err(reason) = check_success(test, process, rehearsal, &outcome.findings)
        {
            outcome.status = Status::Failed;
            outcome.reason = Some(reason);
        }

        if test.needs_gpu && outcome.status != Status::NotRun {
            if is_emulated {
                mark_emulated(&mut outcome);
            }
            // Only a pass needs evidence. A test can fail on hardware before it reaches the driver.
            if outcome.status == Status::Passed
                && emulator.is_none()
                && let Some(reason) = watch.lack_of_evidence()
            {
                mark_emulated(&mut outcome);
                outcome.reason = Some(reason);
            }
        }
        Ok(outcome)
    }
}

/// Runs `code`, and then creates [`FINISHED`], even if the code has changed the directory.
fn python_to_its_end(code: &str) -> Vec<OsString> {
    let program = format!(
        "import os; _finished = os.path.abspath('{FINISHED}')\n\
         {code}\n\
         open(_finished, 'w').close()"
    );
    words(["python", "-c", &program])
}

fn timeout(test: &PlannedTest) -> Duration {
    match test.action {
        TestAction::Command(declared) | TestAction::Rehearse(declared) => {
            Duration::from_secs(declared.timeout.into())
        }
        _ => BUILT_IN_TIMEOUT,
    }
}

fn mark_emulated(outcome: &mut TestOutcome) {
    outcome.emulated = true;
    // If this machine has a real driver, it took no part in the test.
    for device in &mut outcome.devices {
        device.driver = None;
    }
}

/// The path with its symlinks resolved, or unchanged if the file has gone.
fn real_path(path: &str) -> String {
    match Path::new(path).canonicalize() {
        Ok(real) => real.display().to_string(),
        Err(_) => path.to_owned(),
    }
}

fn words<const N: usize>(words: [&str; N]) -> Vec<OsString> {
    words.map(OsString::from).into()
}
