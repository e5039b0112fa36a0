//! `inspect`: what an image or a lock holds, and what was tested on what.

use std::path::Path;

use super::contents::{Contents, Prefer};
use crate::base::{Result, Sha256};
use crate::context::Context;
use crate::formats::image::Image;
use crate::model::Lock;
use crate::model::image::ImageInfo;
use crate::model::receipt::{TestResult, Waiver};

pub struct Inspected {
    pub name: String,
    pub lock: Lock,
    /// `None` for a lock. An image that proves damaged is an error here, beside its packages.
    pub image: Option<Result<InspectedImage>>,
}

/// The last three fields come from the receipt, and are empty unless that is for these bytes.
pub struct InspectedImage {
    pub digest: Sha256,
    pub size: u64,
    pub info: ImageInfo,
    pub tests: Vec<TestResult>,
    pub published: Option<String>,
    pub waiver: Option<Waiver>,
}

pub fn inspect(context: &Context, argument: Option<&Path>) -> Result<Inspected> {
    let contents = Contents::find(context, argument, Prefer::Image)?;
    let image = contents.image.map(|(image, info)| describe(&image, info));
    Ok(Inspected {
        name: contents.name,
        lock: contents.lock,
        image,
    })
}

fn describe(image: &Image, info: ImageInfo) -> Result<InspectedImage> {
    let digest = image.verify()?;
    let (tests, published, waiver) = image
        .receipt()?
        .filter(|receipt| receipt.image == digest.tagged())
        .map(|receipt| (receipt.tests, receipt.published, receipt.waiver))
        .unwrap_or_default();
    Ok(InspectedImage {
        digest,
        size: image.size,
        info,
        tests,
        published,
        waiver,
    })
}
