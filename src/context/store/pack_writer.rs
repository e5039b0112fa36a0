//! Compresses a package's files into a new pack.

use std::io::Read;
use std::path::PathBuf;

use super::cache::Store;
use super::keys::{Bucket, Key};
use super::pack::{MeasuredPiece, Origin, Pack, PackIndex};
use crate::base::temp::AtomicFile;
use crate::base::{Error, IoContext, Result, Sha256};
use crate::formats::squashfs::{Extent, SegmentWriter};
use crate::model::Compression;
use crate::model::files::{Content, Entry, FileSink, FileTable, ImagePath};
use crate::model::package::UnpackNotes;

impl Store {
    pub fn new_pack(&self, key: &Key, compression: Compression) -> Result<PackWriter> {
        let key = key.digest();
        let path = self.path(Bucket::Packs, &key);
        let mut file = AtomicFile::new_in(&self.dir(Bucket::Packs))?;
        let segment = SegmentWriter::new(file.file().try_clone().on("write", &path)?, compression);
        Ok(PackWriter {
            key,
            path,
            file,
            segment,
            files: FileTable::new(),
            replaced: Vec::new(),
        })
    }
}

/// The [`FileSink`] of a pack that is being written.
pub struct PackWriter {
    key: Sha256,
    path: PathBuf,
    file: AtomicFile,
    segment: SegmentWriter,
    files: FileTable<Extent>,
    replaced: Vec<(Content, Extent)>,
}

impl PackWriter {
    /// Stores what a file held before it was edited. No path of the image leads to it.
    pub fn keep_replaced(&mut self, mut bytes: &[u8]) -> Result<()> {
        let stored = self.segment.add(&mut bytes).on("write", &self.path)?;
        self.replaced.push(stored);
        Ok(())
    }

    /// Stores the pack in the cache.
    pub fn finish(self, notes: UnpackNotes) -> Result<Pack> {
        self.finish_with(notes, None)
    }

    /// The same for the copy that these `edits` make of a pack with these `files`.
    pub fn finish_copy(
        mut self,
        notes: UnpackNotes,
        edits: Sha256,
        files: FileTable<Extent>,
    ) -> Result<Pack> {
        let origin = Origin {
            edits,
            files,
            replaced: std::mem::take(&mut self.replaced),
        };
        self.finish_with(notes, Some(origin))
    }

    fn finish_with(mut self, notes: UnpackNotes, origin: Option<Origin>) -> Result<Pack> {
        let path = self.path;
        let index = PackIndex {
            layout: self.segment.finish().on("write", &path)?,
            files: self.files,
            notes,
            origin,
        };
        index.append_to(self.file.file()).on("write", &path)?;
        let piece = MeasuredPiece::new(self.file).on("read", &path)?;
        piece.commit(self.key, index, path)
    }
}

impl FileSink for PackWriter {
    fn file(
        &mut self,
        path: &ImagePath,
        executable: bool,
        bytes: &mut dyn Read,
    ) -> Result<Content> {
        let (content, data) = self
            .segment
            .add(bytes)
            .on(&format!("pack `{path}` into"), self.file.path())?;
        let entry = Entry::File {
            executable,
            content,
            data,
        };
        self.files.insert(path.clone(), entry);
        Ok(content)
    }

    fn symlink(&mut self, path: &ImagePath, target: &str) -> Result<()> {
        self.files
            .insert(path.clone(), Entry::Symlink(target.to_owned()));
        Ok(())
    }

    fn dir(&mut self, path: &ImagePath) -> Result<()> {
        self.files.entry(path.clone()).or_insert(Entry::Dir);
        Ok(())
    }

    fn duplicate(&mut self, path: &ImagePath, original: &ImagePath) -> Result<()> {
        let entry = self.files.get(original).cloned().ok_or_else(|| {
            Error::refused(format!(
                "`{path}` is a hard link to `{original}`, which the package lacks"
            ))
            .hint("the archive is faulty; use another release of it")
        })?;
        self.files.insert(path.clone(), entry);
        Ok(())
    }
}
