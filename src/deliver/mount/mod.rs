//! Makes an image appear as a read-only directory, in the best way that the machine allows.
//!
//! There are three methods: a mount by the `kernel`, for root or through a setuid `helper`; a mount
//! through `fuse`, which jobs share in `slots`; and an unpacked `copy`. `method` chooses among them.
//! `temporary` keeps an image mounted for as long as a command or a test needs it, and `persistent`
//! until `envbuild umount`.

mod copy;
mod fuse;
mod helper;
mod kernel;
mod method;
pub mod persistent;
mod point;
mod slots;
mod temporary;

pub use method::MountMethod;
pub use slots::{KEEPER_COMMAND, keep};
pub use temporary::{Mounted, for_command, fresh, remove_copy, shared};
