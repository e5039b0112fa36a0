//! Runs the `envbuild` program as a user would.
//!
//! Tests that need the package registries, root or other programs are ignored by default, and say
//! which they need. `.ci/run` runs them, but leaves those named `slow_…` to `.ci/slow`.

mod audits;
mod containment;
mod cray;
mod device;
mod faults;
mod formats;
mod gate;
mod image;
mod kills;
mod layers;
mod limits;
mod locking;
mod logging;
mod project;
mod questions;
mod reference;
mod registry;
mod rehearsal;
mod scenarios;
mod schedulers;
mod sources;
mod stacks;
mod support;
mod typing;
mod using;
mod workflow;
