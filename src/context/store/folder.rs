//! Writes packages' files into a real folder.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use crate::base::digest::Hashing;
use crate::base::fs::{create_dir_all, parent, set_mode};
use crate::base::{IoContext, Result};
use crate::model::files::{Content, ImagePath, Sink};

/// Links are made last, and never below another link, so that nothing is written outside the folder.
pub struct FolderSink<'a> {
    root: &'a Path,
    links: Vec<(ImagePath, String)>,
}

impl<'a> FolderSink<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self {
            root,
            links: Vec::new(),
        }
    }

    fn make_room(&self, path: &ImagePath) -> Result<PathBuf> {
        let place = self.root.join(path.as_str());
        create_dir_all(parent(&place))?;
        Ok(place)
    }

    pub fn finish(self) -> Result<()> {
        for (path, target) in &self.links {
            let below_link = path
                .ancestors()
                .any(|folder| self.root.join(folder).is_symlink());
            if !below_link && self.root.join(path.as_str()).symlink_metadata().is_err() {
                let place = self.make_room(path)?;
                std::os::unix::fs::symlink(target, &place).on("create", &place)?;
            }
        }
        Ok(())
    }
}

impl Sink for FolderSink<'_> {
    fn file(
        &mut self,
        path: &ImagePath,
        executable: bool,
        bytes: &mut dyn Read,
    ) -> Result<Content> {
        let place = self.make_room(path)?;
        let mut write = || {
            let mut out = BufWriter::with_capacity(1 << 16, Hashing::new(File::create(&place)?));
            io::copy(bytes, &mut out)?;
            out.flush()?;
            io::Result::Ok(Content {
                sha256: out.get_ref().digest(),
                size: out.get_ref().len(),
            })
        };
        let content = write().on("write", &place)?;
        set_mode(&place, if executable { 0o755 } else { 0o644 })?;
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
        let place = self.make_room(path)?;
        fs::copy(self.root.join(original.as_str()), &place)
            .map(drop)
            .on("write", &place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_written_through_a_link() {
        let (root, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let path = |text| ImagePath::new(text).unwrap();
        let target = outside.path().to_str().unwrap();
        let mut sink = FolderSink::new(root.path());
        sink.symlink(&path("a"), target).unwrap();
        sink.file(&path("a/file"), false, &mut &b"x"[..]).unwrap();
        sink.symlink(&path("b"), target).unwrap();
        sink.symlink(&path("b/link"), "x").unwrap();
        sink.finish().unwrap();
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
        assert!(root.path().join("a/file").is_file());
    }
}
