//! The table that says where each piece of an image lies.
//!
//! A *piece* is one prepared package: its compressed blocks, followed by a list of its files. It
//! holds no offsets, so it has the same bytes in every image that has it. The table is JSON, in
//! the padding that squashfs ignores. A footer just before the seal gives its length and digest.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::image::{Image, SEAL_SIZE};
use crate::base::{Error, IoContext, Result, Sha256};
use crate::model::files::Content;
use crate::model::format_version::parse_versioned_json;

const VERSION: u32 = 1;
const MARK: &[u8; 16] = b"envbuild pieces\0";
/// The table's length in eight bytes, its digest, and the mark.
const FOOTER_SIZE: u64 = 8 + 32 + MARK.len() as u64;
/// This is room for 60,000 packages.
const TABLE_LIMIT: u64 = 16 << 20;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct PieceTable {
    version: u32,
    /// The image's name.
    pub name: String,
    /// In the order of their offsets.
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    /// envbuild's own files belong to no package.
    pub package: Option<String>,
    /// A digest of all that the piece was made from, before any edit. A build looks it up by this.
    pub key: Sha256,
    pub offset: u64,
    /// The digest and the size of its bytes. A pull looks it up by these.
    #[serde(flatten)]
    pub content: Content,
}

impl Piece {
    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset + self.content.size
    }

    /// Stands for this piece having been built from source on a machine with this digest. It is
    /// kept beside the image, whose bytes must not depend on the machine.
    pub fn built_on(&self, machine: &Sha256) -> Sha256 {
        Sha256::of_json(&(self.key, self.content, machine))
    }
}

impl PieceTable {
    pub fn new(name: String, pieces: Vec<Piece>) -> Self {
        Self {
            version: VERSION,
            name,
            pieces,
        }
    }

    /// The table with its footer, as they stand before the seal.
    pub fn to_bytes(&self) -> Vec<u8> {
        let json = serde_json::to_vec(self).expect("a table is plain data");
        let len = (json.len() as u64).to_le_bytes();
        [&json[..], &len, &Sha256::of(&json).0, MARK].concat()
    }

    /// Reads the table of an image of `size` bytes. It is `None` for an image that has none, and
    /// where `read` cannot give a range.
    pub fn read(
        size: u64,
        mut read: impl FnMut(Range<u64>) -> Result<Option<Vec<u8>>>,
    ) -> Result<Option<Self>> {
        let Some(end) = size.checked_sub(SEAL_SIZE + FOOTER_SIZE) else {
            return Ok(None);
        };
        let footer = read(end..end + FOOTER_SIZE)?.unwrap_or_default();
        let Some((len, digest)) = footer
            .strip_suffix(MARK)
            .and_then(<[u8]>::split_first_chunk)
        else {
            return Ok(None);
        };

        let remedy = "build or copy the image again";
        let damaged = || Error::refused("its table of pieces is damaged").hint(remedy);
        let len = u64::from_le_bytes(*len);
        if len == 0 || len > TABLE_LIMIT.min(end) {
            return Err(damaged());
        }
        let Some(json) = read(end - len..end)? else {
            return Ok(None);
        };
        if Sha256::of(&json).0 != digest {
            return Err(damaged());
        }
        let table: Self =
            parse_versioned_json("its table of pieces", &json, "version", VERSION, remedy)?;
        table
            .lies_before(end - len)
            .then_some(Some(table))
            .ok_or_else(damaged)
    }

    /// Whether the pieces follow each other with no overlap, and none reaches past `end`.
    fn lies_before(&self, end: u64) -> bool {
        let last = self.pieces.iter().try_fold(0, |free, piece| {
            let end = piece.offset.checked_add(piece.content.size)?;
            (piece.offset >= free).then_some(end)
        });
        last.is_some_and(|last| last <= end)
    }
}

/// An image on this machine whose pieces may be copied. They have not been checked yet.
pub struct ReusableImage {
    pub path: PathBuf,
    pub table: PieceTable,
}

impl ReusableImage {
    /// `None` for an image with no table, as earlier releases wrote them.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let size = Image::open(path)?.size;
        let file = File::open(path).on("read", path)?;
        let table = PieceTable::read(size, |range| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(&mut bytes, range.start)
                .on("read", path)?;
            Ok(Some(bytes))
        });
        let table = table.map_err(|error| error.context(format!("`{}`", path.display())))?;
        Ok(table.map(|table| Self {
            path: path.to_owned(),
            table,
        }))
    }

    pub fn bytes_of(&self, piece: &Piece) -> io::Result<io::Take<File>> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(piece.offset))?;
        Ok(file.take(piece.content.size))
    }

    /// The warning for a piece that does not have its digest.
    pub fn damage_in(&self, piece: &Piece) -> String {
        let what = match &piece.package {
            Some(package) => format!("its piece of `{package}`"),
            None => "one of its pieces".to_owned(),
        };
        format!(
            "`{}` is damaged, so {what} is not used",
            self.path.display()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(ranges: &[(u64, u64)]) -> PieceTable {
        let piece = |&(offset, size)| Piece {
            package: None,
            key: Sha256::of("key"),
            offset,
            content: Content {
                sha256: Sha256::of("bytes"),
                size,
            },
        };
        PieceTable::new("a".into(), ranges.iter().map(piece).collect())
    }

    /// An image with 100 bytes before its table.
    fn image_with(table: &PieceTable) -> Vec<u8> {
        [&[0; 100][..], &table.to_bytes(), &[0; SEAL_SIZE as usize]].concat()
    }

    fn read(image: &[u8]) -> Result<Option<PieceTable>> {
        PieceTable::read(image.len() as u64, |range| {
            Ok(Some(
                image[range.start as usize..range.end as usize].to_vec(),
            ))
        })
    }

    #[test]
    fn a_table_reads_back_and_no_damaged_one_does() {
        let table = table(&[(10, 20), (30, 70)]);
        let image = image_with(&table);
        assert_eq!(read(&image).unwrap(), Some(table));
        for at in 100..image.len() - SEAL_SIZE as usize {
            let mut damaged = image.clone();
            damaged[at] ^= 0x80;
            assert!(!matches!(read(&damaged), Ok(Some(_))), "at {at}");
        }
        assert_eq!(read(&[0; 50]).unwrap(), None);
    }

    #[test]
    fn pieces_that_overlap_or_leave_the_image_are_refused() {
        for ranges in [
            [(10, 21), (30, 1)],
            [(0, 1), (30, 71)],
            [(0, 1), (9, u64::MAX)],
        ] {
            let error = read(&image_with(&table(&ranges))).unwrap_err();
            assert_eq!(error.message, "its table of pieces is damaged");
        }
    }
}
