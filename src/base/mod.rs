//! Digests, errors, atomic files and subprocesses. Nothing here knows of environments.

pub mod digest;
pub mod error;
pub mod fs;
pub mod limits;
pub mod process;
pub mod secrets;
pub mod span;
pub mod temp;
pub mod text;

pub use digest::Sha256;
pub use error::{Error, IoContext, Kind, Result};
pub use span::Span;

/// Gives a type that parses from and prints as text the same form in TOML and JSON.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(
                &self,
                to: S,
            ) -> std::result::Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(
                from: D,
            ) -> std::result::Result<Self, D::Error> {
                String::deserialize(from)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;
