//! Runs the build backends of source packages, and caches the wheels. `lock` uses this too.
//!
//! - `stack` is what the builds of one image share, and `machine` sums up what they see that the
//!   lock does not name. `variables` says how much of `[env]` a build depends on.
//! - `unpack` gives a patched copy of a source, and `environment` runs its backend. `progress`
//!   shows how that is going, and `failure` explains why it failed.
//! - `builder` builds each package twice, and `reproducibility` compares the two wheels.
//! - `verify` checks the source and the wheel against what the lock assumed, and `mismatch` the
//!   build requirements against the image.

mod builder;
mod environment;
mod failure;
mod knowledge;
mod machine;
mod mismatch;
mod progress;
mod reproducibility;
mod stack;
mod unpack;
mod variables;
mod verify;

pub use builder::SourceBuilder;
pub use environment::BuildEnvironment;
pub use failure::Missing;
pub use knowledge::KNOWLEDGE;
pub use machine::machine_digest;
pub use mismatch::{is_linked, own_copy_findings};
pub use stack::BuildStack;
