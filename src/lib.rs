//! envbuild turns a short manifest into one squashfs file that runs a GPU Python stack on a cluster, and finds what
//! is wrong with the stack before a job does.
//!
//! Its interface is the command line, which [`main`] runs. The book describes that, and how the modules are layered.

mod assemble;
mod audit;
mod base;
mod check;
mod cli;
mod conda;
mod context;
mod describe;
mod elf;
mod explain;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod image;
mod init;
mod launch;
mod model;
mod mount;
mod net;
mod oci;
mod ops;
mod probe;
mod project;
mod publish;
mod pypi;
mod rehearse;
mod relocate;
mod resolve;
mod site;
mod smoke;
mod squashfs;
mod store;
mod tools;

pub use cli::main;
