//! Errors, findings and test results as text that reads well with colour and without.

use std::collections::BTreeMap;

use console::{Style, measure_text_width, style};

use crate::base::secrets::redact;
use crate::base::span::Excerpt;
use crate::base::{Error, Span};
use crate::model::receipt::{Status, TestResult};
use crate::model::{Finding, Severity};
use crate::ops::describe::Change;

fn colour(severity: Severity) -> Style {
    let style = Style::new().for_stderr().bold();
    match severity {
        Severity::Error => style.red(),
        Severity::Warning => style.yellow(),
        Severity::Note => style.cyan(),
    }
}

pub fn error(error: &Error) -> String {
    report(
        Severity::Error,
        "error",
        &error.message,
        error.span.as_slice(),
        [("hint", &error.hint)],
    )
}

pub fn warning(text: &str) -> String {
    report(Severity::Warning, "warning", text, &[], [])
}

pub fn finding(finding: &Finding) -> String {
    let Finding {
        severity,
        code,
        message,
        ..
    } = finding;
    let title = match finding.confidence {
        Some(confidence) => format!("{confidence}[{code}]"),
        None => format!("{severity}[{code}]"),
    };
    match severity {
        Severity::Note => report(*severity, &title, message, &[], [("hint", &finding.hint)]),
        _ => {
            report(
                *severity,
                &title,
                message,
                &finding.spans,
                [("hint", &finding.hint), ("source", &finding.source)],
            ) + "\n"
        }
    }
}

fn report<const N: usize>(
    severity: Severity,
    title: &str,
    message: &str,
    spans: &[Span],
    endings: [(&str, &Option<String>); N],
) -> String {
    let mut lines = vec![format!(
        "{}: {}",
        colour(severity).apply_to(title),
        message.replace('\n', "\n  ")
    )];
    lines.extend(excerpts(spans, &colour(severity)));
    for (label, text) in endings {
        lines.extend(
            text.iter()
                .map(|text| format!("{}: {text}", style(label).for_stderr().cyan().bold())),
        );
    }
    lines.join("\n")
}

/// The lines that the spans point at, in a frame for each file.
fn excerpts(spans: &[Span], colour: &Style) -> Vec<String> {
    let mut files = BTreeMap::<_, BTreeMap<_, _>>::new();
    for span in spans {
        files
            .entry(&span.file.path)
            .or_default()
            .insert(span.range.start, span.excerpt());
    }
    let numbers = files
        .values()
        .flat_map(BTreeMap::values)
        .map(|excerpt| excerpt.line.to_string().len());
    let width = numbers.max().unwrap_or(0).max(2);
    let margin = " ".repeat(width);
    let mut lines = Vec::new();
    for (path, excerpts) in files {
        for (
            index,
            Excerpt {
                line,
                column,
                before,
                marked,
                after,
            },
        ) in excerpts.into_values().enumerate()
        {
            if index == 0 {
                lines.push(format!("{margin} ╭─[{}:{line}:{column}]", path.display()));
            }
            let shown = |text: &str| redact(text).replace('\t', "    ");
            lines.push(format!(
                "{line:>width$} │ {}",
                shown(&[before, marked, after].concat())
            ));
            let underline = "─".repeat(measure_text_width(&shown(marked)).max(1));
            let indent = " ".repeat(measure_text_width(&shown(before)));
            lines.push(format!("{margin} · {indent}{}", colour.apply_to(underline)));
        }
        lines.push(format!("{margin} ╰────"));
    }
    lines
}

pub fn test(result: &TestResult, with_host: bool) -> String {
    let outcome = &result.outcome;
    let status = match outcome.status {
        Status::Passed => style(outcome.status).green(),
        Status::Failed => style(outcome.status).red(),
        Status::NotRun => style(outcome.status).yellow(),
    };
    let host = if with_host {
        format!(" on {}", result.host)
    } else {
        String::new()
    };
    let emulated = if outcome.emulated { " [emulated]" } else { "" };
    let gpus = outcome.devices.first().map(|gpu| {
        let driver = gpu
            .driver
            .as_ref()
            .map(|driver| format!(", driver {driver}"));
        format!(
            ", {} x {}{}",
            outcome.devices.len(),
            gpu.name,
            driver.unwrap_or_default()
        )
    });
    let ending = outcome
        .reason
        .clone()
        .unwrap_or_else(|| format!("{:.1} s{}", result.seconds, gpus.unwrap_or_default()));
    format!(
        "{:>12} {}{emulated}{host} ({ending})",
        status.bold(),
        result.name
    )
}

/// A verb, and what it applies to.
pub fn change(Change { name, from, to }: &Change) -> (&'static str, String) {
    match (from, to) {
        (Some(from), Some(to)) if from == to => {
            ("Changed", format!("{name} {to}, to another build"))
        }
        (Some(from), Some(to)) => ("Changed", format!("{name} {from} -> {to}")),
        (Some(from), None) => ("Removed", format!("{name} {from}")),
        (None, to) => (
            "Added",
            format!("{name} {}", to.as_deref().unwrap_or_default()),
        ),
    }
}
