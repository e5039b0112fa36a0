//! The binary file formats that envbuild reads and writes.

pub mod elf;
pub mod image;
pub mod squashfs;
