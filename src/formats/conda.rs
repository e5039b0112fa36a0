//! conda's syntax for requirements and channels, as rattler reads it. Nothing here solves or
//! fetches.

use rattler_conda_types::{ChannelConfig, MatchSpec, ParseStrictness, Version, VersionSpec};
use url::Url;

/// The version and the build that a requirement asks for. Either is empty if it is left open.
pub fn version_and_build(requirement: &str) -> Result<(String, String), String> {
    let spec = MatchSpec::from_str(requirement, ParseStrictness::Lenient);
    let spec = spec.map_err(|cause| cause.to_string())?;
    let version = spec.version.map(|version| version.to_string());
    let build = spec.build.map(|build| build.to_string());
    Ok((version.unwrap_or_default(), build.unwrap_or_default()))
}

/// Whether `version` is in `range`. `None` if either cannot be read.
pub fn is_in_range(version: &str, range: &str) -> Option<bool> {
    let range = VersionSpec::from_str(range, ParseStrictness::Lenient).ok()?;
    Some(range.matches(&version.parse::<Version>().ok()?))
}

/// The channel's name, if this is the URL at which conda looks for a channel of that name.
pub fn public_channel_name(url: &Url) -> Option<String> {
    ChannelConfig::default_with_root_dir("/".into()).strip_channel_alias(url)
}
