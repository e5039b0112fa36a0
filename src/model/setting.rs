//! A change that activating an image makes to an environment variable.

use serde::Deserialize;

use super::keywords;

keywords!(Operation {
    Set = "set",
    Default = "default",
    Prepend = "prepend",
    Append = "append",
    Unset = "unset"
});

/// `src/make/assemble/activation.toml` explains the fields.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Setting {
    pub name: String,
    pub op: Operation,
    #[serde(default)]
    pub value: String,
    #[serde(default)]
    pub when: Vec<String>,
    #[serde(default)]
    pub python: bool,
}
