//! Writes an assembly as one image file, in a single pass, and ends it with a seal: its digest.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::panic::resume_unwind;
use std::path::Path;

use super::reuse::PieceLabel;
use crate::base::digest::Hashing;
use crate::base::fs::{parent, start_writeback};
use crate::base::temp::AtomicFile;
use crate::base::{IoContext, Result, Sha256, threads};
use crate::context::store::Pack;
use crate::formats::image::{COPY_BUFFER, SEAL_MARK, SEAL_SIZE};
use crate::formats::pieces::{Piece, PieceTable};
use crate::formats::squashfs::{ALIGNMENT, Placed, SUPERBLOCK_SIZE, Tables};
use crate::model::files::{Content, FileTable};
use crate::model::report::{ProgressWriter, Reporter, Unit};
use crate::model::{Compression, Finding};

/// All that goes into an image.
pub struct Assembly {
    pub name: String,
    pub packs: Vec<Pack>,
    /// One for each pack.
    pub labels: Vec<PieceLabel>,
    /// Each file's `segment` is an index into `packs`.
    pub files: FileTable<Placed>,
    /// Findings that may differ from one build machine to the next, and so stay out of the image.
    pub local_findings: Vec<Finding>,
    /// The other findings of the build.
    pub findings: Vec<Finding>,
}

impl Assembly {
    fn piece_table(&self) -> PieceTable {
        let mut pieces = Vec::new();
        let mut offset = SUPERBLOCK_SIZE;
        for (pack, label) in self.packs.iter().zip(&self.labels) {
            pieces.push(Piece {
                package: label.package.clone(),
                key: label.key,
                offset,
                content: pack.piece,
            });
            offset += pack.piece.size;
        }
        PieceTable::new(self.name.clone(), pieces)
    }

    /// For the build record.
    pub fn source_builds(&self) -> BTreeSet<Sha256> {
        let pieces = self.piece_table().pieces.into_iter().zip(&self.labels);
        pieces
            .filter_map(|(piece, label)| Some(piece.built_on(&label.machine?)))
            .collect()
    }
}

/// Joins the packs' blocks and writes the squashfs tables. Any earlier file at `path` stays until
/// this one is complete.
pub fn write(
    assembly: &Assembly,
    compression: Compression,
    path: &Path,
    report: &dyn Reporter,
) -> Result<Content> {
    let packs = &assembly.packs;
    let layouts: Vec<_> = packs
        .iter()
        .map(|pack| (&pack.index.layout, pack.piece.size))
        .collect();
    let mut tables = Tables::new(compression, &layouts, &assembly.files).on("write", path)?;
    let data_len = packs.iter().map(|pack| pack.piece.size).sum();
    append_piece_table(&mut tables, data_len, &assembly.piece_table());

    let bar = report.bar("image", Unit::Bytes, data_len);
    let mut file = AtomicFile::new_in(parent(path))?;
    let mut hash = Hashing::new(io::sink());

    // The kernel copies the packs from file to file, so the bytes never pass through this thread.
    // Another thread reads the same bytes meanwhile, to hash them.
    std::thread::scope(|scope| {
        let hasher = threads::spawn(scope, || {
            let metered = ProgressWriter {
                inner: &mut hash,
                bar: &*bar,
            };
            let mut out = BufWriter::with_capacity(COPY_BUFFER, metered);
            write_body(packs, &tables, &mut out, |_| ())?;
            out.flush()
        })?;
        let copied = write_body(packs, &tables, file.file(), start_writeback)
            .and_then(|()| file.file().sync_data());
        let hashed = hasher.join().unwrap_or_else(|panic| resume_unwind(panic));
        hashed.and(copied).on("write", path)
    })?;

    // The seal has the digest of all before it. The digest that is returned covers the seal too.
    let seal = [&SEAL_MARK[..], &hash.digest().0].concat();
    hash.write_all(&seal).on("write", path)?;
    file.write_all(&seal).on("write", path)?;
    file.commit(path)?;
    Ok(Content {
        sha256: hash.digest(),
        size: hash.len(),
    })
}

/// Zeros go before the table, so that the image's length with its seal is aligned.
fn append_piece_table(tables: &mut Tables, data_len: u64, pieces: &PieceTable) {
    let pieces = pieces.to_bytes();
    let len = SUPERBLOCK_SIZE + data_len + (tables.tail.len() + pieces.len()) as u64 + SEAL_SIZE;
    let padding = (len.next_multiple_of(ALIGNMENT) - len) as usize;
    tables.tail.resize(tables.tail.len() + padding, 0);
    tables.tail.extend(pieces);
}

/// Writes all of the image but its seal.
fn write_body<W: Write>(
    packs: &[Pack],
    tables: &Tables,
    out: &mut W,
    after_pack: impl Fn(&W),
) -> io::Result<()> {
    out.write_all(&tables.superblock)?;
    for pack in packs {
        let copied = io::copy(&mut pack.piece_bytes()?, out)?;
        if copied != pack.piece.size {
            let message = "a prepared package has changed in the cache";
            return Err(io::Error::other(message));
        }
        after_pack(out);
    }
    out.write_all(&tables.tail)
}
