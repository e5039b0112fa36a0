//! Reads `[conda]`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::channels;
use super::values::{local_path, package_table};
use crate::base::{Error, Result};
use crate::model::tree::{Field, Located, Node, Table, Value};
use crate::model::version::conda_spec;

/// The keys that name a package's source. An entry has at most one.
pub const SOURCES: [&str; 2] = ["channel", "path"];

/// Where a package comes from, if not from the first of `channels` that has it.
#[derive(Debug)]
pub enum CondaSource {
    Channel(String),
    /// A `.conda` or `.tar.bz2` file.
    Path(PathBuf),
}

#[derive(Default)]
pub struct CondaTable {
    pub specs: BTreeMap<String, Located<String>>,
    pub sources: BTreeMap<String, Located<CondaSource>>,
}

pub fn read(root: &Table) -> Result<CondaTable> {
    let mut conda = CondaTable::default();
    for field in root.entries("conda")? {
        check_name(field)?;
        let node = &field.node;
        let spec = if matches!(node.value, Value::Table(_)) {
            let known = [["version", "build"], SOURCES].concat();
            let table = package_table(node, "a conda package", &known)?;
            if let Some(source) = read_source(&table)? {
                conda.sources.insert(field.key.clone(), source);
            }
            read_spec(&table)?
        } else {
            conda_spec(node.text()?)
        };
        conda.specs.insert(field.key.clone(), node.located(spec));
    }
    Ok(conda)
}

fn check_name(field: &Field) -> Result<()> {
    let name = &field.key;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.+".contains(&byte);
    if !name.is_empty() && name.bytes().all(is_allowed) {
        return Ok(());
    }
    let hint = match name.split_once("::") {
        Some((channel, name)) => format!("write it as `{name} = {{ channel = \"{channel}\" }}`"),
        None => "give the bare name".to_owned(),
    };
    let message = format!("`{name}` is not the name of a conda package");
    Err(Error::usage(message).at(&field.key_span).hint(hint))
}

/// Reads an entry as `VERSION` or `VERSION BUILD`, which is how conda writes them.
fn read_spec(table: &Table) -> Result<String> {
    let version = conda_spec(table.optional("version", Node::text)?.unwrap_or("*"));
    match table.optional("build", Node::text)? {
        Some(build) => Ok(format!("{version} {build}")),
        None => Ok(version),
    }
}

fn read_source(table: &Table) -> Result<Option<Located<CondaSource>>> {
    match (table.get("channel"), table.get("path")) {
        (Some(_), Some(node)) => Err(node
            .error("`channel` and `path` cannot both be given")
            .hint("remove one of them")),
        (Some(node), None) => {
            let name = channels::read_name(node)?.value;
            Ok(Some(node.located(CondaSource::Channel(name))))
        }
        (None, Some(node)) => {
            let text = node.text()?;
            if !text.ends_with(".conda") && !text.ends_with(".tar.bz2") {
                return Err(node.error("this is not a conda package's file").hint(
                    "give a file that ends in `.conda` or `.tar.bz2`; a directory of them is a \
                     `[channel.NAME]`, and a wheel goes in `[pypi]`",
                ));
            }
            Ok(Some(node.located(CondaSource::Path(local_path(node)?))))
        }
        (None, None) => Ok(None),
    }
}
