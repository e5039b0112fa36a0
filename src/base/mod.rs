//! Digests, errors, atomic files and subprocesses. Nothing here knows of environments.

pub mod digest;
pub mod error;
pub mod fs;
pub mod limits;
pub mod process;
pub mod secrets;
pub mod serialize;
pub mod shell;
pub mod sort;
pub mod span;
pub mod spelling;
pub mod temp;
pub mod text;
pub mod time;
pub mod wildcard;

pub use digest::Sha256;
pub use error::{Error, ErrorKind, IoContext, Result};
pub(crate) use serialize::serde_as_text;
pub use span::Span;
