//! Runs one command of a test: activated, scrubbed, with a timeout, and with a record of what it loads.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use serde::Deserialize;

use crate::base::process::{capture, describe, signal_name, watch};
use crate::base::secrets::redact;
use crate::base::temp::Scratch;
use crate::base::text::tail;
use crate::base::wildcard::matches_wildcard;
use crate::base::{IoContext, Result, fs};
use crate::context::Context;
use crate::context::host;
use crate::diagnose::audit;
use crate::model::image::ACTIVATE;
use crate::model::receipt::{Device, Outcome, Status};

/// How much of a test's output the receipt keeps.
const OUTPUT_LINES: usize = 40;
const OUTPUT_BYTES: u64 = 16 * 1024;

/// How a rank that the scheduler has started finds the others.
const RANK_VARIABLES: [&str; 10] = [
    "SLURM_*",
    "FLUX_*",
    "PMI*",
    "PALS_*",
    "SLINGSHOT_*",
    "FI_*",
    "MPICH_*",
    "OMPI_*",
    "UCX_*",
    "HYDRA_*",
];

const SCRIPTS: [(&str, &str); 9] = [
    ("compile_hip", include_str!("scripts/compile_hip.py")),
    ("device", include_str!("scripts/device.py")),
    ("exchange", include_str!("scripts/exchange.py")),
    ("gpus", include_str!("scripts/gpus.py")),
    ("kernels", include_str!("scripts/kernels.py")),
    ("link", include_str!("scripts/link.py")),
    ("numba_kernel", include_str!("scripts/numba_kernel.py")),
    ("numba_launch", include_str!("scripts/numba_launch.py")),
    ("outcome", include_str!("scripts/outcome.py")),
];

/// What `scripts/outcome.py` writes.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Report {
    skipped: Option<String>,
    failure: Option<String>,
    devices: Vec<Device>,
}

/// The folders of one test, which go when it is dropped.
pub struct Child<'a> {
    root: &'a Path,
    home: Scratch,
    pub work: PathBuf,
    /// It is one rank of a job that the scheduler has started.
    pub is_rank: bool,
}

impl<'a> Child<'a> {
    pub fn new(context: &Context, root: &'a Path) -> Result<Self> {
        let home = context.local.scratch()?;
        let work = home.join("work");
        [&work, &home.join("trace")]
            .into_iter()
            .try_for_each(|folder| fs::create_dir_all(folder))?;
        Ok(Self {
            root,
            home,
            work,
            is_rank: false,
        })
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn log(&self) -> PathBuf {
        self.home.join("log")
    }

    /// The words that start a built-in script.
    pub fn script(
        &self,
        name: &str,
        arguments: impl IntoIterator<Item: ToString>,
    ) -> Result<Vec<OsString>> {
        let path = |name| self.home.join(format!("scripts/{name}.py"));
        SCRIPTS
            .iter()
            .try_for_each(|(name, text)| fs::write(&path(*name), text))?;
        let arguments = arguments.into_iter().map(|word| word.to_string().into());
        Ok(["python".into(), path(name).into()]
            .into_iter()
            .chain(arguments)
            .collect())
    }

    fn command(&self, line: &[impl AsRef<OsStr>]) -> Command {
        let mut command = host::activated(&self.root.join(ACTIVATE), self.root, line);
        let is_passed = |name: &OsStr| {
            self.is_rank
                && RANK_VARIABLES
                    .iter()
                    .any(|one| matches_wildcard(one, &name.to_string_lossy()))
        };
        host::isolate(&mut command, self.home.path())
            .envs(std::env::vars_os().filter(|(name, _)| is_passed(name)))
            .envs(host::driver_path().map(|folders| ("LD_LIBRARY_PATH", folders)))
            .envs([("PYTHONUNBUFFERED", "1"), ("PYTHONFAULTHANDLER", "1")])
            // Open MPI would refuse root, and more ranks than cores.
            .envs([
                ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
                ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
            ])
            .envs([
                ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
                ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
            ])
            .current_dir(&self.work);
        command
    }

    /// The variables as activation leaves them, with the site's modules loaded.
    pub fn variables(&self) -> Result<BTreeMap<String, String>> {
        let printed = capture(&mut self.command(&["/usr/bin/env", "-0"]))?.stdout;
        let printed = String::from_utf8_lossy(&printed);
        Ok(printed
            .split('\0')
            .filter_map(|line| line.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect())
    }

    /// Also returns the libraries that it loaded, each with the file that asked for it.
    pub fn run(
        &self,
        line: &[OsString],
        limit: Duration,
    ) -> Result<(Outcome, BTreeMap<String, String>)> {
        let log_path = self.log();
        let mut log = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&log_path)
            .on("create", &log_path)?;
        // Set only now, so that activation's own programs are not traced. `env` would take a word with `=` for a variable.
        let traced = [
            "/bin/sh",
            "-c",
            r#"export LD_DEBUG=files LD_DEBUG_OUTPUT="$HOME/trace/pid"; exec "$@""#,
            "envbuild",
        ];
        let mut command = self.command(&[&traced.map(OsString::from), line].concat());
        command
            .stdout(log.try_clone().on("write", &log_path)?)
            .stderr(log.try_clone().on("write", &log_path)?);
        let status = watch(&mut command, limit)?;

        let mut printed = Vec::new();
        let start = log
            .metadata()
            .on("read", &log_path)?
            .len()
            .saturating_sub(OUTPUT_BYTES);
        log.seek(SeekFrom::Start(start))
            .and_then(|_| log.read_to_end(&mut printed))
            .on("read", &log_path)?;
        let printed = self
            .portable(&String::from_utf8_lossy(&printed))
            .replace("\r\n", "\n")
            .replace('\r', "\n");

        let traces = self
            .home
            .join("trace")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        let traces = traces.filter_map(|entry| std::fs::read(entry.path()).ok());
        let mount = self.root.to_string_lossy();
        let loaded = traces
            .flat_map(|trace| audit::loaded(&String::from_utf8_lossy(&trace), &mount))
            .collect();
        Ok((
            Outcome {
                output: redact(&tail(&printed, OUTPUT_LINES)),
                ..self.verdict(status, limit)
            },
            loaded,
        ))
    }

    fn verdict(&self, status: Option<ExitStatus>, limit: Duration) -> Outcome {
        let is_built_in = self.home.join("scripts").exists();
        let report = std::fs::read(self.work.join("report.json"))
            .ok()
            .filter(|_| is_built_in);
        let Report {
            skipped,
            failure,
            devices,
        } = report
            .and_then(|json| serde_json::from_slice(&json).ok())
            .unwrap_or_default();
        let outcome = match (status, skipped) {
            (None, _) => Outcome::because(
                Status::Failed,
                format!("it ran past its timeout of {} s", limit.as_secs()),
            ),
            // A rank that cannot run has to abort, or the others would wait for it.
            (_, Some(reason)) => Outcome::because(Status::NotRun, reason),
            (Some(status), _) if !status.success() => Outcome::because(
                Status::Failed,
                failure.unwrap_or_else(|| format!("it {}", describe(status))),
            ),
            _ => Outcome::passed(),
        };
        Outcome {
            devices,
            signal: status.and_then(|status| status.signal()).map(signal_name),
            ..outcome
        }
    }

    /// A receipt gets published, and this machine's temporary paths mean nothing to its readers.
    pub fn portable(&self, text: &str) -> String {
        text.replace(&*self.root.to_string_lossy(), "{prefix}")
            .replace(&*self.home.path().to_string_lossy(), "~")
    }
}
