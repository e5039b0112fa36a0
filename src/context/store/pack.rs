//! Packs: one prepared package in one file, already compressed as the image will hold it.
//!
//! A pack's file is a *piece*, which goes into an image as it is, and then a trailer:
//!
//! | Part | Holds |
//! |---|---|
//! | Piece | A segment of squashfs blocks; the index, as JSON in zstd; padding; its length |
//! | Trailer | The piece's digest, the pack's key, and a CRC-32 of all before it |

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::cache::Store;
use super::keys::{Bucket, Key};
use crate::base::digest::Hashing;
use crate::base::limits::{IN_MEMORY_BYTES, read_whole};
use crate::base::temp::AtomicFile;
use crate::base::{IoContext, Result, Sha256};
use crate::formats::squashfs::{Extent, Layout, SEGMENT_ALIGNMENT, SegmentReader};
use crate::model::files::{Content, Entry, FileTable, ImagePath};
use crate::model::package::UnpackNotes;

const INDEX_LEN_BYTES: u64 = 8;
const CHECKSUM_BYTES: u64 = 4;
const TRAILER_BYTES: u64 = 32 + 32 + CHECKSUM_BYTES;
const INDEX_ZSTD_LEVEL: i32 = 1;

/// A prepared package in the cache.
pub struct Pack {
    pub key: Sha256,
    /// The digest and the size of the piece.
    pub piece: Content,
    pub index: PackIndex,
    path: PathBuf,
}

/// Which files a package has, and where their data is in the segment. It goes into images, so it
/// must hold nothing that differs from one machine to the next.
#[derive(Serialize, Deserialize)]
pub struct PackIndex {
    pub layout: Layout,
    pub files: FileTable<Extent>,
    pub notes: UnpackNotes,
    /// An edited copy has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// What an edited copy keeps of its original, so that other edits can start from the copy.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    /// A digest of the edits.
    pub edits: Sha256,
    /// The original's files. Their extents give only their order.
    pub files: FileTable<Extent>,
    /// Where the copy's segment has the earlier contents of edited files.
    pub replaced: Vec<(Content, Extent)>,
}

impl PackIndex {
    /// Reads the index of the piece that fills the first `len` bytes of `file`.
    fn read(file: &File, len: u64) -> Option<Self> {
        let padded_end = len.checked_sub(INDEX_LEN_BYTES)?;
        let index_len = u64::from_le_bytes(read_array(file, padded_end)?);
        let padded_len = index_len.checked_next_multiple_of(SEGMENT_ALIGNMENT)?;
        let start = padded_end.checked_sub(padded_len)?;

        let mut compressed = vec![0; index_len.min(IN_MEMORY_BYTES) as usize];
        file.read_exact_at(&mut compressed, start).ok()?;
        let json = read_whole(zstd::Decoder::with_buffer(&compressed[..]).ok()?).ok()?;
        let index: Self = serde_json::from_slice(&json).ok()?;
        index.layout.fits(start, index.contents()).then_some(index)
    }

    /// Completes the piece in a file that holds the segment.
    pub(super) fn append_to(&self, file: &mut File) -> io::Result<()> {
        let mut index = zstd::bulk::compress(&serde_json::to_vec(self)?, INDEX_ZSTD_LEVEL)?;
        let len = index.len() as u64;
        index.resize(len.next_multiple_of(SEGMENT_ALIGNMENT) as usize, 0);
        index.extend(len.to_le_bytes());
        file.seek(SeekFrom::End(0))?;
        file.write_all(&index)
    }

    /// All that the segment holds, and where.
    pub(super) fn contents(&self) -> impl Iterator<Item = (Content, Extent)> {
        let files = self.files.values().filter_map(|entry| match entry {
            Entry::File { content, data, .. } => Some((*content, *data)),
            Entry::Dir | Entry::Symlink(_) => None,
        });
        let replaced = self.origin.iter().flat_map(|origin| &origin.replaced);
        files.chain(replaced.copied())
    }
}

fn read_array<const N: usize>(file: &File, offset: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, offset).ok()?;
    Some(bytes)
}

/// Passes the first `len` bytes of `file` to `visit`, a part at a time.
fn read_start(
    file: &File,
    len: u64,
    mut visit: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 18];
    for start in (0..len).step_by(buffer.len()) {
        let size = (len - start).min(buffer.len() as u64) as usize;
        file.read_exact_at(&mut buffer[..size], start)?;
        visit(&buffer[..size])?;
    }
    Ok(())
}

/// A file that holds a whole piece, and lacks only its trailer.
pub(super) struct MeasuredPiece {
    file: AtomicFile,
    content: Content,
    checksum: crc32fast::Hasher,
}

impl MeasuredPiece {
    pub fn new(mut file: AtomicFile) -> io::Result<Self> {
        let mut hash = Hashing::new(io::sink());
        let mut checksum = crc32fast::Hasher::new();
        let size = file.file().metadata()?.len();
        read_start(file.file(), size, |bytes| {
            checksum.update(bytes);
            hash.write_all(bytes)
        })?;
        let sha256 = hash.digest();
        Ok(Self {
            file,
            content: Content { sha256, size },
            checksum,
        })
    }

    pub fn commit(mut self, key: Sha256, index: PackIndex, path: PathBuf) -> Result<Pack> {
        let mut trailer = [self.content.sha256.0, key.0].concat();
        self.checksum.update(&trailer);
        trailer.extend(self.checksum.finalize().to_le_bytes());
        let written = self.file.file().write_all_at(&trailer, self.content.size);
        written.on("write", &path)?;
        self.file.commit_unsynced(&path)?;
        Ok(Pack {
            key,
            piece: self.content,
            index,
            path,
        })
    }
}

impl Store {
    /// The pack under `key`, unless it is missing or damaged.
    pub fn pack(&self, key: &Key) -> Option<Pack> {
        let key = key.digest();
        let path = self.path(Bucket::Packs, &key);
        let file = File::open(&path).ok()?;
        let size = file.metadata().ok()?.len().checked_sub(TRAILER_BYTES)?;

        let checked_len = size + TRAILER_BYTES - CHECKSUM_BYTES;
        let mut checksum = crc32fast::Hasher::new();
        let update = |bytes: &[u8]| {
            checksum.update(bytes);
            Ok(())
        };
        read_start(&file, checked_len, update).ok()?;
        let is_whole = checksum.finalize().to_le_bytes() == read_array(&file, checked_len)?;
        if !is_whole || read_array(&file, size + 32)? != key.0 {
            return None;
        }

        let sha256 = Sha256(read_array(&file, size)?);
        Some(Pack {
            key,
            piece: Content { sha256, size },
            index: PackIndex::read(&file, size)?,
            path,
        })
    }

    /// Keeps a piece of an image as the pack under `key`, or as an edited copy of that pack.
    /// Returns `None`, and keeps nothing, unless `bytes` are the `expected` ones.
    pub fn import_piece(
        &self,
        key: &Key,
        mut bytes: io::Take<File>,
        expected: Content,
    ) -> Result<Option<Pack>> {
        let dir = self.dir(Bucket::Packs);
        let mut file = AtomicFile::new_in(&dir)?;
        match io::copy(&mut bytes, file.file()) {
            // This is how the image's disk reports a bad block.
            Err(cause) if cause.raw_os_error() == Some(libc::EIO) => return Ok(None),
            copied => copied.on("write in", &dir)?,
        };
        let mut piece = MeasuredPiece::new(file).on("read in", &dir)?;
        if piece.content != expected {
            return Ok(None);
        }
        let Some(index) = PackIndex::read(piece.file.file(), expected.size) else {
            return Ok(None);
        };

        let mut key = key.digest();
        if let Some(Origin { edits, .. }) = index.origin {
            let original = key;
            self.remember(&Key::LastEdits { original }, &edits)?;
            key = Key::EditedPack { original, edits }.digest();
        }
        let path = self.path(Bucket::Packs, &key);
        piece.commit(key, index, path).map(Some)
    }
}

impl Pack {
    /// Its file in the cache.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The piece, as it goes into an image.
    pub fn piece_bytes(&self) -> io::Result<io::Take<File>> {
        Ok(File::open(&self.path)?.take(self.piece.size))
    }

    pub fn reader(&self) -> Result<SegmentReader<'_>> {
        let file = File::open(&self.path).on("read", &self.path)?;
        Ok(self.index.layout.reader(file))
    }

    /// Calls `visit` for each regular file that `is_wanted` accepts, in the order in which they are
    /// stored. It gets the file's path, whether it is executable, and its bytes.
    pub fn read_files(
        &self,
        is_wanted: impl Fn(&ImagePath) -> bool,
        mut visit: impl FnMut(&ImagePath, bool, &mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let reader = self.reader()?;
        for (extent, path, executable, content) in in_stored_order(&self.index.files, is_wanted) {
            visit(path, executable, &mut reader.open(extent, content.size))?;
        }
        Ok(())
    }
}

/// The regular files that `is_wanted` accepts, each with whether it is executable.
pub(super) fn in_stored_order(
    files: &FileTable<Extent>,
    is_wanted: impl Fn(&ImagePath) -> bool,
) -> Vec<(Extent, &ImagePath, bool, Content)> {
    let mut wanted = Vec::new();
    for (path, entry) in files.iter().filter(|(path, _)| is_wanted(path)) {
        if let Entry::File {
            executable,
            content,
            data,
        } = entry
        {
            wanted.push((*data, path, *executable, *content));
        }
    }
    wanted.sort_by_key(|(extent, ..)| *extent);
    wanted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Compression;
    use crate::model::files::FileSink;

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
