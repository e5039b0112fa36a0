//! Child processes: captured, or watched with a time limit.

use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Output, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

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

/// Where this program is. The first answer stays, since Linux may lose the path once a mount namespace is left.
pub fn current_exe() -> Result<PathBuf> {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    if let Some(path) = PATH.get() {
        return Ok(path.clone());
    }
    let path = std::env::current_exe().on("find", "envbuild")?;
    Ok(PATH.get_or_init(|| path).clone())
}

/// The path in this variable. An empty one counts as unset.
pub fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(Into::into)
}

/// Empties the command's environment, but for this process's variables that `keep` accepts.
pub fn scrub(command: &mut Command, keep: impl Fn(&str) -> bool) -> &mut Command {
    command
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(&keep)))
}

pub fn cannot_start(command: &Command, cause: &io::Error) -> Error {
    let program = command.get_program().to_string_lossy();
    let hint = match cause.kind() {
        io::ErrorKind::NotFound if !program.contains('/') => {
            format!("install `{program}`, or load its module")
        }
        io::ErrorKind::PermissionDenied => {
            "set `ENVBUILD_LOCAL_DIR` to a local folder from which programs may run".into()
        }
        _ => "check that this machine can run that program".to_owned(),
    };
    Error::outside(format!("cannot start `{program}`: {cause}")).hint(hint)
}

pub fn capture(command: &mut Command) -> Result<Output> {
    log_start(command);
    let output = command
        .stdin(Stdio::null())
        .output()
        .map_err(|cause| cannot_start(command, &cause))?;
    for line in String::from_utf8_lossy(&output.stderr).lines() {
        tracing::trace!("| {line}");
    }
    Ok(output)
}

/// The environment is left out, since it may hold a proxy's password.
fn log_start(command: &Command) {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    tracing::trace!(
        "starting {}",
        shell_line(&Vec::from_iter(words.map(|word| word.to_string_lossy())))
    );
}

/// The end of what a failed command printed, with no credentials in it.
pub fn output_tail(output: &Output) -> String {
    let printed = [output.stdout.as_slice(), &output.stderr].concat();
    let printed = redact(&tail(&String::from_utf8_lossy(&printed), 30));
    if printed.is_empty() {
        describe(output.status)
    } else {
        printed
    }
}

/// Runs a command that must succeed, and returns its output. `failure` wraps its complaint.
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

/// "exited with code 1", or "died of SIGBUS".
pub fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (_, Some(signal)) => format!("died of {}", signal_name(signal)),
        (code, None) => format!("exited with code {}", code.unwrap_or(-1)),
    }
}

/// Set by a signal from the first call of `interrupted` on. A second signal ends the process at once.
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

/// Runs a command in a process group of its own, and ends the whole group afterwards.
/// Returns `None` if it ran past `limit`.
pub fn watch(command: &mut Command, limit: Duration) -> Result<Option<ExitStatus>> {
    interrupted()?;
    log_start(command);
    let start = Instant::now();
    let mut child = command
        .stdin(Stdio::null())
        .process_group(0)
        .spawn()
        .map_err(|cause| cannot_start(command, &cause))?;
    let group = Pid::from_child(&child);
    let mut wait_until = |done: &dyn Fn() -> bool| loop {
        match child.try_wait() {
            Ok(None) if !done() => std::thread::sleep(Duration::from_millis(5)),
            other => return other.ok().flatten(),
        }
    };
    let status = wait_until(&|| start.elapsed() >= limit || interrupted().is_err());
    if status.is_none() {
        // An MPI launcher needs a moment to end ranks that left its process group.
        kill_process_group(group, Signal::TERM).ok();
        let asked = Instant::now();
        wait_until(&|| asked.elapsed() >= Duration::from_secs(2));
    }
    kill_process_group(group, Signal::KILL).ok();
    child.wait().ok();
    interrupted().map(|()| status)
}

pub fn thread_pool(threads: usize) -> Result<rayon::ThreadPool> {
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build()
        .map_err(|cause| {
            Error::outside(format!("cannot start {threads} threads: {cause}"))
                .hint("ask for fewer with `-j`")
        })
}

/// Runs a command to its end, and passes on the signals that are sent to this process.
pub fn supervise(command: &mut Command) -> Result<ExitStatus> {
    use signal_hook::consts::{SIGALRM, SIGCHLD, SIGQUIT, SIGUSR1, SIGUSR2};
    use signal_hook::iterator::SignalsInfo;
    use signal_hook::iterator::exfiltrator::WithRawSiginfo;
    log_start(command);
    let handled = [
        SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM,
    ];
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(handled)
        .map_err(|cause| cannot_start(command, &cause))?;
    // SAFETY: `prctl` is safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            Ok(rustix::process::set_parent_process_death_signal(Some(
                Signal::KILL,
            ))?)
        })
    };
    let mut child = command
        .spawn()
        .map_err(|cause| cannot_start(command, &cause))?;
    loop {
        if let Some(status) = child
            .try_wait()
            .map_err(|cause| cannot_start(command, &cause))?
        {
            return Ok(status);
        }
        // What the kernel sends, as for Ctrl-C, has a positive code, and reaches the command by itself.
        let sent = signals
            .wait()
            .filter(|info| info.si_signo != SIGCHLD && info.si_code <= 0);
        for signal in sent.filter_map(|info| Signal::from_named_raw(info.si_signo)) {
            rustix::process::kill_process(Pid::from_child(&child), signal).ok();
        }
    }
}

/// Like `supervise`, and each of the `sinks` gets what the command writes to standard error.
pub fn supervise_and_copy(
    mut command: Command,
    mut sinks: [Box<dyn Write + Send>; 2],
) -> Result<ExitStatus> {
    let (mut reader, writer) = io::pipe().map_err(|cause| cannot_start(&command, &cause))?;
    let (copying, copied) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(count @ 1..) = reader.read(&mut buffer) {
            for sink in &mut sinks {
                // The command must not block on the pipe, whatever becomes of a copy.
                sink.write_all(&buffer[..count]).ok();
            }
        }
        drop(copying);
    });
    let status = supervise(command.stderr(writer))?;
    drop(command);
    // A process that the command has left behind may keep the pipe open for ever.
    copied.recv_timeout(Duration::from_secs(2)).ok();
    Ok(status)
}

/// Ends this process as a command has ended.
pub fn end_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // The command's core dump is the one of interest.
        let none = rustix::process::Rlimit {
            current: Some(0),
            maximum: Some(0),
        };
        rustix::process::setrlimit(rustix::process::Resource::Core, none).ok();
        signal_hook::low_level::emulate_default_handler(signal).ok();
    }
    std::process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}
