//! Maps files and touches each page, as a linker or the loader may. A page that cannot be read kills the process with a
//! bus error, so this runs in a child, which names each file before it starts on it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rayon::prelude::*;
use rustix::mm::{MapFlags, ProtFlags};

use crate::base::process::{capture, current_exe, describe};
use crate::base::{IoContext, Result, fs};

/// The hidden command that runs [`touch_listed`].
pub const COMMAND: &str = "touch-pages";

const PAGE: usize = 4096;

fn touch(path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    let len = file.metadata()?.len() as usize;
    if len == 0 {
        return Ok(());
    }
    // SAFETY: the mapping is new, private and read-only, and each read lies inside it.
    unsafe {
        let start = rustix::mm::mmap(
            std::ptr::null_mut(),
            len,
            ProtFlags::READ,
            MapFlags::PRIVATE,
            &file,
            0,
        )?;
        for offset in (0..len).step_by(PAGE) {
            start.cast::<u8>().add(offset).read_volatile();
        }
        Ok(rustix::mm::munmap(start, len)?)
    }
}

/// The child's side. `list` holds paths, each ended by a NUL; it writes one byte to `progress` for each that is done.
pub fn touch_listed(list: &Path, progress: &mut impl Write) -> Result<()> {
    for path in std::fs::read(list)
        .on("read", list)?
        .split_inclusive(|byte| *byte == 0)
    {
        let path = Path::new(OsStr::from_bytes(&path[..path.len() - 1]));
        touch(path).on("map", path)?;
        progress
            .write_all(b".")
            .and_then(|()| progress.flush())
            .on("report on", path)?;
    }
    Ok(())
}

/// The first file that cannot be read, with how the child ended.
pub fn first_unreadable(files: &[PathBuf], scratch: &Path) -> Result<Option<(PathBuf, String)>> {
    let program = current_exe()?;
    let shares = files
        .par_chunks(files.len().div_ceil(rayon::current_num_threads()).max(1))
        .enumerate();
    let outcomes = shares.map(|(number, share)| {
        let list = scratch.join(format!("pages-{number}"));
        fs::write(
            &list,
            share
                .iter()
                .flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat())
                .collect::<Vec<_>>(),
        )?;
        let output = capture(Command::new(&program).arg(COMMAND).arg(&list))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        let why = complaint
            .lines()
            .next()
            .and_then(|line| line.rsplit(": ").next())
            .map(str::to_owned);
        let why = why
            .unwrap_or_else(|| format!("the process that mapped it {}", describe(output.status)));
        Ok(share
            .get(output.stdout.len())
            .map(|path| (path.clone(), why)))
    });
    Ok(outcomes
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .flatten()
        .next())
}
