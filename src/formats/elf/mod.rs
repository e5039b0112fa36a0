//! ELF files: what the dynamic loader reads in them, and the GPU code that they carry.
//!
//! [`scan`], in `linkage.rs`, classifies a file. It uses `dynamic.rs` for the dynamic section,
//! `symbols.rs` for the symbols, `fatbin.rs` for embedded GPU code and `numpy.rs` for NumPy's ABI.
//! They all read through `input.rs`, which checks every offset, because the file may be damaged.
//!
//! The other files stand alone. They read an AMD GPU code object, the loader's cache, C++ names,
//! and the version of the LLVM inside a library.

mod code_object;
mod dynamic;
mod fatbin;
mod input;
pub mod ld_cache;
mod linkage;
mod llvm;
pub mod mangling;
mod numpy;
mod symbols;

pub use code_object::CodeObject;
#[cfg(any(test, fuzzing))]
pub use fatbin::gpu_code_of;
pub use input::ReadSeek;
pub use linkage::{CAPSULE_READER, Scan, is_elf, processor, scan};
pub use llvm::llvm_version;
