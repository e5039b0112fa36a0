//! `verify`: checks that an image is intact, that its receipt is its own, and who signed that.

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::base::fs::{read_optional_bytes, with_suffix};
use crate::base::serialize::lossy_path;
use crate::base::{Error, Result};
use crate::deliver::publish::signing;
use crate::formats::image::Image;
use crate::model::receipt::{Receipt, Waiver};

#[derive(Serialize)]
pub struct Verified {
    /// The image's digest.
    pub image: String,
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    /// Whether there is a receipt for these bytes.
    pub receipt: bool,
    /// Whether its signature was checked.
    pub signed: bool,
    pub waiver: Option<Waiver>,
}

pub(super) fn signature_path(image: &Path) -> PathBuf {
    with_suffix(&Receipt::path_for(image), ".minisig")
}

/// With a public `key`, the receipt must exist and be signed for it.
pub fn verify(image: &Image, key: Option<&Path>) -> Result<Verified> {
    let key = key.map(signing::public_key).transpose()?;
    let digest = image.verify()?.tagged();
    let shown = format!("`{}`", image.path.display());

    let receipt_path = Receipt::path_for(&image.path);
    let json = read_optional_bytes(&receipt_path)?;
    if let Some(key) = &key {
        let signature = read_optional_bytes(&signature_path(&image.path))?;
        match &json {
            Some(json) => signing::verify(key, &shown, json, signature.as_deref())?,
            // A signature is of the receipt, so without that the image counts as unsigned.
            None => signing::verify(key, &shown, &[], None)?,
        }
    }

    let mut receipt = match json {
        Some(json) => Some(Receipt::parse(&receipt_path, &json)?),
        None => None,
    };
    // A rebuild outdates a receipt, which is no damage. But a published image never changes.
    if let Some(other) = receipt.take_if(|receipt| receipt.image != digest)
        && (other.published.is_some() || key.is_some())
    {
        let message = format!("{shown} is not the image in its receipt");
        return Err(Error::refused(message).hint("pull it again"));
    }
    Ok(Verified {
        image: digest,
        path: image.path.clone(),
        receipt: receipt.is_some(),
        signed: key.is_some(),
        waiver: receipt.and_then(|receipt| receipt.waiver),
    })
}
