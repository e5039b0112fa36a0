//! Turns a lock into an image, without ever unpacking the whole environment on disk.
//!
//! Each package becomes a *pack*: its files, relocated and already compressed as the image will
//! hold them. Packs are cached, so a rebuild mostly joins them. The steps share an `assembler`:
//!
//! 1. `prepare` finds the packs in the cache, or through `reuse` in other images. `packing` makes
//!    the rest. `source` builds wheels for it, and `bytecode` compiles modules.
//! 2. `edit` copies the packs that the manifest or `own_edits` change.
//! 3. `merge` joins the packs' file tables into one.
//! 4. `meta` adds envbuild's own files, among them the scripts from `activation`. `programs` and
//!    `conda_variables` tell which variables the packages need there.
//! 5. `write` writes the image file.
//!
//! `draft` runs the first four, and lets the caller audit the files before the fourth.

mod activation;
mod assembler;
mod bytecode;
mod commands;
mod conda_variables;
mod cross;
mod draft;
mod edit;
mod merge;
mod meta;
mod own_edits;
#[cfg(test)]
mod pack_digest;
mod packing;
mod prepare;
mod programs;
mod reuse;
pub(super) mod source;
mod write;

pub use cross::build_python;
pub use draft::{Draft, assemble};
pub use merge::by_precedence;
pub use meta::{image_id, smoke_files};
pub use source::machine_digest;
pub use write::write;
