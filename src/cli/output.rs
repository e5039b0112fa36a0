//! The one output layer.
//!
//! A command's result goes to standard output, as text or as one JSON document. Status lines,
//! progress and findings go to standard error. A command reports its result in both forms, with
//! `data` and `record`, and this layer prints the one that was asked for. All but JSON is
//! printed as [`Text`], in which control characters are spelled out.

use std::error::Error as _;
use std::io::{ErrorKind, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use console::Style;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde_json::{Map, Value, json};

use super::render;
use super::text::Text;
use crate::base::serialize;
use crate::base::threads::ensure_room;
use crate::base::{Error, IoContext, Result};
use crate::model::receipt::TestResult;
use crate::model::report::{Bar, Reporter, Unit};
use crate::model::{Finding, Severity};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Verbosity {
    Quiet,
    /// For a wrapper, whose user has asked for a program and not for envbuild.
    Warnings,
    Normal,
    Verbose,
}

pub struct Output {
    json: bool,
    verbosity: Verbosity,
    bars: MultiProgress,
    recorded: Mutex<Recorded>,
}

/// What is kept until the command ends.
#[derive(Default)]
struct Recorded {
    part: Part,
    /// A document in a format of its own, which is printed instead of the fields and findings.
    document: Option<Value>,
    /// Why some of the result could not be written.
    write_error: Option<Error>,
}

/// What a command has recorded about one environment, or about all that it has done.
#[derive(Default)]
pub struct Part {
    fields: Map<String, Value>,
    pub findings: Vec<Value>,
}

impl Part {
    /// The code of each finding of this severity.
    pub fn codes(&self, severity: Severity) -> Vec<&str> {
        let findings = self.findings.iter();
        findings
            .filter(|finding| finding["severity"] == json!(severity))
            .filter_map(|finding| finding["code"].as_str())
            .collect()
    }

    pub fn into_document(self, error: Option<&Error>) -> Value {
        let mut document = Value::Object(self.fields);
        document["ok"] = error.is_none().into();
        document["findings"] = self.findings.into();
        if let Some(error) = error {
            document["error"] = json!({
                "kind": error.kind,
                "message": error.message,
                "hint": error.hint,
                "location": error.span,
            });
        }
        document
    }
}

impl Output {
    pub fn new(json: bool, verbosity: Verbosity) -> Self {
        if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
            console::set_colors_enabled(false);
            console::set_colors_enabled_stderr(false);
        }
        let shows_bars = verbosity > Verbosity::Quiet && std::io::stderr().is_terminal();
        let target = if shows_bars {
            ProgressDrawTarget::stderr()
        } else {
            ProgressDrawTarget::hidden()
        };
        Self {
            json,
            verbosity,
            bars: MultiProgress::with_draw_target(target),
            recorded: Mutex::default(),
        }
    }

    fn recorded(&self) -> MutexGuard<'_, Recorded> {
        self.recorded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Prints a line on standard error if the verbosity is at least `minimum`.
    fn write_stderr(&self, minimum: Verbosity, text: &Text) {
        if self.verbosity >= minimum {
            let text = text.as_str();
            // A reader that has gone away is no reason to stop a build, so errors are dropped.
            self.bars
                .suspend(|| writeln!(std::io::stderr(), "{text}").ok());
        }
    }

    fn write_stdout(&self, text: &str) {
        let written = self
            .bars
            .suspend(|| std::io::stdout().write_all(text.as_bytes()));
        // A result that is cut short, as on a full disk, must not pass for a whole one. A closed
        // pipe is different: `head` has all that it wanted.
        if let Err(cause) = &written
            && cause.kind() != ErrorKind::BrokenPipe
        {
            self.recorded().write_error = written.on("write to", "standard output").err();
        }
    }

    /// A line that `-v` or `-vv` has asked for.
    pub fn log(&self, text: &str) {
        let text = Text::styled(
            &Style::new().for_stderr().dim(),
            format!("{:>12} {text}", ""),
        );
        self.write_stderr(Verbosity::Verbose, &text);
    }

    /// A line of the result, for when there is no JSON.
    pub fn data(&self, text: impl Into<Text>) {
        if !self.json {
            self.write_stdout((text.into() + "\n").as_str());
        }
    }

    /// Adds the fields of a result to the JSON document.
    pub fn record(&self, result: &impl serde::Serialize) {
        if let Value::Object(fields) = json!(result) {
            self.recorded().part.fields.extend(fields);
        }
    }

    /// A result that is JSON in a format of its own, with or without `--json`.
    pub fn document(&self, document: Value) {
        self.recorded().document = Some(document);
    }

    /// Adds a finding to the JSON document, and returns whether it is new.
    ///
    /// `up` runs the same checks in `lock` and in `build`, and should show each finding once.
    pub fn record_finding(&self, finding: &impl serde::Serialize) -> bool {
        let finding = json!(finding);
        let findings = &mut self.recorded().part.findings;
        let is_new = !findings.contains(&finding);
        if is_new {
            findings.push(finding);
        }
        is_new
    }

    /// Ends the work on one of several environments: prints its error, and takes its records.
    pub fn end_part(&self, error: Option<&Error>) -> Part {
        if let Some(error) = error {
            self.print_error(error);
        }
        self.write_stderr(Verbosity::Normal, &Text::default());
        std::mem::take(&mut self.recorded().part)
    }

    /// Prints the error and the JSON document, if there are any, and returns the exit code.
    pub fn finish(&self, result: Result<()>) -> ExitCode {
        let recorded = std::mem::take(&mut *self.recorded());
        let mut error = result.err().or(recorded.write_error);

        if let Some(error) = &error {
            self.print_error(error);
        }

        let to_document = || recorded.part.into_document(error.as_ref());
        let default_document = self.json.then(to_document);
        if let Some(document) = recorded.document.or(default_document) {
            self.write_stdout(&serialize::json(&document));
            let write_error = self.recorded().write_error.take();
            if error.is_none()
                && let Some(write_error) = write_error
            {
                self.print_error(&write_error);
                error = Some(write_error);
            }
        }
        error.map_or(ExitCode::SUCCESS, |error| ExitCode::from(error.kind as u8))
    }

    fn print_error(&self, error: &Error) {
        self.write_stderr(Verbosity::Quiet, &render::error(error));
        for cause in std::iter::successors(error.source(), |cause| (*cause).source()) {
            tracing::debug!("caused by: {cause}");
        }
    }
}

impl Reporter for Output {
    fn status(&self, verb: &str, what: &str) {
        let style = Style::new().for_stderr().green().bold();
        let line = Text::styled(&style, format!("{verb:>12}")) + " " + what;
        self.write_stderr(Verbosity::Normal, &line);
    }

    fn warn(&self, text: &str) {
        self.write_stderr(Verbosity::Warnings, &render::warning(text));
    }

    fn shows_warnings(&self) -> bool {
        self.verbosity >= Verbosity::Warnings
    }

    fn finding(&self, finding: &Finding) {
        let minimum = match finding.severity {
            Severity::Error => Verbosity::Quiet,
            Severity::Warning | Severity::Note => Verbosity::Normal,
        };
        if self.record_finding(finding) {
            self.write_stderr(minimum, &render::finding(finding));
        }
    }

    fn test(&self, result: &TestResult, elsewhere: bool) {
        let outcome = &result.outcome;
        let failed = result.has_failed();
        if failed || self.verbosity > Verbosity::Quiet {
            self.data(render::test(result, elsewhere));
        }

        // What a test printed is shown if it failed, and otherwise only with `-v`.
        let mut lines = Vec::new();
        for line in outcome.output.lines() {
            lines.push(format!("{:>12} {line}", "|"));
        }
        if let Some(log) = &outcome.log {
            lines.push(format!("{:>12} {log}", "log:"));
        }
        let minimum = if failed {
            Verbosity::Quiet
        } else {
            Verbosity::Verbose
        };
        if !lines.is_empty() {
            self.write_stderr(minimum, &lines.join("\n").into());
        }
        for finding in &outcome.findings {
            self.finding(finding);
        }
    }

    fn bar(&self, label: &str, unit: Unit, total: u64) -> Box<dyn Bar> {
        let template = match (unit, total) {
            (Unit::Items, 0) => "{spinner:>12} {elapsed} {wide_msg}",
            (Unit::Items, _) => "{bar:12} {pos}/{len} {wide_msg}",
            (Unit::Bytes, 0) => "{spinner:>12} {decimal_bytes} {decimal_bytes_per_sec} {wide_msg}",
            (Unit::Bytes, _) => {
                "{bar:12} {decimal_bytes:>9}/{decimal_total_bytes:9} {decimal_bytes_per_sec:>11} \
                 {eta:>3} left {wide_msg}"
            }
        };
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        let bar = ProgressBar::new(total)
            .with_style(style)
            .with_message(Text::from(label).as_str().to_owned());
        let bar = self.bars.add(bar);
        // Nothing advances a spinner while a solver or a compiler runs, so it turns by itself,
        // if there is a thread to spare for that.
        if total == 0 && !bar.is_hidden() && ensure_room(1).is_ok() {
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        Box::new(bar)
    }
}

impl Bar for ProgressBar {
    fn advance(&self, by: u64) {
        self.inc(by);
    }

    fn set_position(&self, position: u64) {
        ProgressBar::set_position(self, position);
    }

    fn set_label(&self, label: &str) {
        self.set_message(Text::from(label).as_str().to_owned());
    }

    fn is_shown(&self) -> bool {
        !self.is_hidden()
    }
}
