//! Copies a published image to this machine, taking the pieces that local images have from those.
//!
//! The file is written from start to end, so a transfer that is cut off can go on from its length.
//! Nothing is trusted until the whole file has the digest in the receipt.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::ops::Range;
use std::path::Path;

use serde::Serialize;

use crate::base::{Error, IoContext, Result, Sha256};
use crate::formats::image::COPY_BUFFER;
use crate::formats::pieces::{Piece, PieceTable, ReusableImage};
use crate::model::files::Content;
use crate::model::report::{Bar, Reporter, Unit};

/// Gets the next bytes of a range, and how many bytes were transferred to get them.
pub type Receiver<'a> = dyn FnMut(&[u8], u64) -> Result<()> + 'a;

/// Where a published image is.
pub trait ImageSource {
    /// Passes on the bytes of `range`. It stops early, with no error, if the image is shorter, or
    /// if this source can only give ranges that reach the image's end.
    fn read(&self, range: Range<u64>, receiver: &mut Receiver) -> Result<()>;

    /// The error for an image that does not have its digest.
    fn mismatch(&self) -> Error;
}

#[derive(Default, Serialize)]
pub struct Transferred {
    /// The bytes that came from the registry or the published directory.
    pub fetched: u64,
    /// The bytes that came from local images.
    pub reused: u64,
}

pub struct Transfer<'a> {
    pub source: &'a dyn ImageSource,
    pub content: Content,
    /// It is open for appending, and may hold the start of the image.
    pub file: &'a File,
    pub path: &'a Path,
    pub report: &'a dyn Reporter,
    pub counts: Transferred,
}

/// A piece of the new image, and the copies of it on this machine.
struct LocalPiece<'a> {
    range: Range<u64>,
    copies: Vec<(&'a ReusableImage, &'a Piece)>,
}

impl Transfer<'_> {
    /// Completes the file and checks its digest. A wrong result empties it.
    pub fn run(mut self, label: &str, local: &[ReusableImage]) -> Result<Transferred> {
        let resumed_at = self.len()?;
        let pieces = self.local_pieces(local, resumed_at);
        if self.complete(label, &pieces)? {
            return Ok(self.counts);
        }
        // The damage may have been in one range, or in what an earlier run had left.
        if resumed_at > 0 || self.counts.reused > 0 {
            let warning = "the image does not have its digest, so it is fetched again, whole";
            self.report.warn(warning);
            self.counts.reused = 0;
            if self.complete(label, &[])? {
                return Ok(self.counts);
            }
        }
        Err(self.source.mismatch())
    }

    fn len(&self) -> Result<u64> {
        Ok(self.file.metadata().on("read", self.path)?.len())
    }

    /// The pieces after `start` that need not be fetched.
    fn local_pieces<'l>(&mut self, local: &'l [ReusableImage], start: u64) -> Vec<LocalPiece<'l>> {
        let mut by_content = HashMap::<_, Vec<_>>::new();
        for image in local {
            for piece in &image.table.pieces {
                let copies = by_content.entry(piece.content).or_default();
                copies.push((image, piece));
            }
        }
        if by_content.is_empty() {
            return Vec::new();
        }

        let pieces = self.remote_table().map(|table| table.pieces);
        let wanted = pieces.into_iter().flatten();
        let wanted = wanted.filter(|piece| piece.offset >= start);
        let with_copies = |piece: Piece| {
            let copies = by_content.get(&piece.content)?.clone();
            let range = piece.range();
            Some(LocalPiece { range, copies })
        };
        wanted.filter_map(with_copies).collect()
    }

    fn remote_table(&mut self) -> Option<PieceTable> {
        let mut has_ranges = true;
        let table = PieceTable::read(self.content.size, |range| {
            let len = range.end - range.start;
            let mut bytes = Vec::new();
            self.source.read(range, &mut |part, transferred| {
                self.counts.fetched += transferred;
                bytes.extend_from_slice(part);
                Ok(())
            })?;
            has_ranges = bytes.len() as u64 == len;
            Ok(has_ranges.then_some(bytes))
        });
        let reason = match table {
            Ok(Some(table)) => return Some(table),
            Ok(None) if has_ranges => "it has no table of pieces".to_owned(),
            Ok(None) => "the server sends no ranges".to_owned(),
            // A server may refuse a range. If more is wrong with it, the next request shows that.
            Err(error) => error.message,
        };
        let what = format!("the whole image, since {reason}");
        self.report.status("Fetching", &what);
        None
    }

    /// Appends the rest of the image, and returns whether the file then has its digest.
    fn complete(&mut self, label: &str, pieces: &[LocalPiece]) -> Result<bool> {
        let size = self.content.size;
        let at_hand: u64 = pieces.iter().map(|it| it.range.end - it.range.start).sum();
        let to_fetch = size.saturating_sub(self.len()? + at_hand);
        let bar = self.report.bar(label, Unit::Bytes, to_fetch);

        for piece in pieces {
            self.fetch_up_to(piece.range.start, &*bar)?;
            if self.len()? != piece.range.start {
                break;
            }
            self.copy_local(piece)?;
        }
        self.fetch_up_to(size, &*bar)?;

        let is_right = Sha256::of_file(self.path)? == (self.content.sha256, size);
        if !is_right {
            self.file.set_len(0).on("write", self.path)?;
        }
        Ok(is_right)
    }

    fn fetch_up_to(&mut self, end: u64, bar: &dyn Bar) -> Result<()> {
        self.source
            .read(self.len()?..end, &mut |bytes, transferred| {
                self.counts.fetched += transferred;
                bar.advance(bytes.len() as u64);
                self.file.write_all(bytes).on("write", self.path)
            })
    }

    /// Appends the first copy that is whole. If there is none, the piece is left to be fetched.
    fn copy_local(&mut self, wanted: &LocalPiece) -> Result<()> {
        for (image, piece) in &wanted.copies {
            let digest = image.bytes_of(piece).and_then(Sha256::of_reader);
            if !digest.is_ok_and(|(sha256, _)| sha256 == piece.content.sha256) {
                self.report.warn(&image.damage_in(piece));
                continue;
            }
            let bytes = image.bytes_of(piece).on("read", &image.path)?;
            let mut bytes = BufReader::with_capacity(COPY_BUFFER, bytes);
            self.counts.reused += io::copy(&mut bytes, &mut self.file).on("write", self.path)?;
            break;
        }
        Ok(())
    }
}
