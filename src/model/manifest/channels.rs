//! Reads `channels` and `[channel.NAME]`.

use std::collections::BTreeMap;

use url::Url;

use crate::base::{Error, Result, Span};
use crate::model::config::{is_channel_name, read_location};
use crate::model::tree::{Located, Node, Table, Value};

/// The channel of a manifest that names none, and of envbuild's own tools.
pub const DEFAULT_CHANNEL: &str = "conda-forge";

/// The conda channels of a manifest.
#[derive(Debug)]
pub struct Channels {
    /// From the highest priority to the lowest. It is never empty.
    pub order: Vec<Located<String>>,
    /// Each `[channel.NAME]`, with its URL unless that is left to the settings.
    pub declared: BTreeMap<String, Located<Option<Url>>>,
}

impl Channels {
    pub fn names(&self) -> Vec<&str> {
        self.order.iter().map(|name| name.value.as_str()).collect()
    }

    /// The order of priority, unless it is the default one.
    pub fn custom_order(&self) -> Option<Vec<&str>> {
        Some(self.names()).filter(|names| *names != [DEFAULT_CHANNEL])
    }
}

/// TOML puts a key in the table above it, so `channels` is easily written in the wrong place.
pub fn refuse_misplaced(root: &Node) -> Result<()> {
    for section in root.fields()? {
        let tables = std::iter::once(&section.node).chain(section.node.children());
        let mut found = tables.filter_map(|table| table.get("channels"));
        if let Some(node) = found.find(|node| matches!(node.value, Value::List(_))) {
            return Err(node
                .error("`channels` is inside a table")
                .hint("move it to the top of the file, above the first `[…]` line"));
        }
    }
    Ok(())
}

/// `default` is what errors about the default channel point at.
pub fn read(root: &Table, default: &Span) -> Result<Channels> {
    if let Some(node) = root.get("channels").filter(|node| node.fields().is_ok()) {
        return Err(node
            .error("`channels` is a list of names")
            .hint("write it like `channels = [\"ours\"]`, and a table like `[channel.ours]`"));
    }
    let mut order: Vec<Located<String>> = Vec::new();
    for name in root.list("channels", read_name)? {
        // conda's `nodefaults` asks for what envbuild always does.
        if name.value != "nodefaults" && order.iter().all(|other| other.value != name.value) {
            order.push(name);
        }
    }
    if order.is_empty() {
        if let Some(node) = root.get("channels") {
            return Err(node
                .error("`channels` names no channel")
                .hint(format!("list at least one, such as `{DEFAULT_CHANNEL}`")));
        }
        order.push(Located {
            value: DEFAULT_CHANNEL.to_owned(),
            span: default.clone(),
        });
    }

    let mut declared = BTreeMap::new();
    for field in root.entries("channel")? {
        if !is_channel_name(&field.key) {
            return Err(not_a_name().at(&field.key_span));
        }
        let table = field.node.table("a channel", &["url"])?;
        let url = Located {
            value: table.optional("url", read_location)?,
            span: field.key_span.clone(),
        };
        declared.insert(field.key.clone(), url);
    }
    Ok(Channels { order, declared })
}

pub fn read_name(node: &Node) -> Result<Located<String>> {
    let name = node.text()?.trim();
    if !is_channel_name(name) {
        return Err(not_a_name().at(&node.span));
    }
    Ok(node.located(name.to_owned()))
}

fn not_a_name() -> Error {
    Error::usage("this is not the name of a channel").hint(
        "use a name such as `ours`, and give its address as `url` in `[channel.ours]`; a lock \
         keeps only the name",
    )
}
