//! Keeps the solves, builds and tests of the trials from burying the trials themselves.

use std::sync::Arc;

use crate::model::receipt::TestResult;
use crate::model::report::{Bar, Reporter, Unit};
use crate::model::{Finding, Severity};

/// The steps that can take long, and so are still shown.
const SLOW_STEPS: [&str; 5] = [
    "Building",
    "Cancelling",
    "Downloading",
    "Queued",
    "Submitting",
];

/// Passes on progress and errors. The rest is shown with `-v`.
pub struct Quiet(pub Arc<dyn Reporter>);

impl Reporter for Quiet {
    fn status(&self, verb: &str, what: &str) {
        if SLOW_STEPS.contains(&verb) {
            self.0.status(verb, what);
        } else {
            tracing::debug!("{verb} {what}");
        }
    }

    fn warn(&self, text: &str) {
        self.0.warn(text);
    }

    fn shows_warnings(&self) -> bool {
        self.0.shows_warnings()
    }

    fn finding(&self, finding: &Finding) {
        if finding.severity == Severity::Error {
            self.0.status("", &finding.message);
        } else {
            tracing::debug!("{}", finding.message);
        }
    }

    fn test(&self, result: &TestResult, _: bool) {
        tracing::debug!("{}: {:?}", result.name, result.outcome.status);
    }

    fn bar(&self, label: &str, unit: Unit, total: u64) -> Box<dyn Bar> {
        self.0.bar(label, unit, total)
    }
}
