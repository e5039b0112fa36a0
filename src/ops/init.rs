//! `init`: writes a first manifest.

use std::path::PathBuf;

use serde::Serialize;

use crate::base::Result;
use crate::base::serialize::lossy_path;
use crate::context::Context;
use crate::context::project::init::{self, InitOptions, NewManifest};

#[derive(Serialize)]
pub struct Initialized {
    #[serde(serialize_with = "lossy_path")]
    pub manifest: PathBuf,
    /// What an import left out, or leaves to be checked.
    pub notes: Vec<String>,
}

pub fn init(context: &Context, options: &InitOptions) -> Result<Initialized> {
    let NewManifest { path, notes } = init::init(options)?;
    for note in &notes {
        context.report.warn(note);
    }
    Ok(Initialized {
        manifest: path,
        notes,
    })
}
