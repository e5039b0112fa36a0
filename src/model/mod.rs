//! The data that the rest of envbuild passes around. Nothing here does I/O.
//!
//! Four documents follow one another. The user writes a [`manifest`]. Solving it gives a [`lock`],
//! which records the manifest's [`inputs`]. Building the lock gives an [`image`], whose contents
//! are a table of [`files`]. Testing the image gives a [`receipt`].
//!
//! The machine that an image runs on is described by [`target`], [`gpu`], [`vendor`], [`runtime`],
//! [`site_library`] and [`probe`]. Every step reports problems as a [`finding`], and progress
//! through [`report`].

pub mod config;
pub mod cuda;
pub mod declaration;
pub mod files;
pub mod finding;
pub mod fixes;
pub mod format_version;
pub mod frameworks;
pub mod gpu;
pub mod image;
pub mod inputs;
mod keywords;
pub mod license;
pub mod lock;
pub mod manifest;
mod missing_fixes;
pub mod package;
mod package_name;
pub mod probe;
#[cfg(test)]
pub mod properties;
pub mod receipt;
pub mod releases;
pub mod report;
pub mod runtime;
pub mod setting;
pub mod site_library;
pub mod symbols;
pub mod target;
pub mod tree;
pub mod vendor;
pub mod version;

pub use finding::{Code, Finding, Severity};
pub(crate) use keywords::keywords;
pub use lock::Lock;
pub use manifest::Manifest;
pub use package_name::PackageName;
pub use target::Compression;
