//! Makes a package's files work from wherever the image is mounted.
//!
//! A package's files may hold the path at which it was built: the placeholder. In scripts, and in
//! formats that can refer to their own directory, it becomes a relative path. Anywhere else it
//! becomes the image's fixed prefix, and the file is listed so that the user can be told.
//!
//! `installer` chooses the treatment for each file. `binary` keeps a file's length, `text` knows
//! the text formats, `script` rewrites `#!` lines, and `shell` rewrites the body of a shell script.
//!
//! A change here that gives other bytes needs a new `PACK_VERSION`.

mod binary;
mod installer;
mod replace;
mod script;
mod shell;
mod text;

pub use installer::{Installer, Placeholder, Relocation};
pub use replace::{contains, replace};
