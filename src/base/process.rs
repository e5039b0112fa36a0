//! Runs child processes, in one of three ways.
//!
//! [`capture`] collects a tool's output. [`watch`] enforces a time limit and cleans up the whole
//! process group. [`supervise`] runs the user's own command, and forwards signals to it.

use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Resource, Rlimit, Signal, kill_process, kill_process_group,
    set_parent_process_death_signal, setrlimit,
};
use signal_hook::consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::secrets::redact;
use super::shell::shell_line;
use super::text::tail;
use super::{Error, ErrorKind, IoContext, Result};

pub fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

/// The path of this program. The first answer is cached, because Linux may lose the path once the
/// process has left a mount namespace.
pub fn current_exe() -> Result<PathBuf> {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    if let Some(path) = PATH.get() {
        return Ok(path.clone());
    }
    let path = std::env::current_exe().on("find", "envbuild")?;
    Ok(PATH.get_or_init(|| path).clone())
}

/// The path in an environment variable. An empty variable counts as unset.
pub fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(Into::into)
}

/// Clears the command's environment, except for this process's variables that `keep` accepts.
pub fn scrub(command: &mut Command, keep: impl Fn(&str) -> bool) -> &mut Command {
    let kept = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(&keep));
    command.env_clear().envs(kept)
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
fn log_start(command: &Command) {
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

/// Whether a signal has asked envbuild to stop. The first call of [`interrupted`] installs the
/// handlers. A second signal ends the process at once.
static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        // Without the handlers a signal still ends envbuild; only the clean-up is lost.
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&flag)).ok();
        signal_hook::flag::register(signal, Arc::clone(&flag)).ok();
    }
    flag
});

/// Fails once a signal has asked envbuild to stop.
pub fn interrupted() -> Result<()> {
    if INTERRUPTED.load(Ordering::Relaxed) {
        Err(Error::new(ErrorKind::Interrupted, "interrupted"))
    } else {
        Ok(())
    }
}

/// Runs a command in a process group of its own, and kills the whole group afterwards.
/// Returns `None` if it ran past `limit`.
pub fn watch(command: &mut Command, limit: Duration) -> Result<Option<ExitStatus>> {
    interrupted()?;
    log_start(command);
    let start = Instant::now();
    let mut child = command
        .stdin(Stdio::null())
        .process_group(0)
        .spawn()
        .map_err(|cause| cannot_start(command, cause))?;
    let group = Pid::from_child(&child);

    let should_stop = || start.elapsed() >= limit || interrupted().is_err();
    let status = wait_until(&mut child, should_stop);
    if status.is_none() {
        // An MPI launcher needs a moment to end ranks that left its process group.
        kill_process_group(group, Signal::TERM).ok();
        let asked = Instant::now();
        wait_until(&mut child, || asked.elapsed() >= Duration::from_secs(2));
    }
    kill_process_group(group, Signal::KILL).ok();
    child.wait().ok();

    interrupted()?;
    Ok(status)
}

/// Polls until the child exits. Returns `None` if `give_up` becomes true first.
fn wait_until(child: &mut Child, give_up: impl Fn() -> bool) -> Option<ExitStatus> {
    loop {
        let status = child.try_wait().ok()?;
        if status.is_some() || give_up() {
            return status;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn thread_pool(threads: usize) -> Result<rayon::ThreadPool> {
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build()
        .map_err(|cause| {
            Error::outside(format!("cannot start {threads} threads: {cause}"))
                .hint("ask for fewer with `-j`")
                .caused_by(cause)
        })
}

/// Runs a command to its end, and forwards the signals that other processes send to this one.
/// The command is killed if this process dies.
pub fn supervise(command: &mut Command) -> Result<ExitStatus> {
    log_start(command);
    let handled = [
        SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM,
    ];
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(handled)
        .map_err(|cause| cannot_start(command, cause))?;

    let die_with_parent = || Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: the closure only calls `prctl`, which is safe between fork and exec.
    unsafe { command.pre_exec(die_with_parent) };
    let mut child = command
        .spawn()
        .map_err(|cause| cannot_start(command, cause))?;

    loop {
        let status = child
            .try_wait()
            .map_err(|cause| cannot_start(command, cause))?;
        if let Some(status) = status {
            return Ok(status);
        }
        for info in signals.wait() {
            // A signal from the kernel, as for Ctrl-C, reaches the command without our help.
            let is_from_kernel = info.si_code > 0;
            if info.si_signo != SIGCHLD
                && !is_from_kernel
                && let Some(signal) = Signal::from_named_raw(info.si_signo)
            {
                kill_process(Pid::from_child(&child), signal).ok();
            }
        }
    }
}

/// Like [`supervise`], and copies the command's standard error to each of the `sinks`.
pub fn supervise_and_copy(
    mut command: Command,
    mut sinks: [Box<dyn Write + Send>; 2],
) -> Result<ExitStatus> {
    let (mut reader, writer) = io::pipe().map_err(|cause| cannot_start(&command, cause))?;
    let (copying, copied) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(count @ 1..) = reader.read(&mut buffer) {
            for sink in &mut sinks {
                // Keep reading after a failed write, or the command would block on a full pipe.
                sink.write_all(&buffer[..count]).ok();
            }
        }
        drop(copying);
    });

    let status = supervise(command.stderr(writer))?;
    // `command` holds the pipe's write end, which must close for the copy to finish.
    drop(command);
    // A process that the command has left behind may keep the pipe open for ever.
    copied.recv_timeout(Duration::from_secs(2)).ok();
    Ok(status)
}

/// Ends this process the way a command ended: with the same signal or exit code.
pub fn exit_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // Only the command's core dump is of interest, so this process must not write one.
        let no_core_dump = Rlimit {
            current: Some(0),
            maximum: Some(0),
        };
        setrlimit(Resource::Core, no_core_dump).ok();
        signal_hook::low_level::emulate_default_handler(signal).ok();
    }
    let code_for_signal = 128 + status.signal().unwrap_or(0);
    std::process::exit(status.code().unwrap_or(code_for_signal))
}
