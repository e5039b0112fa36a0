//! The user's configuration: the URLs of mirrors and indexes, which a lock leaves out.

use std::collections::BTreeMap;
use std::sync::Arc;

use url::Url;

use super::tree::{Node, Table};
use crate::base::Result;
use crate::base::secrets::redact;
use crate::base::span::SourceFile;

/// The contents of the configuration file.
#[derive(Debug, Default)]
pub struct Config {
    pub indexes: BTreeMap<String, Url>,
    pub conda_mirror: Option<Url>,
    pub pypi_mirror: Option<Url>,
}

impl Config {
    pub fn parse(file: &Arc<SourceFile>) -> Result<Self> {
        let root = Node::parse(file)?;
        let root = root.table("the configuration", &["index", "mirrors"])?;
        let mirrors = root.section("mirrors", "`[mirrors]`", &["conda-forge", "pypi"])?;
        Ok(Self {
            indexes: indexes(&root)?,
            conda_mirror: mirrors.optional("conda-forge", dir_url)?,
            pypi_mirror: mirrors.optional("pypi", dir_url)?,
        })
    }
}

/// The `[index.NAME]` tables of a manifest or a configuration.
pub(super) fn indexes(root: &Table) -> Result<BTreeMap<String, Url>> {
    let mut indexes = BTreeMap::new();
    for field in root.entries("index")? {
        let table = field.node.table("an index", &["url"])?;
        let url = table.require("url", "\"https://HOST/simple\"")?;
        indexes.insert(field.key.clone(), dir_url(url)?);
    }
    Ok(indexes)
}

/// Reads a URL with a scheme that envbuild can fetch.
pub(super) fn read_url(node: &Node) -> Result<Url> {
    let text = node.text()?;
    let invalid = || {
        node.error(format!("`{}` is not a URL", redact(text)))
            .hint("start it with `https://`, `http://` or `file:///`")
    };
    let url = Url::parse(text).map_err(|cause| invalid().caused_by(cause))?;
    if !matches!(url.scheme(), "https" | "http" | "file") {
        return Err(invalid());
    }
    Ok(url)
}

fn dir_url(node: &Node) -> Result<Url> {
    read_url(node).map(with_trailing_slash)
}

/// Gives the URL a final slash. Without one, `Url::join` would replace its last segment.
pub fn with_trailing_slash(mut url: Url) -> Url {
    url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    url
}
