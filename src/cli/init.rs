//! `envbuild init`.

use std::path::PathBuf;

use super::Output;
use crate::base::Result;
use crate::context::project::init::{InitOptions, init};
use crate::model::report::Reporter;
use crate::model::version::Release;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  envbuild init
  envbuild init mcdc --site tuolumne --from requirements.txt")]
pub struct Args {
    /// The manifest's name or path [default: the name in an environment.yml, or this folder's]
    name: Option<PathBuf>,
    /// The release of Python [default: 3.11]
    #[arg(long, value_name = "VERSION", value_parser = super::values::parsed::<Release>)]
    python: Option<Release>,
    /// Take the packages from a requirements.txt or a conda environment.yml
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// The site to extend: tuolumne, frontier, lumi, beverin, or a site file
    #[arg(long, value_name = "NAME|FILE")]
    site: Option<PathBuf>,
}

impl Args {
    pub fn run(&self, output: &Output) -> Result<()> {
        let [name, from, site] = [&self.name, &self.from, &self.site].map(Option::as_deref);
        let path = init(
            &InitOptions {
                name,
                python: self.python,
                from,
                site,
            },
            output,
        )?;
        output.status(
            "Created",
            "a manifest; add your packages to it, then run `envbuild up`",
        );
        output.data(path.display());
        output.record(&serde_json::json!({ "manifest": path.to_string_lossy() }));
        Ok(())
    }
}
