//! `init`: writes a first manifest.

use std::path::PathBuf;

use serde::Serialize;

use super::run::warn_about_standing;
use super::subject::{Subject, refuse_directory_of_versions};
use crate::base::Result;
use crate::base::serialize::lossy_path;
use crate::context::Context;
use crate::context::project::init::{self, InitOptions, NewManifest};
use crate::formats::pieces::ReusableImage;

#[derive(Serialize)]
pub struct Initialized {
    #[serde(serialize_with = "lossy_path")]
    pub manifest: PathBuf,
    /// What an import left out, or leaves to be checked.
    pub notes: Vec<String>,
    /// Whether a lock was written too, as from an image.
    #[serde(rename = "locked")]
    pub has_lock: bool,
    /// Whether that image has pieces for `build --reuse`.
    #[serde(skip)]
    pub can_reuse: bool,
}

pub fn init(context: &Context, options: &InitOptions) -> Result<Initialized> {
    let mut can_reuse = false;
    let NewManifest {
        path,
        notes,
        has_lock,
    } = match Subject::image_path(options.from) {
        Some(image) => {
            warn_about_standing(context, &image);
            can_reuse = ReusableImage::open(&image).is_ok_and(|found| found.is_some());
            init::image::init(options, &image)?
        }
        None => {
            options.from.map(refuse_directory_of_versions).transpose()?;
            init::init(options)?
        }
    };
    for note in &notes {
        context.report.warn(note);
    }
    Ok(Initialized {
        manifest: path,
        notes,
        has_lock,
        can_reuse,
    })
}
