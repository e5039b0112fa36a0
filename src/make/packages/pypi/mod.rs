//! Python packages, and the `uv` program. No other directory runs uv.
//!
//! - `uv` starts that program in isolation, and `solve` has it choose versions for a `problem`.
//!   `conflict` shortens its explanation of a failure.
//! - `index` lists a package's files from the pages that `page` reads, and `filename` says which
//!   version and platform each file is for.
//! - `wheel` installs a wheel.
//! - `sdist` and `git` provide source trees. `project` reads one, after `patch` has changed it.

pub mod conflict;
pub mod filename;
pub mod git;
pub mod index;
mod page;
mod patch;
mod problem;
mod project;
pub mod sdist;
mod solve;
mod uv;
mod wheel;

pub use problem::Problem;
pub use project::SourceProject;
pub use solve::{Pin, Pins, SolveOutcome};
pub use uv::Uv;
pub use wheel::Wheel;
