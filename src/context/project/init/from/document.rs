//! Reads the files to import, and looks up values in those that are TOML.
//!
//! Other tools add keys as they please, so an unknown key is never an error here. A known key of the
//! wrong type is one.

use std::path::Path;
use std::sync::Arc;

use crate::base::limits::USER_FILE_BYTES;
use crate::base::span::SourceFile;
use crate::base::{Error, IoContext, Result, fs};
use crate::model::tree::{Field, Node};

/// Invalid UTF-8 is let through: it is harmless in a comment, and anywhere else the error about
/// that line shows it.
pub fn read_file(path: &Path) -> Result<Arc<SourceFile>> {
    let bytes = fs::read_up_to(path, USER_FILE_BYTES)
        .on("read", path)
        .map_err(Error::into_usage)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    // Lines that are pasted from a web page have no-break spaces.
    Ok(SourceFile::new(path, &text.replace('\u{a0}', " ")))
}

/// The `pyproject.toml` in `dir`, if there is one.
pub fn read_pyproject(dir: &Path) -> Result<Option<Node>> {
    let path = dir.join("pyproject.toml");
    if !path.is_file() {
        return Ok(None);
    }
    Node::parse(&read_file(&path)?).map(Some)
}

/// The value under nested keys, such as `tool.uv.sources`.
pub fn find<'a>(node: &'a Node, keys: &str) -> Option<&'a Node> {
    keys.split('.').try_fold(node, Node::get)
}

pub fn text<'a>(node: &'a Node, keys: &str) -> Result<Option<&'a str>> {
    find(node, keys).map(Node::text).transpose()
}

pub fn required<'a>(node: &'a Node, key: &str) -> Result<&'a str> {
    text(node, key)?.ok_or_else(|| {
        node.error(format!("this has no `{key}`"))
            .hint("add it, or have the tool that owns the file write it again")
    })
}

pub fn flag(node: &Node, keys: &str) -> Result<Option<bool>> {
    find(node, keys).map(Node::bool).transpose()
}

pub fn items<'a>(node: &'a Node, keys: &str) -> &'a [Node] {
    find(node, keys).map(Node::items).unwrap_or_default()
}

pub fn texts<'a>(node: &'a Node, keys: &str) -> Result<Vec<&'a str>> {
    items(node, keys).iter().map(Node::text).collect()
}

pub fn fields<'a>(node: &'a Node, keys: &str) -> Result<&'a [Field]> {
    find(node, keys).map_or(Ok(&[]), Node::fields)
}
