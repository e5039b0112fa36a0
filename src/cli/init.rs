//! `envbuild init`.

use std::path::PathBuf;

use super::Output;
use crate::base::Result;
use crate::base::shell::shell_line;
use crate::context::Context;
use crate::context::project::init::InitOptions;
use crate::model::report::Reporter;
use crate::model::version::Release;
use crate::ops;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  envbuild init
  envbuild init mcdc --site tuolumne --from requirements.txt
  envbuild init --from uv.lock --with gpu
  envbuild init mine --from /shared/images/mcdc/1")]
pub struct Args {
    /// The manifest's name or path [default: the name in the imported file, or this directory's]
    name: Option<PathBuf>,
    /// The release of Python [default: 3.11, or the nearest that the imported file allows]
    #[arg(long, value_name = "VERSION", value_parser = super::values::parsed::<Release>)]
    python: Option<Release>,
    /// Take the packages from a requirements file, environment.yml, pyproject.toml, pixi.toml,
    /// uv.lock or pylock.toml; or the manifest and the lock from an image or a published version
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Also take this extra, dependency group, or pixi feature or environment; may be repeated
    #[arg(long, value_name = "NAME", requires = "from", value_delimiter = ',')]
    #[arg(aliases = ["extra", "group", "feature", "environment"])]
    with: Vec<String>,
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
            with: &self.with,
            site: self.site.as_deref(),
        };
        let initialized = ops::init(context, &options)?;
        let summary = match &self.from {
            Some(image) if initialized.has_lock => {
                let [manifest, image] =
                    [&initialized.manifest, image].map(|it| it.to_string_lossy());
                let mut words = vec!["envbuild", "up", &manifest];
                if initialized.can_reuse {
                    words.extend(["--reuse", &image]);
                }
                let command = shell_line(&words);
                format!("a manifest and its lock; add your packages, then run `{command}`")
            }
            Some(_) => "a manifest; read it, then run `envbuild up`".to_owned(),
            None => "a manifest; add your packages to it, then run `envbuild up`".to_owned(),
        };
        output.status("Created", &summary);
        output.data(initialized.manifest.display());
        output.record(&initialized);
        Ok(())
    }
}
