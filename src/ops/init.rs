//! `init`: writes a first manifest.

use std::path::PathBuf;

use serde::Serialize;

use crate::base::Result;
use crate::base::serialize::lossy_path;
use crate::context::Context;
use crate::context::project::init::{self, InitOptions};

#[derive(Serialize)]
pub struct Initialized {
    #[serde(serialize_with = "lossy_path")]
    pub manifest: PathBuf,
}

pub fn init(context: &Context, options: &InitOptions) -> Result<Initialized> {
    let manifest = init::init(options, &*context.report)?;
    Ok(Initialized { manifest })
}
