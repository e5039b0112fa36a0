//! Slurm and Flux: the command that submits a job, and watching it to its end.

mod submission;

use std::ffi::OsString;

pub use submission::Submission;

use crate::model::manifest::{Launcher, LauncherKind};
use crate::model::runtime::MpiKind;

pub struct Job<'a> {
    pub launcher: &'a Launcher,
    pub nodes: u32,
    pub tasks: u32,
    /// For each task.
    pub gpus: u32,
    /// The MPI whose ranks the tasks are.
    pub mpi: Option<MpiKind>,
    /// That MPI passes data between the GPUs of its ranks.
    pub is_gpu_aware: bool,
}

/// How this process stands to the scheduler.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Outside,
    /// In an allocation, where a job starts at once.
    Allocation,
    /// In a task of `flux run`, from where another job would go to the queue.
    Task,
}

pub fn place(kind: LauncherKind) -> Place {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    match kind {
        LauncherKind::Slurm if is_set("SLURM_JOB_ID") => Place::Allocation,
        LauncherKind::Flux if is_set("FLUX_JOB_ID") => Place::Task,
        LauncherKind::Flux if is_set("FLUX_URI") => Place::Allocation,
        _ => Place::Outside,
    }
}

/// How many nodes the allocation has, if the scheduler says so.
pub fn allocated_nodes(kind: LauncherKind) -> Option<u32> {
    std::env::var("SLURM_JOB_NUM_NODES")
        .ok()
        .filter(|_| kind == LauncherKind::Slurm)?
        .parse()
        .ok()
}

pub fn program(kind: LauncherKind) -> &'static str {
    if kind == LauncherKind::Flux {
        "flux"
    } else {
        "srun"
    }
}

/// Minutes, a number with a unit, or one of Slurm's forms: `M:S`, `H:M:S`, `D-H[:M[:S]]`.
fn seconds(time: &str) -> Option<u64> {
    let (days, clock) = time
        .split_once('-')
        .map_or((None, time), |(days, clock)| (Some(days), clock));
    let Some(parts) = clock
        .split(':')
        .map(|part| part.parse::<u32>().ok().map(u64::from))
        .collect::<Option<Vec<_>>>()
    else {
        return humantime::parse_duration(time)
            .ok()
            .map(|duration| duration.as_secs());
    };
    let units: &[u64] = if days.is_some() || parts.len() == 3 {
        &[3600, 60, 1]
    } else {
        &[60, 1]
    };
    let days = days.map_or(Some(0), |days| days.parse::<u32>().ok())?;
    (parts.len() <= units.len()).then(|| {
        u64::from(days) * 86400
            + parts
                .iter()
                .zip(units)
                .map(|(part, unit)| part * unit)
                .sum::<u64>()
    })
}

impl Job<'_> {
    /// No shell reads these words, so a value cannot be taken for anything else.
    pub fn command(&self, line: &[OsString]) -> Vec<OsString> {
        let Launcher {
            kind,
            queue,
            account,
            time,
            args,
            ..
        } = self.launcher;
        let is_flux = *kind == LauncherKind::Flux;
        let mut words: Vec<String> = [program(*kind)]
            .into_iter()
            .chain(is_flux.then_some("run"))
            .map(String::from)
            .collect();
        words.extend([
            format!("--nodes={}", self.nodes),
            format!("--ntasks={}", self.tasks),
        ]);
        words.extend((self.gpus > 0).then(|| self.gpu_request(is_flux)));
        if place(*kind) == Place::Outside {
            let [queue_flag, account_flag, time_flag] = if is_flux {
                ["--queue=", "--setattr=bank=", "--time-limit="]
            } else {
                ["--partition=", "--account=", "--time="]
            };
            let time = time.as_ref().map(|time| match seconds(time) {
                Some(seconds) if is_flux => format!("{seconds}s"),
                Some(seconds) => seconds.div_ceil(60).to_string(),
                None => time.clone(),
            });
            let options = [
                (queue_flag, queue),
                (account_flag, account),
                (time_flag, &time),
            ];
            words.extend(
                options
                    .iter()
                    .filter_map(|(flag, value)| Some(format!("{flag}{}", value.as_ref()?))),
            );
        } else if !is_flux {
            // This process may itself be a step that holds the allocation's cores, and may have fewer than the ranks.
            words.extend(["--overlap", "--overcommit"].map(String::from));
        }
        words.push("--job-name=envbuild-smoke".to_owned());
        words.extend(
            self.ending_and_mpi(is_flux)
                .into_iter()
                .flatten()
                .map(String::from),
        );
        // Later words win, so the manifest's can undo any of these.
        words.extend(args.iter().cloned());
        words
            .into_iter()
            .map(OsString::from)
            .chain(line.iter().cloned())
            .collect()
    }

    /// Slurm puts each task's own GPUs in a cgroup, which blocks MPI's transfers between them.
    fn gpu_request(&self, is_flux: bool) -> String {
        let tasks_per_node = self.tasks.div_ceil(self.nodes);
        if is_flux || (tasks_per_node > 1 && !self.is_gpu_aware) {
            return format!("--gpus-per-task={}", self.gpus);
        }
        let per_node = (self.gpus * tasks_per_node).min(self.launcher.gpus.unwrap_or(u32::MAX));
        format!("--gpus-per-node={per_node}")
    }

    /// One node's end must not end the others' tests, but a failed rank must end the ranks that wait for it.
    fn ending_and_mpi(&self, is_flux: bool) -> [Option<&'static str>; 2] {
        match (is_flux, self.mpi) {
            (true, None) => [Some("--setopt=exit-timeout=none"), None],
            (true, Some(_)) => [Some("--setopt=exit-on-error"), None],
            (false, None) => [Some("--kill-on-bad-exit=0"), Some("--wait=0")],
            (false, Some(mpi)) => {
                let plugin = match mpi {
                    MpiKind::Mpich => Some("--mpi=pmi2"),
                    MpiKind::OpenMpi => Some("--mpi=pmix"),
                    MpiKind::CrayMpich => None,
                };
                [Some("--kill-on-bad-exit=1"), plugin]
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn times_are_read_as_either_scheduler_writes_them() {
        let times = ["30", "90s", "1h", "2:30", "01:00:00", "1-2", "1-0:30"].map(super::seconds);
        assert_eq!(times, [1800, 90, 3600, 150, 3600, 93600, 88200].map(Some));
        assert_eq!(["UNLIMITED", "1:2:3:4"].map(super::seconds), [None; 2]);
    }
}
