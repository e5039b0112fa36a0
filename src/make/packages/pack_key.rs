//! The key under which a prepared package is cached.

use serde::Serialize;

use crate::base::Sha256;
use crate::context::store::Key;
use crate::model::Manifest;
use crate::model::lock::{Package, find_conda};

/// The key of a pack with this `content`, in an image with the Python that is among `packages`.
/// It adds all else that shapes the pack's bytes.
pub fn pack_key<'a>(
    manifest: &'a Manifest,
    packages: &'a [Package],
    content: impl Serialize,
) -> Key<'a> {
    Key::Pack {
        content: Sha256::of_json(&content),
        compression: manifest.image.compression,
        prefix: &manifest.image.prefix,
        python: find_conda(packages, "python").and_then(Package::archive),
    }
}
