//! Runs one command on several environments, and ends with a table of the results.

use std::path::PathBuf;

use serde_json::json;

use super::Output;
use super::output::Part;
use super::text::Text;
use crate::base::process::end_on_next_signal;
use crate::base::text::{count, quoted};
use crate::base::{Error, ErrorKind, Result};
use crate::context::Context;
use crate::context::project::{self, Environment};
use crate::model::Severity;
use crate::model::report::Reporter;

/// The arguments of the commands that work on any number of manifests.
#[derive(Clone, clap::Args)]
pub struct EnvArgs {
    /// Manifests, each by its path, or by its name here or in `environments/` [default: the one
    /// locked last, or the only one]
    #[arg(value_name = "ENV")]
    pub envs: Vec<PathBuf>,
    /// Take every environment here and in `environments/`
    #[arg(long, conflicts_with = "envs")]
    pub all: bool,
}

/// What became of one environment.
struct Row {
    name: String,
    part: Part,
    /// A summary for the table, if the command succeeded.
    outcome: Result<String>,
}

impl EnvArgs {
    /// This depends on the command line alone, so that a script knows which JSON it will get.
    pub fn are_several(&self) -> bool {
        self.all || self.envs.len() > 1
    }

    /// The manifests, if there are several.
    pub fn manifests(&self) -> Result<Vec<PathBuf>> {
        if self.all {
            project::all_environments()
        } else {
            project::find_several(&self.envs)
        }
    }

    /// Runs `command` on each environment, also after one has failed. It returns a summary.
    pub fn run(
        &self,
        context: &Context,
        output: &Output,
        command: impl Fn(Environment) -> Result<String>,
    ) -> Result<()> {
        if !self.are_several() {
            let argument = self.envs.first().map(PathBuf::as_path);
            return command(project::find(argument, &*context.report)?).map(drop);
        }

        let manifests = self.manifests()?;
        let mut rows = Vec::new();
        for (index, path) in manifests.iter().enumerate() {
            let place = format!("{} of {}", index + 1, manifests.len());
            output.status("Environment", &format!("`{}`, {place}", path.display()));

            let outcome = end_on_next_signal()
                .and_then(|()| Environment::load(path))
                .and_then(&command);
            let row = Row {
                name: path.file_stem().unwrap_or_default().display().to_string(),
                part: output.end_part(outcome.as_ref().err()),
                outcome,
            };
            let is_interrupted = row.error_kind() == Some(ErrorKind::Interrupted);
            rows.push(row);
            if is_interrupted {
                break;
            }
        }

        print_table(output, &rows);
        let verdict = verdict(&rows, manifests.len());
        record(output, rows);
        verdict
    }
}

impl Row {
    fn error_kind(&self) -> Option<ErrorKind> {
        self.outcome.as_ref().err().map(|error| error.kind)
    }

    fn cells(&self) -> [String; 4] {
        let result = match self.error_kind() {
            None => "ok",
            Some(ErrorKind::Incomplete) => "incomplete",
            Some(ErrorKind::Interrupted) => "interrupted",
            Some(_) => "failed",
        };
        let warnings = self.part.codes(Severity::Warning).len();
        let mut errors = self.part.codes(Severity::Error);
        errors.dedup();
        let details = match &self.outcome {
            Ok(summary) => summary.clone(),
            Err(_) if !errors.is_empty() => errors.join(", "),
            Err(error) => {
                let first_line = error.message.lines().next().unwrap_or_default();
                first_line.trim_end_matches(':').to_owned()
            }
        };
        let name = self.name.clone();
        [name, result.to_owned(), warnings.to_string(), details]
    }
}

fn print_table(output: &Output, rows: &[Row]) {
    let heading = ["environment", "result", "warnings", "details"].map(str::to_owned);
    let lines = [heading].into_iter().chain(rows.iter().map(Row::cells));
    let lines: Vec<_> = lines.map(|cells| cells.map(Text::from)).collect();
    let widths = [0, 1, 2].map(|column| lines.iter().map(|line| line[column].width()).max());

    for [name, result, warnings, details] in lines {
        let mut line = Text::default();
        for (cell, width) in [name, result, warnings].into_iter().zip(widths) {
            let padding = " ".repeat(width.unwrap_or(0) - cell.width() + 2);
            line = line + cell + padding;
        }
        output.data(line + details);
    }
}

fn record(output: &Output, rows: Vec<Row>) {
    let mut environments = Vec::new();
    for row in rows {
        for finding in &row.part.findings {
            output.record_finding(finding);
        }
        let mut document = row.part.into_document(row.outcome.as_ref().err());
        document["environment"] = row.name.into();
        environments.push(document);
    }
    output.record(&json!({ "environments": environments }));
}

/// The exit code is that of the first failure. It means "incomplete" only if nothing else failed,
/// since a script may accept that one.
fn verdict(rows: &[Row], total: usize) -> Result<()> {
    let failed: Vec<_> = rows.iter().filter(|row| row.outcome.is_err()).collect();
    let kinds = failed.iter().filter_map(|row| row.error_kind());
    let Some(kind) = kinds.min_by_key(|kind| match kind {
        ErrorKind::Interrupted => 0,
        ErrorKind::Incomplete => 2,
        _ => 1,
    }) else {
        return Ok(());
    };

    let names = quoted(failed.iter().map(|row| &row.name), "and");
    let all = count(total, "environment");
    let message = format!("{} of {all} did not succeed: {names}", failed.len());
    Err(Error::new(kind, message))
}
