//! Takes a finished image to its users: mounts it, tests it and publishes it.
//!
//! `mount` makes an image appear as a directory. `smoke` tests it there, with the help of
//! `rehearse` for compiling GPU code with no GPU, and `publish` releases an image that has passed.
//! Nothing here imports `make`, so using an image never depends on how one is built.

pub mod mount;
pub mod publish;
pub mod rehearse;
pub mod smoke;
