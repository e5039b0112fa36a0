//! The URLs of package indexes. A lock holds only their names, so that it works with any mirror.

use url::Url;

use super::tools::Tools;
use crate::base::{Error, Result};
use crate::context::{CONFIG_FILE, Context};
use crate::model::Manifest;
use crate::model::config::with_trailing_slash;

impl Tools<'_> {
    /// The URL of a named index, or of the default one.
    pub fn index(&self, name: Option<&str>) -> Result<Url> {
        match (name, &self.context.config()?.pypi_mirror) {
            (Some(name), _) => named_index(self.context, self.manifest, name),
            (None, Some(mirror)) => Ok(mirror.clone()),
            (None, None) => self.default_index(),
        }
    }
}

/// The URL of the index `name`. The user's configuration wins over the manifest.
pub fn named_index(context: &Context, manifest: &Manifest, name: &str) -> Result<Url> {
    let configured = context.config()?.indexes.get(name);
    let declared = manifest
        .indexes
        .get(name)
        .and_then(|index| index.url.as_ref());
    let Some(url) = configured.and_then(|index| index.url.as_ref()).or(declared) else {
        let hint =
            format!("add `[index.{name}]` with a `url` to the manifest, or to `{CONFIG_FILE}`");
        return Err(Error::usage(format!("the index `{name}` has no URL")).hint(hint));
    };
    Ok(with_trailing_slash(url.clone()))
}
