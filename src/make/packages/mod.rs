//! Packages from conda and PyPI: where they come from, and how their archives are installed.
//!
//! `conda` and `pypi` each know one ecosystem. Both pass the files that they unpack through
//! `relocate`. [`Tools`] provides the Python and the uv that run on this machine; `indexes` and
//! `fetch` add its methods for finding and downloading locked archives, and `interpreter` unpacks
//! that Python. A `remote` is an index or a channel, with this user's URL and login for it.

pub mod conda;
mod fetch;
mod indexes;
mod interpreter;
mod pack_key;
pub mod pypi;
pub mod relocate;
mod remote;
mod tools;

pub use fetch::source_mismatch;
pub use pack_key::pack_key;
pub use remote::{Remote, named_index};
pub use tools::{Tools, WheelFile};
