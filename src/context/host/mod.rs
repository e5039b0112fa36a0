//! The machine that envbuild is running on.
//!
//! `machine` describes its hardware and kernel, `installations` finds its ROCm, CUDA and MPI, and
//! `toolchain` selects its programs for source builds. `build_files` hashes the files that such a
//! build can reach. `command` prepares the processes that run in an activated environment. `job`
//! tells which job this is, and `disk` what a directory is on. `processor` deals with images for
//! another processor. `modules` is the shell code that loads the site's modules, with which
//! `libraries` finds those of `[site.NAME]`.

mod build_files;
mod command;
pub mod disk;
pub mod installations;
pub mod job;
pub mod libraries;
pub mod machine;
pub mod modules;
pub mod processor;
pub mod toolchain;

pub use build_files::{BuildFiles, SeenRoots, paths_in};
pub use command::{activated, bash, isolate, nvidia_driver_path};
