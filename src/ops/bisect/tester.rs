//! Builds the image of a trial, and runs the user's command or the smoke tests in it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use super::mix::Mix;
use super::observed::{BUILD, COMMAND, Observed, Problem, exited_with};
use crate::base::fs::create_dir_all;
use crate::base::process::end_on_next_signal;
use crate::base::threads::with_workers;
use crate::base::{ErrorKind, IoContext, Result};
use crate::context::Context;
use crate::deliver::mount::remove_copy;
use crate::deliver::smoke::{ImageTask, Journal, Session, Stack, TaskSubject, UserCommand};
use crate::formats::image::Image;
use crate::formats::pieces::ReusableImage;
use crate::make::assemble::{assemble, write};
use crate::model::manifest::Launcher;
use crate::model::receipt::Status;
use crate::ops::smoke::{SmokeOptions, check_processor, new_task};

/// With this exit code, a command says that it cannot tell, as it does for `git bisect`.
const CANNOT_TELL: u8 = 125;

/// How much of the end of a command's output is searched for its last line.
const TAIL_BYTES: u64 = 4096;

pub struct Tester<'a> {
    pub context: &'a Context,
    /// The user's command. If it is empty, the smoke tests are run.
    pub argv: &'a [OsString],
    pub options: &'a SmokeOptions<'a>,
    pub launcher: Launcher,
    pub no_device: bool,
    pub reusable: &'a [ReusableImage],
}

impl Tester<'_> {
    /// Builds and tests a mix, with its logs in `dir`. If there are any, `only` those tests run.
    pub fn try_mix(&self, mix: &Mix, only: &[String], dir: &Path) -> Result<Observed> {
        let path = dir.join("trial.sqfs");
        let observed = match self.build(mix, &path) {
            Err(error) if error.kind == ErrorKind::Refused => Ok(Observed {
                failed: vec![Problem::new(BUILD, error.message, "")],
                not_run: Vec::new(),
            }),
            Err(error) => Err(error),
            Ok(()) if only == [BUILD] => Ok(Observed::default()),
            Ok(()) => Image::open(&path).and_then(|image| {
                let observed = self.try_image(&image, only, dir);
                remove_copy(self.context, &image).ok();
                observed
            }),
        };
        std::fs::remove_file(&path).ok();
        observed
    }

    /// Neither the version rules nor the audit can refuse it, since the test is to decide.
    fn build(&self, mix: &Mix, path: &Path) -> Result<()> {
        let manifest = &mix.environment.manifest;
        let lock = mix.lock.clone().with_site_of(manifest);
        let assembly = with_workers(|| {
            assemble(self.context, &mix.environment, &lock, self.reusable)?.finish(Vec::new())
        })?;
        let compression = manifest.image.compression;
        write(&assembly, compression, path, &*self.context.report).map(drop)
    }

    pub fn try_image(&self, image: &Image, only: &[String], dir: &Path) -> Result<Observed> {
        create_dir_all(dir)?;
        let target = image.info()?.target;
        check_processor(target.arch, &self.launcher, &image.path)?;
        let observed = if self.argv.is_empty() {
            self.smoke(image, only, dir)?
        } else {
            let wants_gpu = !target.gpus.is_empty() && !self.no_device;
            let command = UserCommand {
                argv: self.argv,
                launcher: &self.launcher,
                gpus: self.launcher.gpus.unwrap_or(u32::from(wants_gpu)),
                mount: self.options.mount,
            };
            let log = dir.join("command.log");
            let code = command.run(self.context, &image.absolute_path()?, target.arch, &log)?;
            observe_command(code, &log)?
        };
        // The solve and the build that follow do not look out for Ctrl-C.
        end_on_next_signal()?;
        Ok(observed)
    }

    /// No receipt is read or written.
    fn smoke(&self, image: &Image, only: &[String], dir: &Path) -> Result<Observed> {
        let sha256 = image.verify()?;
        let subject = TaskSubject::Image(ImageTask {
            path: image.absolute_path()?,
            sha256,
            mount: self.options.mount,
            site_files: BTreeMap::new(),
            journal: Journal::apart(dir, sha256),
        });
        let stack = Stack::of_image(image)?;
        let mut task = new_task(subject, stack, dir.to_owned(), &self.launcher, self.options)?;
        task.only = only.to_vec();
        task.no_device = self.no_device;
        let session = Session {
            launcher: &self.launcher,
            task,
        };

        let mut results = Vec::new();
        session.run(self.context, true, &mut results, &|_| ())?;
        let mut observed = Observed::default();
        for test in results {
            let outcome = test.outcome;
            let problem = Problem::new(
                &test.name,
                outcome.reason.unwrap_or_default(),
                &outcome.output,
            );
            match outcome.status {
                Status::Passed => {}
                Status::NotRun => observed.not_run.push(problem),
                Status::Failed => observed.failed.push(problem),
            }
        }
        Ok(observed)
    }
}

fn observe_command(code: Option<u8>, log: &Path) -> Result<Observed> {
    let output = end_of(log).on("read", log)?;
    let reason = code.map_or("its job reached the time limit".to_owned(), exited_with);
    let problem = Problem::new(COMMAND, reason, &String::from_utf8_lossy(&output));
    let mut observed = Observed::default();
    match code {
        Some(0) => {}
        Some(CANNOT_TELL) => observed.not_run.push(problem),
        _ => observed.failed.push(problem),
    }
    Ok(observed)
}

fn end_of(log: &Path) -> io::Result<Vec<u8>> {
    let mut file = File::open(log)?;
    let start = file.metadata()?.len().saturating_sub(TAIL_BYTES);
    file.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
