//! What each test does on a node.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use super::child::Child;
use super::emulator;
use super::node::Node;
use super::plan::{Action, Test};
use crate::base::temp::write_atomic;
use crate::base::{IoContext, Result, fs};
use crate::deliver::rehearse::{Rehearsal, fault_in};
use crate::model::image::SMOKE;
use crate::model::manifest::SmokeTest;
use crate::model::receipt::{Outcome, Status};
use crate::model::{Code, Severity};

/// For the tests that envbuild adds. A cold shared file system can make an import take minutes.
pub const TIMEOUT: Duration = Duration::from_secs(600);

/// What the `compile` and `link` scripts leave in their folder.
const CODE_OBJECT: &str = "kernel.hsaco";
const LIBRARY: &str = "kernel.so";

fn words(words: &[&str]) -> Vec<OsString> {
    words.iter().map(OsString::from).collect()
}

impl Node<'_> {
    /// An error is trouble of envbuild's own. What goes wrong with the image is an outcome.
    pub(super) fn run(&self, test: &Test) -> Result<Outcome> {
        let emulator = match self
            .obstacle(test)?
            .map_or_else(|| self.emulator(test), Err)
        {
            Ok(emulator) => emulator,
            Err(reason) => return Ok(Outcome::because(Status::NotRun, reason)),
        };
        let mut child = Child::new(self.context, self.root)?;
        child.is_rank = self.task.is_rank;
        let mut limit = TIMEOUT;
        let mut line = match &test.action {
            Action::Integrity => return self.integrity(),
            Action::StartPython => {
                let code = "import os, sys; print(sys.version); assert os.path.samefile(sys.prefix, sys.argv[1]), sys.prefix";
                words(&["python", "-c", code, &self.root.to_string_lossy()])
            }
            Action::Import(module) => words(&["python", "-c", &format!("import {module}")]),
            Action::CompileHip(gpu) => child.script("compile_hip", [gpu.as_str(), CODE_OBJECT])?,
            Action::Link(gpu) => child.script("link", [gpu.as_str(), LIBRARY])?,
            Action::Jit(jit) => child.script(jit.script, test.gpu)?,
            Action::Device(gpu) => child.script("device", [gpu])?,
            Action::NumbaKernel(gpu) => child.script("numba_kernel", [gpu])?,
            Action::Exchange(mpi, gpus) => {
                let arguments = [mpi.name.to_string(), test.ranks.to_string()].into_iter();
                child.script(
                    "exchange",
                    arguments.chain(gpus.iter().map(ToString::to_string)),
                )?
            }
            Action::Command(own) | Action::Rehearse(own) => {
                if self.task.is_rank {
                    // Ranks expect to share their working folder.
                    child.work = self.task.folder.join(format!("{}.work", own.name));
                }
                self.copy_files(own, &child.work)?;
                limit = Duration::from_secs(own.timeout.into());
                own.run.iter().map(OsString::from).collect()
            }
        };
        if test.ranks > 1 && !self.task.is_rank {
            if self.info.mpi.is_none() && !self.root.join("bin/mpiexec").exists() {
                return Ok(Outcome::because(
                    Status::Failed,
                    format!("it asks for {} ranks, and the image has no MPI", test.ranks),
                ));
            }
            line.splice(..0, words(&["mpiexec", "-n", &test.ranks.to_string()]));
        }
        let rehearsed_for = test.gpu.filter(|_| test.is_rehearsal());
        let rehearsal = rehearsed_for
            .map(|gpu| Rehearsal::new(self.context, gpu))
            .transpose()?;
        if let Some(rehearsal) = &rehearsal {
            line = rehearsal.wrap(&line);
        }
        if let Some(emulator) = &emulator {
            line = emulator.wrap(&child.home().join("emulator"), &line)?;
        }

        let (mut outcome, mut loaded) = child.run(&line, limit)?;
        if rehearsal.as_ref().is_some_and(Rehearsal::has_stopped) {
            outcome = Outcome {
                output: outcome.output,
                ..Outcome::passed()
            };
        }
        // A site's module may have preloaded the emulator too.
        let is_emulated =
            emulator.is_some() || loaded.keys().any(|path| emulator::is_its_library(path));
        if is_emulated && test.needs_gpu && outcome.status != Status::NotRun {
            outcome.emulated = true;
            // A driver that this machine may have took no part.
            outcome
                .devices
                .iter_mut()
                .for_each(|device| device.driver = None);
        }
        let real = |path: &String| {
            Path::new(path)
                .canonicalize()
                .map_or(path.clone(), |real| real.to_string_lossy().into())
        };
        outcome.libraries = loaded
            .keys()
            .map(|path| child.portable(&real(path)))
            .collect();
        loaded.retain(|path, by| !emulator::is_its_library(path) && !emulator::is_its_library(by));
        self.inspect(test, &child, rehearsal.as_ref(), &loaded, &mut outcome);
        if outcome.status == Status::Failed {
            self.examine(test, &child.log(), &mut outcome)?;
        }
        Ok(outcome)
    }

    /// Fails a command that exited well, if it loaded or made the wrong thing.
    fn inspect(
        &self,
        test: &Test,
        child: &Child,
        rehearsal: Option<&Rehearsal>,
        loaded: &BTreeMap<String, String>,
        outcome: &mut Outcome,
    ) {
        let own_folders: Vec<_> = [child.home(), &child.work]
            .into_iter()
            .chain(rehearsal.map(Rehearsal::folder))
            .collect();
        let leaks = crate::diagnose::audit::leaks(self.tree, self.deployment, loaded, &own_folders);
        outcome.findings = leaks
            .into_iter()
            .map(|finding| self.allow.apply(finding))
            .collect();
        let leak = outcome
            .findings
            .iter()
            .find(|finding| finding.severity == Severity::Error);
        let made = |what, name, gpu| {
            fault_in(&child.work.join(name), gpu).map(|fault| format!("the {what} {fault}"))
        };
        let fault = match &test.action {
            _ if outcome.status != Status::Passed => None,
            _ if leak.is_some() => leak.map(|leak| format!("{}: {}", Code::HostLeak, leak.message)),
            Action::CompileHip(gpu) => made("code object", CODE_OBJECT, gpu),
            Action::Link(gpu) => made("library", LIBRARY, gpu),
            _ => rehearsal.and_then(|rehearsal| rehearsal.verify().err()),
        };
        if fault.is_some() {
            (outcome.status, outcome.reason) = (Status::Failed, fault);
        }
    }

    fn copy_files(&self, test: &SmokeTest, work: &Path) -> Result<()> {
        fs::create_dir_all(work)?;
        let files = self.root.join(SMOKE).join(test.name.as_str());
        for file in files.read_dir().into_iter().flatten() {
            let (path, mode) = file
                .and_then(|file| Ok((file.path(), file.metadata()?.permissions())))
                .on("read", &files)?;
            let copy = work.join(path.file_name().unwrap_or_default());
            // Other ranks may be reading an equal copy already.
            write_atomic(&copy, std::fs::read(&path).on("read", &path)?)?;
            fs::add_mode(
                &copy,
                std::os::unix::fs::PermissionsExt::mode(&mode) & 0o111,
            )?;
        }
        Ok(())
    }

    /// Keeps a failed test's log, and adds what `explain` makes of it.
    fn examine(&self, test: &Test, log: &Path, outcome: &mut Outcome) -> Result<()> {
        let kept = self.task.folder.join(format!(
            "{}.{}.log",
            test.name.replace(':', "-"),
            self.label
        ));
        fs::create_dir_all(&self.task.folder)?;
        std::fs::copy(log, &kept).on("write", &kept)?;
        let ending = format!("\n{}\n", outcome.reason.as_deref().unwrap_or_default());
        let text =
            std::io::Read::chain(std::fs::File::open(log).on("read", log)?, ending.as_bytes());
        outcome
            .findings
            .extend(crate::diagnose::explain::explain(text).on("read", log)?);
        outcome.log = Some(kept.to_string_lossy().into_owned());
        Ok(())
    }
}
