//! Temporary files and folders that do not pile up.
//!
//! Each is locked while its process lives. Making a new one sweeps away the unlocked ones beside it, which a
//! killed process has left. Names hold the host's, because a lock on a shared file system may be local to it: what
//! another host has left goes only after a day.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;

use super::fs::{create_dir_all, parent, remove_tree};
use super::{IoContext, Result, Sha256};

const OURS: &str = ".envbuild-";
/// How rattler and uv start the names of theirs.
const THEIRS: &str = ".tmp";
const DAY: Duration = Duration::from_secs(24 * 3600);

fn prefix() -> String {
    format!(
        "{OURS}{}-",
        &Sha256::of(super::process::host_name()).short()[..6]
    )
}

fn temporaries(dir: &Path) -> impl Iterator<Item = fs::DirEntry> {
    let is_ours = |entry: &fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        let host = name
            .strip_prefix(OURS)
            .and_then(|rest| rest.split_once('-'))
            .map(|(host, _)| host);
        host.is_some_and(|host| {
            host.len() == 6 && host.bytes().all(|byte| byte.is_ascii_hexdigit())
        })
    };
    fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .filter(is_ours)
}

/// A leftover that cannot be removed harms nothing.
fn remove(path: &Path) {
    if fs::remove_file(path).is_err() {
        remove_tree(path).ok();
    }
}

/// Removes what killed processes have left in `dir`. Returns whether there was any.
pub fn sweep(dir: &Path) -> bool {
    let (prefix, mut found) = (prefix(), false);
    for entry in temporaries(dir) {
        if let Ok(status) = entry.metadata()
            && (status.is_dir() || status.is_file())
            && (entry.file_name().to_string_lossy().starts_with(&prefix)
                || status
                    .modified()
                    .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > DAY)))
            && let Ok(file) = File::open(entry.path())
            && file.try_lock().is_ok()
        {
            remove(&entry.path());
            found = true;
        }
    }
    found
}

/// Marks a tool's folder as in use, until the mark is dropped. If its last user was killed and nobody else is at
/// work there, the tool's own temporary files go.
pub fn mark_in_use(dir: &Path) -> Result<AtomicFile> {
    let was_killed = sweep(dir);
    let mark = AtomicFile::new_in(dir)?;
    if was_killed {
        let all = walkdir::WalkDir::new(dir)
            .min_depth(1)
            .into_iter()
            .flatten();
        let left: Vec<_> = all
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(THEIRS))
            .collect();
        if temporaries(dir).count() == 1 {
            left.iter().for_each(|entry| remove(entry.path()));
        }
    }
    Ok(mark)
}

/// Sweeps `dir`, then calls `create` until what it made is locked before another sweep takes it.
fn create_locked<T>(
    dir: &Path,
    create: impl Fn(&str) -> io::Result<Option<(T, File)>>,
) -> Result<(T, File)> {
    create_dir_all(dir)?;
    let prefix = prefix();
    sweep(dir);
    loop {
        let Some((made, handle)) = create(&prefix).on("write in", dir)? else {
            continue;
        };
        // Where the file system has no locks, nothing is swept either.
        handle.lock().ok();
        if handle.metadata().on("write in", dir)?.nlink() > 0 {
            return Ok((made, handle));
        }
    }
}

/// A file that gets its name only once it is whole and on the disk.
pub struct AtomicFile(NamedTempFile);

impl AtomicFile {
    pub fn new_in(dir: &Path) -> Result<Self> {
        let (file, _) = create_locked(dir, |prefix| {
            let file = tempfile::Builder::new()
                .prefix(prefix)
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(dir)?;
            let handle = file.as_file().try_clone()?;
            Ok(Some((file, handle)))
        })?;
        Ok(Self(file))
    }

    /// A file that is ready to be committed as `path`.
    pub fn holding(path: &Path, content: &[u8]) -> Result<Self> {
        let mut file = Self::new_in(parent(path))?;
        file.write_all(content).on("write", path).map(|()| file)
    }

    pub fn file(&mut self) -> &mut File {
        self.0.as_file_mut()
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn commit(self, path: &Path) -> Result<()> {
        self.0.as_file().sync_data().on("write", path)?;
        self.commit_unsynced(path)
    }

    /// For files whose readers check them, so that one torn by a power cut is simply made again.
    pub fn commit_unsynced(self, path: &Path) -> Result<()> {
        self.0.persist(path).map(drop).on("write", path)
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file().flush()
    }
}

/// Replaces `path` in one step.
pub fn write_atomic(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    AtomicFile::holding(path, content.as_ref())?.commit(path)
}

pub fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    write_atomic(path, super::serialize::json(value))
}

/// A folder that is removed when it is dropped.
pub struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub fn new_in(dir: &Path) -> Result<Self> {
        let (path, lock) = create_locked(dir, |prefix| {
            let path = tempfile::Builder::new()
                .prefix(prefix)
                .tempdir_in(dir)?
                .keep();
            match File::open(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                handle => Ok(Some((path, handle?))),
            }
        })?;
        Ok(Self { path, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join(name)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_tree(&self.path).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dead_process_s_leftovers_go_and_a_live_one_s_stay() {
        let dir = tempfile::tempdir().unwrap();
        let live = Scratch::new_in(dir.path()).unwrap();
        let dead = dir.path().join(format!("{}dead", prefix()));
        fs::write(&dead, "half").unwrap();
        let other = dir.path().join("image.sqfs");
        fs::write(&other, "whole").unwrap();

        drop(AtomicFile::new_in(dir.path()).unwrap());

        assert!(!dead.exists());
        assert!(live.path().exists() && other.exists());
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);
    }

    #[test]
    fn another_host_s_leftovers_go_after_a_day() {
        let dir = tempfile::tempdir().unwrap();
        let [old, new, unrelated] = ["000000-old", "000000-new", "my-notes"]
            .map(|name| dir.path().join(format!("{OURS}{name}")));
        for (path, age) in [(&old, 2 * DAY), (&new, DAY / 2), (&unrelated, 2 * DAY)] {
            File::create(path)
                .unwrap()
                .set_modified(std::time::SystemTime::now() - age)
                .unwrap();
        }
        assert!(sweep(dir.path()) && !old.exists() && new.exists() && unrelated.exists());
    }
}
