//! What envbuild keeps between runs: the cache, and a private directory on the local disk.
//!
//! `keys` lists everything that is kept, with its directory and its key. `cache` stores archives
//! and small JSON values. `pack` and `pack_writer` add prepared packages to it, and `unedited`
//! reads one through an edited copy. `local` manages the local directory, and `lease` tells what in
//! it is in use. `directory` unpacks a package as plain files, and `usage` measures and prunes it
//! all.

mod cache;
mod directory;
mod keys;
pub mod lease;
mod local;
mod pack;
mod pack_writer;
mod unedited;
pub mod usage;

pub use cache::{NewBlob, Store};
pub use directory::DirectorySink;
#[cfg(test)]
pub use keys::PACK_VERSION;
pub use keys::{Bucket, Key, LocalBucket};
pub use local::{LocalDir, RECORD_SUFFIX, USERS_SUFFIX};
pub use pack::Pack;
pub use pack_writer::PackWriter;
pub use unedited::Unedited;
