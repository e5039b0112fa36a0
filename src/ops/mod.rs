//! What each command does, without a terminal.
//!
//! Each command has a function here that decides whether it succeeds, and returns a value that
//! `cli` prints or serialises. Where a result has to be shown even though the command fails, the
//! value carries a `verdict`.
//!
//! Most files are named after their command. Of the others, `subject` and `contents` resolve a
//! command's argument, `changes` compares locks, and `help` has `completions` and `manual`.

mod audit;
mod bisect;
mod build;
mod build_audit;
mod cache;
mod changes;
mod check;
mod contents;
mod diff;
mod explain;
mod fetch;
mod help;
mod init;
mod inspect;
mod kernel;
mod list;
mod lock;
mod lock_hints;
mod mark;
mod mount;
mod probe;
mod publish;
mod pull;
mod rehearse;
mod reuse;
mod run;
mod sbom;
mod smoke;
mod smoke_directory;
mod smoke_record;
mod smoke_verdict;
mod subject;
mod up;
mod verify;
mod why;

pub use audit::{AuditOptions, audit};
pub use bisect::{BisectOptions, bisect};
pub use build::{BuildOptions, Built, build};
pub use cache::{cache_usage, prune_cache};
pub use changes::Change;
pub use check::check;
pub use diff::diff;
pub use explain::explain;
pub use fetch::{fetch, import_bundle};
pub use help::{completions, manual};
pub use init::init;
pub use inspect::{InspectedImage, inspect};
pub use kernel::kernel;
pub use list::list;
pub use lock::{LockMode, Locked, check_some_lock_has, lock, update_among};
pub use mark::mark;
pub use mount::{mount, umount};
pub use probe::{probe, write_site_file};
pub use publish::{PublishOptions, publish};
pub use pull::{PullOptions, pull};
pub use rehearse::rehearse;
pub use run::{run, shell, start_program};
pub use sbom::sbom;
pub use smoke::{SmokeOptions, Smoked, Tested, smoke};
pub use smoke_directory::{DirectoryOptions, is_python_directory, smoke_directory};
pub use subject::Subject;
pub use up::{UpOptions, UpStep, up};
pub use verify::{Verified, verify};
pub use why::why;
