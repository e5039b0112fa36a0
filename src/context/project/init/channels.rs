//! Turns the channels of an imported file into `channels` and `[channel.NAME]`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use url::Url;

use super::location::{
    free_name, has_room, local_path, note_credentials, public_url, url_or_path_from,
};
use super::notes::Notes;
use crate::formats::conda::public_channel_name;
use crate::model::config::is_channel_name;
use crate::model::manifest::DEFAULT_CHANNEL;

pub struct Channels {
    manifest_dir: PathBuf,
    order: Vec<String>,
    /// The URL or the path of each channel that cannot be found by its name.
    pub locations: BTreeMap<String, String>,
    /// Whether the file takes packages from Anaconda's own channels.
    pub has_defaults: bool,
}

impl Channels {
    pub fn new(manifest_dir: &Path) -> Self {
        Self {
            manifest_dir: manifest_dir.to_owned(),
            order: Vec::new(),
            locations: BTreeMap::new(),
            has_defaults: false,
        }
    }

    /// Adds a channel below those so far. A path in `text` starts from `dir`.
    pub fn append(&mut self, text: &str, dir: &Path, notes: &mut Notes) {
        if let Some(name) = self.name(text, dir, notes)
            && !self.order.contains(&name)
            && has_room(self.order.len(), notes)
        {
            self.order.push(name);
        }
    }

    /// The manifest's `channels`, or `None` if the default will do.
    pub fn order(&self) -> Option<Vec<String>> {
        let mut order = self.order.clone();
        // Python itself has to come from somewhere. In the last place, this overrides nothing.
        if !order.iter().any(|name| name == DEFAULT_CHANNEL) {
            order.push(DEFAULT_CHANNEL.to_owned());
        }
        (order.len() > 1).then_some(order)
    }

    /// The manifest's name for a channel that is written as a name, a URL or a path.
    pub fn name(&mut self, text: &str, dir: &Path, notes: &mut Notes) -> Option<String> {
        let text = text.trim().trim_end_matches('/');
        if text == "nodefaults" {
            return None;
        }
        if text == "defaults" || text.starts_with("pkgs/") {
            self.has_defaults = true;
            let reason =
                "Anaconda's own packages do not mix with conda-forge's, which replace them";
            notes.group("left out the channel", text, reason);
            return None;
        }
        if is_channel_name(text) {
            return Some(text.to_owned());
        }

        if text.starts_with(['/', '.', '~']) || text.starts_with("file:") {
            let location = match local_path(dir, text) {
                Some(path) if !text.starts_with("file:/") => {
                    url_or_path_from(&self.manifest_dir, &path)
                }
                _ => text.to_owned(),
            };
            return self.declare(location, notes);
        }
        self.name_of_url(&public_url(text, notes)?, notes)
    }

    fn name_of_url(&mut self, text: &str, notes: &mut Notes) -> Option<String> {
        let url = Url::parse(text).ok();
        let Some(mut url) = url.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            let reason = "it is no name, path or HTTP address";
            notes.group("left out the channel", text, reason);
            return None;
        };
        let after_token = url.path().strip_prefix("/t/");
        if let Some((_, path)) = after_token.and_then(|rest| rest.split_once('/')) {
            let path = path.to_owned();
            url.set_path(&path);
            note_credentials(url.as_str(), notes);
        }

        if let Some(name) = public_channel_name(&url).filter(|name| is_channel_name(name)) {
            return Some(name);
        }
        if url.path().rsplit('/').next() == Some(DEFAULT_CHANNEL) {
            let reason =
                "it is a mirror of conda-forge, which `[mirrors]` in your settings can name";
            notes.group("left out the address", url.as_str(), reason);
            return Some(DEFAULT_CHANNEL.to_owned());
        }
        self.declare(url.into(), notes)
    }

    fn declare(&mut self, location: String, notes: &mut Notes) -> Option<String> {
        if let Some((name, _)) = self.locations.iter().find(|(_, it)| **it == location) {
            return Some(name.clone());
        }
        if !has_room(self.locations.len(), notes) {
            return None;
        }
        let last_part = location.trim_end_matches('/').rsplit('/').next();
        let name = free_name(last_part.unwrap_or_default(), |name| {
            name == DEFAULT_CHANNEL
                || self.locations.contains_key(name)
                || self.order.iter().any(|other| other == name)
        });
        self.locations.insert(name.clone(), location);
        Some(name)
    }
}
