//! `completions` and `manual`, which are generated from the definition of the command line.

use std::path::Path;

use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::base::temp::write_atomic;
use crate::base::{IoContext, Result};

pub fn completions(mut command: Command, shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "envbuild", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// Writes a man page for the program, and one for each of its commands, into `dir`.
pub fn manual(command: Command, dir: &Path) -> Result<()> {
    let mut command = command.disable_help_subcommand(true);
    // This gives each subcommand its full name and the global options.
    command.build();
    write_pages(&command, dir)
}

fn write_pages(command: &Command, dir: &Path) -> Result<()> {
    // clap_mangen would run the examples together as prose, so they get a section of their own.
    let after_help = command.get_after_help().unwrap_or_default().to_string();
    let (remarks, examples) = after_help
        .split_once("Examples:\n")
        .unwrap_or((&after_help, ""));
    let summary = command.get_about().unwrap_or_default();
    let description = format!("{summary}.\n\n{}", remarks.trim_end());
    let without_examples = command
        .clone()
        .long_about(description)
        .after_help(None::<&str>);

    let page = Man::new(without_examples).source(concat!("envbuild ", env!("CARGO_PKG_VERSION")));
    let path = dir.join(page.get_filename());
    let mut text = Vec::new();
    page.render(&mut text).on("write", &path)?;
    if !examples.is_empty() {
        let section = Roff::new()
            .control("SH", ["EXAMPLES"])
            .control("nf", [])
            .text([roman(examples)])
            .to_roff();
        text.extend(section.bytes());
    }
    write_atomic(&path, text)?;

    for subcommand in command.get_subcommands() {
        if !subcommand.is_hide_set() {
            write_pages(subcommand, dir)?;
        }
    }
    Ok(())
}
