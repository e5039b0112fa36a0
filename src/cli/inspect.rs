//! `envbuild inspect`.

use std::path::PathBuf;

use serde_json::json;

use super::{Output, render};
use crate::base::Result;
use crate::base::text::{count, join};
use crate::context::Context;
use crate::model::image::ImageInfo;
use crate::model::runtime::Supply;
use crate::ops::{Described, Prefer};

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

fn facts(info: &ImageInfo) -> Vec<(&'static str, String)> {
    let supplied = |what: String, supply: &Supply| {
        let places: String = supply
            .prefix
            .iter()
            .chain(&supply.modules)
            .map(|place| format!(", {place}"))
            .collect();
        format!("{what} from {}{places}", supply.from)
    };
    let target = &info.target;
    let gpus = if target.gpus.is_empty() {
        "no GPU".to_owned()
    } else {
        join(&target.gpus, "and")
    };
    let mut facts = vec![
        ("python", info.python.to_string()),
        (
            "target",
            format!("{}, glibc {}, {gpus}", target.arch, target.glibc),
        ),
    ];
    for (vendor, runtime) in info.runtimes.iter() {
        facts.push((
            vendor.info().section,
            supplied(runtime.version.to_string(), &runtime.supply),
        ));
    }
    let named = |mpi: &crate::model::runtime::Mpi| {
        format!(
            "{} {}",
            mpi.name,
            mpi.version.as_deref().unwrap_or_default()
        )
        .trim()
        .to_owned()
    };
    facts.extend(
        info.mpi
            .iter()
            .map(|mpi| ("mpi", supplied(named(mpi), &mpi.supply))),
    );
    facts
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let described = Described::find(context, self.subject.as_deref(), Prefer::Image)?;
        let line =
            |label: &str, text: &dyn std::fmt::Display| output.data(format!("{label:<10}{text}"));
        line("name", &described.name);
        output.record(
            &json!({ "name": described.name, "packages": described.lock.packages, "site": described.lock.site }),
        );
        if let (Some((image, info)), Some((digest, receipt))) =
            (&described.image, described.digest_and_receipt()?)
        {
            line("version", &info.version);
            line(
                "image",
                &format!(
                    "{} ({})",
                    digest.tagged(),
                    indicatif::DecimalBytes(image.size)
                ),
            );
            facts(info)
                .iter()
                .for_each(|(label, text)| line(label, text));
            for finding in &info.findings {
                let [severity, code, message] = ["severity", "code", "message"]
                    .map(|key| finding[key].as_str().unwrap_or_default());
                output.gather(finding);
                line(severity, &format!("[{code}] {message}"));
            }
            let (tests, published, waiver) = receipt
                .map(|receipt| (receipt.tests, receipt.published, receipt.waiver))
                .unwrap_or_default();
            published.iter().for_each(|time| line("published", time));
            waiver.iter().for_each(|waiver| line("waiver", waiver));
            line(
                "tests",
                &if tests.is_empty() {
                    "none on these bytes".to_owned()
                } else {
                    tests.len().to_string()
                },
            );
            tests
                .iter()
                .for_each(|test| output.data(render::test(test, true)));
            output.record(&info.runtimes);
            output.record(&json!({
"version": info.version, "image": digest.tagged(), "size": image.size, "python": info.python, "target": info.target,
                "mpi": info.mpi, "tests": tests, "published": published, "waiver": waiver,
            }));
        }
        line("contents", &count(described.lock.packages.len(), "package"));
        for package in &described.lock.packages {
            let source = json!(package.source)["source"]
                .as_str()
                .unwrap_or_default()
                .to_owned();
            output.data(format!("{source:>12} {} {}", package.name, package.version));
        }
        Ok(())
    }
}
