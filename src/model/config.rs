//! The user's configuration: the addresses that a lock leaves out.

use std::collections::BTreeMap;
use std::sync::Arc;

use url::Url;

use super::tree::{Node, Table};
use crate::base::secrets::redact;
use crate::base::span::SourceFile;
use crate::base::{Error, Result};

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
            conda_mirror: mirrors.optional("conda-forge", folder_address)?,
            pypi_mirror: mirrors.optional("pypi", folder_address)?,
        })
    }
}

/// The `[index.NAME]` tables of a manifest or a configuration.
pub(super) fn indexes(root: &Table) -> Result<BTreeMap<String, Url>> {
    let mut indexes = BTreeMap::new();
    for field in root.entries("index")? {
        let table = field.node.table("an index", &["url"])?;
        indexes.insert(
            field.key.clone(),
            folder_address(table.require("url", "\"https://HOST/simple\"")?)?,
        );
    }
    Ok(indexes)
}

pub(super) fn address(node: &Node) -> Result<Url> {
    let text = node.text()?;
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "https" | "http" | "file"))
        .ok_or_else(|| {
            Error::usage(format!("`{}` is not an address", redact(text)))
                .at(&node.span)
                .hint("start it with `https://`, `http://` or `file:///`")
        })
}

fn folder_address(node: &Node) -> Result<Url> {
    address(node).map(as_folder)
}

/// The address with a final slash, so that names join below it.
pub fn as_folder(mut url: Url) -> Url {
    url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    url
}
