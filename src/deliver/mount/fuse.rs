//! Mounts through `squashfuse_ll`. A job's processes share one mount, and the last one unmounts it.
//!
//! Each user of the mount `ROOT` holds a shared lock on `ROOT.users`, which the kernel releases
//! even if the process is killed. Mounting and unmounting take one exclusive lock for all mounts.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::io::{Errno, FdFlags};
use rustix::mount::UnmountFlags;

use crate::base::fs::{self, parent, with_suffix};
use crate::base::process::{cannot_start, check};
use crate::base::{Error, IoContext, Result};
use crate::context::host::machine::{fusermount, program};

/// Whether a working file system is mounted at `root`.
pub fn is_mounted(root: &Path) -> bool {
    let device = |path: &Path| path.metadata().ok().map(|metadata| metadata.dev());
    let is_mount_point = device(root).is_some_and(|own| Some(own) != device(parent(root)));
    // If the daemon has died, the kernel may still answer `stat` from its cache, but not `statvfs`.
    is_mount_point && rustix::fs::statvfs(root).is_ok()
}

/// Starts the daemon that serves the mount. It keeps running after this process ends.
pub fn mount(image: &Path, root: &Path) -> Result<()> {
    let daemon = program("squashfuse_ll")
        .ok_or_else(|| Error::outside("there is no `squashfuse_ll` on this machine"))?;
    fs::create_dir_all(root)?;

    // Errors go to a file, because the daemon would keep a pipe open and block its reader.
    let dir = parent(root);
    let log = tempfile::tempfile_in(dir)
        .or_else(|_| tempfile::tempfile())
        .on("write in", dir)?;

    let mut command = Command::new(daemon);
    command
        .args(["-o", "ro,nosuid,nodev"])
        .args([image, root])
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(log.try_clone().on("write in", dir)?);
    // SAFETY: the function only calls `fcntl`, which is safe between fork and exec.
    unsafe { command.pre_exec(close_inherited_on_exec) };

    let status = command.status();
    let status = status.map_err(|cause| cannot_start(&command, cause))?;
    if status.success() && is_mounted(root) {
        return Ok(());
    }
    let printed = read_from_start(log).unwrap_or_default();
    Err(Error::outside(format!(
        "`squashfuse_ll` cannot mount `{}`: {}",
        image.display(),
        printed.trim()
    )))
}

fn read_from_start(mut file: File) -> io::Result<String> {
    file.rewind()?;
    io::read_to_string(file)
}

/// The daemon must not hold on to the file descriptors that an MPI launcher opened for this rank.
fn close_inherited_on_exec() -> io::Result<()> {
    for number in 3..1024 {
        // SAFETY: a descriptor that is not open only makes the call fail.
        let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
        rustix::io::fcntl_setfd(descriptor, FdFlags::CLOEXEC).ok();
    }
    Ok(())
}

/// Unmounts `root`. For root, this works on kernel mounts too.
///
/// With `lazily`, it succeeds even if the mount is busy, and its users keep it until they end.
pub fn unmount(root: &Path, lazily: bool) -> Result<()> {
    let (flags, option) = if lazily {
        (UnmountFlags::DETACH, "-uz")
    } else {
        (UnmountFlags::empty(), "-u")
    };

    let result = rustix::mount::unmount(root, flags);
    if result == Err(Errno::PERM)
        && let Some(helper) = fusermount()
    {
        check(Command::new(helper).arg(option).arg(root), |printed| {
            Error::outside(format!("cannot unmount `{}`: {printed}", root.display()))
        })?;
        return Ok(());
    }
    result.on("unmount", root)
}

/// One process's use of a shared mount. Dropping the last lease unmounts it.
pub struct FuseLease {
    mounts_dir: PathBuf,
    users: File,
}

impl FuseLease {
    /// Mounts the image at `root`, unless another process has done so.
    pub fn acquire(image: &Path, root: &Path) -> Result<Self> {
        let mounts_dir = parent(root);
        let _lock = lock_all_mounts(mounts_dir)?;

        let users = fs::lock_shared(&with_suffix(root, ".users"))?;

        if !is_mounted(root) {
            // A killed job may have left mounts behind, and even a dead one at `root` itself.
            unmount_unused(mounts_dir);
            unmount(root, true).ok();
            mount(image, root)?;
        }
        Ok(Self {
            mounts_dir: mounts_dir.to_owned(),
            users,
        })
    }
}

impl Drop for FuseLease {
    fn drop(&mut self) {
        let _lock = lock_all_mounts(&self.mounts_dir);
        self.users.unlock().ok();
        unmount_unused(&self.mounts_dir);
    }
}

fn lock_all_mounts(mounts_dir: &Path) -> Result<File> {
    fs::lock(&mounts_dir.join("lock"))
}

/// Removes each mount that nobody has a lease on. The caller must hold [`lock_all_mounts`].
fn unmount_unused(mounts_dir: &Path) {
    for entry in mounts_dir.read_dir().into_iter().flatten().flatten() {
        let users = entry.path();
        let is_unused = users.extension().is_some_and(|end| end == "users")
            && File::open(&users).is_ok_and(|file| file.try_lock().is_ok());
        if !is_unused {
            continue;
        }

        let root = users.with_extension("");
        unmount(&root, true).ok();
        // If the mount is still there, its file stays too, so that a later call tries again.
        if std::fs::remove_dir(&root).is_ok() || !root.exists() {
            std::fs::remove_file(users).ok();
        }
    }
}
