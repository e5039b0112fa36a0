//! Mounts with the kernel's squashfs driver, which needs root or a site's setuid helper.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use rustix::mount::MountPropagationFlags;
use rustix::thread::UnshareFlags;

use crate::base::process::{check, current_exe};
use crate::base::{Error, IoContext, Result, fs};

/// The setuid helper of CSCS's uenv.
pub const HELPER: &str = "squashfs-mount";

/// Mounts through a loop device. Only root can.
pub fn mount(image: &Path, root: &Path) -> Result<()> {
    fs::create_dir_all(root)?;
    let mut mount = Command::new("mount");
    mount
        .args(["-n", "-t", "squashfs", "-o", "loop,ro,nosuid,nodev", "--"])
        .args([image, root]);
    check(&mut mount, |printed| {
        Error::outside(format!("cannot mount `{}`: {printed}", image.display()))
    })?;
    Ok(())
}

/// Mounts in a new mount namespace for this thread, so that even a killed process leaves no mount
/// behind. The kernel still shares the loop device and its cache among all who mount the same file.
pub fn mount_privately(image: &Path, root: &Path) -> Result<()> {
    // This caches envbuild's own path, which Linux may lose once the namespace changes.
    current_exe()?;

    // SAFETY: only unsharing the file descriptor table could affect other threads, and that flag is
    // not passed.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }.on("mount", image)?;
    // The machine's later mounts still appear here, but this one does not propagate back.
    let propagation = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", propagation).on("mount", image)?;
    mount(image, root)
}

/// Wraps `command` so that the helper starts it, with the image mounted at `root`.
pub fn through_helper(helper: &Path, image: &Path, root: &Path, command: &Command) -> Command {
    let mut mount_option = OsString::from("--sqfs=");
    mount_option.push(image);
    mount_option.push(":");
    mount_option.push(root);

    let mut wrapped = Command::new(helper);
    wrapped
        .arg(mount_option)
        .arg("--")
        .arg(command.get_program())
        .args(command.get_args());
    for (name, value) in command.get_envs() {
        if let Some(value) = value {
            wrapped.env(name, value);
        }
    }

    // The loader removes these variables from a setuid program's environment. The helper restores
    // those that are passed with this prefix.
    for name in ["LD_LIBRARY_PATH", "LD_PRELOAD", "TMPDIR"] {
        if let Some(value) = std::env::var_os(name) {
            wrapped.env(format!("SQFSMNT_FWD_{name}"), value);
        }
    }
    wrapped
}
