//! Reports findings, and stops a command on those that are errors.

use super::Context;
use crate::base::text::count;
use crate::base::{Error, Result};
use crate::model::finding::Allow;
use crate::model::{Finding, Severity};

impl Context {
    /// Reports findings after `[allow]` has had its say, and fails if an error is left among them.
    pub fn report_findings(&self, allow: &Allow, findings: Vec<Finding>) -> Result<Vec<Finding>> {
        let mut findings: Vec<_> = findings
            .into_iter()
            .map(|finding| allow.apply(finding))
            .collect();
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        findings
            .iter()
            .for_each(|finding| self.report.finding(finding));
        match findings
            .iter()
            .filter(|finding| finding.severity == Severity::Error)
            .count()
        {
            0 => Ok(findings),
            errors => Err(Error::refused(format!(
                "the checks found {}",
                count(errors, "error")
            ))),
        }
    }
}
