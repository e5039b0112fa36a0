//! `envbuild explain`.

use std::path::PathBuf;

use super::{Output, render};
use crate::base::{Error, IoContext, Result};
use crate::diagnose::explain::explain;
use crate::model::report::Reporter;

#[derive(clap::Args)]
#[command(after_help = "\
It exits with 0 whether or not it knows the failure.

Examples:
  envbuild explain slurm-1234.out
  flux job attach JOB 2>&1 | envbuild explain -")]
pub struct Args {
    /// A job's output, or `-` for standard input
    log: PathBuf,
}

impl Args {
    pub fn run(&self, output: &Output) -> Result<()> {
        let log = &self.log;
        let findings = if log.as_os_str() == "-" {
            explain(std::io::stdin().lock())
        } else if log.is_dir() || !log.exists() {
            return Err(
                Error::usage(format!("there is no file `{}`", log.display()))
                    .hint("give the file that holds the job's output, or `-` for standard input"),
            );
        } else {
            std::fs::File::open(log).and_then(explain)
        };
        let findings = findings.on("read", log)?;
        for finding in &findings {
            output.gather(finding);
            output.data(console::strip_ansi_codes(&render::finding(finding)));
        }
        if findings.is_empty() {
            output.status(
                "Unknown",
                "envbuild knows none of the failures in this log; try `envbuild audit` on that node",
            );
        }
        Ok(())
    }
}
