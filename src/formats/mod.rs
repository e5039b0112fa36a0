//! The binary file formats that envbuild reads and writes.
//!
//! An [`image`] is a [`squashfs`] file system with a checksum at its end. [`elf`] reads the
//! programs and libraries in an image or on a machine. [`conda`] reads conda's requirements.

pub mod conda;
pub mod elf;
pub mod image;
pub mod pieces;
pub mod squashfs;
