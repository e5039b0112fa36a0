//! The machine that envbuild is running on.
//!
//! `machine` describes its hardware and kernel, `installations` finds its ROCm, CUDA and MPI, and
//! `toolchain` selects its programs for source builds. `command` prepares the processes that run
//! in an activated environment.

mod command;
pub mod installations;
pub mod machine;
pub mod toolchain;

pub use command::{activated, isolate, nvidia_driver_path};
