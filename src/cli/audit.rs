//! `envbuild audit`.

use std::path::PathBuf;

use super::Output;
use crate::base::Result;
use crate::base::text::count;
use crate::context::Context;
use crate::model::Severity;
use crate::model::report::Reporter;
use crate::ops::{self, AuditOptions};

#[derive(clap::Args)]
#[command(after_help = "\
Nothing in PATH is run. A fault that a program or a declared import must meet is an error.

Examples:
  envbuild audit .venv --import torch
  envbuild audit images/mcdc-rocm.sqfs --target environments/sites/frontier.toml")]
pub struct Args {
    /// A venv, a conda prefix or any squashfs
    path: PathBuf,
    /// A site file or a manifest that describes the target [default: this machine]
    #[arg(long, value_name = "FILE")]
    target: Option<PathBuf>,
    /// A module that must import, beside those that an image declares
    #[arg(long = "import", value_name = "MODULE")]
    imports: Vec<String>,
    /// Where it will be mounted [default: a directory's own path, or what an image states]
    #[arg(long, value_name = "DIR", value_parser = absolute)]
    mount_point: Option<String>,
}

fn absolute(text: &str) -> Result<String, &'static str> {
    if text.starts_with('/') {
        Ok(text.to_owned())
    } else {
        Err("give an absolute path")
    }
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let options = AuditOptions {
            path: &self.path,
            target: self.target.as_deref(),
            imports: &self.imports,
            mount_point: self.mount_point.as_deref(),
        };
        let audited = ops::audit(context, &options)?;
        output.record(&audited);

        let findings = audited.verdict?;
        let warnings = findings
            .iter()
            .filter(|finding| finding.severity == Severity::Warning);
        let warnings = count(warnings.count(), "warning");
        let files = count(audited.binaries, "binary file");
        let path = self.path.display();
        let summary = format!("{files} in `{path}`: no errors, {warnings}");
        output.status("Audited", &summary);
        Ok(())
    }
}
