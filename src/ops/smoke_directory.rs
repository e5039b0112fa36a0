//! `smoke DIR`: runs the built-in tests on a venv or a conda prefix, and keeps no receipt.

use std::path::Path;

use super::Subject;
use super::smoke::{
    SmokeOptions, Smoked, Tested, check_some_ran, choose_launcher, new_task, remove_logs, run_dir,
};
use super::smoke_verdict::directory_verdict;
use crate::base::temp::write_atomic;
use crate::base::text::join;
use crate::base::{Error, ErrorKind, IoContext, Result};
use crate::context::host::machine;
use crate::context::store::Bucket;
use crate::context::{Context, project};
use crate::deliver::smoke::{Directory, Session, TaskSubject, junit};
use crate::formats::elf;
use crate::model::finding::Allow;
use crate::model::gpu::GpuArch;
use crate::model::image::INFO;
use crate::model::manifest::{Launcher, Site};
use crate::model::receipt::TestResult;
use crate::model::runtime::Provider;

/// What an image says of itself, and a directory cannot.
pub struct DirectoryOptions<'a> {
    /// A site file or a manifest.
    pub target: Option<&'a Path>,
    pub gpus: &'a [GpuArch],
    pub imports: &'a [String],
}

/// Whether the argument of `smoke` is a venv or a conda prefix. A manifest of that name comes first.
pub fn is_python_directory(path: &Path) -> bool {
    let has = |name: &&str| path.join(name).symlink_metadata().is_ok();
    ["bin/python", "pyvenv.cfg", "conda-meta"].iter().any(has)
        && Subject::image_path(Some(path)).is_none()
        && project::find_manifest(path).is_none()
}

pub fn smoke_directory(
    context: &Context,
    path: &Path,
    described: &DirectoryOptions,
    options: &SmokeOptions,
) -> Result<Smoked> {
    let root = path.canonicalize().on("find", path)?;
    refuse_unsupported(path, &root, options)?;
    let (site, allow) = site(context, described)?;
    let directory = Directory::open(context, &root, &site, &allow, described.imports)?;

    let launcher = choose_launcher(context, Launcher::default(), options)?;
    let subject = TaskSubject::Directory(root.clone());
    let logs = run_dir(&context.store.dir(Bucket::Logs));
    let session = Session {
        task: new_task(subject, directory.stack(), logs, &launcher, options)?,
        launcher: &launcher,
    };
    session.task.check_patterns()?;
    if options.dry_run {
        return Ok(Smoked::Planned(session.commands()?));
    }

    let shown = path.display().to_string();
    let gpus = &site.target.gpus;
    let for_gpus = if gpus.is_empty() {
        "no GPU".to_owned()
    } else {
        join(gpus, "and")
    };
    context
        .report
        .status("Testing", &format!("`{shown}`, for {for_gpus}"));
    let mut results = Vec::new();
    let ended = session.run(context, true, &mut results, &|_| ());
    if let Some(file) = options.junit {
        let message = ended.as_ref().err().map(|error| error.message.as_str());
        write_atomic(file, junit::render(&shown, &results, message))?;
    }
    ended?;
    if !results.iter().any(TestResult::has_failed) {
        remove_logs(&session.task.dir)?;
    }

    check_some_ran(&results, options)?;
    let mut verdict = directory_verdict(
        &shown,
        &results,
        options.no_device,
        options.emulate.is_some(),
    );
    let untested = directory.framework_titles();
    if verdict.is_ok() && options.only.is_empty() && gpus.is_empty() && !untested.is_empty() {
        let problem = format!(
            "no GPU is here or named, which leaves {} untested",
            join(untested, "and")
        );
        let hint = "name the target's, as with `--gpu sm_90`, or test on a node that has one";
        if options.no_device {
            context.report.warn(&format!("{problem}; {hint}"));
        } else {
            verdict = Err(Error::new(ErrorKind::Incomplete, problem).hint(hint));
        }
    }
    Ok(Smoked::Tested(Box::new(Tested {
        image: None,
        tests: results,
        receipt: None,
        verdict,
    })))
}

fn refuse_unsupported(path: &Path, root: &Path, options: &SmokeOptions) -> Result<()> {
    let refuse = |problem: &str, hint: &str| {
        Err(Error::usage(format!("`{}` {problem}", path.display())).hint(hint))
    };
    if root.join(INFO).exists() {
        return refuse("is a mounted or unpacked image", "give the image's file");
    }
    if root.join("bin/python").symlink_metadata().is_err() {
        return refuse(
            "has no `bin/python`",
            "give a venv, or a conda prefix with Python in it",
        );
    }
    let python = std::fs::read(root.join("bin/python")).unwrap_or_default();
    let own = machine::arch()?;
    if let Some(arch) = elf::processor(&python).filter(|arch| *arch != own) {
        return refuse(
            &format!("is for {arch}, and this machine is {own}"),
            &format!("test it on an {arch} machine"),
        );
    }
    if std::env::join_paths([root]).is_err() {
        return refuse("cannot go on `PATH`", "move it to a path with no `:` in it");
    }
    if options.fresh {
        return refuse(
            "is a directory, and so has no receipt to start afresh",
            "leave out `--fresh`",
        );
    }
    Ok(())
}

/// The GPUs are those of the flag, or else of the file, or else of this machine.
fn site(context: &Context, described: &DirectoryOptions) -> Result<(Site, Allow)> {
    let (mut site, allow) = match described.target {
        Some(file) => project::load_site(file)?,
        None => (Site::bare(machine::bare_target()?), Allow::default()),
    };
    // The directory's Python starts here, whatever the file says or leaves at its default.
    site.target.arch = machine::arch()?;
    let gpus = &mut site.target.gpus;
    if !described.gpus.is_empty() {
        *gpus = described.gpus.to_vec();
        gpus.sort();
        gpus.dedup();
    } else if gpus.is_empty() {
        *gpus = machine::target()?.gpus;
    }

    let declared = site.declarations();
    if declared.iter().any(|one| one.supply.from == Provider::Site) {
        let note = "this shell's variables; load the site's modules first, as a job would";
        context.report.status("Using", note);
    }
    Ok((site, allow))
}
