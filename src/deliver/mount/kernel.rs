//! Mounts by the kernel, which takes root or a site's setuid helper.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use rustix::mount::MountPropagationFlags;
use rustix::thread::UnshareFlags;

use crate::base::process::{check, current_exe};
use crate::base::{Error, IoContext, Result, fs};

/// uenv's helper.
pub const HELPER: &str = "squashfs-mount";

pub fn mount(image: &Path, root: &Path) -> Result<()> {
    fs::create_dir_all(root)?;
    let mut mount = Command::new("mount");
    mount
        .args(["-n", "-t", "squashfs", "-o", "loop,ro,nosuid,nodev", "--"])
        .args([image, root]);
    check(&mut mount, |complaint| {
        Error::outside(format!("cannot mount `{}`: {complaint}", image.display()))
    })
    .map(drop)
}

/// Mounts in a mount namespace of this thread's own, so that even a killed process leaves no mount behind. The kernel
/// shares the loop device and its cache among all who mount one file.
pub fn mount_privately(image: &Path, root: &Path) -> Result<()> {
    // Asked for now, while the answer is still right.
    current_exe()?;
    // SAFETY: only unsharing the table of file descriptors could affect other threads, and that is not asked for.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }.on("mount", image)?;
    rustix::mount::mount_change(
        "/",
        MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
    )
    .on("mount", image)?;
    mount(image, root)
}

/// `command`, started by the helper with the image at `root`.
pub fn through_helper(helper: &Path, image: &Path, root: &Path, command: &Command) -> Command {
    let mut wrapped = Command::new(helper);
    let words: [OsString; 4] = ["--sqfs=".into(), image.into(), ":".into(), root.into()];
    wrapped
        .arg(words.join("".as_ref()))
        .arg("--")
        .arg(command.get_program())
        .args(command.get_args());
    wrapped.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    // The loader takes these from a setuid program, which puts back what comes under its prefix.
    for name in ["LD_LIBRARY_PATH", "LD_PRELOAD", "TMPDIR"] {
        wrapped.envs(std::env::var_os(name).map(|value| (format!("SQFSMNT_FWD_{name}"), value)));
    }
    wrapped
}
