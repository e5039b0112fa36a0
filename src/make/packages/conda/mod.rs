//! Packages from conda-forge, through the rattler libraries. No other directory uses rattler.
//!
//! `channel` says where the channel is, `repodata` fetches its package list, and `solve` chooses
//! packages from that list. `archive` reads a package that has been downloaded.

mod archive;
mod channel;
mod repodata;
mod solve;

pub use archive::CondaArchive;
pub use channel::archive_url;
pub use solve::{SolveRequest, Spec, solve};
