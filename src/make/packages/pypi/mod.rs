//! Python packages: indexes, wheels, sources, and the `uv` program. No other folder runs uv.

mod backend;
pub mod filename;
pub mod git;
pub mod index;
mod page;
pub mod sdist;
mod solve;
mod uv;
mod wheel;

pub use backend::{BuildEnvironment, SourceProject};
pub use solve::{Pin, Pins, Problem, SolveOutcome};
pub use uv::Uv;
pub use wheel::Wheel;
