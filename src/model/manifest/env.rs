//! Reads `[env]`, and adds the variable that the target's GPUs imply.

use std::collections::BTreeMap;

use super::placeholders::{EnvPart, Placeholders};
use crate::base::{Error, Result};
use crate::model::tree::{Field, Node, Table};

pub fn read(root: &Table, placeholders: &Placeholders) -> Result<BTreeMap<String, Vec<EnvPart>>> {
    let mut env = read_variables(root.entries("env")?, placeholders)?;
    if let Some(value) = xnack(root)? {
        env.entry("HSA_XNACK".to_owned())
            .or_insert_with(|| vec![EnvPart::Text(value.to_owned())]);
    }
    Ok(env)
}

/// Reads the fields of `[env]`, or of a package's `env`.
pub fn read_variables(
    fields: &[Field],
    placeholders: &Placeholders,
) -> Result<BTreeMap<String, Vec<EnvPart>>> {
    let mut env = BTreeMap::new();
    for field in fields {
        let name = &field.key;
        if !is_variable_name(name) {
            return Err(
                Error::usage(format!("`{name}` cannot be the name of a variable"))
                    .at(&field.key_span)
                    .hint("use letters, digits and `_`, not starting with a digit"),
            );
        }
        env.insert(name.clone(), placeholders.expand(&field.node)?);
    }
    Ok(env)
}

pub fn is_variable_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.bytes().all(is_allowed)
}

/// The value of `HSA_XNACK` that a GPU such as `gfx942:xnack+` asks for.
///
/// This reads the names as they are written, because parsing one drops its features.
fn xnack(root: &Table) -> Result<Option<&'static str>> {
    let gpus = root.get("target").and_then(|target| target.get("gpus"));
    let mut chosen = None;
    for gpu in gpus.map(Node::items).unwrap_or_default() {
        let name = gpu.text()?.to_lowercase();
        for (feature, value) in [(":xnack+", "1"), (":xnack-", "0")] {
            if !name.contains(feature) {
                continue;
            }
            if chosen.is_some_and(|earlier| earlier != value) {
                let message = "the target's GPUs have both `xnack+` and `xnack-`, and an image \
                               has one `HSA_XNACK`";
                return Err(gpu
                    .error(message)
                    .hint("keep one of them; code for the plain name runs in either mode"));
            }
            chosen = Some(value);
        }
    }
    Ok(chosen)
}
