//! Compresses and expands single blocks.

use std::cell::RefCell;
use std::io;

use libdeflater::CompressionLvl;

use crate::model::Compression;

const ZSTD_LEVEL: i32 = 3;

/// A raw block of no bytes, which lengthens a frame and changes nothing.
const ZSTD_EMPTY_BLOCK: [u8; 3] = [0; 3];

thread_local! {
    static GZIP: RefCell<libdeflater::Compressor> = RefCell::new(libdeflater::Compressor::new(CompressionLvl::default()));
    static ZSTD: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
}

/// The compressor's number in the superblock.
pub fn id(compression: Compression) -> u16 {
    match compression {
        Compression::Gzip => 1,
        Compression::Zstd => 6,
    }
}

/// What a data or fragment block's place in the image must be a multiple of, in length and so in offset.
///
/// zstd data gets a checksum, since most flipped bits would otherwise expand to wrong data and no error. But the kernel
/// reads a block page by page, and fails with EIO if its output is full while the checksum is still to come on the
/// next page. In a frame that ends on a multiple of eight, no page starts that close to the end.
pub fn alignment(compression: Compression) -> usize {
    match compression {
        Compression::Gzip => 1,
        Compression::Zstd => 8,
    }
}

/// The compressed data or fragment block, or `None` if that would not be smaller.
pub fn compress_data(compression: Compression, block: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let mut packed = compress(compression, block, true)?;
    while !packed.len().is_multiple_of(alignment(compression)) {
        let start = zstd_header_len(&packed);
        packed.splice(start..start, ZSTD_EMPTY_BLOCK);
    }
    Ok((packed.len() < block.len()).then_some(packed))
}

/// Like `compress_data`. Metadata blocks cannot be aligned, so with zstd they go without a checksum.
pub fn compress_metadata(compression: Compression, block: &[u8]) -> io::Result<Option<Vec<u8>>> {
    Ok(Some(compress(compression, block, false)?).filter(|packed| packed.len() < block.len()))
}

fn compress(compression: Compression, block: &[u8], zstd_checksum: bool) -> io::Result<Vec<u8>> {
    match compression {
        Compression::Gzip => GZIP.with_borrow_mut(|gzip| {
            let mut packed = vec![0; gzip.zlib_compress_bound(block.len())];
            let len = gzip
                .zlib_compress(block, &mut packed)
                .map_err(io::Error::other)?;
            packed.truncate(len);
            Ok(packed)
        }),
        Compression::Zstd => ZSTD.with_borrow_mut(|zstd| {
            zstd.set_compression_level(ZSTD_LEVEL)?;
            zstd.include_checksum(zstd_checksum)?;
            zstd.compress(block)
        }),
    }
}

/// For a frame with no dictionary: the magic number, the descriptor, the window and the content size (RFC 8878).
fn zstd_header_len(frame: &[u8]) -> usize {
    let descriptor = usize::from(frame[4]);
    let single_segment = descriptor >> 5 & 1;
    5 + (1 - single_segment) + [single_segment, 2, 4, 8][descriptor >> 6]
}

pub fn expand(compression: Compression, packed: &[u8], block_size: usize) -> io::Result<Vec<u8>> {
    match compression {
        Compression::Gzip => {
            let mut block = vec![0; block_size];
            let len = libdeflater::Decompressor::new()
                .zlib_decompress(packed, &mut block)
                .map_err(|_| io::Error::other("a block is corrupt"))?;
            block.truncate(len);
            Ok(block)
        }
        Compression::Zstd => zstd::bulk::decompress(packed, block_size),
    }
}
