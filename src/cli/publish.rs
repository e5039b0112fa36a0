//! `envbuild publish`.

use std::path::PathBuf;

use super::Output;
use crate::base::Result;
use crate::base::text::quoted;
use crate::context::Context;
use crate::deliver::publish::Destination;
use crate::model::report::Reporter;
use crate::ops::{self, PublishOptions, Subject};

#[derive(clap::Args)]
#[command(after_help = "\
It needs a receipt from `envbuild smoke` for exactly these bytes. A published version never changes.

Examples:
  envbuild publish --to /shared/images
  envbuild publish --to oci://registry.example.org/stacks --sign site.key
  envbuild publish mcdc-rocm --to /shared/images --without-device 'the GPU nodes are down'")]
pub struct Args {
    /// An image, or an environment whose image is meant [default: the one locked last, or the only
    /// one]
    #[arg(value_name = "ENV|IMAGE")]
    subject: Option<PathBuf>,
    /// A directory, which gets NAME/VERSION/store.sqfs and a modulefile, or oci://HOST/REPO
    #[arg(long, value_name = "DEST")]
    to: PathBuf,
    /// Publish although some tests could not run; the image's users see the reason
    #[arg(long, value_name = "REASON")]
    without_device: Option<String>,
    /// Sign it with this minisign secret key
    #[arg(long, value_name = "KEY")]
    sign: Option<PathBuf>,
    /// Reach a registry that is not on this machine without TLS
    #[arg(long)]
    plain_http: bool,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let options = PublishOptions {
            to: Destination::parse(&self.to, self.plain_http)?,
            without_device: self.without_device.as_deref(),
            key: self.sign.as_deref(),
            ask_password: &ask_password,
        };
        let subject = Subject::find(context, self.subject.as_deref())?;
        let published = ops::publish(context, &subject, &options)?;

        let what = format!("`{}` {}", published.name, published.version);
        if published.already_published {
            output.status("Unchanged", &format!("{what} is already published"));
        } else if let Some(waiver) = &published.waiver {
            let tests = quoted(&waiver.tests, "and");
            output.status("Published", &format!("{what}, without {tests}"));
        } else {
            output.status("Published", &what);
        }
        output.data(published.path.display());
        output.record(&published);
        Ok(())
    }
}

/// Gives `None` in a script, where nobody could answer.
fn ask_password() -> Option<String> {
    let terminal = console::Term::stderr();
    if !terminal.is_term() {
        return None;
    }
    terminal.write_str("The key's password: ").ok()?;
    terminal.read_secure_line().ok()
}
