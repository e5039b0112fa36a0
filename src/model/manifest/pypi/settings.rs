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
    pub as_written: BTreeMap<&'static str, BTreeMap<String, Vec<String>>>,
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
    let mut as_written = BTreeMap::<_, BTreeMap<_, _>>::new();
    let env = read_variables(fields("env")?, placeholders)?;
    for field in fields("env")? {
        let table = as_written.entry("env").or_default();
        table.insert(field.key.clone(), vec![field.node.string()?]);
    }

    let mut config_settings = BTreeMap::new();
    let mut flat = Vec::new();
    flatten("", fields("config-settings")?, &mut flat);
    for (key, span, node) in flat {
        let values: Vec<_> = node.items().iter().map(with_booleans_as_text).collect();
        let texts = values.iter().map(Node::string).collect::<Result<_>>()?;
        let expanded = values.iter().map(|value| placeholders.expand(value));
        if config_settings
            .insert(key.clone(), expanded.collect::<Result<_>>()?)
            .is_some()
        {
            let error = Error::usage(format!("the setting `{key}` stands twice"));
            return Err(error.at(span).hint("keep one, or give it a list of values"));
        }
        as_written
            .entry("config-settings")
            .or_default()
            .insert(key, texts);
    }

    let mut patches = Vec::new();
    for node in entry.get("patches").map(Node::items).unwrap_or_default() {
        patches.push(node.located(local_path(node)?));
    }

    let is_used =
        |key: &&str| as_written.contains_key(key) || (*key == "patches" && !patches.is_empty());
    let first_key = BUILD_KEYS.into_iter().find(is_used);
    let first_key = first_key.and_then(|key| Some(entry.get(key)?.located(key)));
    Ok(first_key.map(|first_key| BuildSettings {
        env,
        config_settings,
        patches,
        as_written,
        first_key,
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

/// A backend takes only text.
fn with_booleans_as_text(node: &Node) -> Node {
    let mut node = node.clone();
    if let Value::Bool(flag) = node.value {
        node.value = Value::Text(flag.to_string());
    }
    node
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
