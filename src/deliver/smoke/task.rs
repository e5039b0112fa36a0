//! The instructions that a node gets: which tests to run on which stack.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::emulator::Emulation;
use super::journal::Journal;
use super::plan::{PlannedTest, plan};
use super::stack::Stack;
use crate::base::text::quoted;
use crate::base::wildcard::{matches_any_wildcard, matches_wildcard};
use crate::base::{Error, Result, Sha256};
use crate::deliver::mount::MountMethod;

/// All that a node needs to know. A job's processes read it from a file below `dir`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub subject: TaskSubject,
    pub stack: Stack,
    /// The names of the tests to run.
    pub tests: Vec<String>,
    /// If there are any, the tests that match none of these patterns are left out of the plan.
    pub only: Vec<String>,
    pub nodes: u32,
    /// The scheduler starts one process for each rank of the task's only test.
    pub is_rank: bool,
    /// Tests that need a GPU are skipped.
    pub no_device: bool,
    pub emulation: Option<Emulation>,
    /// The task runs on the machine that will submit the job, and what cannot run there is left to
    /// the compute nodes.
    pub is_before_queue: bool,
    /// The directory for logs and results. Every node can reach it.
    pub dir: PathBuf,
}

/// What is under test.
#[derive(Clone, Serialize, Deserialize)]
pub enum TaskSubject {
    Image(ImageTask),
    /// The absolute path of a venv or a conda prefix.
    Directory(PathBuf),
}

/// What only the tests of an image need.
#[derive(Clone, Serialize, Deserialize)]
pub struct ImageTask {
    pub path: PathBuf,
    /// The digest that the receipt will name, so the one that the node must find.
    pub sha256: Sha256,
    pub mount: MountMethod,
    /// The digests of the site's libraries, as the build saw them.
    pub site_files: BTreeMap<String, Sha256>,
    pub journal: Journal,
}

impl Task {
    pub(super) fn image(&self) -> Option<&ImageTask> {
        match &self.subject {
            TaskSubject::Image(image) => Some(image),
            TaskSubject::Directory(_) => None,
        }
    }

    /// Every test of this run that the subject may need, whether or not this task has it.
    pub(super) fn plan(&self) -> Vec<PlannedTest<'_>> {
        let mut tests = plan(&self.stack, self.nodes);
        // A directory has no seal, and no build that saw the site.
        tests.retain(|test| self.image().is_some() || !test.is_integrity());
        tests.retain(|test| self.only.is_empty() || matches_any_wildcard(&self.only, &test.name));
        tests
    }

    /// Refuses a pattern that matches no test, since a run of none would pass.
    pub fn check_patterns(&self) -> Result<()> {
        let all = Self {
            only: Vec::new(),
            ..self.clone()
        };
        let names = Vec::from_iter(all.plan().into_iter().map(|test| test.name));
        for pattern in &self.only {
            if !names.iter().any(|name| matches_wildcard(pattern, name)) {
                let hint = format!(
                    "`*` stands for any text; the tests are {}",
                    quoted(&names, "and")
                );
                return Err(Error::usage(format!("no test matches `{pattern}`")).hint(hint));
            }
        }
        Ok(())
    }

    /// A copy of this task that runs the given tests.
    pub(super) fn with_tests<'a>(
        &self,
        tests: impl IntoIterator<Item = &'a PlannedTest<'a>>,
    ) -> Self {
        Self {
            tests: tests.into_iter().map(|test| test.name.clone()).collect(),
            ..self.clone()
        }
    }
}
