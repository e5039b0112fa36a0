//! Gets a tested image to its users, through a folder or a registry.

pub mod directory;
pub mod gate;
mod modulefile;
pub mod oci;
pub mod registry;
pub mod signing;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::base::secrets::redact;
use crate::base::{Error, Result, Sha256};
use crate::model::files::Content;
use crate::model::image::ImageInfo;
use crate::model::manifest::Name;
use crate::model::receipt::{Receipt, Waiver};

/// The files that go with an image.
pub const RECEIPT: &str = "store.sqfs.smoke.json";
pub const SIGNATURE: &str = "store.sqfs.smoke.json.minisig";
pub const LOCK: &str = "envbuild.lock";
pub const SBOM: &str = "sbom.cdx.json";

pub enum Destination {
    Folder(PathBuf),
    Registry {
        host: String,
        path: String,
        plain_http: bool,
    },
}

/// All that is published under one version.
pub struct Publication<'a> {
    pub image: &'a Path,
    pub content: Content,
    pub info: &'a ImageInfo,
    pub receipt: &'a Receipt,
    pub files: BTreeMap<&'static str, Vec<u8>>,
}

/// A published version.
#[derive(Serialize)]
pub struct Listed {
    pub name: String,
    pub version: String,
    pub image: String,
    pub size: u64,
    pub published: Option<String>,
    pub signed: bool,
    pub waiver: Option<Waiver>,
}

/// What `pull` reads before the image.
pub struct VersionHeader {
    pub receipt: Vec<u8>,
    pub signature: Option<Vec<u8>>,
    pub size: u64,
    /// The digest under which a registry has the image.
    pub sha256: Option<Sha256>,
}

impl VersionHeader {
    pub fn parse_receipt(&self) -> Result<Receipt> {
        Receipt::parse(RECEIPT.as_ref(), &self.receipt)
    }

    fn listed(&self, name: &str, version: &str) -> Option<Listed> {
        let Receipt {
            image,
            published,
            waiver,
            ..
        } = self.parse_receipt().ok()?;
        let (name, version, signed) = (
            name.to_owned(),
            version.to_owned(),
            self.signature.is_some(),
        );
        Some(Listed {
            name,
            version,
            image,
            size: self.size,
            published,
            signed,
            waiver,
        })
    }
}

fn already_published(info: &ImageInfo) -> Error {
    Error::refused(format!(
        "`{}` {} is already published, as another image",
        info.name, info.version
    ))
    .hint("a published version never changes; raise `version` in `[environment]`, and build again")
}

impl std::fmt::Display for Destination {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Registry { host, path, .. } => write!(f, "oci://{host}/{path}"),
        }
    }
}

impl Destination {
    pub fn parse(text: &Path, plain_http: bool) -> Result<Self> {
        let shown = text.to_string_lossy();
        let Some((scheme, rest)) = shown.split_once("://") else {
            return Ok(Self::Folder(text.to_owned()));
        };
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let is_plain = |byte: u8| {
            byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_./".contains(&byte)
        };
        if scheme != "oci"
            || host.is_empty()
            || host.contains('@')
            || !path.bytes().all(is_plain)
            || path.contains("..")
        {
            return Err(Error::usage(format!("`{}` is neither a folder nor a registry", redact(&shown))).hint(
                "write a registry as `oci://HOST/REPO`, in lower case; log in with `oras login` or `docker login`",
            ));
        }
        Ok(Self::Registry {
            host: host.to_owned(),
            path: path.trim_matches('/').to_owned(),
            plain_http,
        })
    }

    /// `DEST/NAME:VERSION`.
    pub fn parse_reference(text: &Path, plain_http: bool) -> Result<(Self, Name, Name)> {
        let last = text.file_name().unwrap_or_default().to_string_lossy();
        let place = text
            .to_string_lossy()
            .trim_end_matches('/')
            .strip_suffix(&*last)
            .unwrap_or_default()
            .to_owned();
        let (name, version) = last
            .split_once(':')
            .filter(|_| !place.ends_with("//"))
            .ok_or_else(|| {
                Error::usage(format!(
                    "`{}` names no version",
                    redact(&text.to_string_lossy())
                ))
                .hint("write `DEST/NAME:VERSION`; `envbuild list DEST` shows them")
            })?;
        Ok((
            Self::parse(place.as_ref(), plain_http)?,
            name.parse()?,
            version.parse()?,
        ))
    }
}
