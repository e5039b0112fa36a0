//! Runs a build backend, and shows that it is getting on.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::base::process::{cannot_start, describe};
use crate::base::secrets::redact;
use crate::base::{IoContext, Result};
use crate::model::report::{Reporter, Unit};

const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// With no terminal, a line is printed after this time, and then ever more seldom.
const FIRST_REPORT: Duration = Duration::from_secs(5);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// How many of the last lines an error shows.
const KEPT_LINES: usize = 40;
/// How much of the latest line fits beside a spinner.
const SHOWN_CHARACTERS: usize = 60;

/// Runs `command` with its output in the file `log`. If it fails, returns the last lines of that.
/// `subject` says what is running.
pub fn run(
    command: &mut Command,
    log: &Path,
    subject: &str,
    report: &dyn Reporter,
) -> Result<Option<String>> {
    // A pipe would stay open for as long as a compiler's server lives.
    let output = File::create(log).on("create", log)?;
    command.stdout(output.try_clone().on("open", log)?);
    let spawned = command.stderr(output).stdin(Stdio::null()).spawn();
    let mut child = spawned.map_err(|cause| cannot_start(command, cause))?;

    let mut reader = BufReader::new(File::open(log).on("read", log)?);
    let mut tail = Tail::default();
    let bar = report.bar(subject, Unit::Items, 0);
    let start = Instant::now();
    let mut next_report = FIRST_REPORT;
    loop {
        std::thread::sleep(POLL_INTERVAL);
        let status = child
            .try_wait()
            .map_err(|cause| cannot_start(command, cause))?;
        tail.read(&mut reader, status.is_some()).on("read", log)?;
        match status {
            Some(status) if status.success() => return Ok(None),
            Some(status) if tail.lines.is_empty() => return Ok(Some(describe(status))),
            // A compiler that runs out of memory says nothing.
            Some(status) if status.code().is_none() => {
                return Ok(Some(format!("{}\n{}", tail.text(), describe(status))));
            }
            Some(_) => return Ok(Some(tail.text())),
            None => {}
        }

        let latest = tail.latest();
        bar.set_label(&format!("{subject}{latest}"));
        let elapsed = Duration::from_secs(start.elapsed().as_secs());
        if elapsed >= next_report && !bar.is_shown() {
            let time = humantime::format_duration(elapsed);
            report.status("Running", &format!("{subject}, for {time}{latest}"));
            next_report = elapsed + elapsed.min(LONGEST_SILENCE);
        }
    }
}

/// The end of a log that is still being written.
#[derive(Default)]
struct Tail {
    lines: Vec<String>,
    unfinished: Vec<u8>,
}

impl Tail {
    /// Takes in the new lines, and shows them for `-v`.
    fn read(&mut self, log: &mut impl BufRead, has_ended: bool) -> std::io::Result<()> {
        loop {
            log.read_until(b'\n', &mut self.unfinished)?;
            let is_whole = has_ended || self.unfinished.ends_with(b"\n");
            if self.unfinished.is_empty() || !is_whole {
                return Ok(());
            }
            let text = String::from_utf8_lossy(&self.unfinished);
            let line = redact(console::strip_ansi_codes(&text).trim_end());
            self.unfinished.clear();

            tracing::debug!("| {line}");
            if !line.is_empty() {
                self.lines.push(line);
            }
            if self.lines.len() > KEPT_LINES {
                self.lines.remove(0);
            }
        }
    }

    fn text(&self) -> String {
        self.lines.join("\n")
    }

    /// The start of the latest line, after a colon.
    fn latest(&self) -> String {
        self.lines.last().map_or(String::new(), |line| {
            let start = console::truncate_str(line.trim_start(), SHOWN_CHARACTERS, "…");
            format!(": {start}")
        })
    }
}
