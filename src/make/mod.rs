//! Makes an image: solves a manifest into a lock, and assembles the locked packages.

pub mod assemble;
pub mod packages;
pub mod resolve;
