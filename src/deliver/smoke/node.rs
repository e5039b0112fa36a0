//! One machine, as a test sees it: the mounted image, and the site after activation.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::process::TestProcess;
use super::task::Task;
use crate::base::Result;
use crate::context::Context;
use crate::context::host::machine;
use crate::diagnose::audit::{Deployment, Tree, Visibility};
use crate::model::finding::Allow;
use crate::model::image::{ImageInfo, MANIFEST};
use crate::model::manifest::Site;
use crate::model::runtime::RuntimeKind;

/// The library of MPICH and its relatives, which mpi4py's wheel loads.
pub const MPI_LIBRARY: &str = "libmpi.so.12";

/// What all the tests of a task share on one machine.
pub struct TestNode<'a> {
    pub context: &'a Context,
    pub task: &'a Task,
    pub info: &'a ImageInfo,
    /// Distinguishes this process's log files from those of the job's other processes.
    pub label: &'a str,
    /// Where the image is mounted.
    pub root: &'a Path,
    /// The image's files, for the audit.
    pub tree: &'a Tree<'a>,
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
        info: &'a ImageInfo,
        label: &'a str,
        root: &'a Path,
        tree: &'a Tree<'a>,
    ) -> Result<Self> {
        let variables = TestProcess::new(context, root)?.activated_variables()?;
        let split = |name: &str, separators: &[char]| match variables.get(name) {
            Some(value) => value.split(separators).map(str::to_owned).collect(),
            None => Vec::new(),
        };
        let site = Site {
            target: info.target.clone(),
            runtimes: info.runtimes.clone(),
            mpi: info.mpi.clone(),
            probe: None,
        };
        let deployment = Deployment {
            library_path: split("LD_LIBRARY_PATH", &[':']),
            preload: split("LD_PRELOAD", &[':', ' ']),
            ..Deployment::new(&root.to_string_lossy(), site, Visibility::ThisMachine)
        };

        Ok(Self {
            context,
            task,
            info,
            label,
            root,
            tree,
            deployment,
            allow: Allow::of_manifest(&tree.text(MANIFEST).unwrap_or_default())?,
            variables,
        })
    }

    /// The prefix of the ROCm that the image declares, if it declares one.
    pub fn rocm_prefix(&self) -> Option<&Path> {
        let declared = self.info.runtimes.rocm()?.supply.prefix.as_ref();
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
        let runtime = runtimes.iter().find(|runtime| runtime.kind == kind)?;

        let Some(prefix) = &runtime.prefix else {
            let is_missing = kind == RuntimeKind::ROCM && self.rocm_prefix().is_none();
            let reason =
                "the site's ROCm has no `prefix`, and no module sets `ROCM_PATH` on this machine";
            return is_missing.then(|| reason.to_owned());
        };
        // The site's modules may provide cray-mpich somewhere other than the declared prefix.
        let is_from_module = kind == RuntimeKind::Mpi && self.library(MPI_LIBRARY).is_some();
        if runtime.is_local || is_from_module {
            return None;
        }
        let title = kind.title();
        Some(format!(
            "the site's {title}, `{prefix}`, is not on this machine"
        ))
    }
}
