//! `smoke`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Subject;
use crate::base::fs::{read_optional, remove_tree, with_suffix};
use crate::base::temp::{write_atomic, write_json};
use crate::base::text::join;
use crate::base::time::now;
use crate::base::{Error, ErrorKind, IoContext, Result, Sha256};
use crate::context::Context;
use crate::context::host::machine;
use crate::context::store::Bucket;
use crate::deliver::mount::Method;
use crate::deliver::smoke::scheduler::{self, Position};
use crate::deliver::smoke::{Emulation, Session, Task, junit};
use crate::formats::image::{Image, Measurement};
use crate::model::image::BuildRecord;
use crate::model::manifest::{Launcher, LauncherKind};
use crate::model::receipt::{Receipt, Status, TestResult};

pub struct Options<'a> {
    /// Leave out what needs a GPU.
    pub no_device: bool,
    /// Run what needs a GPU on the emulator, with this configuration or its own.
    pub emulate: Option<Option<&'a Path>>,
    pub mount: Method,
    pub kind: Option<LauncherKind>,
    /// Its values win over the manifest's, but for its `kind`.
    pub launcher: Launcher,
    pub dry_run: bool,
    /// Do not add to an earlier receipt.
    pub fresh: bool,
    pub junit: Option<&'a Path>,
}

pub enum Smoked {
    /// With this run's own results.
    Tested(Receipt, Vec<TestResult>),
    /// The commands of a dry run.
    Planned(Vec<Vec<OsString>>),
}

fn launcher(context: &Context, stated: Launcher, options: &Options) -> Result<Launcher> {
    // The emulator is there to spare the wait in the queue.
    let usual = if options.emulate.is_some() {
        LauncherKind::Local
    } else {
        stated.kind
    };
    let mut launcher = Launcher {
        kind: options.kind.unwrap_or(usual),
        ..options.launcher.clone().or(stated)
    };
    let Some(scheduler) = scheduler::of(launcher.kind) else {
        return Ok(launcher);
    };
    let program = scheduler.program();
    if scheduler.position() == Position::Task {
        tracing::debug!("this is a task of a job already, so the tests run here");
        launcher.kind = LauncherKind::Local;
    } else if !options.dry_run && machine::program(program).is_none() {
        if options.kind.is_some() {
            return Err(
                Error::usage(format!("there is no `{program}` on this machine"))
                    .hint("run this on the cluster, or pass `--launcher local`"),
            );
        }
        context.report.warn(&format!(
            "there is no `{program}` on this machine, so the tests run here"
        ));
        launcher.kind = LauncherKind::Local;
    }
    Ok(launcher)
}

/// Beside the image, or in the cache if that is not writable or the image is published. Nodes can reach both.
fn log_folder(context: &Context, image: &Image, path: &Path) -> PathBuf {
    let may_write =
        rustix::fs::access(crate::base::fs::parent(path), rustix::fs::Access::WRITE_OK).is_ok();
    let all = if may_write && image.published_receipt().is_none() {
        with_suffix(path, ".logs")
    } else {
        context.store.dir(Bucket::Logs)
    };
    all.join(format!(
        "{}-{}",
        now().replace([':', '-'], ""),
        std::process::id()
    ))
}

/// Runs the tests and writes the receipt, whatever they show. A run that is cut off adds only its failures.
pub fn smoke(context: &Context, subject: &Subject, options: &Options) -> Result<Smoked> {
    let emulation = options.emulate.map(Emulation::new).transpose()?;
    let image = &subject.image;
    let path = std::path::absolute(&image.path).on("find", &image.path)?;
    let Measurement { sha256, intact } = image.measure()?;
    let info = image
        .info()
        .map_err(|error| if intact { error } else { image.damaged() })?;
    subject.warn_if_outdated(context, &info);
    let record =
        read_optional(&BuildRecord::path_for(&path))?.and_then(|json| BuildRecord::parse(&json));
    let record = record
        .filter(|record| record.image == sha256.tagged())
        .unwrap_or_default();
    let stated = subject
        .environment
        .as_ref()
        .map_or(record.launcher, |environment| {
            environment.manifest.launcher.clone()
        });
    let launcher = launcher(context, stated, options)?;
    let nodes = scheduler::of(launcher.kind).and_then(|scheduler| {
        options
            .launcher
            .nodes
            .or(scheduler.allocated_nodes())
            .or(launcher.nodes)
    });
    let task = Task {
        folder: log_folder(context, image, &path),
        image: path,
        sha256,
        tests: Vec::new(),
        nodes: nodes.unwrap_or(1),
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

    context
        .report
        .status("Testing", &format!("`{}`", image.path.display()));
    let mut results = Vec::new();
    let ending = session.run(context, intact, &mut results);
    if let Some(file) = options.junit {
        let error = ending.as_ref().err().map(|error| error.message.as_str());
        write_atomic(file, junit::render(info.name.as_str(), &results, error))?;
    }
    let has_failure = results
        .iter()
        .any(|result| result.outcome.status == Status::Failed);
    if !has_failure
        && ending
            .as_ref()
            .err()
            .is_none_or(|error| error.kind == ErrorKind::Interrupted)
    {
        remove_tree(&session.task.folder)?;
        session.task.folder.parent().map(std::fs::remove_dir);
    }
    match ending {
        Ok(()) => Ok(Smoked::Tested(
            record_results(context, image, &sha256, results.clone(), options.fresh)?,
            results,
        )),
        Err(error) if has_failure => {
            results.retain(|result| result.outcome.status == Status::Failed);
            record_results(context, image, &sha256, results, options.fresh).and(Err(error))
        }
        Err(error) => Err(error),
    }
}

fn record_results(
    context: &Context,
    image: &Image,
    sha256: &Sha256,
    results: Vec<TestResult>,
    fresh: bool,
) -> Result<Receipt> {
    // Two jobs may end at once. Where the file system has no locks, the later one wins.
    let lock = std::fs::File::open(&image.path).on("read", &image.path)?;
    lock.lock().ok();
    let earlier = image.receipt().ok().flatten();
    let is_published = earlier
        .as_ref()
        .is_some_and(|receipt| receipt.published.is_some());
    let earlier =
        earlier.filter(|receipt| !fresh && !is_published && receipt.image == sha256.tagged());
    let receipt = Receipt::new(
        sha256,
        earlier.map(|receipt| receipt.tests).unwrap_or_default(),
        results,
    );
    if is_published {
        context
            .report
            .warn("this image is published, so its receipt stays as it is");
    } else {
        write_json(&Receipt::path_for(&image.path), &receipt)?;
    }
    Ok(receipt)
}

/// Fails if the receipt has a failure, or a test that did not run and that `no_device` does not excuse.
pub fn verdict(receipt: &Receipt, own: &[TestResult], no_device: bool) -> Result<()> {
    let has_several_hosts = receipt
        .tests
        .iter()
        .any(|test| test.host != receipt.tests[0].host);
    let name = |test: &&TestResult| {
        let emulated = if test.outcome.emulated {
            " (emulated)"
        } else {
            ""
        };
        let host = if has_several_hosts {
            format!(" on {}", test.host)
        } else {
            String::new()
        };
        format!("`{}`{emulated}{host}", test.name)
    };
    let named = |tests: &[&TestResult]| join(tests.iter().map(name), "and");
    if own.iter().any(|test| test.outcome.status == Status::Failed) {
        let failed: Vec<_> = receipt.with_status(Status::Failed).collect();
        return Err(Error::refused(format!("{} failed", named(&failed)))
            .hint("`envbuild run IMAGE -- bash` gives a shell in which to look into it"));
    }
    let failed: Vec<_> = receipt.failures().collect();
    if !failed.is_empty() {
        return Err(
            Error::refused(format!("{} failed in an earlier run", named(&failed))).hint(
                "test there again; or if that node is at fault, start a new receipt with `--fresh`",
            ),
        );
    }
    let missed: Vec<_> = receipt
        .with_status(Status::NotRun)
        .filter(|test| !(no_device && test.needs_gpu))
        .collect();
    if missed.is_empty() {
        return Ok(());
    }
    let hint = match missed.iter().all(|test| test.needs_gpu) {
        true => {
            "test on a node with that GPU, as with `--launcher`, or pass `--no-device` to test without one"
        }
        false => "run `envbuild smoke` on the target",
    };
    Err(Error::new(
        ErrorKind::Incomplete,
        format!("{} could not run here", named(&missed)),
    )
    .hint(hint))
}
