//! `envbuild cache`.

use std::time::Duration;

use indicatif::DecimalBytes;

use super::Output;
use crate::base::Result;
use crate::context::Context;
use crate::model::report::Reporter;
use crate::ops;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  envbuild cache
  envbuild cache prune --older-than 7d")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Clone, Copy, clap::Subcommand)]
enum Action {
    /// Show how much is kept, and where (the default)
    Size,
    /// Remove what has not been used for a while
    Prune {
        /// How long a while is
        #[arg(long, value_name = "TIME", default_value = "30d")]
        #[arg(value_parser = humantime::parse_duration)]
        older_than: Duration,
        /// Remove all but the unpacked images that are in use
        #[arg(long, conflicts_with = "older_than")]
        all: bool,
    },
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        if let Some(Action::Prune { older_than, all }) = self.action {
            let idle = if all { Duration::ZERO } else { older_than };
            let freed = ops::prune_cache(context, idle)?;
            output.status("Pruned", &DecimalBytes(freed).to_string());
            output.record(&serde_json::json!({ "freed": freed }));
        }

        let usage = ops::cache_usage(context)?;
        // `DecimalBytes` ignores a width, so it is made a string before it is padded.
        for part in usage.parts.iter().filter(|part| part.files > 0) {
            let size = DecimalBytes(part.size).to_string();
            let path = part.path.display();
            output.data(format!("{size:>10} {:>7} files  {path}", part.files));
        }
        let total = DecimalBytes(usage.size).to_string();
        output.data(format!("{total:>10} in all"));
        output.record(&usage);
        Ok(())
    }
}
