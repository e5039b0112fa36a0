//! `verify`.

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
    pub image: String,
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    /// There is a receipt for these bytes.
    pub receipt: bool,
    /// Its signature was checked.
    pub signed: bool,
    pub waiver: Option<Waiver>,
}

pub(super) fn signature_path(image: &Path) -> PathBuf {
    with_suffix(&Receipt::path_for(image), ".minisig")
}

pub fn verify(image: &Image, key: Option<&Path>) -> Result<Verified> {
    let key = key.map(signing::public_key).transpose()?;
    let digest = image.verify()?.tagged();
    let path = Receipt::path_for(&image.path);
    let json = read_optional_bytes(&path)?;
    if let Some(key) = &key {
        let signature =
            read_optional_bytes(&signature_path(&image.path))?.filter(|_| json.is_some());
        let what = format!("`{}`", image.path.display());
        signing::verify(
            key,
            &what,
            json.as_deref().unwrap_or_default(),
            signature.as_deref(),
        )?;
    }
    let receipt = json.map(|json| Receipt::parse(&path, &json)).transpose()?;
    // A rebuilt image has outdated its receipt, which is no damage. A published one never changes.
    if receipt.as_ref().is_some_and(|receipt| {
        receipt.image != digest && (receipt.published.is_some() || key.is_some())
    }) {
        return Err(Error::refused(format!(
            "`{}` is not the image in its receipt",
            image.path.display()
        ))
        .hint("pull it again"));
    }
    let receipt = receipt.filter(|receipt| receipt.image == digest);
    let (has_receipt, waiver) = (
        receipt.is_some(),
        receipt.and_then(|receipt| receipt.waiver),
    );
    Ok(Verified {
        image: digest,
        path: image.path.clone(),
        receipt: has_receipt,
        signed: key.is_some(),
        waiver,
    })
}
