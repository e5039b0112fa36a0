//! One machine, as a test sees it: the mounted image or the directory, and the site after activation.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::process::{Setting, TestProcess};
use super::stack::Stack;
use super::task::Task;
use crate::base::Result;
use crate::context::Context;
use crate::context::host::{libraries, machine};
use crate::diagnose::audit::{Deployment, Tree, Visibility};
use crate::model::finding::Allow;
use crate::model::image::MANIFEST;
use crate::model::manifest::Site;
use crate::model::runtime::RuntimeKind;
use crate::model::vendor::Vendor;

/// The library of MPICH and its relatives, which mpi4py's wheel loads.
pub const MPI_LIBRARY: &str = "libmpi.so.12";

/// What all the tests of a task share on one machine.
pub struct TestNode<'a> {
    pub context: &'a Context,
    pub task: &'a Task,
    pub stack: &'a Stack,
    /// Distinguishes this process's log files from those of the job's other processes.
    pub label: &'a str,
    /// Where the image is mounted, or the directory.
    pub root: &'a Path,
    /// The image's files, for the audit. For a directory it is empty.
    pub tree: &'a Tree<'a>,
    /// The image's files that the integrity test reads.
    pub files_to_read: Vec<PathBuf>,
    pub deployment: Deployment,
    pub allow: Allow,
    /// The environment variables after activation.
    pub variables: BTreeMap<String, String>,
}

impl<'a> TestNode<'a> {
    /// Activates the image at `root` once, to learn what the site's modules provide here.
    pub fn new(
        context: &'a Context,
        task: &'a Task,
        label: &'a str,
        root: &'a Path,
        tree: &'a Tree<'a>,
    ) -> Result<Self> {
        let stack = &task.stack;
        let variables =
            TestProcess::new(context, root, Setting::of(task))?.activated_variables()?;
        let split = |name: &str, separators: &[char]| match variables.get(name) {
            Some(value) => value.split(separators).map(str::to_owned).collect(),
            None => Vec::new(),
        };
        let site = Site {
            target: stack.target.clone(),
            runtimes: stack.runtimes.clone(),
            mpi: stack.mpi.clone(),
            libraries: stack.libraries.clone(),
            probe: None,
        };
        let deployment = Deployment {
            installed: libraries::locate(&context.local, &site)?,
            library_path: split("LD_LIBRARY_PATH", &[':']),
            preload: split("LD_PRELOAD", &[':', ' ']),
            ..Deployment::new(&root.to_string_lossy(), site, Visibility::ThisMachine)
        };

        Ok(Self {
            context,
            task,
            stack,
            label,
            root,
            tree,
            files_to_read: Vec::new(),
            deployment,
            allow: Allow::of_manifest(&tree.text(MANIFEST).unwrap_or_default())?,
            variables,
        })
    }

    pub fn new_process(&self) -> Result<TestProcess<'a>> {
        TestProcess::new(self.context, self.root, Setting::of(self.task))
    }

    /// The prefix of the ROCm that the image declares, or that the shell gives a directory.
    pub fn rocm_prefix(&self) -> Option<&Path> {
        if self.task.image().is_none() {
            return self.variables.get("ROCM_PATH").map(Path::new);
        }
        let declared = self.stack.runtimes.rocm()?.supply.prefix.as_ref();
        declared.or(self.variables.get("ROCM_PATH")).map(Path::new)
    }

    /// The first program of this name on the activated `PATH`.
    pub fn program(&self, name: &str) -> Option<PathBuf> {
        machine::program_on(self.variables.get("PATH")?.as_ref(), name)
    }

    /// The first library of this name on the activated `LD_LIBRARY_PATH`.
    pub fn library(&self, name: &str) -> Option<PathBuf> {
        self.deployment
            .library_path
            .iter()
            .map(|dir| Path::new(dir).join(name))
            .find(|path| path.is_file())
    }

    /// A reason to skip a test, if the site should provide this runtime and this machine lacks it.
    pub fn missing_runtime(&self, kind: RuntimeKind) -> Option<String> {
        let runtimes = self.deployment.site_runtimes();
        let runtime = runtimes
            .iter()
            .find(|runtime| runtime.declared.kind == kind)?;

        if runtime.prefix.is_none() {
            return self.missing_module(kind);
        }
        // The site's modules may provide cray-mpich somewhere other than the declared prefix.
        let is_from_module = kind == RuntimeKind::Mpi && self.library(MPI_LIBRARY).is_some();
        if runtime.is_local || is_from_module {
            return None;
        }
        Some(runtime.declared.absence())
    }

    /// The same, for a runtime that has no prefix.
    fn missing_module(&self, kind: RuntimeKind) -> Option<String> {
        let RuntimeKind::Gpu(vendor) = kind else {
            return None;
        };
        let info = vendor.info();
        let is_there = match vendor {
            Vendor::Amd => self.rocm_prefix().is_some(),
            // CUDA's modules do not agree on a variable, so beside a GPU the tests have to try.
            Vendor::Nvidia => {
                let mut names = info.home_variables.iter();
                names.any(|name| self.variables.contains_key(*name))
                    || self.program("nvcc").is_some()
                    || machine::has_gpu(vendor)
            }
        };
        let reason = format!(
            "the site's {} has no `prefix`, and no module sets `{}` on this machine",
            info.title, info.home_variables[0]
        );
        (!is_there).then_some(reason)
    }
}
