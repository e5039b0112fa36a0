//! What a published version consists of, in either kind of destination.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use crate::base::{Error, Result, Sha256};
use crate::model::files::Content;
use crate::model::image::ImageInfo;
use crate::model::receipt::{Receipt, Waiver};

/// The names of the image and of the files that are published with it.
pub const IMAGE_NAME: &str = "store.sqfs";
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
}

/// A published version, as `envbuild list` shows it.
#[derive(Serialize)]
pub struct PublishedVersion {
    pub name: String,
    pub version: String,
    /// The image's digest.
    pub image: String,
    pub size: u64,
    /// When it was published.
    pub published: Option<String>,
    pub signed: bool,
    pub waiver: Option<Waiver>,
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
        Receipt::parse(RECEIPT.as_ref(), &self.receipt)
    }

    /// Returns `None` if the receipt cannot be read, so that one bad version does not spoil a list.
    pub(super) fn to_listed(&self, name: &str, version: &str) -> Option<PublishedVersion> {
        let receipt = self.parse_receipt().ok()?;
        Some(PublishedVersion {
            name: name.to_owned(),
            version: version.to_owned(),
            image: receipt.image,
            size: self.size,
            published: receipt.published,
            signed: self.signature.is_some(),
            waiver: receipt.waiver,
        })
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
