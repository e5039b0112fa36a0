//! The superblock and the tables that turn a list of segments into a file system.

use std::collections::BTreeMap;
use std::io;

use super::metadata::{Position, Stream, append_lookup_table, record};
use super::segment::block_count;
use super::{BLOCK_SIZE, Extent, Layout, codec};
use crate::model::Compression;
use crate::model::files::{Entry, FILE_TIME, FileTable};

const SUPERBLOCK_SIZE: u64 = 96;
const MAGIC: u32 = u32::from_le_bytes(*b"hsqs");
const FLAG_DUPLICATES: u16 = 1 << 6;
const FLAG_NO_XATTRS: u16 = 1 << 9;
const NO_TABLE: u64 = u64::MAX;
const NO_FRAGMENT: u32 = u32::MAX;
const NO_XATTR: u32 = u32::MAX;

const DIR: u16 = 1;
const FILE: u16 = 2;
const SYMLINK: u16 = 3;
const LARGE_DIR: u16 = 8;
const LARGE_FILE: u16 = 9;

/// The most entries that one listing header can cover.
const RUN_LIMIT: usize = 256;

/// Where a file's bytes are among the image's segments.
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub segment: usize,
    pub extent: Extent,
}

/// A file system is `superblock`, then each segment in turn, then `tail`, then padding.
pub struct Tables {
    pub superblock: Vec<u8>,
    pub tail: Vec<u8>,
}

impl Tables {
    /// Every file belongs to root, can be read by all, and has the same time.
    pub fn new(
        compression: Compression,
        segments: &[&Layout],
        files: &FileTable<Placed>,
    ) -> io::Result<Self> {
        let mut writer = Writer {
            segments: Vec::new(),
            inodes: Stream::new(compression),
            listings: Stream::new(compression),
            inode_count: 1,
        };
        let mut fragments = Vec::new();
        let mut fragment_count = 0u32;
        let mut end = SUPERBLOCK_SIZE;
        for layout in segments {
            let offsets = layout.offsets(end);
            for block in layout.fragments.iter().map(|block| *block as usize) {
                fragments.extend(record![offsets[block], layout.sizes[block], 0u32]);
            }
            writer.segments.push(Segment {
                layout,
                offsets,
                first_fragment: fragment_count,
            });
            fragment_count += layout.fragments.len() as u32;
            end += layout.len();
        }

        let tree = Tree::new(files)?;
        // By convention the root's parent is one past the last inode.
        let root = writer.dir(&tree, 1, tree.count() + 2)?;
        let mut tail = writer.inodes.finish()?;
        let listings_start = end + tail.len() as u64;
        tail.extend(writer.listings.finish()?);
        let fragments_start = append_lookup_table(&mut tail, end, compression, &fragments)?;
        let ids_start = append_lookup_table(&mut tail, end, compression, &record![0u32])?;

        let superblock = [
            record![
                MAGIC,
                writer.inode_count,
                FILE_TIME,
                BLOCK_SIZE as u32,
                fragment_count
            ],
            record![
                codec::id(compression),
                BLOCK_SIZE.ilog2() as u16,
                FLAG_DUPLICATES | FLAG_NO_XATTRS
            ],
            // One user id; format version 4.0.
            record![1u16, 4u16, 0u16],
            record![
                u64::from(root.block) << 16 | u64::from(root.offset),
                end + tail.len() as u64
            ],
            record![
                ids_start,
                NO_TABLE,
                end,
                listings_start,
                fragments_start,
                NO_TABLE
            ],
        ];
        Ok(Self {
            superblock: superblock.concat(),
            tail,
        })
    }
}

/// A folder's names, in the byte order that lookups rely on.
#[derive(Default)]
struct Tree<'a>(BTreeMap<&'a str, Node<'a>>);

enum Node<'a> {
    Dir(Tree<'a>),
    Symlink(&'a str),
    File {
        executable: bool,
        size: u64,
        data: Placed,
    },
}

impl<'a> Tree<'a> {
    fn new(files: &'a FileTable<Placed>) -> io::Result<Self> {
        let mut root = Self::default();
        for (path, entry) in files {
            let (folder, name) = path.split();
            let mut tree = &mut root;
            for name in folder.split_terminator('/') {
                match tree
                    .0
                    .entry(name)
                    .or_insert_with(|| Node::Dir(Self::default()))
                {
                    Node::Dir(inner) => tree = inner,
                    _ => return Err(io::Error::other(format!("`{path}` lies below a file"))),
                }
            }
            tree.0.entry(name).or_insert(match entry {
                Entry::Dir => Node::Dir(Self::default()),
                Entry::Symlink(target) => Node::Symlink(target),
                Entry::File {
                    executable,
                    content,
                    data,
                } => Node::File {
                    executable: *executable,
                    size: content.size,
                    data: *data,
                },
            });
        }
        Ok(root)
    }

    /// The number of names at any depth below.
    fn count(&self) -> u32 {
        self.0
            .values()
            .map(|node| {
                if let Node::Dir(tree) = node {
                    1 + tree.count()
                } else {
                    1
                }
            })
            .sum()
    }
}

struct Segment<'a> {
    layout: &'a Layout,
    offsets: Vec<u64>,
    first_fragment: u32,
}

/// One line of a listing.
struct Child<'a> {
    name: &'a str,
    kind: u16,
    number: u32,
    inode: Position,
}

struct Writer<'a> {
    segments: Vec<Segment<'a>>,
    inodes: Stream,
    listings: Stream,
    inode_count: u32,
}

impl Writer<'_> {
    fn inode(&mut self, kind: u16, mode: u16, number: u32, body: &[u8]) -> io::Result<Position> {
        let position = self.inodes.position();
        self.inodes
            .write(&record![kind, mode, 0u16, 0u16, FILE_TIME, number])?;
        self.inodes.write(body)?;
        Ok(position)
    }

    fn file(
        &mut self,
        executable: bool,
        size: u64,
        data: Placed,
        number: u32,
    ) -> io::Result<Position> {
        let segment = &self.segments[data.segment];
        let (start, sizes, fragment, offset) = match data.extent {
            Extent::Empty => (0, &[][..], NO_FRAGMENT, 0),
            Extent::Fragment { index, offset } => {
                (0, &[][..], segment.first_fragment + index, offset)
            }
            Extent::Blocks(first) => {
                let first = first as usize;
                (
                    segment.offsets[first],
                    &segment.layout.sizes[first..first + block_count(size)],
                    NO_FRAGMENT,
                    0,
                )
            }
        };
        let holes = (sizes.iter().filter(|size| **size == 0).count() * BLOCK_SIZE) as u64;
        let (kind, mut body) = match (u32::try_from(start), u32::try_from(size), holes) {
            (Ok(start), Ok(size), 0) => (FILE, record![start, fragment, offset, size]),
            // Some tools take a file that occupies no blocks at all for an empty one.
            _ => (
                LARGE_FILE,
                record![
                    start,
                    size,
                    holes.min(size.saturating_sub(1)),
                    1u32,
                    fragment,
                    offset,
                    NO_XATTR
                ],
            ),
        };
        body.extend(sizes.iter().flat_map(|size| size.to_le_bytes()));
        self.inode(kind, if executable { 0o755 } else { 0o644 }, number, &body)
    }

    fn dir(&mut self, tree: &Tree, number: u32, parent: u32) -> io::Result<Position> {
        let first = self.inode_count + 1;
        self.inode_count += tree.0.len() as u32;
        let mut children = Vec::new();
        for (own, (name, node)) in (first..).zip(&tree.0) {
            let (kind, inode) = match node {
                Node::Dir(inner) => (DIR, self.dir(inner, own, number)?),
                Node::File {
                    executable,
                    size,
                    data,
                } => (FILE, self.file(*executable, *size, *data, own)?),
                Node::Symlink(target) => {
                    let body = [
                        record![1u32, target.len() as u32],
                        target.as_bytes().to_vec(),
                    ]
                    .concat();
                    (SYMLINK, self.inode(SYMLINK, 0o777, own, &body)?)
                }
            };
            children.push(Child {
                name,
                kind,
                number: own,
                inode,
            });
        }

        let start = self.listings.position();
        let (len, index) = self.listing(&children)?;
        // The kernel counts three bytes for `.` and `..`, which are not stored.
        let size = len + 3;
        let links = 2 + children.iter().filter(|child| child.kind == DIR).count() as u32;
        match u16::try_from(size) {
            Ok(size) if index.is_empty() => self.inode(
                DIR,
                0o755,
                number,
                &record![start.block, links, size, start.offset, parent],
            ),
            _ => {
                let head = record![
                    links,
                    size,
                    start.block,
                    parent,
                    index.len() as u16,
                    start.offset,
                    NO_XATTR
                ];
                self.inode(LARGE_DIR, 0o755, number, &[head, index.concat()].concat())
            }
        }
    }

    /// Writes a folder's listing. Returns its length, and an index entry for each further block that it reaches,
    /// with which a lookup skips ahead.
    fn listing(&mut self, children: &[Child]) -> io::Result<(u32, Vec<Vec<u8>>)> {
        let mut len = 0u32;
        let mut index = Vec::new();
        let mut indexed = self.listings.position().block;
        for run in children
            .chunk_by(|a, b| a.inode.block == b.inode.block)
            .flat_map(|run| run.chunks(RUN_LIMIT))
        {
            let first = &run[0];
            let block = self.listings.position().block;
            if block != indexed && index.len() < usize::from(u16::MAX) {
                index.push(
                    [
                        record![len, block, first.name.len() as u32 - 1],
                        first.name.as_bytes().to_vec(),
                    ]
                    .concat(),
                );
                indexed = block;
            }
            let mut bytes = record![run.len() as u32 - 1, first.inode.block, first.number];
            for child in run {
                let step = (child.number - first.number) as u16;
                bytes.extend(record![
                    child.inode.offset,
                    step,
                    child.kind,
                    child.name.len() as u16 - 1
                ]);
                bytes.extend(child.name.as_bytes());
            }
            self.listings.write(&bytes)?;
            len += bytes.len() as u32;
        }
        Ok((len, index))
    }
}
