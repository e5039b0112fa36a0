//! Takes a finished image to its users: mounts it, tests it and publishes it.
//!
//! Nothing here imports `make`, so using an image never depends on how one is built.

pub mod mount;
pub mod publish;
pub mod rehearse;
pub mod smoke;
