//! An index or a channel, with the URL and the login that this user has for it.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use crate::base::spelling::nearest;
use crate::base::{Error, Result};
use crate::context::net::{Denied, without_login};
use crate::context::{CONFIG_FILE, Context};
use crate::model::Manifest;
use crate::model::config::with_trailing_slash;

#[derive(Clone, Copy)]
pub enum RemoteKind {
    Channel,
    /// An index with a page for each package.
    Index,
    /// An index that is one page of links, or a directory of files.
    FlatIndex,
}

#[derive(Clone)]
pub struct Remote {
    pub kind: RemoteKind,
    pub name: String,
    /// It may hold a login, so it must be neither shown nor written. See [`Self::address`].
    pub url: Url,
}

impl Remote {
    /// A login in the environment takes the place of one in `url`.
    pub fn new(kind: RemoteKind, name: &str, url: Url) -> Self {
        let url = match kind {
            // Its URL may be that of a file, such as `links.html`.
            RemoteKind::FlatIndex => url,
            RemoteKind::Channel | RemoteKind::Index => with_trailing_slash(url),
        };
        let mut remote = Self {
            kind,
            name: name.to_owned(),
            url,
        };

        let [username, password] = remote.login_variables().map(|variable| {
            let value = std::env::var(variable)
                .ok()
                .filter(|text| !text.is_empty())?;
            Some(utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string())
        });
        // Only a URL with no server refuses a login, and it needs none.
        if let Some(username) = username {
            remote.url.set_username(&username).ok();
        }
        if let Some(password) = password {
            remote.url.set_password(Some(&password)).ok();
        }
        remote
    }

    /// The URL without its login, for the cache and for the files that uv reads.
    pub fn address(&self) -> Url {
        without_login(&self.url)
    }

    pub fn is_flat(&self) -> bool {
        matches!(self.kind, RemoteKind::FlatIndex)
    }

    /// The same URL as a flat index if this is not one, and the reverse.
    pub fn with_other_layout(&self) -> Self {
        let kind = if self.is_flat() {
            RemoteKind::Index
        } else {
            RemoteKind::FlatIndex
        };
        let mut url = self.url.clone();
        url.set_path(self.url.path().trim_end_matches('/'));
        let is_page = url.path().ends_with(".html");
        Self::new(
            kind,
            &self.name,
            if is_page { url } else { self.url.clone() },
        )
    }

    pub fn is_local(&self) -> bool {
        self.url.scheme() == "file"
    }

    fn login_variables(&self) -> [String; 2] {
        let kind = match self.kind {
            RemoteKind::Channel => "CHANNEL",
            RemoteKind::Index | RemoteKind::FlatIndex => "INDEX",
        };
        let name = self.name.to_ascii_uppercase();
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        ["USERNAME", "PASSWORD"].map(|part| format!("ENVBUILD_{kind}_{name}_{part}"))
    }

    /// Runs `work`, and names this remote's variables if its server refuses a request.
    pub fn access<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work().map_err(|error| self.name_variables(error))
    }

    pub fn name_variables(&self, error: Error) -> Error {
        // The variables reach only the remote's own server.
        let denied = Denied::behind(&error).filter(|one| one.url.origin() == self.url.origin());
        match denied.map(|denied| denied.hint(Some(&self.login_variables()))) {
            Some(hint) => error.hint(hint),
            None => error,
        }
    }
}

/// The index `name`. The settings win over the manifest.
pub fn named_index(context: &Context, manifest: &Manifest, name: &str) -> Result<Remote> {
    let settings = &context.config()?.indexes;
    let configured = settings.get(name);
    let declared = manifest.indexes.get(name);

    let url = configured.and_then(|index| index.url.as_ref());
    let Some(url) = url.or(declared.and_then(|index| index.url.as_ref())) else {
        let known = settings.keys().chain(manifest.indexes.keys());
        let others = known.map(String::as_str).filter(|other| *other != name);
        let mut hint =
            format!("give `[index.{name}]` a `url`, in the manifest or in `{CONFIG_FILE}`");
        if let Some(near) = nearest(name, others) {
            hint += &format!("; or did you mean `{near}`?");
        }
        return Err(Error::usage(format!("the index `{name}` has no URL")).hint(hint));
    };

    let is_flat = configured.and_then(|index| index.flat);
    let kind = match is_flat.or(declared.map(|index| index.flat)) {
        Some(true) => RemoteKind::FlatIndex,
        _ => RemoteKind::Index,
    };
    Ok(Remote::new(kind, name, url.clone()))
}
