//! Batch schedulers: the command that submits a job, and watching the job to its end.

mod flux;
mod interface;
mod slurm;
mod submission;
mod time_limit;

pub use interface::{Job, Position, Scheduler};
pub use submission::Submission;

use crate::model::manifest::LauncherKind;

/// `None` if the tests run on this machine.
pub fn of(kind: LauncherKind) -> Option<&'static dyn Scheduler> {
    match kind {
        LauncherKind::Local => None,
        LauncherKind::Slurm => Some(&slurm::Slurm),
        LauncherKind::Flux => Some(&flux::Flux),
    }
}
