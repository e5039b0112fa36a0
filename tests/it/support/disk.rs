//! File systems that are mounted for the length of a test.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::run;

pub struct Mount(PathBuf);

impl Mount {
    fn new(kind: &str, options: &str, source: &Path, at: PathBuf) -> Self {
        std::fs::create_dir_all(&at).unwrap();
        run(Command::new("mount")
            .args(["-t", kind, "-o", options])
            .args([source, &at]))
        .exits(0);
        Self(at)
    }

    pub fn image(image: &Path, at: &Path) -> Self {
        Self::new("squashfs", "loop,ro", image, at.to_owned())
    }

    /// A disk in memory, whose room can be set.
    pub fn disk(at: PathBuf) -> Self {
        Self::new("tmpfs", "size=2g", "tmpfs".as_ref(), at)
    }

    pub fn leave_room(&self, bytes: u64) {
        let space = rustix::fs::statvfs(&self.0).unwrap();
        let size = (space.f_blocks - space.f_bfree) * space.f_frsize + bytes;
        // A size of zero would mean no limit.
        run(Command::new("mount")
            .args(["-o", &format!("remount,size={}", size.max(1))])
            .arg(&self.0))
        .exits(0);
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        Command::new("umount")
            .arg("--lazy")
            .arg(&self.0)
            .status()
            .ok();
    }
}
