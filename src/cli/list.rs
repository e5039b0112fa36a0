//! `envbuild list`.

use std::path::PathBuf;

use indicatif::DecimalBytes;

use super::Output;
use crate::base::Result;
use crate::context::Context;
use crate::deliver::publish::{Destination, PublishedVersion};
use crate::model::report::Reporter;
use crate::ops;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  envbuild list /shared/images
  envbuild list oci://registry.example.org/stacks")]
pub struct Args {
    /// A directory, or oci://HOST/REPO
    dest: PathBuf,
    /// Reach a registry that is not on this machine without TLS
    #[arg(long)]
    plain_http: bool,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let destination = Destination::parse(&self.dest, self.plain_http)?;
        let images = ops::list(context, &destination)?;
        let widths = images.iter().map(|image| reference(image).len());
        let width = widths.max().unwrap_or(0);
        for image in &images {
            output.data(row(image, width));
        }
        if images.is_empty() {
            output.status("Listed", "nothing is published there");
        }
        output.record(&serde_json::json!({ "images": images }));
        Ok(())
    }
}

fn reference(image: &PublishedVersion) -> String {
    format!("{}:{}", image.name, image.version)
}

fn row(image: &PublishedVersion, width: usize) -> String {
    let size = DecimalBytes(image.size).to_string();
    let time = image.published.as_deref().unwrap_or_default();
    let day = time.get(.."YYYY-MM-DD".len()).unwrap_or_default();
    let mut row = format!("{:width$}  {size:>10}  {day}", reference(image));
    if let Some(error) = &image.error {
        let gap = if day.is_empty() { "" } else { "  " };
        row += &format!("{gap}unreadable: {error}");
    }
    if image.standing.default {
        row += "  default";
    }
    if image.signed {
        row += "  signed";
    }
    if let Some(waiver) = &image.waiver {
        row += &format!("  not fully tested: {}", waiver.reason);
    }
    if let Some(notice) = image.standing.notice() {
        row += &format!("  {notice}");
    }
    row
}
