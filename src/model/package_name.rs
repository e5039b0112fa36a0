//! The one form in which the names of packages are compared.

use std::fmt::{self, Display};
use std::ops::Deref;

use serde::{Deserialize, Serialize};

/// A package's name in the normal form of PEP 503: `ROCm_LLVM.Python` is `rocm-llvm-python`.
///
/// conda-forge distinguishes `_` from `-`, so a lock keeps a conda package's own spelling as text.
/// To compare such a name with one that a user has typed, convert both to a `PackageName`. There is
/// no `Borrow<str>` on purpose: it would allow map lookups with a name that is not normalised.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct PackageName(String);

impl PackageName {
    pub fn new(spelling: impl AsRef<str>) -> Self {
        let lower = spelling.as_ref().to_lowercase();
        let words: Vec<_> = lower
            .split(['-', '_', '.'])
            .filter(|word| !word.is_empty())
            .collect();
        Self(words.join("-"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether `spelling` is a way to write this name.
    pub fn is(&self, spelling: &str) -> bool {
        *self == Self::new(spelling)
    }
}

impl From<String> for PackageName {
    fn from(spelling: String) -> Self {
        Self::new(spelling)
    }
}

impl Deref for PackageName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Display for PackageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_one_name() {
        for spelling in ["sysroot_linux-64", "Sysroot.Linux_64", "sysroot--linux-64"] {
            assert_eq!(PackageName::new(spelling).as_str(), "sysroot-linux-64");
        }
        let read: PackageName = serde_json::from_str(r#""Ruamel.YAML""#).unwrap();
        assert!(read.is("ruamel_yaml") && !read.is("ruamelyaml"));
    }
}
