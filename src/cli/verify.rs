//! `envbuild verify`.

use std::path::PathBuf;

use super::Output;
use crate::base::Result;
use crate::context::Context;
use crate::model::report::Reporter;
use crate::ops::{self, Subject, Verified};

#[derive(clap::Args)]
#[command(after_help = "\
It finds any damage, with or without a receipt. A published image must also be the one in its \
receipt.

Examples:
  envbuild verify mcdc-1.sqfs --key site.pub")]
pub struct Args {
    /// An image, or an environment whose image is meant [default: the one locked last, or the only
    /// one]
    #[arg(value_name = "ENV|IMAGE")]
    subject: Option<PathBuf>,
    /// Refuse it unless it is signed for this minisign public key, given as a file or as text
    #[arg(long, value_name = "PUB")]
    key: Option<PathBuf>,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let subject = Subject::find(context, self.subject.as_deref())?;
        let verified = ops::verify(&subject.image, self.key.as_deref())?;
        print(output, "Verified", &verified);
        Ok(())
    }
}

pub fn print(output: &Output, verb: &str, verified: &Verified) {
    let receipt = if verified.signed {
        "its signed receipt"
    } else if verified.receipt {
        "its receipt"
    } else {
        "no receipt"
    };
    let path = verified.path.display();
    output.status(verb, &format!("`{path}`, with {receipt}"));
    output.status("", &verified.image);
    if let Some(waiver) = &verified.waiver {
        output.warn(&format!("this image was {waiver}"));
    }
    output.record(verified);
}
