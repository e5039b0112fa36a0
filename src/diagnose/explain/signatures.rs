//! The known failures. `signatures.toml` holds the data, and explains each key.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::model::Code;
use crate::model::finding::Confidence;

/// What one known failure looks like in a log, and what to do about it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    pub id: String,
    pub code: Code,
    pub confidence: Confidence,
    pub patterns: Vec<String>,
    pub cause: String,
    pub next: String,
    pub source: Option<String>,
    #[serde(default)]
    pub outranks: Vec<String>,
    #[serde(default)]
    pub refutes: Vec<String>,
}

#[derive(Deserialize)]
struct SignatureFile {
    signature: Vec<Signature>,
}

pub static SIGNATURES: LazyLock<Vec<Signature>> = LazyLock::new(|| {
    let file: SignatureFile =
        toml::from_str(include_str!("signatures.toml")).expect("the signatures are valid");
    file.signature
});
