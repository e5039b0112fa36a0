//! Finds what is wrong with a stack, or will be.
//!
//! - [`check`] compares versions, in a manifest or a lock, with a table of rules.
//! - [`audit`] reads the binaries, and predicts what will fail when they are loaded.
//! - [`explain`] recognises known failures in the log of a job that has run.
//! - [`probe`] records what a machine provides, so that `check` and `audit` can be run elsewhere.

pub mod audit;
pub mod check;
pub mod explain;
pub mod probe;
