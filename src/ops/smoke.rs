//! `smoke`: decides where the tests run, runs them, and adds their results to the receipt.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use serde::Serialize;

use super::Subject;
use super::smoke_record::Recorder;
use super::smoke_verdict::verdict;
use crate::base::fs::{parent, remove_tree, with_suffix};
use crate::base::shell::shell_line;
use crate::base::temp::write_atomic;
use crate::base::time::now;
use crate::base::{Error, ErrorKind, IoContext, Result};
use crate::context::Context;
use crate::context::host::{machine, processor};
use crate::context::store::Bucket;
use crate::deliver::mount::MountMethod;
use crate::deliver::smoke::scheduler::{self, JobPosition};
use crate::deliver::smoke::{
    Emulation, ImageTask, Journal, Session, Stack, Task, TaskSubject, jobs, junit,
};
use crate::formats::image::Measurement;
use crate::model::image::ImageInfo;
use crate::model::manifest::{Launcher, LauncherKind};
use crate::model::receipt::{Receipt, TestResult};
use crate::model::target::Arch;

pub struct SmokeOptions<'a> {
    /// Leave out the tests that need a GPU.
    pub no_device: bool,
    /// Run those tests on the emulator, with this configuration or with its own.
    pub emulate: Option<Option<&'a Path>>,
    pub mount: MountMethod,
    pub launcher_kind: Option<LauncherKind>,
    /// Settings that override the manifest's. Its `kind` is not used.
    pub launcher: Launcher,
    pub dry_run: bool,
    /// Start a new receipt instead of adding to an earlier one.
    pub fresh: bool,
    pub junit: Option<&'a Path>,
    /// Patterns for the tests to run. With none, all are run.
    pub only: &'a [String],
}

pub enum Smoked {
    Tested(Box<Tested>),
    /// The scheduler's commands, for a dry run.
    Planned(Vec<Vec<OsString>>),
}

#[derive(Serialize)]
pub struct Tested {
    /// The image's digest. A directory has none.
    pub image: Option<String>,
    /// The results of this run alone.
    pub tests: Vec<TestResult>,
    /// The receipt's path. A directory has none.
    pub receipt: Option<String>,
    /// Whether `smoke` succeeds, which also depends on the earlier runs in the receipt.
    #[serde(skip)]
    pub verdict: Result<()>,
}

/// Runs the tests and writes the receipt, whatever they show.
pub fn smoke(context: &Context, subject: &Subject, options: &SmokeOptions) -> Result<Smoked> {
    let image = &subject.image;
    let path = std::path::absolute(&image.path).on("find", &image.path)?;

    // A damaged image is still tested where it can be, so that the receipt records the damage.
    let Measurement { sha256, intact } = image.measure()?;
    let info = match image.info() {
        Err(_) if !intact => return Err(image.damaged()),
        info => info?,
    };
    let stack = if intact {
        Stack::of_image(image)?
    } else {
        Stack::declared_in(&info)
    };
    subject.warn_if_outdated(context, &info);

    // A receipt that cannot be read may hold a failure, so it ends the command before any test.
    let receipt = image.receipt()?;
    let is_published = receipt.as_ref().is_some_and(|old| old.published.is_some());
    let record = image.build_record(&sha256)?;
    let configured = match &subject.environment {
        Some(environment) => environment.manifest.launcher.clone(),
        None => record.unwrap_or_default().launcher,
    };
    let launcher = choose_launcher(context, configured, options)?;
    check_processor(info.target.arch, &launcher, &image.path)?;
    let logs = log_dir(context, &path, is_published);
    let image_task = ImageTask {
        journal: Journal::of(context, image, sha256)?,
        path,
        sha256,
        mount: options.mount,
        site_files: image.site_files(&sha256)?,
    };
    let subject = TaskSubject::Image(image_task.clone());
    let session = Session {
        task: new_task(subject, stack, logs, &launcher, options)?,
        launcher: &launcher,
    };
    session.task.check_patterns()?;
    if options.dry_run {
        return Ok(Smoked::Planned(session.commands()?));
    }

    let recorder = Recorder::start(context, image, &session, &image_task, receipt)?;
    let shown = format!("`{}`", image.path.display());
    context.report.status("Testing", &shown);
    if is_published && image_task.site_files.is_empty() && uses_site(&info) {
        let warning = "this image was published with no hashes of the site's libraries, so a \
                       change in them goes unnoticed";
        context.report.warn(warning);
    }
    let on_failure = |failure: &TestResult| {
        // The end of the run tries again, and then an error ends the command.
        if let Err(error) = recorder.add_failure(failure) {
            context.report.warn(&error.message);
        }
    };
    let mut results = Vec::new();
    let ended = session.run(context, intact, &mut results, &on_failure);

    // The receipt comes first, so that no trouble with a log or a report can keep it from the disk.
    let recorded = match &ended {
        Ok(()) if options.only.is_empty() => recorder.finish(&results, options.fresh),
        Ok(()) => recorder.finish_part(&results),
        Err(error) => record_cut_off(
            &recorder,
            &image_task.journal,
            &session.task.dir,
            &results,
            error,
        )
        .and_then(|()| Err(error.clone())),
    };
    if let Some(file) = options.junit {
        let message = recorded.as_ref().err().map(|error| error.message.as_str());
        write_atomic(file, junit::render(info.name.as_str(), &results, message))?;
    }
    if ended.is_ok() && !results.iter().any(TestResult::has_failed) {
        remove_logs(&session.task.dir)?;
    }

    let receipt = recorded?;
    check_some_ran(&results, options)?;
    Ok(Smoked::Tested(Box::new(Tested {
        verdict: verdict(
            &receipt,
            &results,
            options.no_device,
            options.emulate.is_some(),
        ),
        image: Some(receipt.image),
        tests: results,
        receipt: Some(Receipt::path_for(&image.path).display().to_string()),
    })))
}

/// A node drops the tests that do not apply to it, which may be all that `--only` has chosen.
pub(super) fn check_some_ran(results: &[TestResult], options: &SmokeOptions) -> Result<()> {
    if options.only.is_empty() || results.iter().any(TestResult::has_run) {
        return Ok(());
    }
    let message = "none of the tests that `--only` names could run here";
    Err(Error::new(ErrorKind::Incomplete, message)
        .hint("run them on the target, as with `--launcher`"))
}

/// Refuses tests that could only fail for want of the right processor, before any is recorded.
pub(super) fn check_processor(arch: Arch, launcher: &Launcher, image: &Path) -> Result<()> {
    let Some(mismatch) = processor::mismatch(arch)? else {
        return Ok(());
    };
    if launcher.kind != LauncherKind::Local {
        return jobs::envbuild_for_nodes(arch).map(drop);
    }
    let message = format!("{mismatch}, so no test can run here");
    let command = shell_line(&["envbuild", "smoke", &image.to_string_lossy()]);
    let hint = format!("run `{command}` on an {arch} machine, or reach one with `--launcher`");
    Err(Error::new(ErrorKind::Incomplete, message).hint(hint))
}

/// The template for each job's task. `logs` is the run's directory.
pub(super) fn new_task(
    subject: TaskSubject,
    stack: Stack,
    logs: PathBuf,
    launcher: &Launcher,
    options: &SmokeOptions,
) -> Result<Task> {
    Ok(Task {
        subject,
        stack,
        tests: Vec::new(),
        only: options.only.to_vec(),
        nodes: node_count(launcher, options),
        is_rank: false,
        no_device: options.no_device,
        emulation: options.emulate.map(Emulation::new).transpose()?,
        is_before_queue: false,
        dir: logs,
    })
}

/// A run that an error has cut off adds its failures to the receipt, and none of its passes.
fn record_cut_off(
    recorder: &Recorder,
    journal: &Journal,
    logs: &Path,
    results: &[TestResult],
    error: &Error,
) -> Result<()> {
    let mut failures = results.to_vec();
    failures.retain(TestResult::has_failed);
    // A node may have recorded a failure that had not yet reached this process.
    if !failures.is_empty() || journal.has_own_failure()? {
        return recorder.add_failures(&failures);
    }
    if error.kind == ErrorKind::Interrupted {
        // Cancelling a job can kill its processes before they have withdrawn their own entries.
        journal.withdraw_unfinished()?;
        remove_logs(logs)?;
    }
    Ok(())
}

/// Whether the image takes a library from the site, or a runtime from a prefix of it.
fn uses_site(info: &ImageInfo) -> bool {
    let gpu_supplies = info.runtimes.iter().map(|(_, runtime)| &runtime.supply);
    let mut supplies = gpu_supplies.chain(info.mpi.as_ref().map(|mpi| &mpi.supply));
    supplies.any(|supply| supply.prefix.is_some()) || !info.site.is_empty()
}

pub(super) fn choose_launcher(
    context: &Context,
    configured: Launcher,
    options: &SmokeOptions,
) -> Result<Launcher> {
    // The emulator is there to spare the wait in the queue, so it runs here unless told otherwise.
    let default_kind = if options.emulate.is_some() {
        LauncherKind::Local
    } else {
        configured.kind
    };
    let mut launcher = options.launcher.clone().or(configured);
    launcher.kind = options.launcher_kind.unwrap_or(default_kind);
    let Some(scheduler) = scheduler::of(launcher.kind) else {
        return Ok(launcher);
    };

    let program = scheduler.program();
    if scheduler.position() == JobPosition::Task {
        tracing::debug!("this is a task of a job already, so the tests run here");
        launcher.kind = LauncherKind::Local;
    } else if !options.dry_run && machine::program(program).is_none() {
        // A manifest's scheduler is a default, which a laptop may lack. A flag is a demand.
        let problem = format!("there is no `{program}` on this machine");
        if options.launcher_kind.is_some() {
            let hint = "run this on the cluster, or pass `--launcher local`";
            return Err(Error::usage(problem).hint(hint));
        }
        let warning = format!("{problem}, so the tests run here");
        context.report.warn(&warning);
        launcher.kind = LauncherKind::Local;
    }
    Ok(launcher)
}

/// The flag wins over the size of the allocation that we are in, and that over the manifest.
fn node_count(launcher: &Launcher, options: &SmokeOptions) -> u32 {
    let Some(scheduler) = scheduler::of(launcher.kind) else {
        return 1;
    };
    let nodes = options.launcher.nodes.or(scheduler.allocated_nodes());
    nodes.or(launcher.nodes).unwrap_or(1)
}

/// A new directory for this run's logs, in a place that the compute nodes can reach.
///
/// It is beside the image, or in the cache if the image is published or its directory read-only.
fn log_dir(context: &Context, path: &Path, is_published: bool) -> PathBuf {
    let is_writable = access(parent(path), Access::WRITE_OK).is_ok();
    let all_runs = if is_writable && !is_published {
        with_suffix(path, ".logs")
    } else {
        context.store.dir(Bucket::Logs)
    };
    run_dir(&all_runs)
}

pub(super) fn run_dir(all_runs: &Path) -> PathBuf {
    let time = now().replace([':', '-'], "");
    all_runs.join(format!("{time}-{}", std::process::id()))
}

pub(super) fn remove_logs(dir: &Path) -> Result<()> {
    remove_tree(dir)?;
    if let Some(all_runs) = dir.parent() {
        // This fails, as it should, while the logs of another run are there.
        std::fs::remove_dir(all_runs).ok();
    }
    Ok(())
}
