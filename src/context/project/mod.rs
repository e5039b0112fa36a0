//! The user's project on disk: its manifests, and the locks and images that are made from them.
//!
//! `layout` says where a project keeps its files. `select` decides which manifest a command means,
//! `extends` reads it with the files that it extends, and `environment` ties it to its lock and its
//! image. `tree` lists and hashes local source trees, with what `checkout` learns from git and
//! `links` about their links. `init` writes a new manifest.

pub mod checkout;
mod environment;
mod extends;
pub mod init;
mod layout;
pub mod links;
mod select;
pub mod tree;

use std::path::Path;

pub use environment::{Environment, LockState};
pub use layout::{find_manifest, project_root, state_dir};
pub use select::{all_environments, default_path, find, find_several, remember};

use crate::base::{Error, Result};
use crate::model::finding::Allow;
use crate::model::manifest::Site;

/// Reads a site file, or the part of a manifest that describes the target machine.
pub fn load_site(path: &Path) -> Result<(Site, Allow)> {
    if !path.is_file() {
        let message = format!("there is no file `{}`", path.display());
        return Err(Error::usage(message)
            .hint("give a site file or a manifest; `envbuild probe` writes a site file"));
    }
    Site::read(&extends::read_merged(path)?)
}
