//! What an import could not carry over, and what the user has to check.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::secrets::redact_with_conda_tokens;
use crate::base::text::quoted;

#[derive(Default)]
pub struct Notes {
    remarks: BTreeSet<String>,
    /// The subjects that share an outcome and its reason, and so share a sentence.
    groups: BTreeMap<(&'static str, String), BTreeSet<String>>,
}

impl Notes {
    pub fn say(&mut self, remark: impl Into<String>) {
        self.remarks.insert(remark.into());
    }

    /// Adds `subject` to the sentence "OUTCOME `a` and `b`: REASON".
    pub fn group(&mut self, outcome: &'static str, subject: &str, reason: &str) {
        let subjects = self.groups.entry((outcome, reason.to_owned())).or_default();
        subjects.insert(subject.to_owned());
    }

    pub fn left_out(&mut self, subject: &str, reason: &str) {
        self.group("left out", subject, reason);
    }

    /// Each is one line with no credentials, whatever text of the user's it quotes.
    pub fn sentences(&self) -> Vec<String> {
        let grouped = self.groups.iter().map(|((outcome, reason), subjects)| {
            format!("{outcome} {}: {reason}", quoted(subjects, "and"))
        });
        let all = self.remarks.iter().cloned().chain(grouped);
        all.map(|text| redact_with_conda_tokens(&text).replace(char::is_control, " "))
            .collect()
    }
}
