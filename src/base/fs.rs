//! Small file operations whose errors name the file.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::{Error, IoContext, Result, limits};

pub fn create_dir_all(path: &Path) -> Result<()> {
    fs::create_dir_all(path).on("create", path)
}

/// The folder that holds `path`; `.` for a bare name.
pub fn parent(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// `path` with `suffix` added to its last name.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// `path` with the home folder in place of a leading `~`.
pub fn expand_home(path: &Path) -> Result<PathBuf> {
    let text = path.to_string_lossy();
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => Ok(home.components().chain(rest.components()).collect()),
        _ if text.starts_with('~') && text.contains('/') => Err(Error::usage(format!(
            "only a shell knows the home folder in `{text}`"
        ))
        .hint("write the path in full")),
        _ => Ok(path.to_owned()),
    }
}

/// The file's bytes, unless they are more than `limit`.
pub fn read_up_to(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    if file.metadata()?.len() > limit {
        Err(limits::too_large(limit))
    } else {
        limits::read_up_to(file, limit)
    }
}

/// The file's bytes, or `None` if there is no such file.
pub fn read_optional_bytes(path: &Path) -> Result<Option<Vec<u8>>> {
    read_if_present(path, limits::IN_MEMORY_BYTES)
}

/// The file's text, or `None` if there is no such file.
pub fn read_optional(path: &Path) -> Result<Option<String>> {
    read_text(path, limits::IN_MEMORY_BYTES)
}

/// Like `read_optional`, for a file that people type. A folder in its place is a wrong path too.
pub fn read_user_file(path: &Path) -> Result<Option<String>> {
    if path.is_dir() {
        Ok(None)
    } else {
        read_text(path, limits::USER_FILE_BYTES)
    }
}

fn read_if_present(path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
    match read_up_to(path, limit) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) => match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Ok(None),
            io::ErrorKind::FileTooLarge => Err(error).on("read", path).map_err(Error::into_usage),
            _ => Err(error).on("read", path),
        },
    }
}

fn read_text(path: &Path, limit: u64) -> Result<Option<String>> {
    let Some(bytes) = read_if_present(path, limit)? else {
        return Ok(None);
    };
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(
            Error::usage(format!("`{}` is not UTF-8 text", path.display()))
                .hint("check that it is the right file, and save it as UTF-8"),
        );
    }
    Ok(Some(text.into_owned()))
}

/// Writes a file inside a scratch folder, where nobody can see it half-written.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    create_dir_all(parent(path))?;
    fs::write(path, content).on("write", path)
}

pub fn set_mode(path: &Path, mode: u32) -> Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode)).on("set the permissions of", path)
}

/// Adds permissions and keeps the rest, such as the setgid bit of a shared folder.
pub fn add_mode(path: &Path, mode: u32) -> Result<()> {
    set_mode(
        path,
        path.metadata().on("read", path)?.mode() & 0o7777 | mode,
    )
}

/// Removes a folder and all in it, read-only folders too. A missing one is no error.
pub fn remove_tree(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            for entry in walkdir::WalkDir::new(path).into_iter().flatten() {
                if entry.file_type().is_dir() {
                    set_mode(entry.path(), 0o700)?;
                }
            }
            fs::remove_dir_all(path).on("remove", path)
        }
        other => other.on("remove", path),
    }
}

/// Creates a folder for this user alone, and refuses one that somebody else has put there.
pub fn create_private_dir(path: &Path) -> Result<()> {
    create_dir_all(parent(path))?;
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        other => other.on("create", path)?,
    }
    let status = fs::symlink_metadata(path).on("read", path)?;
    if !status.is_dir()
        || status.uid() != rustix::process::geteuid().as_raw()
        || status.mode() & 0o022 != 0
    {
        return Err(Error::outside(format!(
            "`{}` is not a folder that only you can change",
            path.display()
        ))
        .hint("remove it, or set `ENVBUILD_LOCAL_DIR` to another folder on a local disk"));
    }
    Ok(())
}

/// Waits for an exclusive lock on `path`, which is held until the file is dropped.
pub fn lock(path: &Path) -> Result<File> {
    let file = File::options()
        .create(true)
        .append(true)
        .open(path)
        .on("create", path)?;
    file.lock().on("lock", path)?;
    Ok(file)
}

/// What changes whenever a file does, or the names in a folder: its device, inode, size and time of last change.
pub type Stamp = (u64, u64, u64, i64, i64);

pub fn stamp(path: &Path) -> Option<Stamp> {
    path.metadata().ok().map(|status| {
        (
            status.dev(),
            status.ino(),
            status.len(),
            status.ctime(),
            status.ctime_nsec(),
        )
    })
}

/// Has the disk start on what has been written, so that a later sync has less to wait for.
pub fn start_writeback(file: &File) {
    // SAFETY: the descriptor is open, and the call touches no memory.
    unsafe {
        libc::sync_file_range(
            std::os::fd::AsRawFd::as_raw_fd(file),
            0,
            0,
            libc::SYNC_FILE_RANGE_WRITE,
        )
    };
}
