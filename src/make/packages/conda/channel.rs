//! Where the conda channel and its files are.

use rattler_conda_types::{Channel, ChannelConfig};
use url::Url;

use crate::base::Result;
use crate::context::Context;
use crate::model::lock::CHANNEL;

/// The user's mirror, or else the channel at rattler's default URL.
pub fn channel(context: &Context) -> Result<Channel> {
    Ok(match context.config()?.channels.get(CHANNEL) {
        Some(Some(mirror)) => Channel::from_url(mirror.clone()),
        _ => Channel::from_name(CHANNEL, &ChannelConfig::default_with_root_dir("/".into())),
    })
}

/// The URL of a package's archive. `subdir` is its platform, such as `linux-64` or `noarch`.
pub fn archive_url(context: &Context, subdir: &str, file: &str) -> Result<Url> {
    let mut url: Url = channel(context)?.base_url.into();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend([subdir, file]);
    }
    Ok(url)
}
