//! Writes packages' files into a real directory, rather than into a pack.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use crate::base::digest::Hashing;
use crate::base::fs::{create_dir_all, parent, set_mode};
use crate::base::{IoContext, Result};
use crate::model::files::{Content, FileSink, ImagePath};

/// A [`FileSink`] that writes below `root`.
///
/// Symlinks are created last, and never below another symlink, so that a package cannot use one to
/// write outside the directory.
pub struct DirectorySink<'a> {
    root: &'a Path,
    links: Vec<(ImagePath, String)>,
}

impl<'a> DirectorySink<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self {
            root,
            links: Vec::new(),
        }
    }

    /// Creates the directories that lead to `path`, and returns its path on disk.
    fn create_parents(&self, path: &ImagePath) -> Result<PathBuf> {
        let on_disk = self.root.join(path.as_str());
        create_dir_all(parent(&on_disk))?;
        Ok(on_disk)
    }

    /// Creates the symlinks, except where the path is already taken.
    pub fn finish(self) -> Result<()> {
        for (path, target) in &self.links {
            let is_below_link = path.ancestors().any(|dir| self.root.join(dir).is_symlink());
            let is_taken = self.root.join(path.as_str()).symlink_metadata().is_ok();
            if !is_below_link && !is_taken {
                let on_disk = self.create_parents(path)?;
                std::os::unix::fs::symlink(target, &on_disk).on("create", &on_disk)?;
            }
        }
        Ok(())
    }
}

impl FileSink for DirectorySink<'_> {
    fn file(
        &mut self,
        path: &ImagePath,
        executable: bool,
        bytes: &mut dyn Read,
    ) -> Result<Content> {
        let on_disk = self.create_parents(path)?;
        let content = write_file(&on_disk, bytes).on("write", &on_disk)?;
        set_mode(&on_disk, if executable { 0o755 } else { 0o644 })?;
        Ok(content)
    }

    fn symlink(&mut self, path: &ImagePath, target: &str) -> Result<()> {
        self.links.push((path.clone(), target.to_owned()));
        Ok(())
    }

    fn dir(&mut self, path: &ImagePath) -> Result<()> {
        create_dir_all(&self.root.join(path.as_str()))
    }

    fn duplicate(&mut self, path: &ImagePath, original: &ImagePath) -> Result<()> {
        let on_disk = self.create_parents(path)?;
        let original = self.root.join(original.as_str());
        fs::copy(original, &on_disk).on("write", &on_disk)?;
        Ok(())
    }
}

/// Writes a file, and hashes it on the way.
fn write_file(path: &Path, bytes: &mut dyn Read) -> io::Result<Content> {
    let mut writer = BufWriter::with_capacity(1 << 16, Hashing::new(File::create(path)?));
    io::copy(bytes, &mut writer)?;
    writer.flush()?;
    Ok(Content {
        sha256: writer.get_ref().digest(),
        size: writer.get_ref().len(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_written_through_a_link() {
        let root = tempfile::tempdir().unwrap();
        let outside = tempfile::tempdir().unwrap();
        let path = |text| ImagePath::new(text).unwrap();
        let target = outside.path().to_str().unwrap();
        let mut sink = DirectorySink::new(root.path());
        sink.symlink(&path("a"), target).unwrap();
        sink.file(&path("a/file"), false, &mut &b"x"[..]).unwrap();
        sink.symlink(&path("b"), target).unwrap();
        sink.symlink(&path("b/link"), "x").unwrap();
        sink.finish().unwrap();
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
        assert!(root.path().join("a/file").is_file());
    }
}
