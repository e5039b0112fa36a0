//! Python packages, and the `uv` program. No other directory runs uv.
//!
//! - `uv` starts that program in isolation, and `solve` has it choose versions for a `problem`.
//!   `routes` and `lookout` steer it to the index that serves each name, or report a `lack`.
//!   `failure` reads its errors, and `conflict` shortens its explanation of one.
//! - `index` lists a package's files from the pages that `page` reads, and `filename` says which
//!   version and platform each file is for.
//! - `wheel` installs a wheel.
//! - `sdist` and `git` provide source trees. `project` reads one, after `patch` has changed it.

pub mod conflict;
mod failure;
pub mod filename;
pub mod git;
pub mod index;
mod lack;
mod lookout;
mod page;
mod patch;
mod problem;
mod project;
mod routes;
pub mod sdist;
mod solve;
mod uv;
mod wheel;

pub use lack::declared_holders;
pub use problem::Problem;
pub use project::SourceProject;
pub use solve::{Pin, Pins, SolveOutcome};
pub use uv::Uv;
pub use wheel::Wheel;
