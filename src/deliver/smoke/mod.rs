//! Runs the smoke tests on a finished image, or on a venv or conda prefix, on this machine or
//! through a scheduler.
//!
//! `stack` and `directory` describe what is under test, and `frameworks` picks out its GPU
//! frameworks. `plan` lists the tests that it needs, and `session` divides them into a `task` for each
//! job. `jobs` submits a task through a `scheduler` and collects the results, and `junit` formats
//! them for CI. `user_command` runs a command that is no test, for `bisect`.
//!
//! On each machine, `node` mounts the image and `runner` runs the task's tests in turn. `obstacles`
//! decides which of them can run there, and `command` runs one in a child `process`, on the
//! `emulator` if that is asked for. `driver` tells a real GPU from an imitation, `checks` examines
//! what the process did, and `journal` records a failure at once. `scripts/` holds the built-in
//! tests' Python. The `integrity` test is written in Rust, with the help of `pages`.

mod checks;
mod command;
mod directory;
mod driver;
mod emulator;
mod frameworks;
mod integrity;
pub mod jobs;
mod journal;
pub mod junit;
mod node;
mod obstacles;
pub mod pages;
mod plan;
mod process;
mod runner;
pub mod scheduler;
mod scripts;
mod session;
mod stack;
mod task;
mod user_command;

pub use directory::Directory;
pub use emulator::Emulation;
pub use journal::{Journal, JournalEntry};
pub use plan::required_tests;
pub use session::Session;
pub use stack::Stack;
pub use task::{ImageTask, Task, TaskSubject};
pub use user_command::UserCommand;
