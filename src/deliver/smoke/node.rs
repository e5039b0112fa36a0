//! One machine's share of a smoke test: it mounts the image, and runs the tests of a task.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::child::Child;
use super::emulator::Emulation;
use super::plan::{INTEGRITY, Test, plan};
use crate::base::process::{host_name, thread_pool};
use crate::base::time::now;
use crate::base::{Result, Sha256};
use crate::context::Context;
use crate::context::host;
use crate::deliver::mount::{self, Method};
use crate::diagnose::audit::{Deployment, Tree, Visibility};
use crate::formats::image::Image;
use crate::model::finding::Allow;
use crate::model::image::{ImageInfo, MANIFEST};
use crate::model::manifest::Site;
use crate::model::receipt::{Outcome, Status, TestResult};
use crate::model::report::Unit;
use crate::model::runtime::RuntimeKind;

/// All that a node needs to know. For a job, it is a file in `folder`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub image: PathBuf,
    pub sha256: Sha256,
    /// The names of the tests to run.
    pub tests: Vec<String>,
    pub nodes: u32,
    /// This process is one rank of the only test.
    pub is_rank: bool,
    pub no_device: bool,
    pub emulation: Option<Emulation>,
    /// This is the machine that will submit the job, and the nodes can run what cannot run here.
    pub is_before_queue: bool,
    pub mount: Method,
    /// The site's libraries as the build saw them.
    pub site_files: BTreeMap<String, Sha256>,
    /// For logs and reports. Every node can reach it.
    pub folder: PathBuf,
}

pub(super) struct Node<'a> {
    pub context: &'a Context,
    pub task: &'a Task,
    pub info: &'a ImageInfo,
    /// Tells this process's files from those of the others.
    pub label: &'a str,
    pub root: &'a Path,
    pub tree: &'a Tree<'a>,
    pub deployment: &'a Deployment,
    pub allow: Allow,
    /// After activation.
    pub variables: BTreeMap<String, String>,
}

pub fn result_of(test: &Test, outcome: Outcome, start: Instant) -> TestResult {
    TestResult {
        name: test.name.clone(),
        level: test.level,
        gpu: test.gpu.cloned(),
        needs_gpu: test.needs_gpu,
        host: host_name(),
        time: now(),
        seconds: (start.elapsed().as_secs_f64() * 100.0).round() / 100.0,
        outcome,
    }
}

/// Calls `tell` with each result as it comes. `measured` says that this process has just found the image whole.
pub fn run(
    context: &Context,
    task: &Task,
    label: &str,
    measured: bool,
    tell: &mut (dyn FnMut(TestResult) -> Result<()> + Send),
) -> Result<()> {
    let start = Instant::now();
    let is_whole = |image: &Image| {
        measured
            || task.is_rank
            || image
                .measure()
                .is_ok_and(|found| found.intact && found.sha256 == task.sha256)
    };
    let Some(image) = Image::open(&task.image).ok().filter(is_whole) else {
        let reason = format!(
            "`{}` is missing or damaged on this node, or has been replaced",
            task.image.display()
        );
        return tell(result_of(
            &Test::integrity(),
            Outcome::because(Status::Failed, reason),
            start,
        ));
    };
    let info = image.info()?;
    // The ranks of a node share one copy.
    let mounted = if task.is_rank {
        mount::shared(context, &image, task.mount)
    } else {
        mount::fresh(context, &image, task.mount)
    }?;

    // Only threads that start after a kernel mount can see it.
    thread_pool(0)?.install(|| {
        let root = &mounted.root;
        let (tree, variables) = (
            Tree::of_folder(root, false)?,
            Child::new(context, root)?.variables()?,
        );
        let list = |name: &str, separators: &[char]| {
            variables
                .get(name)
                .into_iter()
                .flat_map(|value| value.split(separators))
                .map(str::to_owned)
                .collect()
        };
        let site = Site {
            target: info.target.clone(),
            runtimes: info.runtimes.clone(),
            mpi: info.mpi.clone(),
            probe: None,
        };
        let deployment = Deployment {
            library_path: list("LD_LIBRARY_PATH", &[':']),
            preload: list("LD_PRELOAD", &[':', ' ']),
            ..Deployment::new(&root.to_string_lossy(), site, Visibility::ThisMachine)
        };
        let allow = Allow::of_manifest(&tree.text(MANIFEST).unwrap_or_default())?;
        let node = Node {
            context,
            task,
            info: &info,
            label,
            root,
            tree: &tree,
            deployment: &deployment,
            allow,
            variables,
        };

        let mut is_sound = true;
        for test in plan(&info, task.nodes)
            .iter()
            .filter(|test| task.tests.contains(&test.name) && node.calls_for(test))
        {
            let _spinner = context.report.bar(&test.name, Unit::Items, 0);
            let start = Instant::now();
            let outcome = if is_sound {
                node.run(test)?
            } else {
                Outcome::because(Status::NotRun, AFTER_INTEGRITY)
            };
            is_sound &= test.name != INTEGRITY || outcome.status != Status::Failed;
            tell(result_of(test, outcome, start))?;
        }
        Ok(())
    })
}

/// The MPICH family's, which mpi4py's wheel loads.
pub const MPI_LIBRARY: &str = "libmpi.so.12";

pub const AFTER_INTEGRITY: &str = "`integrity` failed";

impl Node<'_> {
    /// Where the declared ROCm is.
    pub fn rocm(&self) -> Option<&Path> {
        let declared = self.info.runtimes.rocm()?.supply.prefix.as_ref();
        declared.or(self.variables.get("ROCM_PATH")).map(Path::new)
    }

    /// The first program of this name on the activated `PATH`.
    pub fn program(&self, name: &str) -> Option<PathBuf> {
        host::machine::program_on(self.variables.get("PATH")?.as_ref(), name)
    }

    /// The first library of this name on the activated `LD_LIBRARY_PATH`.
    pub fn library(&self, name: &str) -> Option<PathBuf> {
        self.deployment
            .library_path
            .iter()
            .map(|folder| Path::new(folder).join(name))
            .find(|path| path.is_file())
    }

    /// Says so if the site should provide this runtime, and it is not on this machine.
    pub fn absent(&self, kind: RuntimeKind) -> Option<String> {
        let provided = self
            .deployment
            .site_runtimes()
            .into_iter()
            .find(|provided| provided.kind == kind)?;
        let title = kind.title();
        match &provided.prefix {
            // The modules have the last word on where cray-mpich is.
            Some(_) if kind == RuntimeKind::Mpi && self.library(MPI_LIBRARY).is_some() => None,
            Some(prefix) => (!provided.is_here)
                .then(|| format!("the site's {title}, `{prefix}`, is not on this machine")),
            None if kind == RuntimeKind::ROCM && self.rocm().is_none() => Some(
                "the site's ROCm has no `prefix`, and no module sets `ROCM_PATH` on this machine"
                    .to_owned(),
            ),
            None => None,
        }
    }
}
