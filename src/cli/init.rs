//! `envbuild init`.

use std::path::PathBuf;

use super::Output;
use crate::base::Result;
use crate::context::Context;
use crate::context::project::init::InitOptions;
use crate::model::report::Reporter;
use crate::model::version::Release;
use crate::ops;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  envbuild init
  envbuild init mcdc --site tuolumne --from requirements.txt")]
pub struct Args {
    /// The manifest's name or path [default: the name in an environment.yml, or this directory's]
    name: Option<PathBuf>,
    /// The release of Python [default: 3.11]
    #[arg(long, value_name = "VERSION", value_parser = super::values::parsed::<Release>)]
    python: Option<Release>,
    /// Take the packages from a requirements.txt or a conda environment.yml
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// The site to extend: tuolumne, frontier, lumi, alps, beverin, or a site file
    #[arg(long, value_name = "NAME|FILE")]
    site: Option<PathBuf>,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let options = InitOptions {
            name: self.name.as_deref(),
            python: self.python,
            from: self.from.as_deref(),
            site: self.site.as_deref(),
        };
        let initialized = ops::init(context, &options)?;
        let summary = "a manifest; add your packages to it, then run `envbuild up`";
        output.status("Created", summary);
        output.data(initialized.manifest.display());
        output.record(&initialized);
        Ok(())
    }
}
