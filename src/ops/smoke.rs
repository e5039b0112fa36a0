//! `smoke`: decides where the tests run, runs them, and adds their results to the receipt.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use serde::Serialize;

use super::Subject;
use super::smoke_verdict::verdict;
use crate::base::fs::{parent, read_optional, remove_tree, with_suffix};
use crate::base::serialize::lossy_path;
use crate::base::temp::{write_atomic, write_json};
use crate::base::time::now;
use crate::base::{Error, ErrorKind, IoContext, Result, Sha256};
use crate::context::Context;
use crate::context::host::machine;
use crate::context::store::Bucket;
use crate::deliver::mount::MountMethod;
use crate::deliver::smoke::scheduler::{self, JobPosition};
use crate::deliver::smoke::{Emulation, Session, Task, junit};
use crate::formats::image::{Image, Measurement};
use crate::model::image::BuildRecord;
use crate::model::manifest::{Launcher, LauncherKind};
use crate::model::receipt::{Receipt, TestResult};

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
}

pub enum Smoked {
    Tested(Box<Tested>),
    /// The scheduler's commands, for a dry run.
    Planned(Vec<Vec<OsString>>),
}

#[derive(Serialize)]
pub struct Tested {
    /// The image's digest.
    pub image: String,
    /// The results of this run alone.
    pub tests: Vec<TestResult>,
    #[serde(serialize_with = "lossy_path")]
    pub receipt: PathBuf,
    /// Whether `smoke` succeeds, which also depends on the earlier runs in the receipt.
    #[serde(skip)]
    pub verdict: Result<()>,
}

/// Runs the tests and writes the receipt, whatever they show.
pub fn smoke(context: &Context, subject: &Subject, options: &SmokeOptions) -> Result<Smoked> {
    let emulation = options.emulate.map(Emulation::new).transpose()?;
    let image = &subject.image;
    let path = std::path::absolute(&image.path).on("find", &image.path)?;

    // A damaged image is still tested where it can be, so that the receipt records the damage.
    let Measurement { sha256, intact } = image.measure()?;
    let info = match image.info() {
        Err(_) if !intact => return Err(image.damaged()),
        info => info?,
    };
    subject.warn_if_outdated(context, &info);

    let record = build_record(&path, &sha256)?;
    let configured = match &subject.environment {
        Some(environment) => environment.manifest.launcher.clone(),
        None => record.launcher,
    };
    let launcher = choose_launcher(context, configured, options)?;
    let task = Task {
        dir: log_dir(context, image, &path),
        image: path,
        sha256,
        tests: Vec::new(),
        nodes: node_count(&launcher, options),
        is_rank: false,
        no_device: options.no_device,
        emulation,
        is_before_queue: false,
        mount: options.mount,
        site_files: record.site_files,
    };
    let session = Session {
        info: &info,
        launcher: &launcher,
        task,
    };
    if options.dry_run {
        return Ok(Smoked::Planned(session.commands()?));
    }

    let shown = format!("`{}`", image.path.display());
    context.report.status("Testing", &shown);
    let mut results = Vec::new();
    let error = session.run(context, intact, &mut results).err();
    if let Some(file) = options.junit {
        let message = error.as_ref().map(|error| error.message.as_str());
        write_atomic(file, junit::render(info.name.as_str(), &results, message))?;
    }

    let has_failure = results.iter().any(TestResult::has_failed);
    let is_interruption = |error: &Error| error.kind == ErrorKind::Interrupted;
    if !has_failure && error.as_ref().is_none_or(is_interruption) {
        remove_logs(&session.task.dir)?;
    }
    if let Some(error) = error {
        // A run that was cut off adds its failures to the receipt, and none of its passes.
        if has_failure {
            results.retain(TestResult::has_failed);
            update_receipt(context, image, &sha256, results, options.fresh)?;
        }
        return Err(error);
    }
    let receipt = update_receipt(context, image, &sha256, results.clone(), options.fresh)?;
    Ok(Smoked::Tested(Box::new(Tested {
        verdict: verdict(&receipt, &results, options.no_device),
        image: receipt.image,
        tests: results,
        receipt: Receipt::path_for(&image.path),
    })))
}

/// What `build` left beside the image, or an empty record if that is not about these bytes.
fn build_record(image: &Path, sha256: &Sha256) -> Result<BuildRecord> {
    let json = read_optional(&BuildRecord::path_for(image))?;
    Ok(json
        .and_then(|json| BuildRecord::parse(&json))
        .filter(|record| record.image == sha256.tagged())
        .unwrap_or_default())
}

fn choose_launcher(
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
fn log_dir(context: &Context, image: &Image, path: &Path) -> PathBuf {
    let is_writable = access(parent(path), Access::WRITE_OK).is_ok();
    let all_runs = if is_writable && image.published_receipt().is_none() {
        with_suffix(path, ".logs")
    } else {
        context.store.dir(Bucket::Logs)
    };
    let time = now().replace([':', '-'], "");
    all_runs.join(format!("{time}-{}", std::process::id()))
}

fn remove_logs(dir: &Path) -> Result<()> {
    remove_tree(dir)?;
    if let Some(all_runs) = dir.parent() {
        // This fails, as it should, while the logs of another run are there.
        std::fs::remove_dir(all_runs).ok();
    }
    Ok(())
}

fn update_receipt(
    context: &Context,
    image: &Image,
    sha256: &Sha256,
    results: Vec<TestResult>,
    fresh: bool,
) -> Result<Receipt> {
    // Two jobs may end at once. Where the file system has no locks, the later one wins.
    let lock = File::open(&image.path).on("read", &image.path)?;
    lock.lock().ok();

    let earlier = image.receipt().ok().flatten();
    let is_published = earlier.as_ref().is_some_and(|old| old.published.is_some());
    let earlier_tests = match earlier {
        Some(old) if !fresh && !is_published && old.image == sha256.tagged() => old.tests,
        _ => Vec::new(),
    };
    let receipt = Receipt::new(sha256, earlier_tests, results);
    if is_published {
        let warning = "this image is published, so its receipt stays as it is";
        context.report.warn(warning);
    } else {
        write_json(&Receipt::path_for(&image.path), &receipt)?;
    }
    Ok(receipt)
}
