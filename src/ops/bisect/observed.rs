//! What went wrong in a trial, and whether that is what went wrong at the bad end.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::search::Verdict;
use crate::base::text::tail;

/// What stands for a test's name if the image cannot be built, and for the user's command. No
/// test's name has a space.
pub const BUILD: &str = "the build";
pub const COMMAND: &str = "the command";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Observed {
    pub failed: Vec<Problem>,
    pub not_run: Vec<Problem>,
}

/// Why a test has failed, or has not run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Problem {
    pub test: String,
    /// Such as "it exited with 1".
    reason: String,
    /// The last line that it printed.
    last_line: String,
}

impl Problem {
    pub fn new(test: &str, reason: impl Into<String>, output: &str) -> Self {
        Self {
            test: test.to_owned(),
            reason: reason.into(),
            last_line: tail(output.trim_end(), 1).trim().to_owned(),
        }
    }

    /// Whether a shell has said that there is no such program.
    pub fn is_missing_program(&self) -> bool {
        self.test == COMMAND && self.reason == exited_with(127)
    }

    /// The type of the Python exception that has ended it.
    fn exception(&self) -> Option<&str> {
        let name = self.last_line.split(':').next()?;
        let is_type = name.ends_with("Error") || name.ends_with("Exception");
        (is_type && !name.contains(' ')).then_some(name)
    }

    /// A message may name versions or values, so only the ending and the exception are compared.
    fn is_same_kind(&self, other: &Self) -> bool {
        let exceptions = self.exception().zip(other.exception());
        self.test == BUILD
            || (essence(&self.reason) == essence(&other.reason)
                && exceptions.is_none_or(|(own, other)| own == other))
    }
}

pub fn exited_with(code: u8) -> String {
    format!("it exited with {code}")
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.test.as_str() {
            COMMAND => {}
            BUILD => f.write_str("it cannot be built: ")?,
            test => write!(f, "`{test}`: ")?,
        }
        f.write_str(&self.reason)?;
        if !self.last_line.is_empty() {
            write!(f, ": {}", self.last_line)?;
        }
        Ok(())
    }
}

/// The text without the words that differ from run to run: paths, addresses and long numbers.
fn essence(text: &str) -> Vec<&str> {
    let is_stable =
        |word: &&str| !word.contains('/') && word.chars().filter(char::is_ascii_digit).count() <= 3;
    text.split_whitespace().filter(is_stable).collect()
}

impl Observed {
    /// The failures of tests that the `good` end neither fails nor skips.
    pub fn failures_beyond(&self, good: &Self) -> Vec<Problem> {
        let is_new = |failure: &&Problem| {
            let mut known = good.failed.iter().chain(&good.not_run);
            !known.any(|old| old.test == failure.test || old.test == BUILD)
        };
        self.failed.iter().filter(is_new).cloned().collect()
    }

    /// Whether both have the same failures, in the same words.
    pub fn fails_like(&self, other: &Self) -> bool {
        let by_test = |observed: &Self| -> BTreeMap<_, _> {
            let words = |it: &Problem| (it.test.clone(), essence(&it.to_string()).join(" "));
            observed.failed.iter().map(words).collect()
        };
        !self.failed.is_empty() && by_test(self) == by_test(other)
    }

    /// The verdict on a trial, with its reason. A failure that is not among the `watched` ones may
    /// be the mix's own, and hides whether they would have come too.
    pub fn judge(&self, watched: &[Problem]) -> (Verdict, Option<String>) {
        let is_watched = |failure: &&Problem| {
            let mut watched = watched.iter();
            watched.any(|it| it.test == failure.test && it.is_same_kind(failure))
        };
        if let Some(failure) = self.failed.iter().find(is_watched) {
            return (Verdict::Failed, Some(failure.to_string()));
        }
        match (self.failed.first(), self.not_run.first()) {
            (Some(other), _) => (Verdict::Skipped, Some(format!("another failure: {other}"))),
            (None, Some(not_run)) => (Verdict::Skipped, Some(not_run.to_string())),
            (None, None) => (Verdict::Passed, None),
        }
    }
}
