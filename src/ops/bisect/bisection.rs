//! Tests the two ends, decides from them what to look for, and starts the search.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::end::End;
use super::mix::Mixer;
use super::search::{Found, Set, search};
use super::tester::{BUILD, Observed, Tester};
use super::trials::{Record, Trials, describe};
use crate::base::fs::remove_tree;
use crate::base::text::{count, join};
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
        let watched = watched_tests(&ends);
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
                "no change of a pin or a setting explains why {bad} fails and {good} does not"
            ))
            .hint(
                "the failure may come and go; or an image was built with another compiler, site \
                 library or release of envbuild than this machine has today",
            )),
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
            if testers.is_empty() || !watched_tests(&ends).is_empty() {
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
        if runs_here && !needs_gpu && !argv.is_empty() {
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
            None => tester.try_mix(&self.mixer.end(end)?, &[], &logs)?,
        };
        for (name, reason) in &observed.failed {
            report.status("Failed", &describe(name, reason));
        }
        if observed.failed.is_empty() {
            let not_run = Vec::from_iter(observed.not_run.keys());
            match not_run[..] {
                [] => report.status("Passed", ""),
                _ => report.status(
                    "Passed",
                    &format!("but could not run {}", join(not_run, "and")),
                ),
            }
        }
        Ok(observed)
    }

    /// Says why the two ends leave nothing to bisect.
    fn no_difference(&self, [good, bad]: &[Observed; 2]) -> Error {
        let (good_label, bad_label) = (&self.mixer.good.label, &self.mixer.bad.label);
        let logs = format!("the logs are in `{}`", self.dir.display());
        if good.failed.is_empty() && bad.failed.is_empty() {
            let hint = if bad.not_run.is_empty() {
                "give a command that shows the failure, after `--`"
            } else {
                "test where the rest can run, as with `--launcher`"
            };
            return Error::refused(format!("{bad_label} does not fail")).hint(hint);
        }
        if bad.failed.is_empty() {
            let message = format!("{good_label} fails, and {bad_label} does not");
            return Error::refused(message).hint("give the good one first");
        }
        if !good.failed.is_empty() && essence(good) == essence(bad) {
            let message = "both ends fail alike, so the pins are not the cause";
            return Error::refused(message).hint(format!(
                "look at the command, the node and the site's libraries; {logs}"
            ));
        }
        Error::refused(format!("{good_label} does not pass what {bad_label} fails")).hint(format!(
            "give an end that does, or a command that tells them apart; {logs}"
        ))
    }
}

/// The tests that fail at the bad end, and that the good end does not fail or skip.
fn watched_tests([good, bad]: &[Observed; 2]) -> Vec<String> {
    if good.failed.contains_key(BUILD) {
        return Vec::new();
    }
    let is_new =
        |name: &&String| !good.failed.contains_key(*name) && !good.not_run.contains_key(*name);
    bad.failed.keys().filter(is_new).cloned().collect()
}

/// The failures without the words that differ from run to run: paths, addresses and long numbers.
fn essence(observed: &Observed) -> Vec<&str> {
    let is_stable =
        |word: &&str| !word.contains('/') && word.chars().filter(char::is_ascii_digit).count() <= 3;
    let texts = observed
        .failed
        .iter()
        .flat_map(|(name, reason)| [name, reason]);
    texts
        .flat_map(|text| text.split_whitespace())
        .filter(is_stable)
        .collect()
}
