//! The Python packages that a manifest asks for.
//!
//! `dependency.rs` defines an entry of `[pypi]`, and `read.rs` reads the entries. `settings.rs`
//! reads the keys that steer a build, and `git.rs` recognises git's URLs and commit hashes.

mod dependency;
mod git;
mod read;
mod settings;

pub use dependency::{DeclaredMetadata, Dependency, DependencySource, GitReference};
pub use git::{is_commit, is_remote, is_same_commit, is_short_commit};
pub(super) use read::{REFERENCES, SOURCES, read_dependencies, read_substitutes};
pub use settings::BuildSettings;
pub(super) use settings::read_build_settings;
