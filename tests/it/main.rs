//! Runs the `envbuild` program as a user would.
//!
//! Tests that need the package registries, root or other programs are ignored by default, and say
//! which they need. `.ci/run` runs them, but leaves those named `slow_…` to `.ci/slow`.

mod audits;
mod build_settings;
mod build_stack;
mod channels;
mod compilers;
mod containment;
mod cray;
mod credentials;
mod cuda_builds;
mod device;
mod directories;
mod evidence;
mod faults;
mod flux;
mod formats;
mod frameworks;
mod gate;
mod gpu_builds;
mod image;
mod importing;
mod indexes;
mod interleaving;
mod kills;
mod layers;
mod limits;
mod locking;
mod logging;
mod login;
mod mounts;
mod processors;
mod programs;
mod project;
mod qemu;
mod questions;
mod receipts;
mod reference;
mod registry;
mod rehearsal;
mod running;
mod scenarios;
mod schedulers;
mod several;
mod sharing;
mod site_libraries;
mod sources;
mod stacks;
mod stale;
mod support;
mod typing;
mod using;
mod workflow;
