//! Runs the trials that the search asks for, shows each, and keeps what they gave.
//!
//! The search is deterministic. So after Ctrl-C it starts again from the beginning, and gets the
//! answers that are on record at no cost.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::mix::{Mix, Mixer, Solved};
use super::observed::{Observed, Problem};
use super::search::{Oracle, Set, Verdict};
use super::tester::Tester;
use crate::base::Result;
use crate::base::fs::remove_tree;
use crate::base::temp::write_json;
use crate::base::text::some_of;
use crate::model::report::Reporter;

const RECORD_FILE: &str = "trials.json";
/// A solver's explanation can fill pages. `--json` has all of it.
const REASON_WIDTH: usize = 240;

/// What has been found out so far.
#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    /// What the good and the bad end gave, for each place that they have been tested in.
    pub ends: Vec<Observed>,
    /// Sets of changes, each with the further ones that it cannot be solved without.
    needs: Vec<(Set, Set)>,
    pub trials: Vec<Trial>,
}

#[derive(Serialize, Deserialize)]
pub struct Trial {
    pub changes: Set,
    pub verdict: Verdict,
    pub reason: Option<String>,
    /// The directory of its logs. One that could not be solved has none.
    pub logs: Option<PathBuf>,
}

impl Record {
    /// A record that cannot be read only costs its trials again.
    pub fn read(dir: &Path) -> Self {
        let json = std::fs::read(dir.join(RECORD_FILE)).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    pub fn save(&self, dir: &Path) -> Result<()> {
        write_json(&dir.join(RECORD_FILE), self)
    }

    /// The bisection has ended, so the next one starts afresh.
    pub fn remove(dir: &Path) {
        std::fs::remove_file(dir.join(RECORD_FILE)).ok();
    }

    fn trial(&self, set: &Set) -> Option<&Trial> {
        self.trials.iter().find(|trial| trial.changes == *set)
    }

    /// How many images have been tested, apart from the two ends.
    pub fn tested(&self) -> usize {
        self.trials.iter().filter(|it| it.logs.is_some()).count()
    }
}

pub struct Trials<'a> {
    pub report: &'a dyn Reporter,
    pub mixer: &'a Mixer<'a>,
    pub tester: &'a Tester<'a>,
    /// The failures of the bad end alone.
    pub watched: Vec<Problem>,
    pub dir: &'a Path,
    pub record: &'a mut Record,
    /// The set that was solved last, which is usually the next to be tested.
    pub solved: Option<(Set, Box<Mix>)>,
}

impl Trials<'_> {
    /// The last ones come first, since they are what tells one trial from the next.
    fn names(&self, set: &Set) -> String {
        let names = set
            .iter()
            .rev()
            .map(|it| &self.mixer.steps[*it].change.name);
        some_of(&Vec::from_iter(names))
    }

    /// What an end gave, if a trial of this set would only repeat it. An image may differ from its
    /// rebuilt copy, and a failure that no trial has shown may have been chance.
    fn verdict_of_end(&self, set: &Set) -> Option<Verdict> {
        let Mixer {
            good, bad, steps, ..
        } = self.mixer;
        let mut verdicts = self.record.trials.iter().map(|trial| trial.verdict);
        let is_confirmed = verdicts.any(|verdict| verdict == Verdict::Failed);
        if set.is_empty() && good.image.is_none() {
            Some(Verdict::Passed)
        } else if set.len() == steps.len() && bad.image.is_none() && is_confirmed {
            Some(Verdict::Failed)
        } else {
            None
        }
    }

    fn skip(&mut self, set: &Set, reason: String) -> Result<()> {
        let line = Vec::from_iter(reason.split_whitespace()).join(" ");
        let line = console::truncate_str(&line, REASON_WIDTH, "…");
        self.report
            .status("Skipped", &format!("{}: {line}", self.names(set)));
        self.add(set, Verdict::Skipped, Some(reason), None)
    }

    fn add(
        &mut self,
        set: &Set,
        verdict: Verdict,
        reason: Option<String>,
        logs: Option<PathBuf>,
    ) -> Result<()> {
        self.record.trials.push(Trial {
            changes: set.clone(),
            verdict,
            reason,
            logs,
        });
        self.record.save(self.dir)
    }

    /// Solves a set, and returns whether that gave a mix. Anything else is on record.
    fn solve(&mut self, set: &Set) -> Result<bool> {
        match self.mixer.solve(set)? {
            Solved::Mix(mix) => {
                self.solved = Some((set.clone(), mix));
                return Ok(true);
            }
            Solved::Needs(more) => {
                let reason = format!("it cannot be solved without {}", self.names(&more));
                self.record.needs.push((set.clone(), more));
                self.skip(set, reason)?;
            }
            Solved::Not(reason) => self.skip(set, reason)?,
        }
        Ok(false)
    }
}

impl Oracle for Trials<'_> {
    fn complete(&mut self, set: &Set) -> Result<Option<Set>> {
        let mut set = set.clone();
        loop {
            if let Some((_, more)) = self.record.needs.iter().find(|(asked, _)| *asked == set) {
                set.extend(more);
            } else if let Some(trial) = self.record.trial(&set) {
                return Ok(trial.logs.is_some().then_some(set));
            } else if self.solved.as_ref().is_some_and(|(it, _)| *it == set) || self.solve(&set)? {
                return Ok(Some(set));
            }
        }
    }

    fn test(&mut self, set: &Set) -> Result<Verdict> {
        let known = self.record.trial(set).map(|trial| trial.verdict);
        if let Some(verdict) = known.or(self.verdict_of_end(set)) {
            return Ok(verdict);
        }
        let Some((_, mix)) = self.solved.take().filter(|(it, _)| it == set) else {
            unreachable!("the search completes a set just before it tests it");
        };

        let number = self.record.tested() + 1;
        let all = self.mixer.steps.len();
        let what = match set.len() {
            0 => "none of the changes, to confirm the good end".to_owned(),
            len if len == all => "all of the changes, to confirm the bad end".to_owned(),
            len => format!("{len} of {all} changes: {}", self.names(set)),
        };
        self.report.status(&format!("Trial {number}"), &what);

        let logs = self.dir.join(format!("trial-{number}"));
        remove_tree(&logs)?;
        let only = Vec::from_iter(self.watched.iter().map(|it| it.test.clone()));
        let (verdict, reason) = self
            .tester
            .try_mix(&mix, &only, &logs)?
            .judge(&self.watched);
        let verb = match verdict {
            Verdict::Passed => "Passed",
            Verdict::Failed => "Failed",
            Verdict::Skipped => "Skipped",
        };
        self.report
            .status(verb, reason.as_deref().unwrap_or_default());
        self.add(set, verdict, reason, Some(logs))?;
        Ok(verdict)
    }
}
