//! `envbuild cache`.

use std::time::Duration;

use indicatif::DecimalBytes;

use super::Output;
use crate::base::Result;
use crate::context::Context;
use crate::context::store::usage::{prune, usage};
use crate::model::report::Reporter;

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
        #[arg(long, value_name = "TIME", default_value = "30d", value_parser = humantime::parse_duration)]
        older_than: Duration,
        /// Remove all but the unpacked images that are in use
        #[arg(long, conflicts_with = "older_than")]
        all: bool,
    },
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        if let Some(Action::Prune { older_than, all }) = self.action {
            let freed = prune(
                &context.store,
                &context.local,
                if all { Duration::ZERO } else { older_than },
            )?;
            output.status("Pruned", &DecimalBytes(freed).to_string());
            output.record(&serde_json::json!({ "freed": freed }));
        }
        let parts = usage(&context.store, &context.local)?;
        let size: u64 = parts.iter().map(|part| part.size).sum();
        for part in parts.iter().filter(|part| part.files > 0) {
            output.data(format!(
                "{:>10} {:>7} files  {}",
                DecimalBytes(part.size).to_string(),
                part.files,
                part.path.display()
            ));
        }
        output.data(format!("{:>10} in all", DecimalBytes(size).to_string()));
        output.record(&serde_json::json!({ "size": size, "parts": parts }));
        Ok(())
    }
}
