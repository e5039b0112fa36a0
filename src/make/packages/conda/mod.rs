//! Conda packages, through the rattler libraries. No other directory solves or fetches with them.
//!
//! `channel` says where a channel is, and `repodata` fetches its package list, of which parts may be
//! `absent`. `catalog` decides which channel or `local` file serves each name, and `solve` chooses
//! packages from it for each `spec`, or reports a `conflict`. `archive` reads a package that has been
//! downloaded.

mod absent;
mod archive;
mod catalog;
mod channel;
mod conflict;
mod local;
mod repodata;
mod solve;
mod spec;
mod split;

pub use archive::CondaArchive;
pub use channel::{archive_url, channel};
pub use solve::{SolveRequest, solve};
pub use spec::Spec;
