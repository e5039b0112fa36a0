//! A manifest taken apart into its settings, so that two manifests can be mixed.
//!
//! Each value keeps the file that it was written in, so its relative paths still hold.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Fragment, Manifest};
use crate::base::span::SourceFile;
use crate::base::{Result, Span};
use crate::model::tree::{Field, Located, Node, Value};

/// The sections whose keys make sense only together.
const WHOLE_SECTIONS: [&str; 6] = ["rocm", "cuda", "mpi", "channels", "launcher", "probe"];

/// Each setting under a key such as `pypi.numba`, `env.HSA_XNACK` or `rocm`.
#[derive(Clone, Default)]
pub struct Parts {
    pub settings: BTreeMap<String, Node>,
    pub rule_files: Vec<Located<PathBuf>>,
}

impl Manifest {
    pub fn parts(&self) -> Parts {
        Parts {
            rule_files: self.rule_files.clone(),
            ..Parts::of(&self.root)
        }
    }
}

impl Parts {
    fn of(root: &Node) -> Self {
        let mut settings = BTreeMap::new();
        for Field { key, node, .. } in root.fields().unwrap_or_default() {
            match node.fields() {
                Ok(fields) if !WHOLE_SECTIONS.contains(&key.as_str()) => {
                    let named = |it: &Field| (format!("{key}.{}", it.key), it.node.clone());
                    settings.extend(fields.iter().map(named));
                }
                _ => drop(settings.insert(key.clone(), node.clone())),
            }
        }
        Self {
            settings,
            rule_files: Vec::new(),
        }
    }

    /// Reads a manifest that extends no other, as if it were at `path`.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        Ok(Self::of(
            &Fragment::parse(&SourceFile::new(path, text))?.root,
        ))
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.settings.get(key)
    }

    /// With `None`, the setting is removed.
    pub fn set(&mut self, key: &str, node: Option<Node>) {
        match node {
            Some(node) => self.settings.insert(key.to_owned(), node),
            None => self.settings.remove(key),
        };
    }

    /// Puts them together again.
    pub fn to_manifest(&self, stem: &str) -> Result<Manifest> {
        let table = |span: Span| Node {
            value: Value::Table(Vec::new()),
            span,
        };
        let mut root = table(Span::new(&SourceFile::new(stem, ""), 0..0));
        for (key, node) in &self.settings {
            let Some((section, name)) = key.split_once('.') else {
                root.set(key, Some(node.clone()));
                continue;
            };
            let mut fields = root.take(section).unwrap_or(table(node.span.clone()));
            fields.set(name, Some(node.clone()));
            root.set(section, Some(fields));
        }
        let fragment = Fragment {
            root,
            extends: Vec::new(),
            rules: self.rule_files.clone(),
        };
        Manifest::read(&fragment, stem)
    }
}
