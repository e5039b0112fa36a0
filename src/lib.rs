//! envbuild turns a short manifest into one squashfs file that runs a GPU Python stack on a
//! cluster, and finds what is wrong with the stack before a job does.
//!
//! Its interface is the command line, which [`main`] runs. The book's page for contributors shows
//! how the modules are layered, and traces one command through them.

mod base;
mod cli;
mod context;
mod deliver;
mod diagnose;
mod formats;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod make;
mod model;
mod ops;

pub use cli::main;
