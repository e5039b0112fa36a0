//! Names that are safe in a path, a script and a registry.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::base::{Error, Result, serde_as_text};

/// The name or version of an environment, or the name of a test. It is safe as a file name and as
/// a registry tag.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(String);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric());
        if starts_well && text.len() <= 128 && text.bytes().all(is_allowed) {
            return Ok(Self(text.to_owned()));
        }
        Err(
            Error::usage(format!("`{text}` cannot be a name or a version")).hint(
                "use up to 128 letters, digits, `-`, `_` and `.`, starting with a letter or digit",
            ),
        )
    }
}

serde_as_text!(Name);
