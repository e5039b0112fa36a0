//! Reads `[conda]`.

use std::collections::BTreeMap;

use super::values::package_table;
use crate::base::{Error, Result};
use crate::model::tree::{Located, Node, Table, Value};
use crate::model::version::conda_spec;

pub fn read(root: &Table) -> Result<BTreeMap<String, Located<String>>> {
    let mut specs = BTreeMap::new();
    for field in root.entries("conda")? {
        let name = &field.key;
        if !is_package_name(name) {
            return Err(
                Error::usage(format!("`{name}` is not the name of a conda package"))
                    .at(&field.key_span)
                    .hint("give the bare name; every package comes from conda-forge"),
            );
        }
        let spec = read_spec(&field.node)?;
        specs.insert(name.clone(), field.node.located(spec));
    }
    Ok(specs)
}

fn is_package_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.+".contains(&byte);
    !name.is_empty() && name.bytes().all(is_allowed)
}

/// Reads an entry as `VERSION` or `VERSION BUILD`, which is how conda writes them.
fn read_spec(node: &Node) -> Result<String> {
    if !matches!(node.value, Value::Table(_)) {
        return Ok(conda_spec(node.text()?));
    }

    let table = package_table(node, "a conda package", &["version", "build"])?;
    let version = conda_spec(table.optional("version", Node::text)?.unwrap_or("*"));
    match table.optional("build", Node::text)? {
        Some(build) => Ok(format!("{version} {build}")),
        None => Ok(version),
    }
}
