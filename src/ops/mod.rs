//! What each command does, with no terminal: one function for each, which returns what there is to tell.

mod audit;
mod build;
mod check;
pub mod describe;
mod fetch;
mod kernel;
mod lock;
mod publish;
mod pull;
mod questions;
mod rehearse;
mod run;
mod smoke;
mod subject;
mod verify;

pub use audit::{AuditOptions, audit};
pub use build::{Built, build};
pub use check::check;
pub use fetch::{fetch, import};
pub use kernel::kernel;
pub use lock::{Locked, check_lock, lock};
pub use publish::{Options as PublishOptions, list, publish};
pub use pull::pull;
pub use questions::{Described, Prefer, diff};
pub use rehearse::rehearse;
pub use run::{Entry, run, shell_line};
pub use smoke::{Options as SmokeOptions, Smoked, smoke, verdict};
pub use subject::Subject;
pub use verify::{Verified, verify};
