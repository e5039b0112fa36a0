//! The data that the rest of envbuild passes around. Nothing here does I/O.

pub mod config;
pub mod files;
pub mod finding;
pub mod fixes;
pub mod gpu;
pub mod image;
pub mod inputs;
pub mod lock;
pub mod manifest;
pub mod package;
mod package_name;
pub mod probe;
#[cfg(test)]
pub mod properties;
pub mod receipt;
pub mod report;
pub mod runtime;
pub mod target;
mod tree;
pub mod vendor;
pub mod version;

pub use finding::{Code, Finding, Severity};
pub use lock::Lock;
pub use manifest::Manifest;
pub use package_name::PackageName;
pub use target::Compression;

use crate::base::{Error, Result};

/// Refuses a file that a later release wrote in a format that this one does not know.
fn check_format(what: &str, found: u32, known: u32) -> Result<()> {
    if found <= known {
        return Ok(());
    }
    Err(Error::usage(format!(
        "{what} has format version {found}, and this envbuild reads up to {known}"
    ))
    .hint("upgrade envbuild"))
}

/// Reads a JSON document whose format version is under `key`.
fn parse_versioned_json<T: serde::de::DeserializeOwned>(
    what: &str,
    json: &[u8],
    key: &str,
    known: u32,
) -> Result<T> {
    let hint = "get it again, or make it again with `envbuild build` and `envbuild smoke`";
    let damaged = |cause| Error::refused(format!("{what} is damaged: {cause}")).hint(hint);
    let document: serde_json::Value = serde_json::from_slice(json).map_err(damaged)?;
    check_format(
        what,
        document[key]
            .as_u64()
            .map_or(0, |found| found.try_into().unwrap_or(u32::MAX)),
        known,
    )?;
    serde_json::from_value(document).map_err(damaged)
}

/// An enum whose variants are fixed words in manifests, locks and JSON.
macro_rules! keywords {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$variant_doc])* $variant),+
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $word),+
                })
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::base::Error;

            fn from_str(word: &str) -> $crate::base::Result<Self> {
                match word.to_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::base::Error::usage(format!("unknown value `{word}`"))
                        .hint($crate::base::spelling::suggest(word, &[$($word),+]))),
                }
            }
        }

        $crate::base::serde_as_text!($name);
    };
}
pub(crate) use keywords;
