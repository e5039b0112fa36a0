//! `envbuild probe`.

use std::path::PathBuf;

use super::Output;
use crate::base::Result;
use crate::context::Context;
use crate::diagnose::probe::ProbeOptions;
use crate::model::report::Reporter;
use crate::ops;

#[derive(clap::Args)]
#[command(after_help = "\
Run it on a compute node, with the modules loaded that you mean to use.

Examples:
  srun --gpus=1 envbuild probe -o environments/sites/ours.toml
  envbuild probe --prefix /sw/rocm/6.2.4 > site.toml
  envbuild probe --library hdf5=cray-hdf5-parallel --library plugin=/sw/aws-ofi-rccl -o site.toml")]
pub struct Args {
    /// Where to write the site file [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// A ROCm, CUDA or MPI to prefer, or one in an unusual place
    #[arg(long = "prefix", value_name = "DIR")]
    prefixes: Vec<PathBuf>,
    /// Another library to declare, as `[site.NAME]`, by its module or its prefix
    #[arg(long = "library", value_name = "NAME=MODULE|DIR")]
    libraries: Vec<String>,
    /// Do not hash the libraries, which takes minutes where a site has many ROCm releases
    #[arg(long)]
    no_hashes: bool,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let options = ProbeOptions {
            prefixes: self.prefixes.clone(),
            libraries: self.libraries.clone(),
            with_hashes: !self.no_hashes,
        };
        let file = ops::probe(context, &options)?;
        output.record(&file);
        match &self.output {
            Some(path) => {
                ops::write_site_file(&file, path)?;
                output.status("Wrote", &format!("`{}`", path.display()));
            }
            None => output.data(file.render().trim_end()),
        }
        Ok(())
    }
}
