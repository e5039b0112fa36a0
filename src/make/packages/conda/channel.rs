//! Where conda channels and their files are. A lock holds only their names.

use rattler_conda_types::{Channel, ChannelConfig};
use url::Url;

use crate::base::{Error, Result};
use crate::context::{CONFIG_FILE, Context};
use crate::make::packages::remote::{Remote, RemoteKind};
use crate::model::Manifest;
use crate::model::manifest::DEFAULT_CHANNEL;

/// The channel `name`: at the URL in the settings, or else in the manifest, or else where rattler
/// finds a public channel of that name.
pub fn channel(context: &Context, manifest: &Manifest, name: &str) -> Result<Remote> {
    let configured = context.config()?.channels.get(name);
    let declared = manifest.channels.declared.get(name);
    let url = configured.and_then(Option::as_ref);
    if let Some(url) = url.or(declared.and_then(|url| url.value.as_ref())) {
        return Ok(Remote::new(RemoteKind::Channel, name, url.clone()));
    }

    // Anyone can register a public channel, so a private one's name must never be taken for one.
    if name != DEFAULT_CHANNEL && (configured.is_some() || declared.is_some()) {
        let error = Error::usage(format!("the channel `{name}` has no URL")).hint(url_hint(name));
        return Err(match declared {
            Some(table) => error.at(&table.span),
            None => error,
        });
    }

    // `ours/label/dev` lies below `ours`, wherever that is.
    if let Some((parent, label)) = name.split_once('/') {
        let parent = channel(context, manifest, parent)?;
        let url = with_segments(&parent.url, label.split('/'));
        return Ok(Remote::new(RemoteKind::Channel, name, url));
    }
    let public = Channel::from_name(name, &ChannelConfig::default_with_root_dir("/".into()));
    Ok(Remote::new(
        RemoteKind::Channel,
        name,
        public.base_url.into(),
    ))
}

pub(super) fn url_hint(name: &str) -> String {
    let is_bare_key = !name.contains(['/', '.']);
    let key = if is_bare_key {
        name.to_owned()
    } else {
        format!("\"{name}\"")
    };
    format!("give `[channel.{key}]` a `url`, in the manifest or in `{CONFIG_FILE}`")
}

/// The URL of a package's archive. `subdir` is its platform, such as `linux-64` or `noarch`.
pub fn archive_url(channel: &Remote, subdir: &str, file: &str) -> Url {
    with_segments(&channel.url, [subdir, file])
}

fn with_segments<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}
