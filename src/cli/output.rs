//! The one output layer. Data goes to standard output; status, progress and findings go to standard error.

use std::error::Error as _;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde_json::{Map, Value, json};

use super::render;
use crate::base::{Error, IoContext, Result};
use crate::model::receipt::{Status, TestResult};
use crate::model::report::{Bar, Reporter, Unit};
use crate::model::{Finding, Severity};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Verbosity {
    Quiet,
    Normal,
    Verbose,
}

pub struct Output {
    json: bool,
    verbosity: Verbosity,
    bars: MultiProgress,
    gathered: Mutex<Gathered>,
}

/// What goes into the JSON document.
#[derive(Default)]
struct Gathered {
    fields: Map<String, Value>,
    findings: Vec<Value>,
    /// Takes the place of all that.
    document: Option<Value>,
    /// Why some of the result could not be written.
    lost: Option<Error>,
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
            gathered: Mutex::default(),
        }
    }

    fn gathered(&self) -> MutexGuard<'_, Gathered> {
        self.gathered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A reader that has gone away is no reason to stop, so write errors are dropped here.
    fn say(&self, from: Verbosity, text: &str) {
        if self.verbosity >= from {
            self.bars
                .suspend(|| writeln!(std::io::stderr(), "{text}").ok());
        }
    }

    /// A line that `-v` or `-vv` has asked for.
    pub fn log(&self, text: &str) {
        self.say(
            Verbosity::Verbose,
            &format!("{:>12} {}", "", style(text).for_stderr().dim()),
        );
    }

    /// A line of the result, for when there is no JSON.
    pub fn data(&self, text: impl std::fmt::Display) {
        if !self.json {
            self.write(&format!("{text}\n"));
        }
    }

    /// A result that is cut short, as on a full disk, must not pass for a whole one.
    fn write(&self, text: &str) {
        let written = self
            .bars
            .suspend(|| std::io::stdout().write_all(text.as_bytes()));
        if written
            .as_ref()
            .is_err_and(|cause| cause.kind() != std::io::ErrorKind::BrokenPipe)
        {
            self.gathered().lost = written.on("write to", "standard output").err();
        }
    }

    /// Adds the fields of a result to the JSON document.
    pub fn record(&self, result: &impl serde::Serialize) {
        if let Value::Object(fields) = json!(result) {
            self.gathered().fields.extend(fields);
        }
    }

    /// A result that is JSON in a format of its own, with or without `--json`.
    pub fn document(&self, document: Value) {
        self.gathered().document = Some(document);
    }

    /// Adds a finding to the JSON document, and returns whether it is new. `up` runs some checks twice.
    pub fn gather(&self, finding: &impl serde::Serialize) -> bool {
        let (as_json, findings) = (json!(finding), &mut self.gathered().findings);
        !findings.contains(&as_json) && {
            findings.push(as_json);
            true
        }
    }

    pub fn finish(&self, result: Result<()>) -> ExitCode {
        let Gathered {
            mut fields,
            findings,
            document,
            lost,
        } = std::mem::take(&mut *self.gathered());
        let mut result = result.and(lost.map_or(Ok(()), Err));
        fields.insert("ok".to_owned(), result.is_ok().into());
        fields.insert("findings".to_owned(), findings.into());
        if let Err(error) = &result {
            self.say(Verbosity::Quiet, &render::error(error));
            for cause in std::iter::successors(error.source(), |cause| (*cause).source()) {
                tracing::debug!("caused by: {cause}");
            }
            let error = json!({ "kind": error.kind, "message": error.message, "hint": error.hint, "location": error.span });
            fields.insert("error".to_owned(), error);
        }
        if let Some(document) = document.or(self.json.then_some(Value::Object(fields))) {
            self.write(&crate::base::serialize::json(&document));
            if let Some(error) = self.gathered().lost.take().filter(|_| result.is_ok()) {
                self.say(Verbosity::Quiet, &render::error(&error));
                result = Err(error);
            }
        }
        ExitCode::from(result.map_or_else(|error| error.kind as u8, |()| 0))
    }
}

impl Reporter for Output {
    fn status(&self, verb: &str, what: &str) {
        self.say(
            Verbosity::Normal,
            &format!("{:>12} {what}", style(verb).for_stderr().green().bold()),
        );
    }

    fn warn(&self, text: &str) {
        self.say(Verbosity::Normal, &render::warning(text));
    }

    fn finding(&self, finding: &Finding) {
        if self.gather(finding) {
            let from = if finding.severity == Severity::Error {
                Verbosity::Quiet
            } else {
                Verbosity::Normal
            };
            self.say(from, &render::finding(finding));
        }
    }

    fn test(&self, result: &TestResult, elsewhere: bool) {
        let outcome = &result.outcome;
        let failed = outcome.status == Status::Failed;
        if failed || self.verbosity > Verbosity::Quiet {
            self.data(render::test(result, elsewhere));
        }
        let log = outcome
            .log
            .iter()
            .map(|log| format!("{:>12} {log}", "log:"));
        let lines: Vec<_> = outcome
            .output
            .lines()
            .map(|line| format!("{:>12} {line}", "|"))
            .chain(log)
            .collect();
        if !lines.is_empty() {
            self.say(
                if failed {
                    Verbosity::Quiet
                } else {
                    Verbosity::Verbose
                },
                &lines.join("\n"),
            );
        }
        outcome
            .findings
            .iter()
            .for_each(|finding| self.finding(finding));
    }

    fn bar(&self, label: &str, unit: Unit, total: u64) -> Box<dyn Bar> {
        let template = match (unit, total) {
            (Unit::Items, 0) => "{spinner:>12} {msg} {elapsed}",
            (Unit::Items, _) => "{bar:12} {pos}/{len} {wide_msg}",
            (Unit::Bytes, 0) => "{spinner:>12} {decimal_bytes} {wide_msg}",
            (Unit::Bytes, _) => "{bar:12} {decimal_bytes:>9}/{decimal_total_bytes:9} {wide_msg}",
        };
        let look = ProgressStyle::with_template(template).expect("the templates are valid");
        let bar = self.bars.add(
            ProgressBar::new(total)
                .with_style(look)
                .with_message(label.to_owned()),
        );
        if total == 0 && !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        Box::new(bar)
    }
}

impl Bar for ProgressBar {
    fn advance(&self, by: u64) {
        self.inc(by);
    }

    fn restart(&self) {
        self.set_position(0);
    }
}
