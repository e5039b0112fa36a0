//! Mounts through `squashfuse_ll`. The processes of a job share one mount, and the last to leave takes it away.
//!
//! Each user of the mount `ROOT` holds a shared lock on `ROOT.users`, which a killed process gives up too. Mounting and
//! unmounting happen under one exclusive lock for all mounts.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::base::fs::{self, parent, with_suffix};
use crate::base::process::{cannot_start, check};
use crate::base::{Error, IoContext, Result};
use crate::context::host::machine::program;

/// Whether a live file system is mounted at `root`.
pub fn is_mounted(root: &Path) -> bool {
    let device = |path: &Path| path.metadata().ok().map(|status| status.dev());
    // The kernel may remember the root of a FUSE mount whose daemon has died; it always asks for the free space.
    device(root).is_some_and(|own| Some(own) != device(parent(root)))
        && rustix::fs::statvfs(root).is_ok()
}

pub fn mount(image: &Path, root: &Path) -> Result<()> {
    let daemon = program("squashfuse_ll")
        .ok_or_else(|| Error::outside("there is no `squashfuse_ll` on this machine"))?;
    fs::create_dir_all(root)?;
    // The daemon outlives this call, and would keep a pipe open.
    let mut log = tempfile::tempfile_in(parent(root))
        .or_else(|_| tempfile::tempfile())
        .on("write in", parent(root))?;
    let mut command = Command::new(daemon);
    command
        .args(["-o", "ro,nosuid,nodev"])
        .args([image, root])
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    // It must not hold on to what a launcher has opened for this rank.
    // SAFETY: `fcntl` is safe between fork and exec.
    unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, close_inherited) };
    let status = command
        .stderr(log.try_clone().on("write in", parent(root))?)
        .status();
    if status
        .map_err(|cause| cannot_start(&command, &cause))?
        .success()
        && is_mounted(root)
    {
        return Ok(());
    }
    let complaint = std::io::Seek::rewind(&mut log)
        .and_then(|()| std::io::read_to_string(log))
        .unwrap_or_default();
    Err(Error::outside(format!(
        "`squashfuse_ll` cannot mount `{}`: {}",
        image.display(),
        complaint.trim()
    )))
}

fn close_inherited() -> std::io::Result<()> {
    for number in 3..1024 {
        // SAFETY: a number that is not open only gives an error.
        let descriptor = unsafe { std::os::fd::BorrowedFd::borrow_raw(number) };
        rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::CLOEXEC).ok();
    }
    Ok(())
}

/// With `lazily`, processes that still use it keep it until they end. It also takes away a kernel mount of root's.
pub fn unmount(root: &Path, lazily: bool) -> Result<()> {
    use rustix::mount::UnmountFlags;
    let direct = rustix::mount::unmount(
        root,
        if lazily {
            UnmountFlags::DETACH
        } else {
            UnmountFlags::empty()
        },
    );
    let Some(helper) = program("fusermount3")
        .or(program("fusermount"))
        .filter(|_| direct == Err(rustix::io::Errno::PERM))
    else {
        return direct.on("unmount", root);
    };
    let failure =
        |complaint| Error::outside(format!("cannot unmount `{}`: {complaint}", root.display()));
    check(
        Command::new(helper)
            .arg(if lazily { "-uz" } else { "-u" })
            .arg(root),
        failure,
    )
    .map(drop)
}

/// One process's share in a mount.
pub struct Share {
    folder: PathBuf,
    users: File,
}

/// Takes away each mount in `folder` that nobody uses. The caller holds the lock.
fn sweep(folder: &Path) {
    for users in folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
    {
        if users.extension().is_some_and(|end| end == "users")
            && File::open(&users).is_ok_and(|file| file.try_lock().is_ok())
        {
            let root = users.with_extension("");
            unmount(&root, true).ok();
            if std::fs::remove_dir(&root).is_ok() || !root.exists() {
                std::fs::remove_file(users).ok();
            }
        }
    }
}

impl Share {
    pub fn join(image: &Path, root: &Path) -> Result<Self> {
        let (folder, path) = (parent(root), with_suffix(root, ".users"));
        let _lock = fs::lock(&folder.join("lock"))?;
        let users = File::options()
            .create(true)
            .append(true)
            .read(true)
            .open(&path)
            .on("create", &path)?;
        users.lock_shared().on("lock", &path)?;
        if !is_mounted(root) {
            // What a killed job has left.
            sweep(folder);
            unmount(root, true).ok();
            mount(image, root)?;
        }
        Ok(Self {
            folder: folder.to_owned(),
            users,
        })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let _lock = fs::lock(&self.folder.join("lock"));
        self.users.unlock().ok();
        sweep(&self.folder);
    }
}
