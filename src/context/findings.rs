//! Reports findings, and stops a command on those that are errors.

use super::Context;
use crate::base::text::count;
use crate::base::{Error, Result};
use crate::model::finding::Allow;
use crate::model::{Finding, Severity};

impl Context {
    /// Applies the manifest's `[allow]` table, and reports the findings, the most severe first.
    /// Fails if any of them is still an error.
    pub fn report_findings(&self, allow: &Allow, findings: Vec<Finding>) -> Result<Vec<Finding>> {
        let mut findings: Vec<_> = findings
            .into_iter()
            .map(|finding| allow.apply(finding))
            .collect();
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        for finding in &findings {
            self.report.finding(finding);
        }

        let errors = findings
            .iter()
            .filter(|finding| finding.severity == Severity::Error)
            .count();
        if errors > 0 {
            let message = format!("the checks found {}", count(errors, "error"));
            return Err(Error::refused(message));
        }
        Ok(findings)
    }
}
