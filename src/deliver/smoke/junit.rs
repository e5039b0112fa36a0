//! Test results as JUnit's XML, which CI services show.

use crate::model::receipt::{Status, TestResult};

/// XML 1.0 cannot hold most control characters at all.
fn escaped(text: &str) -> String {
    let text: String = text
        .chars()
        .filter(|c| {
            matches!(c, '\n' | '\t') || !(c.is_control() || *c >= '\u{fffe}' && *c <= '\u{ffff}')
        })
        .collect();
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// `error` is what kept the run from its end.
pub fn render(suite: &str, tests: &[TestResult], error: Option<&str>) -> String {
    let tally = |status| {
        tests
            .iter()
            .filter(|test| test.outcome.status == status)
            .count()
    };
    let (errors, suite) = (usize::from(error.is_some()), escaped(suite));
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n\
         <testsuite name=\"{suite}\" tests=\"{}\" failures=\"{}\" skipped=\"{}\" errors=\"{errors}\">\n",
        tests.len() + errors,
        tally(Status::Failed),
        tally(Status::NotRun),
    );
    for TestResult {
        name,
        host,
        seconds,
        outcome,
        ..
    } in tests
    {
        let reason = escaped(outcome.reason.as_deref().unwrap_or_default());
        let verdict = match outcome.status {
            Status::Passed => String::new(),
            Status::Failed => format!("<failure message=\"{reason}\"/>"),
            Status::NotRun => format!("<skipped message=\"{reason}\"/>"),
        };
        let (name, host, output) = (escaped(name), escaped(host), escaped(&outcome.output));
        let emulated = if outcome.emulated { " [emulated]" } else { "" };
        xml += &format!(
            "<testcase name=\"{name}{emulated}\" classname=\"{suite}.{host}\" time=\"{seconds}\">{verdict}<system-out>{output}</system-out></testcase>\n"
        );
    }
    xml.extend(error.map(|error| {
        format!(
            "<testcase name=\"smoke\" classname=\"{suite}\"><error message=\"{}\"/></testcase>\n",
            escaped(error)
        )
    }));
    xml + "</testsuite>\n</testsuites>\n"
}
