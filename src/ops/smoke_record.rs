//! Adds the results of one run of `smoke` to the receipt, beside those of any other runs.
//!
//! A pass clears only the failures that were on record when its run began. That puts overlapping
//! runs in order without comparing the clocks of their nodes.

use crate::base::temp::write_json;
use crate::base::{Result, Sha256};
use crate::context::Context;
use crate::deliver::smoke::{ImageTask, Journal, JournalEntry, Session};
use crate::formats::image::Image;
use crate::model::receipt::{Receipt, TestResult};

pub struct Recorder<'a> {
    context: &'a Context,
    image: &'a Image,
    sha256: Sha256,
    journal: &'a Journal,
    /// The names of the tests, in the order that the receipt has them in.
    order: Vec<String>,
    /// What the journal and the receipt held when the run began.
    known_entries: Vec<JournalEntry>,
    known_results: Vec<TestResult>,
}

impl<'a> Recorder<'a> {
    /// Call this before the first test starts. `receipt` is the one that is beside the image.
    pub fn start(
        context: &'a Context,
        image: &'a Image,
        session: &Session,
        task: &'a ImageTask,
        receipt: Option<Receipt>,
    ) -> Result<Self> {
        let journal = &task.journal;
        // This spares a job's nodes from racing to create it. If it fails, they use the cache.
        journal.create_dir().ok();
        Ok(Self {
            context,
            image,
            sha256: task.sha256,
            journal,
            order: session.test_names(),
            known_entries: journal.entries()?,
            known_results: receipt.map(|receipt| receipt.tests).unwrap_or_default(),
        })
    }

    /// Records a failure while the run goes on.
    pub fn add_failure(&self, failure: &TestResult) -> Result<()> {
        let journaled = self.journal.add_failure(failure);
        self.add_failures(std::slice::from_ref(failure))?;
        journaled
    }

    /// Records the failures of a run that was cut off, with those that only the journal has.
    pub fn add_failures(&self, failures: &[TestResult]) -> Result<()> {
        self.update(failures, false, &[]).map(drop)
    }

    /// Records a run that has reached its end. With `fresh`, the runs before it are forgotten.
    ///
    /// A published receipt stays as it is, and then the one that is returned has this run alone.
    pub fn finish(&self, results: &[TestResult], fresh: bool) -> Result<Receipt> {
        let is_cleared =
            |entry: &&JournalEntry| fresh || results.iter().any(|new| entry.is_replaced_by(new));
        let cleared: Vec<_> = self.known_entries.iter().filter(is_cleared).collect();
        let receipt = self.update(results, fresh, &cleared)?;
        // The entries go last, so that the gate stays closed if the receipt cannot be written.
        for entry in cleared {
            entry.remove()?;
        }

        Ok(receipt.unwrap_or_else(|| {
            let warning = "this image is published, so its receipt stays as it is";
            self.context.report.warn(warning);
            Receipt::new(&self.sha256, Vec::new(), results.to_vec())
        }))
    }

    /// Records a run of only some tests. It adds its failures, and no pass: the tests that it has
    /// left out include those which tell whether a pass on this node means anything.
    ///
    /// The receipt that is returned has this run alone.
    pub fn finish_part(&self, results: &[TestResult]) -> Result<Receipt> {
        let mut failures = results.to_vec();
        failures.retain(TestResult::has_failed);
        if failures.is_empty() {
            let note = "nothing, since a pass counts only in a run of all the tests";
            self.context.report.status("Recorded", note);
        } else {
            self.add_failures(&failures)?;
        }
        Ok(Receipt::new(&self.sha256, Vec::new(), results.to_vec()))
    }

    /// Returns the new receipt, or `None` if the image is published.
    fn update(
        &self,
        results: &[TestResult],
        fresh: bool,
        cleared: &[&JournalEntry],
    ) -> Result<Option<Receipt>> {
        if self.image.published_receipt()?.is_some() {
            return Ok(None);
        }
        // Without the lock, a run that ends at the same moment can lose its passes, but no failure.
        let _lock = self.journal.lock_receipt().inspect_err(|error| {
            self.context.report.warn(&error.message);
        });

        let current = self.image.receipt()?;
        let current = current.filter(|receipt| receipt.image == self.sha256.tagged());
        let earlier = current.map(|receipt| receipt.tests).unwrap_or_default();

        // No pass of this run answers for these failures.
        let mut standing = earlier.clone();
        standing.retain(|test| test.has_failed() && !self.was_known(test));
        for entry in self.journal.entries()? {
            if !cleared.iter().any(|old| old.path == entry.path) {
                standing.push(entry.test);
            }
        }

        let earlier = if fresh { Vec::new() } else { earlier };
        let mut receipt = Receipt::new(&self.sha256, earlier, results.to_vec());
        receipt.add_failures(&standing);
        receipt.sort_tests(&self.order);
        write_json(&Receipt::path_for(&self.image.path), &receipt)?;
        Ok(Some(receipt))
    }

    /// Whether this very result was on record when the run began.
    fn was_known(&self, test: &TestResult) -> bool {
        let in_journal = self.known_entries.iter().map(|entry| &entry.test);
        self.known_results.iter().chain(in_journal).any(|known| {
            known.has_failed()
                && (&known.name, &known.host, &known.time) == (&test.name, &test.host, &test.time)
        })
    }
}

impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        self.journal.remove_dir_if_empty();
    }
}
