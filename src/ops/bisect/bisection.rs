//! Tests the two ends, decides from them what to look for, and starts the search.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::end::End;
use super::mix::Mixer;
use super::observed::{BUILD, COMMAND, Observed, Problem};
use super::search::{Found, Set, search};
use super::tester::Tester;
use super::trials::{Record, Trials};
use crate::base::fs::remove_tree;
use crate::base::text::{count, quoted};
use crate::base::{Error, Result};
use crate::context::Context;
use crate::context::host::processor::is_native;
use crate::formats::image::read_build_record;
use crate::formats::pieces::ReusableImage;
use crate::model::manifest::{Launcher, LauncherKind};
use crate::ops::smoke::{SmokeOptions, choose_launcher};

pub struct BisectOptions<'a> {
    pub good: &'a Path,
    pub bad: &'a Path,
    /// The command to run. If it is empty, the smoke tests are run.
    pub argv: &'a [OsString],
    /// Images, or directories of them, to take prepared packages from.
    pub reuse: &'a [PathBuf],
    /// Where the tests run. `fresh` forgets the trials of an interrupted run.
    pub smoke: SmokeOptions<'a>,
}

pub struct Bisection<'a> {
    pub context: &'a Context,
    pub options: &'a BisectOptions<'a>,
    pub mixer: &'a Mixer<'a>,
    pub reusable: &'a [ReusableImage],
    pub dir: &'a Path,
}

impl<'a> Bisection<'a> {
    /// The culprits and what they need. The inner error is an answer too: that there are none.
    pub fn run(&self, record: &mut Record) -> Result<Result<(Set, Set)>> {
        let (tester, ends) = self.test_ends(record)?;
        let watched = ends[1].failures_beyond(&ends[0]);
        if watched.is_empty() {
            return Ok(Err(self.no_difference(&ends)));
        }
        let (good, bad) = (&self.mixer.good.label, &self.mixer.bad.label);
        let changes = self.mixer.steps.len();
        let what = format!("{} from {good} to {bad}", count(changes, "change"));
        self.context.report.status("Bisecting", &what);

        let mut trials = Trials {
            report: &*self.context.report,
            mixer: self.mixer,
            tester: &tester,
            watched,
            dir: self.dir,
            record,
            solved: None,
        };
        Ok(match search(changes, &mut trials)? {
            Found::Culprits { culprits, needed } => Ok((culprits, needed)),
            Found::Inconsistent => Err(Error::refused(format!(
                "the trials do not bear out that {bad} fails and {good} does not"
            ))
            .hint(format!(
                "suspect {}a failure that comes and goes, or an image that was built with another \
                 compiler, site library or release of envbuild",
                self.untried()
            ))),
        })
    }

    /// Tests both ends, in the first place that shows a failure of the bad one alone.
    fn test_ends(&self, record: &mut Record) -> Result<(Tester<'a>, [Observed; 2])> {
        let mut testers = self.testers()?;
        let mut position = 0;
        loop {
            let tester = testers.remove(0);
            for (end, name) in [(self.mixer.good, "good"), (self.mixer.bad, "bad")] {
                position += 1;
                if record.ends.len() < position {
                    record.ends.push(self.test_end(&tester, end, name)?);
                    record.save(self.dir)?;
                }
            }
            let ends = [position - 2, position - 1].map(|it| record.ends[it].clone());
            if testers.is_empty() || !ends[1].failures_beyond(&ends[0]).is_empty() {
                return Ok((tester, ends));
            }
        }
    }

    /// The places to test in. A failure that shows on this machine spares the waits in the queue.
    fn testers(&self) -> Result<Vec<Tester<'a>>> {
        let BisectOptions { argv, smoke, .. } = self.options;
        let manifest = self.mixer.end(self.mixer.bad)?.environment.manifest;
        let mut configured = manifest.launcher;
        if let (LauncherKind::Local, Some(image)) = (configured.kind, &self.mixer.bad.image) {
            configured = read_build_record(&image.path)?.map_or(configured, |it| it.launcher);
        }
        let runs_here = is_native(manifest.target.arch);
        let needs_gpu = !manifest.target.gpus.is_empty() && !smoke.no_device;
        let Launcher {
            queue,
            account,
            nodes,
            gpus,
            time,
            ..
        } = &smoke.launcher;
        let asks_for_job =
            [queue, account, time].iter().any(|it| it.is_some()) || nodes.or(*gpus).is_some();
        if runs_here && !needs_gpu && !asks_for_job && !argv.is_empty() {
            configured.kind = LauncherKind::Local;
        }

        let tester = |launcher, no_device| Tester {
            context: self.mixer.context,
            argv,
            options: smoke,
            launcher,
            no_device,
            reusable: self.reusable,
        };
        let launcher = choose_launcher(self.context, configured, smoke)?;
        let mut testers = Vec::new();
        let is_by_default = smoke.launcher_kind.is_none() && launcher.kind != LauncherKind::Local;
        if is_by_default && runs_here && argv.is_empty() {
            testers.push(tester(Launcher::default(), true));
        }
        testers.push(tester(launcher, smoke.no_device));
        Ok(testers)
    }

    fn test_end(&self, tester: &Tester, end: &End, name: &str) -> Result<Observed> {
        let report = &self.context.report;
        let place = match tester.launcher.kind {
            LauncherKind::Local => String::new(),
            scheduler => format!(", through {scheduler}"),
        };
        report.status("Testing", &format!("the {name} end, {}{place}", end.label));
        let logs = self.dir.join(format!("{name}-end"));
        remove_tree(&logs)?;
        let observed = match &end.image {
            Some(image) => tester.try_image(image, &[], &logs)?,
            None => tester.try_mix(&self.mixer.buildable(end)?, &[], &logs)?,
        };
        for failure in &observed.failed {
            report.status("Failed", &failure.to_string());
        }
        if observed.failed.is_empty() {
            let not_run = Vec::from_iter(observed.not_run.iter().map(|it| it.test.as_str()));
            match not_run[..] {
                [] => report.status("Passed", ""),
                [COMMAND] => report.status("Skipped", &observed.not_run[0].to_string()),
                _ => report.status("Passed", &format!("all but {}", quoted(not_run, "and"))),
            }
        }
        Ok(observed)
    }

    /// Says why the two ends leave nothing to bisect.
    fn no_difference(&self, [good, bad]: &[Observed; 2]) -> Error {
        let (good_label, bad_label) = (&self.mixer.good.label, &self.mixer.bad.label);
        let logs = format!("the logs are in `{}`", self.dir.display());
        if let Some(failure) = good.failed.iter().find(|failure| failure.test == BUILD) {
            let message = format!("{good_label} could not be tested: {failure}");
            return Error::refused(message).hint("give a good end that builds, or its image");
        }
        if good.failed.is_empty() && bad.failed.is_empty() {
            if let Some(not_run) = bad.not_run.first() {
                let message = format!("{bad_label} could not be tested in full: {not_run}");
                return Error::refused(message)
                    .hint("test it where that can run; see `--launcher`");
            }
            let hint = "give a command, after `--`, whose exit code shows the failure";
            return Error::refused(format!("{bad_label} does not fail")).hint(hint);
        }
        if bad.failed.is_empty() {
            let message = format!("{good_label} fails, and {bad_label} does not");
            return Error::refused(message).hint("give the good one first");
        }
        if !good.fails_like(bad) {
            let message = format!("{good_label} does not pass either, though not in the same way");
            return Error::refused(message).hint(format!(
                "give an end that passes, or a command that fails only as {bad_label} does; {logs}"
            ));
        }
        let hint = if bad.failed.iter().any(Problem::is_missing_program) {
            "check the command's spelling, and that the images have that program".to_owned()
        } else {
            format!(
                "look at {}the command, the node and the site; {logs}",
                self.untried()
            )
        };
        Error::refused("both ends fail alike, so the pins are not the cause").hint(hint)
    }

    /// The start of a list of suspects, with the packages whose earlier state no trial has had.
    fn untried(&self) -> String {
        let ends = [self.mixer.good, self.mixer.bad];
        let names = ends.iter().flat_map(|end| &end.borrowed);
        names
            .map(|name| format!("the changes to `{name}`, "))
            .collect()
    }
}
