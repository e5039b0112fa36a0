//! conda-forge, through rattler: solving, and reading packages. No other folder sees rattler.

mod archive;
mod repodata;
mod solve;

use rattler_conda_types::{Channel, ChannelConfig};
use url::Url;

pub use archive::CondaArchive;
pub use solve::{SolveRequest, Spec, solve};

use crate::context::Context;
use crate::model::lock::CHANNEL;

/// The user's mirror, else rattler's default address.
fn channel(context: &Context) -> Channel {
    match &context.config.conda_mirror {
        Some(mirror) => Channel::from_url(mirror.clone()),
        None => Channel::from_name(CHANNEL, &ChannelConfig::default_with_root_dir("/".into())),
    }
}

pub fn address(context: &Context, subdir: &str, file: &str) -> Url {
    let mut url: Url = channel(context).base_url.into();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend([subdir, file]);
    }
    url
}
