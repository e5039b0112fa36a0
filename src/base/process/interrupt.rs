//! Notes a request to stop, so that envbuild can end what it has started before it exits.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Once, OnceLock};

use rustix::process::{Pid, getppid};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGTERM};
use signal_hook::low_level::{emulate_default_handler, register};

use crate::base::{Error, ErrorKind, Result};

/// The signals that ask envbuild to stop. Flux sends SIGALRM at a job's time limit.
const STOP_SIGNALS: [i32; 4] = [SIGINT, SIGTERM, SIGHUP, SIGALRM];

static SIGNALS_RECEIVED: AtomicUsize = AtomicUsize::new(0);
/// Whether some code is looking out for a signal, through [`interrupted`].
static IS_WATCHED: AtomicBool = AtomicBool::new(false);
static SIGNAL_HOLDS: AtomicUsize = AtomicUsize::new(0);
static REQUIRED_PARENT: OnceLock<Option<Pid>> = OnceLock::new();

/// Fails once a signal has asked envbuild to stop. The first call installs the handlers.
///
/// A second signal ends the process at once, unless there is a [`SignalHold`].
pub fn interrupted() -> Result<()> {
    static HANDLERS: Once = Once::new();
    IS_WATCHED.store(true, Ordering::Relaxed);
    HANDLERS.call_once(|| {
        for signal in STOP_SIGNALS {
            if signal == SIGHUP && is_ignored(signal) {
                // This is `nohup`, with which a user waits in the queue after logging out.
                continue;
            }
            // SAFETY: the handler only uses atomics and a function that is made for handlers.
            // Without the handler a signal still ends envbuild; only the clean-up is lost.
            unsafe { register(signal, move || on_signal(signal)) }.ok();
        }
    });
    let is_orphaned = REQUIRED_PARENT.get().is_some_and(|&pid| pid != getppid());
    if SIGNALS_RECEIVED.load(Ordering::Relaxed) > 0 || is_orphaned {
        return Err(Error::new(ErrorKind::Interrupted, "interrupted"));
    }
    Ok(())
}

/// Lets a signal end envbuild at once again, for work that does not call [`interrupted`]. It fails
/// if one has arrived already.
pub fn end_on_next_signal() -> Result<()> {
    if IS_WATCHED.load(Ordering::Relaxed) {
        interrupted()?;
        IS_WATCHED.store(false, Ordering::Relaxed);
    }
    Ok(())
}

/// Makes the end of the parent process count as an interruption. When Flux dies on a node that
/// stays up, that is all that its tasks there can notice.
pub fn stop_when_orphaned() {
    REQUIRED_PARENT.get_or_init(getppid);
}

pub(super) fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

fn on_signal(signal: i32) {
    let is_repeated = SIGNALS_RECEIVED.fetch_add(1, Ordering::Relaxed) > 0;
    let ends_now = is_repeated || !IS_WATCHED.load(Ordering::Relaxed);
    if ends_now && SIGNAL_HOLDS.load(Ordering::Relaxed) == 0 {
        emulate_default_handler(signal).ok();
    }
}

/// Keeps a second signal from ending envbuild, for a clean-up that nothing else would do.
pub struct SignalHold(());

impl SignalHold {
    /// Fails if a signal has arrived already.
    pub fn take() -> Result<Self> {
        interrupted()?;
        SIGNAL_HOLDS.fetch_add(1, Ordering::Relaxed);
        Ok(Self(()))
    }

    /// Whether a second signal has arrived. The holder must then finish soon.
    pub fn is_urgent(&self) -> bool {
        SIGNALS_RECEIVED.load(Ordering::Relaxed) > 1
    }
}

impl Drop for SignalHold {
    fn drop(&mut self) {
        SIGNAL_HOLDS.fetch_sub(1, Ordering::Relaxed);
    }
}
