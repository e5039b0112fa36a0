//! Unpacks the Python that compiles bytecode, and that uv asks about its platform.
//!
//! Every module of a first build waits for it, so it is only as much as Python needs to start.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::conda::CondaArchive;
use super::pack_key::pack_key;
use super::relocate::{Installer, Relocation};
use super::tools::Tools;
use crate::base::wildcard::matches_any_wildcard;
use crate::base::{IoContext, Result, Sha256};
use crate::context::store::{DirectorySink, Key, LocalBucket, Unedited};
use crate::model::files::{Content, Entry, FileSink, ImagePath};
use crate::model::lock::{Package, find_conda};

/// Most of the files of Python and its dependencies, of which it needs none here.
const LEFT_OUT: [&str; 11] = [
    "include/*",
    "man/*",
    "share/*",
    "*.a",
    "*/__pycache__/*",
    "lib/libicu*",
    "lib/python*/idlelib/*",
    "lib/python*/test/*",
    "lib/tcl*",
    "lib/tk*",
    "ssl/*",
];

fn is_needed(path: &ImagePath) -> bool {
    !matches_any_wildcard(&LEFT_OUT, path.as_str())
}

impl Tools<'_> {
    /// The prefix, which later runs reuse.
    pub(super) fn interpreter_prefix(&self) -> Result<PathBuf> {
        // Any releases of its dependencies will do, and a bisection goes through many.
        let python = find_conda(&self.python_packages, "python");
        let key = Key::Interpreter {
            python: python.and_then(Package::archive),
        };
        let local = &self.context.local;
        local.get_or_fill(LocalBucket::Tools, &key.digest(), |root| {
            self.unpack_interpreter(root)
        })
    }

    fn unpack_interpreter(&self, root: &Path) -> Result<()> {
        let mut sink = NeededFiles(DirectorySink::new(root));
        let mut to_fetch = Vec::new();
        for package in &self.python_packages {
            match self.pack_in_place_of_download(package) {
                Some(pack) => copy_pack(&pack, &mut sink)?,
                None => to_fetch.push(package),
            }
        }

        let relocation = Relocation {
            platform: self.host,
            prefix: &root.to_string_lossy(),
            disposable: true,
        };
        let archives = to_fetch.iter().filter_map(|package| package.archive());
        for (path, archive) in self.fetch(&to_fetch)?.iter().zip(archives) {
            let mut installer = Installer::new(relocation, &mut sink);
            CondaArchive::new(path, &archive.file).install(&mut installer)?;
        }
        sink.0.finish()
    }

    /// `build --reuse` leaves packs in the cache, and no archives.
    fn pack_in_place_of_download(&self, package: &Package) -> Option<Unedited> {
        let archive = package.archive().filter(|_| self.lacks(package))?;
        let key = pack_key(self.manifest, &self.python_packages, archive.sha256);
        let pack = self.context.store.unedited(&key)?;
        pack.has_files(is_needed).then_some(pack)
    }
}

fn copy_pack(pack: &Unedited, sink: &mut NeededFiles) -> Result<()> {
    for (path, entry) in pack.files() {
        if let Entry::Symlink(target) = entry {
            sink.symlink(path, target)?;
        }
    }
    pack.read_files(is_needed, |path, executable, bytes| {
        sink.file(path, executable, bytes).map(drop)
    })
}

struct NeededFiles<'a>(DirectorySink<'a>);

impl FileSink for NeededFiles<'_> {
    fn file(
        &mut self,
        path: &ImagePath,
        executable: bool,
        bytes: &mut dyn Read,
    ) -> Result<Content> {
        if is_needed(path) {
            return self.0.file(path, executable, bytes);
        }
        let (sha256, size) = Sha256::of_reader(bytes).on("unpack", path.as_str())?;
        Ok(Content { sha256, size })
    }

    fn symlink(&mut self, path: &ImagePath, target: &str) -> Result<()> {
        if is_needed(path) {
            self.0.symlink(path, target)?;
        }
        Ok(())
    }

    fn dir(&mut self, _: &ImagePath) -> Result<()> {
        Ok(())
    }

    fn duplicate(&mut self, path: &ImagePath, original: &ImagePath) -> Result<()> {
        if is_needed(path) && is_needed(original) {
            self.0.duplicate(path, original)?;
        }
        Ok(())
    }
}
