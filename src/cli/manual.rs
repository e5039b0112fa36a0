//! `envbuild manual`.

use std::path::{Path, PathBuf};

use clap::CommandFactory;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use super::{Cli, Output};
use crate::base::temp::write_atomic;
use crate::base::{IoContext, Result};
use crate::model::report::Reporter;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  envbuild manual ~/.local/share/man/man1")]
pub struct Args {
    /// The folder that gets a page for each command
    dir: PathBuf,
}

impl Args {
    pub fn run(&self, output: &Output) -> Result<()> {
        let mut command = Cli::command().disable_help_subcommand(true);
        command.build();
        write_pages(&command, &self.dir)?;
        output.status(
            "Wrote",
            &format!("the man pages to `{}`", self.dir.display()),
        );
        output.record(&serde_json::json!({ "path": self.dir.to_string_lossy() }));
        Ok(())
    }
}

fn write_pages(command: &clap::Command, dir: &Path) -> Result<()> {
    // The library would run the examples together as prose.
    let after = command
        .get_after_help()
        .map(ToString::to_string)
        .unwrap_or_default();
    let (remarks, examples) = after.split_once("Examples:\n").unwrap_or((&after, ""));
    let about = format!(
        "{}.\n\n{}",
        command.get_about().unwrap_or_default(),
        remarks.trim_end()
    );
    let page = Man::new(command.clone().long_about(about).after_help(None::<&str>));
    let page = page.source(concat!("envbuild ", env!("CARGO_PKG_VERSION")));
    let (path, mut text) = (dir.join(page.get_filename()), Vec::new());
    page.render(&mut text).on("write", &path)?;
    if !examples.is_empty() {
        text.extend(
            Roff::new()
                .control("SH", ["EXAMPLES"])
                .control("nf", [])
                .text([roman(examples)])
                .to_roff()
                .bytes(),
        );
    }
    write_atomic(&path, text)?;
    command
        .get_subcommands()
        .filter(|inner| !inner.is_hide_set())
        .try_for_each(|inner| write_pages(inner, dir))
}
