//! The files under audit, from a folder, a squashfs, or the packs of an image that is being built.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::marker::PhantomData;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rayon::prelude::*;

use super::knowledge;
use crate::base::limits::read_whole;
use crate::base::{IoContext, Result};
use crate::context::store::Key;
use crate::context::store::{Pack, Store};
use crate::formats::elf::{ReadSeek, Scan};
use crate::formats::squashfs::{Extent, Placed, Reader};
use crate::model::files::{Entry, FileNode, FileTable};

/// Where the bytes are.
trait Storage: Sync {
    fn open(&self, path: &str) -> io::Result<Box<dyn ReadSeek + '_>>;
}

struct Opener<F, S>(F, PhantomData<fn() -> S>);

fn opener<'a, S: ReadSeek + 'a>(
    open: impl Fn(&str) -> io::Result<S> + Sync + 'a,
) -> Box<dyn Storage + 'a> {
    Box::new(Opener(open, PhantomData))
}

impl<S: ReadSeek, F: Fn(&str) -> io::Result<S> + Sync> Storage for Opener<F, S> {
    fn open(&self, path: &str) -> io::Result<Box<dyn ReadSeek + '_>> {
        Ok(Box::new(self.0(path)?))
    }
}

pub struct Tree<'a> {
    /// By path from the root. A folder that holds something may have no entry.
    pub names: BTreeMap<String, FileNode<()>>,
    /// Of each file that may be a program, a script or a library.
    pub scans: BTreeMap<String, Scan>,
    storage: Box<dyn Storage + 'a>,
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn folder(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

pub fn is_named_as_library(path: &str) -> bool {
    let name = file_name(path);
    name.ends_with(".so")
        || name
            .split_once(".so.")
            .is_some_and(|(_, end)| end.starts_with(|c: char| c.is_numeric()))
}

fn is_worth_a_scan(path: &str, executable: bool) -> bool {
    is_named_as_library(path) || (executable && (folder(path) == "bin" || !path.ends_with(".py")))
}

/// A bad block in the middle of a library shows only when it is read, or as a bus error when it is mapped.
fn scan(source: io::Result<Box<dyn ReadSeek + '_>>, to_the_end: bool) -> Scan {
    let read = |mut source: Box<dyn ReadSeek + '_>| {
        let scan = knowledge::scan(&mut *source);
        if to_the_end && matches!(scan, Scan::Loadable(..)) {
            source.rewind()?;
            let mut buffer = vec![0; 1 << 17];
            while source.read(&mut buffer)? > 0 {}
        }
        Ok(scan)
    };
    source
        .and_then(read)
        .unwrap_or_else(|cause| Scan::Damaged(format!("it cannot be read: {cause}")))
}

impl<'a> Tree<'a> {
    pub fn empty() -> Self {
        Self::scanned(
            BTreeMap::new(),
            false,
            opener::<File>(|_| Err(io::ErrorKind::NotFound.into())),
        )
    }

    fn scanned(
        names: BTreeMap<String, FileNode<()>>,
        to_the_end: bool,
        storage: Box<dyn Storage + 'a>,
    ) -> Self {
        let is_wanted = |(path, name): &(&String, &FileNode<()>)| match name {
            FileNode::File { executable, .. } => is_worth_a_scan(path, *executable),
            _ => false,
        };
        let wanted: Vec<_> = names
            .iter()
            .filter(is_wanted)
            .map(|(path, _)| path)
            .collect();
        let scans = wanted
            .par_iter()
            .with_max_len(1)
            .map(|path| ((*path).clone(), scan(storage.open(path), to_the_end)))
            .collect();
        Self {
            names,
            scans,
            storage,
        }
    }

    /// With `to_the_end`, each library is read whole. What cannot be listed is left out, since it cannot be used either.
    pub fn of_folder(root: &'a Path, to_the_end: bool) -> Result<Self> {
        root.read_dir().on("read", root)?;
        let mut names = BTreeMap::new();
        for entry in walkdir::WalkDir::new(root)
            .min_depth(1)
            .into_iter()
            .flatten()
        {
            let path = entry
                .path()
                .strip_prefix(root)
                .unwrap_or(entry.path())
                .to_string_lossy()
                .into_owned();
            let name = match entry.file_type() {
                kind if kind.is_dir() => FileNode::Dir,
                kind if kind.is_symlink() => FileNode::Link(
                    entry
                        .path()
                        .read_link()
                        .on("read", entry.path())?
                        .to_string_lossy()
                        .into_owned(),
                ),
                kind if kind.is_file() => {
                    let is_executable = || {
                        entry
                            .metadata()
                            .is_ok_and(|status| status.permissions().mode() & 0o111 != 0)
                    };
                    FileNode::File {
                        executable: is_worth_a_scan(&path, true) && is_executable(),
                        data: (),
                    }
                }
                _ => continue,
            };
            names.insert(path, name);
        }
        Ok(Self::scanned(
            names,
            to_the_end,
            opener(|path| File::open(root.join(path)).map(BufReader::new)),
        ))
    }

    pub fn of_squashfs(reader: &'a Reader) -> Self {
        let (mut names, mut numbers) = (BTreeMap::new(), BTreeMap::new());
        for (path, name) in reader.names().filter(|(path, _)| !path.is_empty()) {
            let name = match name {
                FileNode::File { executable, data } => {
                    numbers.insert(path.clone(), data);
                    FileNode::File {
                        executable,
                        data: (),
                    }
                }
                FileNode::Link(target) => FileNode::Link(target),
                FileNode::Dir => FileNode::Dir,
            };
            names.insert(path, name);
        }
        let open = move |path: &str| match numbers.get(path).and_then(|number| reader.file(*number))
        {
            Some(file) => Ok(file),
            None => Err(io::ErrorKind::NotFound.into()),
        };
        Self::scanned(names, true, opener(open))
    }

    /// Each pack's scans are remembered, so a rebuild reads only what has changed.
    pub fn of_packs(
        store: &Store,
        files: &'a FileTable<Placed>,
        packs: &'a [Pack],
    ) -> Result<Self> {
        let scans_of = |pack: &Pack| {
            let key = Key::Scans {
                pack: pack.key,
                knowledge: knowledge::TEXT,
            };
            let scans = store.memoize(&key, || scan_pack(pack))?;
            Ok(scans.into_iter().collect::<BTreeMap<_, _>>())
        };
        let by_pack = packs.par_iter().map(scans_of).collect::<Result<Vec<_>>>()?;
        let (mut names, mut scans) = (BTreeMap::new(), BTreeMap::new());
        for (path, entry) in files {
            let name = match entry {
                Entry::Dir => FileNode::Dir,
                Entry::Symlink(target) => FileNode::Link(target.clone()),
                Entry::File {
                    executable, data, ..
                } => {
                    let scan = by_pack[data.segment]
                        .get(&data.extent)
                        .filter(|_| is_worth_a_scan(path.as_str(), *executable));
                    scans.extend(scan.map(|scan| (path.to_string(), scan.clone())));
                    FileNode::File {
                        executable: *executable,
                        data: (),
                    }
                }
            };
            names.insert(path.to_string(), name);
        }
        let open = move |path: &str| {
            let Some(Entry::File { content, data, .. }) = files.get(path) else {
                return Err(io::ErrorKind::NotFound.into());
            };
            let reader = packs[data.segment]
                .reader()
                .map_err(|error| io::Error::other(error.message))?;
            read_whole(reader.open(data.extent, content.size)).map(io::Cursor::new)
        };
        Ok(Self {
            names,
            scans,
            storage: opener(open),
        })
    }

    pub fn read(&self, path: &str) -> Option<Vec<u8>> {
        self.is_file(path)
            .then(|| self.storage.open(path).and_then(read_whole).ok())?
    }

    pub fn text(&self, path: &str) -> Option<String> {
        Some(encoding_rs::UTF_8.decode(&self.read(path)?).0.into_owned())
    }

    pub fn scan(&self, path: &str) -> Scan {
        self.scans
            .get(path)
            .cloned()
            .unwrap_or_else(|| scan(self.storage.open(path), false))
    }

    pub fn is_file(&self, path: &str) -> bool {
        matches!(self.names.get(path), Some(FileNode::File { .. }))
    }

    /// The paths that start with this text.
    pub fn starting_with<'s>(&'s self, start: &str) -> impl Iterator<Item = &'s str> + use<'s, 'a> {
        let start = start.to_owned();
        self.names
            .range(start.clone()..)
            .map(|(path, _)| path.as_str())
            .take_while(move |path| path.starts_with(&start))
    }

    pub fn get(&self, path: &str) -> Option<FileNode<()>> {
        let holds_something = || {
            self.starting_with(&format!("{path}/"))
                .next()
                .map(|_| FileNode::Dir)
        };
        self.names.get(path).cloned().or_else(holds_something)
    }
}

fn scan_pack(pack: &Pack) -> Result<Vec<(Extent, Scan)>> {
    let wanted = pack.files.iter().filter_map(|(path, entry)| match entry {
        Entry::File {
            executable,
            content,
            data,
        } if is_worth_a_scan(path.as_str(), *executable) => Some((*data, content.size)),
        _ => None,
    });
    let reader = pack.reader()?;
    let scan = |(extent, size)| (extent, knowledge::scan(&mut reader.open(extent, size)));
    Ok(wanted
        .collect::<BTreeMap<_, _>>()
        .into_iter()
        .map(scan)
        .collect())
}
