//! `envbuild mark`.

use std::path::PathBuf;

use super::Output;
use crate::base::Result;
use crate::context::Context;
use crate::deliver::publish::Destination;
use crate::deliver::publish::standing::Mark;
use crate::model::report::Reporter;
use crate::ops;

#[derive(clap::Args)]
#[command(after_help = "\
`list`, `run` and the module show the mark. The version's own files stay as they are.

Examples:
  envbuild mark /shared/images/mcdc:2 --default
  envbuild mark /shared/images/mcdc:1 --deprecated \"use 2; this one goes in June\"")]
pub struct Args {
    #[arg(
        value_name = "DEST/NAME:VERSION",
        help = "A version that is published in a directory"
    )]
    reference: PathBuf,
    #[command(flatten)]
    mark: MarkArgs,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct MarkArgs {
    /// Make it the version that its name alone stands for
    #[arg(long)]
    default: bool,
    /// Warn its users
    #[arg(long, value_name = "REASON")]
    deprecated: Option<String>,
    /// Warn its users, hide its module, and never take it for the default
    #[arg(long, value_name = "REASON")]
    withdrawn: Option<String>,
    /// Take its marks away
    #[arg(long)]
    clear: bool,
}

impl MarkArgs {
    fn to_mark(&self) -> Mark {
        if let Some(reason) = &self.deprecated {
            Mark::Deprecated(reason.clone())
        } else if let Some(reason) = &self.withdrawn {
            Mark::Withdrawn(reason.clone())
        } else if self.default {
            Mark::Default
        } else {
            Mark::Clear
        }
    }
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let reference = Destination::parse_reference(&self.reference, false)?;
        let marked = ops::mark(context, reference, &self.mark.to_mark())?;
        let state = match (marked.standing.default, marked.standing.notice()) {
            (true, Some(notice)) => format!("as the default, and as {notice}"),
            (true, None) => "as the default".to_owned(),
            (false, Some(notice)) => format!("as {notice}"),
            (false, None) => "as an ordinary version".to_owned(),
        };
        let (name, version) = (&marked.name, &marked.version);
        output.status("Marked", &format!("`{name}` {version} {state}"));
        output.record(&marked);
        Ok(())
    }
}
