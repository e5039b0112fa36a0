//! Runs one test: builds its command line, and checks what the command loaded and compiled.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use super::emulator::{Emulator, is_emulator_library};
use super::node::TestNode;
use super::plan::{PlannedTest, TestAction};
use super::process::{BUILT_IN_TIMEOUT, LoadedLibraries, TestProcess};
use crate::base::temp::write_atomic;
use crate::base::{IoContext, Result, fs};
use crate::deliver::rehearse::{Rehearsal, check_gpu_code};
use crate::diagnose::{audit, explain};
use crate::model::image::SMOKE;
use crate::model::manifest::SmokeTest;
use crate::model::receipt::{Status, TestOutcome};
use crate::model::{Code, Finding, Severity};

/// What the `compile` and `link` scripts write in their working directory.
const CODE_OBJECT: &str = "kernel.hsaco";
const LIBRARY: &str = "kernel.so";

/// Fails if the Python that starts is not the one in the image, whose root is the argument.
const CHECK_INTERPRETER: &str = "import os, sys; print(sys.version); \
                                 assert os.path.samefile(sys.prefix, sys.argv[1]), sys.prefix";

impl TestNode<'_> {
    /// A test that fails or cannot run has an outcome. An error is a problem of envbuild's own.
    pub fn run_test(&self, test: &PlannedTest) -> Result<TestOutcome> {
        if let Some(reason) = self.obstacle(test)? {
            return Ok(TestOutcome::because(Status::NotRun, reason));
        }
        let emulator = match self.emulator(test) {
            Ok(emulator) => emulator,
            Err(reason) => return Ok(TestOutcome::because(Status::NotRun, reason)),
        };

        let mut process = TestProcess::new(self.context, self.root)?;
        process.is_rank = self.task.is_rank;
        let Some(mut line) = self.prepare_command(test, &mut process)? else {
            return self.check_integrity();
        };

        // With no scheduler to start the ranks, `mpiexec` has to.
        if test.ranks > 1 && !self.task.is_rank {
            if self.info.mpi.is_none() && !self.root.join("bin/mpiexec").exists() {
                let reason = format!("it asks for {} ranks, and the image has no MPI", test.ranks);
                return Ok(TestOutcome::because(Status::Failed, reason));
            }
            line = [words(["mpiexec", "-n", &test.ranks.to_string()]), line].concat();
        }
        self.run_command(test, &process, line, emulator.as_ref())
    }

    /// Writes the files that the test needs, and returns its command line. The integrity test runs
    /// in this process, and so has none.
    fn prepare_command(
        &self,
        test: &PlannedTest,
        process: &mut TestProcess,
    ) -> Result<Option<Vec<OsString>>> {
        let line = match &test.action {
            TestAction::Integrity => return Ok(None),
            TestAction::StartPython => words([
                "python",
                "-c",
                CHECK_INTERPRETER,
                &self.root.to_string_lossy(),
            ]),
            TestAction::Import(module) => words(["python", "-c", &format!("import {module}")]),
            TestAction::CompileHip(gpu) => {
                process.script("compile_hip", [gpu.as_str(), CODE_OBJECT])?
            }
            TestAction::Link(gpu) => process.script("link", [gpu.as_str(), LIBRARY])?,
            TestAction::Jit(compiler) => process.script(compiler.script, test.gpu)?,
            TestAction::Device(gpu) => process.script("device", [gpu])?,
            TestAction::NumbaKernel(gpu) => process.script("numba_kernel", [gpu])?,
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

        let (mut outcome, loaded) = process.run(&line, timeout(test))?;
        // A rehearsal that reaches a launch ends the command with a failure's exit code.
        if rehearsal.is_some_and(Rehearsal::has_stopped) {
            outcome = TestOutcome {
                output: outcome.output,
                ..TestOutcome::passed()
            };
        }

        // A site's module may have preloaded the emulator without `--emulate`.
        let is_emulated = emulator.is_some() || loaded.keys().any(|path| is_emulator_library(path));
        if is_emulated && test.needs_gpu && outcome.status != Status::NotRun {
            mark_emulated(&mut outcome);
        }
        let real_paths = loaded.keys().map(|path| real_path(path));
        outcome.libraries = real_paths.map(|path| process.canonical(&path)).collect();
        outcome.findings = self.leaks(loaded, process, rehearsal);

        if outcome.status == Status::Passed
            && let Err(reason) = check_success(test, process, rehearsal, &outcome.findings)
        {
            outcome.status = Status::Failed;
            outcome.reason = Some(reason);
        }
        if outcome.status == Status::Failed {
            self.diagnose_failure(test, &process.log_path(), &mut outcome)?;
        }
        Ok(outcome)
    }

    /// Findings for the loaded libraries that belong to neither the image nor the declared site.
    fn leaks(
        &self,
        mut loaded: LoadedLibraries,
        process: &TestProcess,
        rehearsal: Option<&Rehearsal>,
    ) -> Vec<Finding> {
        // The emulator and its dependencies come from the host, but a real job will not load them.
        loaded.retain(|path, by| !is_emulator_library(path) && !is_emulator_library(by));

        // Libraries that the test has built for itself are no leak either.
        let mut own_dirs = vec![process.home(), &process.work_dir];
        own_dirs.extend(rehearsal.map(Rehearsal::dir));

        let leaks = audit::leaks(self.tree, &self.deployment, &loaded, &own_dirs);
        leaks
            .into_iter()
            .map(|leak| self.allow.apply(leak))
            .collect()
    }

    /// Keeps a failed test's log, and adds the known causes that `explain` finds in it.
    fn diagnose_failure(
        &self,
        test: &PlannedTest,
        log: &Path,
        outcome: &mut TestOutcome,
    ) -> Result<()> {
        let name = format!("{}.{}.log", test.name.replace(':', "-"), self.label);
        let saved_log = self.task.dir.join(name);
        fs::create_dir_all(&self.task.dir)?;
        std::fs::copy(log, &saved_log).on("write", &saved_log)?;
        outcome.log = Some(saved_log.display().to_string());

        // The reason is searched too, because the log does not name a signal that ended the test.
        let reason = format!("\n{}\n", outcome.reason.as_deref().unwrap_or_default());
        let text = File::open(log).on("read", log)?.chain(reason.as_bytes());
        let causes = explain::explain(text).on("read", log)?;
        outcome.findings.extend(causes);
        Ok(())
    }
}

/// Checks a command that exited successfully: it must have loaded and compiled the right things.
/// The error is the reason why the test fails all the same.
fn check_success(
    test: &PlannedTest,
    process: &TestProcess,
    rehearsal: Option<&Rehearsal>,
    leaks: &[Finding],
) -> Result<(), String> {
    if let Some(leak) = leaks.iter().find(|leak| leak.severity == Severity::Error) {
        return Err(format!("{}: {}", Code::HostLeak, leak.message));
    }
    if let Some(rehearsal) = rehearsal {
        rehearsal.verify()?;
    }

    let (what, file, gpu) = match test.action {
        TestAction::CompileHip(gpu) => ("code object", CODE_OBJECT, gpu),
        TestAction::Link(gpu) => ("library", LIBRARY, gpu),
        _ => return Ok(()),
    };
    check_gpu_code(&process.work_dir.join(file), gpu)
        .map_err(|problem| format!("the {what} {problem}"))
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
