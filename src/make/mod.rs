//! Makes an image from a manifest, in two stages.
//!
//! - `resolve` solves the manifest's requirements and returns a lock.
//! - `assemble` turns the locked packages into one squashfs file.
//!
//! Both rely on `packages`, which knows conda and PyPI: their indexes, solvers and archive formats.

pub mod assemble;
pub mod packages;
pub mod resolve;
