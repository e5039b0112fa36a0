//! Reads `knowledge.toml`, which explains each field.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::model::PackageName;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Knowledge {
    pub linked: Vec<String>,
    pub pinned_low: Vec<PackageName>,
    pub optional_programs: Vec<String>,
    pub build_variables: Vec<String>,
    pub run_variables: Vec<String>,
    pub inert_files: Vec<String>,
    pub stands_for: BTreeMap<PackageName, PackageName>,
    pub modules: BTreeMap<String, String>,
}

pub const KNOWLEDGE_TEXT: &str = include_str!("knowledge.toml");

pub static KNOWLEDGE: LazyLock<Knowledge> =
    LazyLock::new(|| toml::from_str(KNOWLEDGE_TEXT).expect("the built-in knowledge is valid"));
