//! Reads the keys of a `[pypi]` entry that steer its build: `env`, `config-settings` and `patches`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::base::{Error, Result, Span};
use crate::model::PackageName;
use crate::model::manifest::env::read_variables;
use crate::model::manifest::placeholders::{EnvPart, Placeholders};
use crate::model::manifest::values::local_path;
use crate::model::tree::{Field, Located, Node, Table, Value};

pub const BUILD_KEYS: [&str; 3] = ["env", "config-settings", "patches"];

/// How one package is built from source. No other package's build sees any of it.
#[derive(Debug)]
pub struct BuildSettings {
    pub env: BTreeMap<String, Vec<EnvPart>>,
    /// For the build backend (PEP 517). A key may have several values.
    pub config_settings: BTreeMap<String, Vec<Vec<EnvPart>>>,
    /// In the order in which they are applied.
    pub patches: Vec<Located<PathBuf>>,
    /// `env` and `config-settings` before their placeholders are expanded, which is the same at
    /// every site. Empty tables are left out.
    pub as_written: BTreeMap<&'static str, toml::Value>,
    /// The first of the three keys that the entry uses.
    pub first_key: Located<&'static str>,
}

impl BuildSettings {
    /// The config settings as a backend takes them, with `mount` for `{prefix}`.
    pub fn config_json(&self, mount: &str) -> serde_json::Value {
        let expand = |values: &[Vec<EnvPart>]| match values {
            [only] => serde_json::Value::from(EnvPart::join(only, mount)),
            _ => values.iter().map(|one| EnvPart::join(one, mount)).collect(),
        };
        let settings = self.config_settings.iter();
        settings
            .map(|(key, values)| (key.clone(), expand(values)))
            .collect()
    }

    /// The error for a package that is not built. `origin` completes "comes …".
    pub fn unused(&self, name: &str, origin: &str) -> Error {
        let key = self.first_key.value;
        let message = format!("`{key}` is for a build from source, and `{name}` comes {origin}");
        Error::usage(message).at(&self.first_key.span)
    }
}

/// The settings of the entries that have any.
pub fn read_build_settings(
    root: &Table,
    placeholders: &Placeholders,
) -> Result<BTreeMap<PackageName, BuildSettings>> {
    let mut all = BTreeMap::new();
    for field in root.entries("pypi")? {
        if let Some(settings) = read_settings(&field.node, placeholders)? {
            check_is_source(&field.key, &field.node, &settings)?;
            all.insert(PackageName::new(&field.key), settings);
        }
    }
    Ok(all)
}

fn read_settings(entry: &Node, placeholders: &Placeholders) -> Result<Option<BuildSettings>> {
    let fields = |key| entry.get(key).map_or(Ok(&[][..]), Node::fields);
    let env = read_variables(fields("env")?, placeholders)?;

    let mut config_settings = BTreeMap::new();
    let mut flat = Vec::new();
    flatten("", fields("config-settings")?, &mut flat);
    for (key, span, node) in flat {
        let values = node.items().iter();
        let values = values.map(|value| read_config_value(value, placeholders));
        let values = values.collect::<Result<Vec<_>>>()?;
        if config_settings.insert(key.clone(), values).is_some() {
            let error = Error::usage(format!("the setting `{key}` stands twice"));
            return Err(error.at(span).hint("keep one, or give it a list of values"));
        }
    }

    let mut patches = Vec::new();
    for node in entry.get("patches").map(Node::items).unwrap_or_default() {
        patches.push(node.located(local_path(node)?));
    }

    let is_used = [
        !env.is_empty(),
        !config_settings.is_empty(),
        !patches.is_empty(),
    ];
    let used: Vec<_> = BUILD_KEYS
        .into_iter()
        .zip(is_used)
        .filter_map(|(key, is_used)| Some((key, entry.get(key).filter(|_| is_used)?)))
        .collect();
    let Some((key, node)) = used.first() else {
        return Ok(None);
    };
    let tables = used.iter().filter(|(key, _)| *key != "patches");
    Ok(Some(BuildSettings {
        env,
        config_settings,
        patches,
        as_written: tables.map(|(key, node)| (*key, node.to_toml())).collect(),
        first_key: node.located(*key),
    }))
}

/// Backends have keys such as `cmake.define.USE_MPI`, which TOML reads as nested tables unless
/// they are quoted.
fn flatten<'a>(start: &str, fields: &'a [Field], flat: &mut Vec<(String, &'a Span, &'a Node)>) {
    for field in fields {
        let key = format!("{start}{}", field.key);
        match &field.node.value {
            Value::Table(inner) => flatten(&format!("{key}."), inner, flat),
            _ => flat.push((key, &field.key_span, &field.node)),
        }
    }
}

fn read_config_value(node: &Node, placeholders: &Placeholders) -> Result<Vec<EnvPart>> {
    match node.value {
        Value::Bool(flag) => Ok(vec![EnvPart::Text(flag.to_string())]),
        _ => placeholders.expand(node),
    }
}

/// Whether an index serves a wheel is known only once it is asked, but a file's name tells at once.
fn check_is_source(name: &str, entry: &Node, settings: &BuildSettings) -> Result<()> {
    let location = entry.get("path").or(entry.get("url"));
    let location = location.map(Node::text).transpose()?.unwrap_or_default();
    let file = location.split(['#', '?']).next().unwrap_or_default();
    if !file.ends_with(".whl") {
        return Ok(());
    }
    let key = settings.first_key.value;
    let hint = format!("point the entry at an sdist or a source tree, or remove `{key}`");
    Err(settings.unused(name, "as a wheel").hint(hint))
}
