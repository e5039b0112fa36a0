//! Makes an image appear as a read-only directory, in the best way that the machine allows.
//!
//! There are three methods: a mount by the `kernel`, a mount through `fuse`, and an unpacked copy.
//! `method` chooses among them. `temporary` keeps an image mounted for as long as a command or a
//! test needs it, and `persistent` until `envbuild umount`.

mod fuse;
mod kernel;
mod method;
pub mod persistent;
mod temporary;

pub use method::MountMethod;
pub use temporary::{Mounted, for_command, fresh, shared};
