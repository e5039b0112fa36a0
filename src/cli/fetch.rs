//! `envbuild fetch`.

use std::path::PathBuf;

use indicatif::DecimalBytes;

use super::Output;
use super::args::EnvArg;
use crate::base::Result;
use crate::base::text::count;
use crate::context::Context;
use crate::model::report::Reporter;
use crate::ops;

#[derive(clap::Args)]
#[command(after_help = "\
Afterwards `envbuild build --offline` works.

Examples:
  envbuild fetch mcdc-rocm --bundle mcdc.tar.zst
  envbuild fetch --from mcdc.tar.zst")]
pub struct Args {
    #[command(flatten)]
    env: EnvArg,
    /// Also write it all to a tar.zst, for a machine with no network
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// Fill the cache from such a bundle
    #[arg(long, value_name = "FILE", conflicts_with = "bundle")]
    from: Option<PathBuf>,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let fetched = match &self.from {
            Some(bundle) => ops::import_bundle(context, bundle)?,
            None => ops::fetch(context, &self.env.find(context)?, self.bundle.as_deref())?,
        };
        let files = count(fetched.files, "file");
        let size = DecimalBytes(fetched.size);
        output.status("Fetched", &format!("{files} ({size})"));
        if let Some(bundle) = &self.bundle {
            output.data(bundle.display());
        }
        output.record(&fetched);
        Ok(())
    }
}
