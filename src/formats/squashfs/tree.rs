//! Turns the flat table of an image's files into the tree of directories that squashfs stores.

use std::collections::BTreeMap;
use std::io;

use super::segment::Extent;
use crate::model::files::{Entry, FileTable};

/// Where a file's bytes are among the image's segments.
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub segment: usize,
    pub extent: Extent,
}

#[derive(Default)]
pub struct Directory<'a> {
    /// Sorted by the bytes of their names, which lookups in squashfs rely on.
    pub entries: BTreeMap<&'a str, Inode<'a>>,
}

pub enum Inode<'a> {
    Dir(Directory<'a>),
    Symlink(&'a str),
    File {
        executable: bool,
        size: u64,
        data: Placed,
    },
}

impl<'a> Directory<'a> {
    /// Builds the root directory, adding the directories that the table only implies.
    pub fn root(files: &'a FileTable<Placed>) -> io::Result<Self> {
        let mut root = Self::default();
        for (path, entry) in files {
            let (parent, name) = path.split();
            let mut dir = &mut root;
            for component in parent.split_terminator('/') {
                let child = dir.entries.entry(component);
                match child.or_insert_with(|| Inode::Dir(Self::default())) {
                    Inode::Dir(inner) => dir = inner,
                    _ => return Err(io::Error::other(format!("`{path}` lies below a file"))),
                }
            }
            dir.entries.entry(name).or_insert(Inode::new(entry));
        }
        Ok(root)
    }

    /// The number of entries at any depth below this directory.
    pub fn descendant_count(&self) -> u32 {
        let count = |inode: &Inode| match inode {
            Inode::Dir(dir) => 1 + dir.descendant_count(),
            _ => 1,
        };
        self.entries.values().map(count).sum()
    }
}

impl<'a> Inode<'a> {
    fn new(entry: &'a Entry<Placed>) -> Self {
        match entry {
            Entry::Dir => Self::Dir(Directory::default()),
            Entry::Symlink(target) => Self::Symlink(target),
            Entry::File {
                executable,
                content,
                data,
            } => Self::File {
                executable: *executable,
                size: content.size,
                data: *data,
            },
        }
    }
}
