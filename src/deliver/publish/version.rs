//! What a published version consists of, in either kind of destination.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::standing::Standing;
use crate::base::{Error, ErrorKind, Result, Sha256};
use crate::model::files::Content;
use crate::model::image::ImageInfo;
use crate::model::receipt::{Receipt, Waiver};

/// The names of the files that are published with the image.
pub const RECEIPT: &str = "store.sqfs.smoke.json";
pub const SIGNATURE: &str = "store.sqfs.smoke.json.minisig";
pub const LOCK: &str = "envbuild.lock";
pub const SBOM: &str = "sbom.cdx.json";

/// A version that is about to be published.
pub struct Publication<'a> {
    pub image: &'a Path,
    /// The image's digest and size, as the gate has checked them.
    pub content: Content,
    pub info: &'a ImageInfo,
    pub receipt: &'a Receipt,
    /// The files that go with the image, by name.
    pub files: BTreeMap<&'static str, Vec<u8>>,
    /// Called just before the version appears, since a test may have failed during a long copy.
    pub confirm: &'a dyn Fn() -> Result<()>,
}

/// A published version, as `envbuild list` shows it.
#[derive(Serialize)]
pub struct PublishedVersion {
    pub name: String,
    pub version: String,
    /// The image's digest, unless the receipt cannot be read.
    pub image: Option<String>,
    pub size: u64,
    /// When it was published.
    pub published: Option<String>,
    pub signed: bool,
    pub waiver: Option<Waiver>,
    #[serde(flatten)]
    pub standing: Standing,
    /// Why the receipt or the marks cannot be read. A waiver or a mark may then not be shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl PublishedVersion {
    /// A version whose receipt cannot be read. It neither spoils a list nor is missing from it.
    pub(super) fn unreadable(name: &str, version: &str, size: u64, error: &Error) -> Self {
        Self {
            name: name.to_owned(),
            version: version.to_owned(),
            image: None,
            size,
            published: None,
            signed: false,
            waiver: None,
            standing: Standing::default(),
            error: Some(error.message.clone()),
        }
    }
}

/// The small parts of a published version, which `pull` checks before it downloads the image.
pub struct VersionHeader {
    /// The receipt's exact bytes, since those are what is signed.
    pub receipt: Vec<u8>,
    pub signature: Option<Vec<u8>>,
    pub size: u64,
    /// The digest under which a registry has the image. A directory has none.
    pub sha256: Option<Sha256>,
}

impl VersionHeader {
    pub fn parse_receipt(&self) -> Result<Receipt> {
        Receipt::parse(RECEIPT.as_ref(), &self.receipt).map_err(|error| match error.kind {
            ErrorKind::Refused => error.hint("ask its publisher"),
            _ => error,
        })
    }

    pub(super) fn to_listed(&self, name: &str, version: &str) -> PublishedVersion {
        match self.parse_receipt() {
            Ok(receipt) => PublishedVersion {
                name: name.to_owned(),
                version: version.to_owned(),
                image: Some(receipt.image),
                size: self.size,
                published: receipt.published,
                signed: self.signature.is_some(),
                waiver: receipt.waiver,
                standing: Standing::default(),
                error: None,
            },
            Err(error) => PublishedVersion::unreadable(name, version, self.size, &error),
        }
    }
}

/// The error for a version that exists with other bytes.
pub fn already_published(info: &ImageInfo) -> Error {
    Error::refused(format!(
        "`{}` {} is already published, as another image",
        info.name, info.version
    ))
    .hint("a published version never changes; raise `version` in `[environment]`, and build again")
}
