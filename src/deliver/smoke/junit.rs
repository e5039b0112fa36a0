//! Renders test results as JUnit XML, which CI services can show.

use crate::model::receipt::{Status, TestResult};

/// `error` is what stopped the run early, if anything did. It becomes a test case of its own.
pub fn render(suite: &str, tests: &[TestResult], error: Option<&str>) -> String {
    let count = |status| {
        let with_status = tests.iter().filter(|test| test.outcome.status == status);
        with_status.count()
    };
    let suite = escape(suite);
    let failures = count(Status::Failed);
    let skipped = count(Status::NotRun);
    let errors = usize::from(error.is_some());
    let total = tests.len() + errors;

    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
         <testsuites>\n\
         <testsuite name=\"{suite}\" tests=\"{total}\" failures=\"{failures}\" \
         skipped=\"{skipped}\" errors=\"{errors}\">\n"
    );
    for test in tests {
        xml += &test_case(&suite, test);
    }
    if let Some(message) = error.map(escape) {
        xml += &format!(
            "<testcase name=\"smoke\" classname=\"{suite}\">\
             <error message=\"{message}\"/></testcase>\n"
        );
    }
    xml + "</testsuite>\n</testsuites>\n"
}

/// `suite` is already escaped.
fn test_case(suite: &str, test: &TestResult) -> String {
    let outcome = &test.outcome;
    let reason = escape(outcome.reason.as_deref().unwrap_or_default());
    let status = match outcome.status {
        Status::Passed => String::new(),
        Status::Failed => format!("<failure message=\"{reason}\"/>"),
        Status::NotRun => format!("<skipped message=\"{reason}\"/>"),
    };

    let name = escape(&test.name);
    let emulated = if outcome.emulated { " [emulated]" } else { "" };
    let host = escape(&test.host);
    let seconds = test.seconds;
    let output = escape(&outcome.output);
    format!(
        "<testcase name=\"{name}{emulated}\" classname=\"{suite}.{host}\" time=\"{seconds}\">\
         {status}<system-out>{output}</system-out></testcase>\n"
    )
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '"' => escaped += "&quot;",
            '\n' | '\t' => escaped.push(c),
            // XML 1.0 cannot hold these two, or most control characters, even as references.
            '\u{fffe}' | '\u{ffff}' => {}
            _ if c.is_control() => {}
            _ => escaped.push(c),
        }
    }
    escaped
}
