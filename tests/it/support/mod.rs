//! What the tests share. Each test works in a [`Project`], of one of three kinds:
//!
//! - `Project::new` and `Project::shipped` have no packages, for commands that only read files.
//! - `Project::local` has a channel and an index of its own, and builds images with no network.
//! - `Project::online` takes pinned versions from conda-forge and PyPI. Its tests are ignored.

pub mod background;
pub mod binaries;
pub mod conda;
pub mod disk;
pub mod flux;
pub mod gpu;
pub mod hosted;
pub mod mirror;
pub mod packages;
mod pins;
mod project;
pub mod proxy;
pub mod python;
mod ran;
pub mod registry;
pub mod scripted;
pub mod server;
mod setup;
pub mod slurm;
pub mod tracer;
pub mod user;

use std::time::{Duration, Instant};

use rustix::thread::{UnshareFlags, unshare_unsafe};

pub use project::Project;
pub use ran::{Ran, run};

pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// The start of a manifest that is only checked, or whose lock is already there.
pub const PYTHON: &str = "[environment]\npython = \"3.11.8\"\n";

/// The start of a manifest in a local or online project. It brings that project's Python.
pub const BASE: &str = "extends = 'site/base.toml'\n[environment]\n";

pub const CONFIG: &str = "home/.config/envbuild/config.toml";

/// A file for the settings that `config.toml` may not hold.
pub const MORE_CONFIG: &str = "home/.config/envbuild/config.d/more.toml";

/// The program under test: cargo's, unless `ENVBUILD_TEST_PROGRAM` names another build, such as a
/// release's.
pub fn envbuild() -> String {
    std::env::var("ENVBUILD_TEST_PROGRAM")
        .unwrap_or_else(|_| env!("CARGO_BIN_EXE_envbuild").to_owned())
}

/// Gives this thread, and all that it starts, a mount or network namespace of its own.
#[track_caller]
pub fn unshare(namespace: UnshareFlags) {
    // SAFETY: Only unsharing the table of file descriptors is unsafe, and no caller asks for that.
    unsafe { unshare_unsafe(namespace) }.expect("this test needs root");
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(aws_lc_rs::digest::digest(
        &aws_lc_rs::digest::SHA256,
        bytes.as_ref(),
    ))
}

/// Polls for a state that another process brings about, and fails after two minutes.
#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(
            start.elapsed() < Duration::from_secs(120),
            "waited in vain until {what}"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
}
