//! `envbuild kernel`.

use std::path::PathBuf;

use super::Output;
use crate::base::Result;
use crate::context::Context;
use crate::model::manifest::Name;
use crate::model::report::Reporter;
use crate::ops::{self, Subject};

#[derive(clap::Args)]
#[command(after_help = "\
The image needs `ipykernel`.

Examples:
  envbuild kernel /shared/images/mcdc/1")]
pub struct Args {
    /// An image, the directory of a published version, or an environment whose image is meant
    #[arg(value_name = "IMAGE")]
    subject: PathBuf,
    /// The kernel's name [default: NAME-VERSION]
    #[arg(long, value_parser = super::values::parsed::<Name>)]
    name: Option<Name>,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let subject = Subject::find(context, Some(&self.subject))?;
        let path = ops::kernel(&subject, self.name.as_ref())?;
        output.status("Registered", &format!("`{}`", path.display()));
        output.record(&serde_json::json!({ "path": path.to_string_lossy() }));
        Ok(())
    }
}
