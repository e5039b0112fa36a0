//! `envbuild pull`.

use std::path::PathBuf;

use indicatif::DecimalBytes;

use super::{Output, verify};
use crate::base::Result;
use crate::context::Context;
use crate::deliver::publish::Destination;
use crate::model::report::Reporter;
use crate::ops::{self, PullOptions};

#[derive(clap::Args)]
#[command(after_help = "\
Only the pieces that no image of that name beside the output has are fetched. A pull that is cut
off goes on where it stopped. The image's path goes to standard output.

Examples:
  envbuild pull oci://registry.example.org/stacks/mcdc:1 --key site.pub
  envbuild pull /shared/images/mcdc:1 -o mcdc.sqfs")]
pub struct Args {
    #[arg(value_name = "DEST/NAME:VERSION", help = "A published version")]
    reference: PathBuf,
    /// Where to write the image [default: NAME-VERSION.sqfs]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Refuse it unless it is signed for this minisign public key, given as a file or as text
    #[arg(long, value_name = "PUB")]
    key: Option<PathBuf>,
    /// Copy unchanged pieces from an image, a published version or a published directory; may be
    /// repeated
    #[arg(long, value_name = "PATH")]
    reuse: Vec<PathBuf>,
    /// Reach a registry that is not on this machine without TLS
    #[arg(long)]
    plain_http: bool,
}

impl Args {
    pub fn run(&self, context: &Context, output: &Output) -> Result<()> {
        let reference = Destination::parse_reference(&self.reference, self.plain_http)?;
        let options = PullOptions {
            output: self.output.as_deref(),
            key: self.key.as_deref(),
            reuse: &self.reuse,
        };
        let pulled = ops::pull(context, &reference, &options)?;
        if pulled.bytes.reused > 0 {
            let [reused, fetched] = [pulled.bytes.reused, pulled.bytes.fetched].map(DecimalBytes);
            output.status("Reused", &format!("{reused}, and fetched {fetched}"));
        }
        verify::print(output, "Pulled", &pulled.verified);
        output.record(&pulled);
        output.data(pulled.verified.path.display());
        Ok(())
    }
}
