//! Parses the place that images are published to: a directory, or `oci://HOST/REPO`.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use super::directory;
use crate::base::secrets::redact;
use crate::base::{Error, Result};
use crate::model::manifest::Name;

pub enum Destination {
    Directory(PathBuf),
    Registry(RegistryUrl),
}

/// The parts of `oci://HOST/REPO`, and how to reach that host.
pub struct RegistryUrl {
    pub host: String,
    /// What the name of each image's repository starts with. It may be empty.
    pub path: String,
    pub plain_http: bool,
}

impl Destination {
    /// Anything without `://` in it is a directory.
    pub fn parse(argument: &Path, plain_http: bool) -> Result<Self> {
        let text = argument.to_string_lossy();
        let Some((scheme, rest)) = text.split_once("://") else {
            return Ok(Self::Directory(argument.to_owned()));
        };

        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        // Credentials in the URL are refused, since the host appears in messages.
        let is_valid_host = !host.is_empty() && !host.contains('@');
        if scheme != "oci" || !is_valid_host || !is_valid_repository(path) {
            let message = format!("`{}` is neither a directory nor a registry", redact(&text));
            return Err(Error::usage(message).hint(
                "write a registry as `oci://HOST/REPO`, in lower case; log in with `oras login` \
                 or `docker login`",
            ));
        }

        Ok(Self::Registry(RegistryUrl {
            host: host.to_owned(),
            path: path.trim_matches('/').to_owned(),
            plain_http,
        }))
    }

    /// Splits `DEST/NAME:VERSION` into its three parts. A version in a directory may also be given
    /// as for `run`.
    pub fn parse_reference(argument: &Path, plain_http: bool) -> Result<(Self, Name, Name)> {
        if let Some(image) = directory::image_named(argument)
            && let [_, version, name, dir, ..] = Vec::from_iter(image.ancestors())[..]
            && let [Some(name), Some(version)] = [name, version].map(name_of)
        {
            return Ok((Self::Directory(dir.to_owned()), name, version));
        }
        let text = argument.to_string_lossy();
        let last = argument.file_name().unwrap_or_default().to_string_lossy();
        let destination = text.trim_end_matches('/').strip_suffix(&*last);
        let destination = destination.unwrap_or_default();

        // In `oci://HOST:PORT`, the colon does not introduce a version.
        let last_is_host = destination.ends_with("//");
        let Some((name, version)) = last.split_once(':').filter(|_| !last_is_host) else {
            return Err(
                Error::usage(format!("`{}` names no version", redact(&text)))
                    .hint("write `DEST/NAME:VERSION`; `envbuild list DEST` shows them"),
            );
        };

        let destination = Self::parse(Path::new(destination), plain_http)?;
        Ok((destination, name.parse()?, version.parse()?))
    }

    /// The error for a version that is not there.
    pub fn lacks(&self, name: &Name, version: &Name) -> Error {
        Error::usage(format!("`{name}` {version} is not published in `{self}`"))
            .hint("`envbuild list DEST` shows what is")
    }
}

fn name_of(dir: &Path) -> Option<Name> {
    dir.file_name()?.to_str()?.parse().ok()
}

fn is_valid_repository(path: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_./".contains(c);
    path.chars().all(is_allowed) && !path.contains("..")
}

impl Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(dir) => dir.display().fmt(f),
            Self::Registry(url) => write!(f, "oci://{}/{}", url.host, url.path),
        }
    }
}
