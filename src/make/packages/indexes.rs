//! The URLs of package indexes. A lock holds only their names, so that it works with any mirror.

use super::remote::{Remote, RemoteKind, named_index};
use super::tools::Tools;
use crate::base::Result;

/// The default index's name, in `[mirrors]` and in the variables that hold its login.
const DEFAULT_NAME: &str = "pypi";

impl Tools<'_> {
    /// A named index, or the default one.
    pub fn index(&self, name: Option<&str>) -> Result<Remote> {
        let url = match (name, &self.context.config()?.pypi_mirror) {
            (Some(name), _) => return named_index(self.context, self.manifest, name),
            (None, Some(mirror)) => mirror.clone(),
            (None, None) => self.default_index()?,
        };
        Ok(Remote::new(RemoteKind::Index, DEFAULT_NAME, url))
    }
}
