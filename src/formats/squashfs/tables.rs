//! Writes the superblock and the tables that turn a list of segments into a file system.

use std::io;

use super::blocks::BLOCK_SIZE;
use super::codec;
use super::metadata::{Stream, StreamPosition, append_lookup_table, record};
use super::segment::{Extent, Layout, block_count};
use super::tree::{Directory, Inode, Placed};
use crate::model::Compression;
use crate::model::files::{FILE_TIME, FileTable};

pub const SUPERBLOCK_SIZE: u64 = 96;
const MAGIC: u32 = u32::from_le_bytes(*b"hsqs");
const FLAG_DUPLICATES: u16 = 1 << 6;
const FLAG_NO_XATTRS: u16 = 1 << 9;
const NO_TABLE: u64 = u64::MAX;
const NO_FRAGMENT: u32 = u32::MAX;
const NO_XATTR: u32 = u32::MAX;

// The types of inode. The large ones are what squashfs calls extended.
const DIR: u16 = 1;
const FILE: u16 = 2;
const SYMLINK: u16 = 3;
const LARGE_DIR: u16 = 8;
const LARGE_FILE: u16 = 9;

/// The most entries that one listing header can cover.
const RUN_LIMIT: usize = 256;

/// A file system is `superblock`, then each segment in turn, then `tail`, then padding.
pub struct Tables {
    pub superblock: Vec<u8>,
    pub tail: Vec<u8>,
}

impl Tables {
    /// Every file belongs to root, is readable by all, and has the same time.
    ///
    /// Each segment comes with the room that it takes, which may be more than its blocks need.
    pub fn new(
        compression: Compression,
        segments: &[(&Layout, u64)],
        files: &FileTable<Placed>,
    ) -> io::Result<Self> {
        let data = DataArea::new(segments);
        let tree = Directory::root(files)?;
        let mut writer = InodeWriter {
            segments: &data.segments,
            inodes: Stream::new(compression),
            listings: Stream::new(compression),
            inode_count: 1,
        };
        // By convention the root's parent is one past the last inode.
        let root = writer.dir(&tree, 1, tree.descendant_count() + 2)?;

        let inodes_start = data.end;
        let mut tail = writer.inodes.finish()?;
        let listings_start = data.end + tail.len() as u64;
        tail.extend(writer.listings.finish()?);
        let fragments_start =
            append_lookup_table(&mut tail, data.end, compression, &data.fragment_table)?;
        // The table of user and group ids has only root's.
        let ids_start = append_lookup_table(&mut tail, data.end, compression, &record![0u32])?;

        let superblock = record![
            MAGIC,
            writer.inode_count,
            FILE_TIME,
            BLOCK_SIZE as u32,
            data.fragment_count,
            codec::id(compression),
            BLOCK_SIZE.ilog2() as u16,
            FLAG_DUPLICATES | FLAG_NO_XATTRS,
            1u16, // The number of ids.
            4u16, // The major version.
            0u16, // The minor version.
            u64::from(root.block) << 16 | u64::from(root.offset),
            data.end + tail.len() as u64,
            ids_start,
            NO_TABLE, // Extended attributes.
            inodes_start,
            listings_start,
            fragments_start,
            NO_TABLE, // The export table, for NFS.
        ];
        Ok(Self { superblock, tail })
    }
}

/// The segments, laid end to end after the superblock.
struct DataArea<'a> {
    segments: Vec<PlacedSegment<'a>>,
    fragment_table: Vec<u8>,
    fragment_count: u32,
    /// The offset in the image at which the last segment ends.
    end: u64,
}

impl<'a> DataArea<'a> {
    fn new(layouts: &[(&'a Layout, u64)]) -> Self {
        let mut area = Self {
            segments: Vec::new(),
            fragment_table: Vec::new(),
            fragment_count: 0,
            end: SUPERBLOCK_SIZE,
        };
        for &(layout, room) in layouts {
            let offsets = layout.offsets(area.end);
            for &block in &layout.fragments {
                let block = block as usize;
                let entry = record![offsets[block], layout.sizes[block], 0u32];
                area.fragment_table.extend(entry);
            }
            area.segments.push(PlacedSegment {
                layout,
                offsets,
                first_fragment: area.fragment_count,
            });
            area.fragment_count += layout.fragments.len() as u32;
            area.end += room;
        }
        area
    }
}

struct PlacedSegment<'a> {
    layout: &'a Layout,
    /// Where each of its blocks starts in the image.
    offsets: Vec<u64>,
    /// The index of its first fragment in the image's fragment table.
    first_fragment: u32,
}

/// One entry of a directory's listing.
struct ListingEntry<'a> {
    name: &'a str,
    kind: u16,
    number: u32,
    inode: StreamPosition,
}

/// Writes the inodes and the directory listings, which refer to each other.
struct InodeWriter<'a> {
    segments: &'a [PlacedSegment<'a>],
    inodes: Stream,
    listings: Stream,
    inode_count: u32,
}

impl InodeWriter<'_> {
    /// Writes the header that all inodes share, followed by `body`.
    fn inode(
        &mut self,
        kind: u16,
        mode: u16,
        number: u32,
        body: &[u8],
    ) -> io::Result<StreamPosition> {
        let position = self.inodes.position();
        let root_id = 0u16;
        let header = record![kind, mode, root_id, root_id, FILE_TIME, number];
        self.inodes.write(&header)?;
        self.inodes.write(body)?;
        Ok(position)
    }

    fn file(
        &mut self,
        executable: bool,
        size: u64,
        data: Placed,
        number: u32,
    ) -> io::Result<StreamPosition> {
        let segment = &self.segments[data.segment];
        let (start, block_sizes) = match data.extent {
            Extent::Blocks(first) => {
                let first = first as usize;
                let sizes = &segment.layout.sizes[first..first + block_count(size)];
                (segment.offsets[first], sizes)
            }
            _ => (0, &[][..]),
        };
        let (fragment, offset) = match data.extent {
            Extent::Fragment { index, offset } => (segment.first_fragment + index, offset),
            _ => (NO_FRAGMENT, 0),
        };
        let holes = block_sizes.iter().filter(|size| **size == 0).count();

        // The basic inode has only 32 bits for the start and the size, and no count of holes.
        let (kind, mut body) = if let Ok(start) = u32::try_from(start)
            && let Ok(size) = u32::try_from(size)
            && holes == 0
        {
            (FILE, record![start, fragment, offset, size])
        } else {
            // Some tools take a file that occupies no blocks at all for an empty one.
            let sparse = ((holes * BLOCK_SIZE) as u64).min(size.saturating_sub(1));
            let links = 1u32;
            let body = record![start, size, sparse, links, fragment, offset, NO_XATTR];
            (LARGE_FILE, body)
        };
        body.extend(block_sizes.iter().flat_map(|size| size.to_le_bytes()));

        let mode = if executable { 0o755 } else { 0o644 };
        self.inode(kind, mode, number, &body)
    }

    fn symlink(&mut self, target: &str, number: u32) -> io::Result<StreamPosition> {
        let links = 1u32;
        let mut body = record![links, target.len() as u32];
        body.extend(target.as_bytes());
        self.inode(SYMLINK, 0o777, number, &body)
    }

    /// Writes a directory's children, then its listing, then its own inode. Each of these needs
    /// the position of the one before.
    fn dir(&mut self, dir: &Directory, number: u32, parent: u32) -> io::Result<StreamPosition> {
        let entries = self.children(dir, number)?;
        let start = self.listings.position();
        let (len, index) = self.listing(&entries)?;

        // The kernel counts three bytes for `.` and `..`, which are not stored.
        let size = len + 3;
        let links = 2 + entries.iter().filter(|entry| entry.kind == DIR).count() as u32;
        if let Ok(size) = u16::try_from(size)
            && index.is_empty()
        {
            let body = record![start.block, links, size, start.offset, parent];
            return self.inode(DIR, 0o755, number, &body);
        }

        let mut body = record![
            links,
            size,
            start.block,
            parent,
            index.len() as u16,
            start.offset,
            NO_XATTR
        ];
        body.extend(index.concat());
        self.inode(LARGE_DIR, 0o755, number, &body)
    }

    /// Writes the inodes of everything in `dir`, whose own inode number is `parent`.
    fn children<'a>(
        &mut self,
        dir: &Directory<'a>,
        parent: u32,
    ) -> io::Result<Vec<ListingEntry<'a>>> {
        // Siblings get consecutive numbers, because a listing stores them as 16-bit differences.
        let first = self.inode_count + 1;
        self.inode_count += dir.entries.len() as u32;

        let mut entries = Vec::new();
        for (number, (name, child)) in (first..).zip(&dir.entries) {
            let (kind, inode) = match child {
                Inode::Dir(inner) => (DIR, self.dir(inner, number, parent)?),
                Inode::File {
                    executable,
                    size,
                    data,
                } => (FILE, self.file(*executable, *size, *data, number)?),
                Inode::Symlink(target) => (SYMLINK, self.symlink(target, number)?),
            };
            entries.push(ListingEntry {
                name,
                kind,
                number,
                inode,
            });
        }
        Ok(entries)
    }

    /// Writes a directory's listing. Returns its length, and an index entry for each further
    /// metadata block that it reaches, which lets a lookup skip ahead.
    fn listing(&mut self, entries: &[ListingEntry]) -> io::Result<(u32, Vec<Vec<u8>>)> {
        // The entries under one header must have their inodes in the same metadata block.
        let runs = entries
            .chunk_by(|a, b| a.inode.block == b.inode.block)
            .flat_map(|run| run.chunks(RUN_LIMIT));

        let mut len = 0u32;
        let mut index = Vec::new();
        let mut last_indexed = self.listings.position().block;
        for run in runs {
            let block = self.listings.position().block;
            if block != last_indexed && index.len() < usize::from(u16::MAX) {
                let name = run[0].name;
                let mut index_entry = record![len, block, name.len() as u32 - 1];
                index_entry.extend(name.as_bytes());
                index.push(index_entry);
                last_indexed = block;
            }

            let bytes = encode_run(run);
            self.listings.write(&bytes)?;
            len += bytes.len() as u32;
        }
        Ok((len, index))
    }
}

/// Encodes a listing header and the entries under it. Counts and lengths are stored minus one.
fn encode_run(run: &[ListingEntry]) -> Vec<u8> {
    let first = &run[0];
    let mut bytes = record![run.len() as u32 - 1, first.inode.block, first.number];
    for entry in run {
        let difference = (entry.number - first.number) as u16;
        let name_len = entry.name.len() as u16 - 1;
        bytes.extend(record![
            entry.inode.offset,
            difference,
            entry.kind,
            name_len
        ]);
        bytes.extend(entry.name.as_bytes());
    }
    bytes
}
