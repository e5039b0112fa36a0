//! A prepared package as it is before any edit.
//!
//! An image holds only the edited copy of a package that is edited. For a build that reuses the
//! image, that copy stands in for the original, as far as it has the original's files.

use std::collections::HashMap;
use std::io::Read;

use super::cache::Store;
use super::keys::Key;
use super::pack::{Pack, in_stored_order};
use crate::base::{Error, Result, Sha256};
use crate::formats::squashfs::Extent;
use crate::model::files::{Entry, FileTable, ImagePath};
use crate::model::package::UnpackNotes;

pub struct Unedited {
    /// The key of the original pack.
    pub key: Sha256,
    /// That pack, or an edited copy of it.
    pack: Pack,
}

impl Store {
    /// The pack under `key`, or else the edited copy of it that was last taken from an image.
    pub fn unedited(&self, key: &Key) -> Option<Unedited> {
        let original = key.digest();
        let pack = self.pack(key).or_else(|| {
            let edits = self.memo(&Key::LastEdits { original })?;
            self.pack(&Key::EditedPack { original, edits })
        })?;
        Some(Unedited::new(key, pack))
    }
}

impl Unedited {
    pub fn new(key: &Key, pack: Pack) -> Self {
        Self {
            key: key.digest(),
            pack,
        }
    }

    pub fn files(&self) -> &FileTable<Extent> {
        let index = &self.pack.index;
        index.origin.as_ref().map_or(&index.files, |it| &it.files)
    }

    pub fn notes(&self) -> &UnpackNotes {
        &self.pack.index.notes
    }

    /// A digest of the edits that the pack at hand has. The original has none.
    pub fn edits(&self) -> Option<Sha256> {
        self.pack.index.origin.as_ref().map(|origin| origin.edits)
    }

    /// The pack at hand, with any [`Self::edits`].
    pub fn into_pack(self) -> Pack {
        self.pack
    }

    /// Whether the bytes of all files that `is_wanted` accepts are at hand.
    pub fn has_files(&self, is_wanted: impl Fn(&ImagePath) -> bool) -> bool {
        if self.edits().is_none() {
            return true;
        }
        let stored: HashMap<_, _> = self.pack.index.contents().collect();
        self.files().iter().all(|(path, entry)| match entry {
            Entry::File { content, .. } => stored.contains_key(content) || !is_wanted(path),
            Entry::Dir | Entry::Symlink(_) => true,
        })
    }

    /// Like [`Pack::read_files`] on the original, and in the same order.
    pub fn read_files(
        &self,
        is_wanted: impl Fn(&ImagePath) -> bool,
        mut visit: impl FnMut(&ImagePath, bool, &mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let stored: HashMap<_, _> = self.pack.index.contents().collect();
        let reader = self.pack.reader()?;
        for (_, path, executable, content) in in_stored_order(self.files(), is_wanted) {
            let extent = stored.get(&content).ok_or_else(|| {
                Error::refused(format!("the reused image has only an edited `{path}`"))
                    .hint("run `envbuild cache prune`, and build without `--reuse`")
            })?;
            visit(path, executable, &mut reader.open(*extent, content.size))?;
        }
        Ok(())
    }
}
