//! `envbuild list`.

use std::path::PathBuf;

use super::Output;
use crate::base::Result;
use crate::context::Context;
use crate::deliver::publish::Destination;
use crate::model::report::Reporter;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  envbuild list /shared/images
  envbuild list oci://registry.example.org/stacks")]
pub struct Args {
    /// A folder, or oci://HOST/REPO
    dest: PathBuf,
    /// Reach a registry that is not on this machine without TLS
    #[arg(long)]
    plain_http: bool,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let images = crate::ops::list(context, &Destination::parse(&self.dest, self.plain_http)?)?;
        let width = images
            .iter()
            .map(|one| one.name.len() + one.version.len() + 1)
            .max()
            .unwrap_or(0);
        for one in &images {
            let (reference, size) = (
                format!("{}:{}", one.name, one.version),
                indicatif::DecimalBytes(one.size).to_string(),
            );
            let day = one
                .published
                .as_deref()
                .and_then(|time| time.get(..10))
                .unwrap_or_default();
            let signed = if one.signed { "  signed" } else { "" };
            let waiver = one
                .waiver
                .as_ref()
                .map(|waiver| format!("  not fully tested: {}", waiver.reason))
                .unwrap_or_default();
            output.data(format!(
                "{reference:width$}  {size:>10}  {day}{signed}{waiver}"
            ));
        }
        if images.is_empty() {
            output.status("Listed", "nothing is published there");
        }
        output.record(&serde_json::json!({ "images": images }));
        Ok(())
    }
}
