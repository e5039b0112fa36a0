//! Compresses and decompresses single blocks.

use std::cell::RefCell;
use std::io;

use libdeflater::CompressionLvl;

use crate::model::Compression;

const ZSTD_LEVEL: i32 = 3;

/// A raw zstd block with no contents, which pads a frame without changing its data.
const ZSTD_EMPTY_BLOCK: [u8; 3] = [0; 3];

thread_local! {
    static GZIP: RefCell<libdeflater::Compressor> =
        RefCell::new(libdeflater::Compressor::new(CompressionLvl::default()));
    static ZSTD: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
}

/// The compressor's number in the superblock.
pub fn id(compression: Compression) -> u16 {
    match compression {
        Compression::Gzip => 1,
        Compression::Zstd => 6,
    }
}

/// The length of a data or fragment block, and so its offset, must be a multiple of this.
///
/// zstd data gets a checksum, because most flipped bits would otherwise give wrong data and no
/// error. But the kernel reads a block page by page, and fails with EIO if its output is full while
/// the checksum is still to come on the next page. If a frame ends on a multiple of eight, no page
/// starts that close to its end.
pub fn alignment(compression: Compression) -> usize {
    match compression {
        Compression::Gzip => 1,
        Compression::Zstd => 8,
    }
}

/// The compressed data or fragment block, or `None` if that would not be smaller.
pub fn compress_data(compression: Compression, block: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let mut compressed = compress(compression, block, true)?;
    // An empty block has three bytes, so a few of them reach any multiple of eight.
    while !compressed.len().is_multiple_of(alignment(compression)) {
        let start = zstd_header_len(&compressed);
        compressed.splice(start..start, ZSTD_EMPTY_BLOCK);
    }
    Ok((compressed.len() < block.len()).then_some(compressed))
}

/// Like [`compress_data`]. Metadata blocks cannot be aligned, so with zstd they have no checksum.
pub fn compress_metadata(compression: Compression, block: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let compressed = compress(compression, block, false)?;
    Ok((compressed.len() < block.len()).then_some(compressed))
}

fn compress(compression: Compression, block: &[u8], zstd_checksum: bool) -> io::Result<Vec<u8>> {
    match compression {
        Compression::Gzip => GZIP.with_borrow_mut(|gzip| {
            let mut compressed = vec![0; gzip.zlib_compress_bound(block.len())];
            let len = gzip
                .zlib_compress(block, &mut compressed)
                .map_err(io::Error::other)?;
            compressed.truncate(len);
            Ok(compressed)
        }),
        Compression::Zstd => ZSTD.with_borrow_mut(|zstd| {
            zstd.set_compression_level(ZSTD_LEVEL)?;
            zstd.include_checksum(zstd_checksum)?;
            zstd.compress(block)
        }),
    }
}

/// The length of the header of a frame that has no dictionary, as RFC 8878 defines it.
fn zstd_header_len(frame: &[u8]) -> usize {
    const MAGIC_LEN: usize = 4;
    let descriptor = frame[MAGIC_LEN];
    let is_single_segment = descriptor & (1 << 5) != 0;

    let window_len = usize::from(!is_single_segment);
    let content_size_len = match descriptor >> 6 {
        0 => usize::from(is_single_segment),
        1 => 2,
        2 => 4,
        _ => 8,
    };
    MAGIC_LEN + 1 + window_len + content_size_len
}

pub fn decompress(
    compression: Compression,
    compressed: &[u8],
    block_size: usize,
) -> io::Result<Vec<u8>> {
    match compression {
        Compression::Gzip => {
            let mut block = vec![0; block_size];
            let len = libdeflater::Decompressor::new()
                .zlib_decompress(compressed, &mut block)
                .map_err(|_| io::Error::other("a block is corrupt"))?;
            block.truncate(len);
            Ok(block)
        }
        Compression::Zstd => zstd::bulk::decompress(compressed, block_size),
    }
}
