//! `envbuild inspect`.

use std::fmt::Display;
use std::path::PathBuf;

use indicatif::DecimalBytes;
use serde_json::json;

use super::{Output, render};
use crate::base::Result;
use crate::base::text::{count, join};
use crate::context::Context;
use crate::model::image::ImageInfo;
use crate::model::runtime::Supply;
use crate::ops::{self, InspectedImage};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  envbuild inspect /shared/images/mcdc/1
  envbuild inspect mcdc-rocm --json")]
pub struct Args {
    /// An image, a lock or an environment [default: the one locked last, or the only one]
    #[arg(value_name = "IMAGE|LOCK|ENV")]
    subject: Option<PathBuf>,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let inspected = ops::inspect(context, self.subject.as_deref())?;
        let lock = &inspected.lock;
        print_row(output, "name", &inspected.name);
        output.record(&json!({
            "name": inspected.name,
            "packages": lock.packages,
            "site": lock.site,
        }));
        if let Some(image) = inspected.image {
            let image = image?;
            print_image(output, &image);
            record_image(output, &image);
        }

        print_row(output, "contents", count(lock.packages.len(), "package"));
        for package in &lock.packages {
            // The kind of source is shown by the name that it has in a lock.
            let source = json!(package.source);
            let kind = source["source"].as_str().unwrap_or_default();
            output.data(format!("{kind:>12} {} {}", package.name, package.version));
        }
        Ok(())
    }
}

fn print_row(output: &Output, label: &str, value: impl Display) {
    output.data(format!("{label:<10}{value}"));
}

fn print_image(output: &Output, image: &InspectedImage) {
    let digest = image.digest.tagged();
    let size = DecimalBytes(image.size);
    print_row(output, "version", &image.info.version);
    print_row(output, "image", format!("{digest} ({size})"));
    print_platform(output, &image.info);

    // They stay JSON, since an image from a later envbuild may have codes that this one lacks.
    for finding in &image.info.findings {
        let field = |key: &str| finding[key].as_str().unwrap_or_default();
        let text = format!("[{}] {}", field("code"), field("message"));
        print_row(output, field("severity"), text);
    }
    if let Some(time) = &image.published {
        print_row(output, "published", time);
    }
    if let Some(waiver) = &image.waiver {
        print_row(output, "waiver", waiver);
    }
    if image.tests.is_empty() {
        print_row(output, "tests", "none on these bytes");
    } else {
        print_row(output, "tests", image.tests.len());
    }
    for test in &image.tests {
        output.data(render::test(test, true));
    }
}

fn print_platform(output: &Output, info: &ImageInfo) {
    print_row(output, "python", info.python);
    let target = &info.target;
    let gpus = if target.gpus.is_empty() {
        "no GPU".to_owned()
    } else {
        join(&target.gpus, "and")
    };
    let machine = format!("{}, glibc {}, {gpus}", target.arch, target.glibc);
    print_row(output, "target", machine);

    for (vendor, runtime) in info.runtimes.iter() {
        let text = with_supply(runtime.version, &runtime.supply);
        print_row(output, vendor.info().section, text);
    }
    if let Some(mpi) = &info.mpi {
        let version = mpi.version.as_deref().unwrap_or_default();
        let release = format!("{} {version}", mpi.name);
        print_row(output, "mpi", with_supply(release.trim(), &mpi.supply));
    }
    for (name, library) in &info.site {
        let release = format!("{name} {}", library.version.as_deref().unwrap_or_default());
        print_row(
            output,
            "library",
            with_supply(release.trim(), &library.supply),
        );
    }
}

/// Adds where a runtime comes from, as in "6.4.1 from site, /opt/rocm-6.4.1".
fn with_supply(release: impl Display, supply: &Supply) -> String {
    let mut text = format!("{release} from {}", supply.from);
    for location in supply.prefix.iter().chain(&supply.modules) {
        text += &format!(", {location}");
    }
    text
}

fn record_image(output: &Output, image: &InspectedImage) {
    let info = &image.info;
    for finding in &info.findings {
        output.record_finding(finding);
    }
    output.record(&info.runtimes);
    output.record(&json!({
        "version": info.version,
        "image": image.digest.tagged(),
        "size": image.size,
        "python": info.python,
        "target": info.target,
        "mpi": info.mpi,
        "site-libraries": info.site,
        "tests": image.tests,
        "published": image.published,
        "waiver": image.waiver,
    }));
}
