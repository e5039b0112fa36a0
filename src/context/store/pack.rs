//! Packs: one prepared package in one file, already compressed as the image will hold it.
//!
//! A pack is a squashfs segment, its index as JSON, the index's length (8 bytes), and a CRC-32 of all that.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Bucket, Key, Store};
use crate::base::temp::AtomicFile;
use crate::base::{Error, IoContext, Result, Sha256};
use crate::formats::squashfs::{Extent, Layout, SegmentReader, SegmentWriter};
use crate::model::Compression;
use crate::model::files::{Content, Entry, FileTable, ImagePath, Sink};
use crate::model::package::UnpackNotes;

#[derive(Serialize, Deserialize)]
pub struct Pack {
    pub key: Sha256,
    pub layout: Layout,
    pub files: FileTable<Extent>,
    pub remarks: UnpackNotes,
    #[serde(skip)]
    path: PathBuf,
}

/// The CRC-32 of the first `len` bytes.
fn checksum(file: &File, len: u64) -> io::Result<u32> {
    let mut sum = crc32fast::Hasher::new();
    let mut buffer = vec![0; 1 << 18];
    for start in (0..len).step_by(buffer.len()) {
        let size = (len - start).min(buffer.len() as u64) as usize;
        file.read_exact_at(&mut buffer[..size], start)?;
        sum.update(&buffer[..size]);
    }
    Ok(sum.finalize())
}

impl Store {
    /// The pack under `key`, if it is there and whole.
    pub fn pack(&self, key: &Key) -> Option<Pack> {
        let key = key.digest();
        let path = self.path(Bucket::Packs, &key);
        let file = File::open(&path).ok()?;
        let index_end = file.metadata().ok()?.len().checked_sub(12)?;
        let (mut index_len, mut sum) = ([0; 8], [0; 4]);
        file.read_exact_at(&mut index_len, index_end).ok()?;
        file.read_exact_at(&mut sum, index_end + 8).ok()?;
        if checksum(&file, index_end + 8).ok()? != u32::from_le_bytes(sum) {
            return None;
        }
        let index_start = index_end.checked_sub(u64::from_le_bytes(index_len))?;
        let mut index = vec![0; (index_end - index_start) as usize];
        file.read_exact_at(&mut index, index_start).ok()?;
        let pack: Pack = serde_json::from_slice(&index).ok()?;
        (pack.key == key).then_some(Pack { path, ..pack })
    }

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
        })
    }
}

impl Pack {
    /// The compressed blocks, as they go into an image.
    pub fn segment(&self) -> io::Result<io::Take<File>> {
        Ok(File::open(&self.path)?.take(self.layout.len()))
    }

    pub fn reader(&self) -> Result<SegmentReader<'_>> {
        Ok(self
            .layout
            .reader(File::open(&self.path).on("read", &self.path)?))
    }

    /// Calls `visit` with the bytes of each regular file that `wanted` accepts, in the order of storage.
    pub fn read_files(
        &self,
        wanted: impl Fn(&ImagePath) -> bool,
        mut visit: impl FnMut(&ImagePath, bool, &mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let mut files: Vec<_> = (self.files.iter().filter(|(path, _)| wanted(path)))
            .filter_map(|(path, entry)| match entry {
                Entry::File {
                    executable,
                    content,
                    data,
                } => Some((*data, path, *executable, content.size)),
                _ => None,
            })
            .collect();
        files.sort();
        let reader = self.reader()?;
        for (extent, path, executable, size) in files {
            visit(path, executable, &mut reader.open(extent, size))?;
        }
        Ok(())
    }
}

pub struct PackWriter {
    key: Sha256,
    path: PathBuf,
    file: AtomicFile,
    segment: SegmentWriter,
    files: FileTable<Extent>,
}

impl PackWriter {
    pub fn finish(self, remarks: UnpackNotes) -> Result<Pack> {
        let Self {
            key,
            path,
            mut file,
            segment,
            files,
        } = self;
        let pack = Pack {
            key,
            layout: segment.finish().on("write", &path)?,
            files,
            remarks,
            path,
        };
        let seal = |file: &mut File| {
            let index = serde_json::to_vec(&pack)?;
            file.seek(SeekFrom::End(0))?;
            file.write_all(&index)?;
            file.write_all(&(index.len() as u64).to_le_bytes())?;
            let len = file.stream_position()?;
            file.write_all(&checksum(file, len)?.to_le_bytes())
        };
        seal(file.file()).on("write", &pack.path)?;
        file.commit_unsynced(&pack.path)?;
        Ok(pack)
    }
}

impl Sink for PackWriter {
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
        self.files.insert(
            path.clone(),
            Entry::File {
                executable,
                content,
                data,
            },
        );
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pack_reads_back_and_any_damage_makes_it_missing() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::new(dir.path().to_owned());
        let key = Key::Pack {
            content: Sha256::of("files"),
            compression: Compression::Zstd,
            prefix: "/p",
            python: None,
        };
        let large: Vec<u8> = (0..300_000u32)
            .map(|n| if n < 140_000 { 0 } else { (n % 251) as u8 })
            .collect();
        let files = [
            ("empty", vec![]),
            ("small", b"text".to_vec()),
            ("large", large),
        ];
        let mut writer = store.new_pack(&key, Compression::Zstd).unwrap();
        for (name, bytes) in &files {
            writer
                .file(&ImagePath::new(name).unwrap(), false, &mut bytes.as_slice())
                .unwrap();
        }
        let path = writer.finish(UnpackNotes::default()).unwrap().path;

        let mut read = Vec::new();
        let collect = |path: &ImagePath, _, bytes: &mut dyn Read| {
            let mut all = Vec::new();
            bytes.read_to_end(&mut all).unwrap();
            read.push((path.to_string(), all));
            Ok(())
        };
        store
            .pack(&key)
            .unwrap()
            .read_files(|_| true, collect)
            .unwrap();
        assert_eq!(read, files.map(|(name, bytes)| (name.to_owned(), bytes)));

        let whole = std::fs::read(&path).unwrap();
        for at in (0..whole.len()).step_by(37) {
            let mut damaged = whole.clone();
            damaged[at] ^= 4;
            std::fs::write(&path, damaged).unwrap();
            assert!(store.pack(&key).is_none(), "a flipped bit at {at}");
            std::fs::write(&path, &whole[..at]).unwrap();
            assert!(store.pack(&key).is_none(), "cut at {at}");
        }
    }
}
