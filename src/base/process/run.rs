//! Starts a tool, collects its output, and says how it ended.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Output, Stdio};

use crate::base::secrets::redact;
use crate::base::shell::shell_line;
use crate::base::text::tail;
use crate::base::threads::{LIMIT_HINT, limit_for_tools};
use crate::base::{Error, Result};

/// These say how many threads or processes to start, to tools whose default is one for each core.
/// OpenBLAS and MKL follow OpenMP's, and PyTorch's builds `MAX_JOBS`.
pub const THREAD_VARIABLES: [&str; 9] = [
    "CMAKE_BUILD_PARALLEL_LEVEL",
    "MAX_JOBS",
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "TOKIO_WORKER_THREADS",
    "UV_CONCURRENT_BUILDS",
    "UV_CONCURRENT_DOWNLOADS",
    "UV_CONCURRENT_INSTALLS",
];

/// Clears the command's environment, except for this process's variables that `keep` accepts.
///
/// That also clears whatever the user has set to stay within `ulimit -u`, so where that limit is
/// near, the command is told how many threads it may start.
pub fn scrub(command: &mut Command, keep: impl Fn(&str) -> bool) -> &mut Command {
    // Under QEMU, no program starts without the variable that says where its loader is.
    let keep = |name: &str| name == "QEMU_LD_PREFIX" || keep(name);
    let kept = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(keep));
    command.env_clear();
    if let Some(threads) = limit_for_tools() {
        command.envs(THREAD_VARIABLES.map(|name| (name, threads.to_string())));
    }
    command.envs(kept)
}

/// The error for a command that could not be started, with a hint that depends on why.
pub fn cannot_start(command: &Command, cause: io::Error) -> Error {
    let program = command.get_program().to_string_lossy();
    let hint = match cause.kind() {
        io::ErrorKind::NotFound if !program.contains('/') => {
            format!("install `{program}`, or load its module")
        }
        io::ErrorKind::PermissionDenied => {
            "set `ENVBUILD_LOCAL_DIR` to a local directory from which programs may run".into()
        }
        io::ErrorKind::WouldBlock => LIMIT_HINT.to_owned(),
        _ => "check that this machine can run that program".to_owned(),
    };
    Error::outside(format!("cannot start `{program}`: {cause}"))
        .hint(hint)
        .caused_by(cause)
}

/// Runs a command with no input, and collects its output. The caller checks the exit status.
pub fn capture(command: &mut Command) -> Result<Output> {
    log_start(command);
    let output = command
        .stdin(Stdio::null())
        .output()
        .map_err(|cause| cannot_start(command, cause))?;
    for line in String::from_utf8_lossy(&output.stderr).lines() {
        tracing::trace!("| {line}");
    }
    Ok(output)
}

/// Logs the command line. The environment is left out, because it may hold a proxy's password.
pub(super) fn log_start(command: &Command) {
    let words: Vec<_> = std::iter::once(command.get_program())
        .chain(command.get_args())
        .map(|word| word.to_string_lossy())
        .collect();
    tracing::trace!("starting {}", shell_line(&words));
}

/// The last lines that a command printed, with credentials redacted, or else how it ended.
pub fn output_tail(output: &Output) -> String {
    let printed = [output.stdout.as_slice(), &output.stderr].concat();
    let printed = redact(&tail(&String::from_utf8_lossy(&printed), 30));
    if printed.is_empty() {
        describe(output.status)
    } else {
        printed
    }
}

/// Runs a command that must succeed, and returns its standard output. If it fails, `failure` builds
/// the error from its [`output_tail`].
pub fn check(command: &mut Command, failure: impl FnOnce(String) -> Error) -> Result<String> {
    let output = capture(command)?;
    if !output.status.success() {
        return Err(failure(output_tail(&output)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn signal_name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal)
        .map_or_else(|| format!("signal {signal}"), str::to_owned)
}

/// How a process ended: "exited with code 1", or "died of SIGBUS".
pub fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (_, Some(signal)) => format!("died of {}", signal_name(signal)),
        (code, None) => format!("exited with code {}", code.unwrap_or(-1)),
    }
}
