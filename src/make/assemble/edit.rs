//! Applies the manifest's `exclude` and `replace`, and envbuild's own edits.
//!
//! A pack that they touch is copied without the excluded files. Only dropping those from the file
//! table would leave their bytes in the image's blocks.

use std::collections::BTreeSet;

use globset::GlobMatcher;

use super::assembler::Assembler;
use super::bytecode::{CompilingSink, cache_path, is_cached_bytecode};
use crate::base::limits::read_whole;
use crate::base::spelling::nearest;
use crate::base::{Error, IoContext, Result, Sha256};
use crate::context::store::{Key, Pack, PackWriter, Unedited};
use crate::make::packages::relocate::{contains, replace};
use crate::model::files::{Entry, FileSink, ImagePath};
use crate::model::lock::Package;
use crate::model::manifest::{Located, Replacement};
use crate::model::{Code, Finding, Severity};

/// An edited copy keeps the original of each edited file up to this size, so that a build which
/// reuses the image can edit it in another way.
const KEPT_ORIGINAL_BYTES: usize = 1 << 20;

/// The replacements that apply to one pack's files.
struct PackEdits<'a> {
    from_manifest: Vec<&'a Located<Replacement>>,
    own: Vec<&'a Replacement>,
}

impl PackEdits<'_> {
    fn iter(&self) -> impl Iterator<Item = &Replacement> {
        let from_manifest = self.from_manifest.iter().map(|edit| &edit.value);
        from_manifest.chain(self.own.iter().copied())
    }

    fn apply(&self, path: &ImagePath, mut text: Vec<u8>) -> Result<Vec<u8>> {
        for edit in &self.from_manifest {
            if edit.value.file == *path {
                check_replacement(&edit.value, &text).map_err(|error| error.at(&edit.span))?;
                text = replace(&text, &edit.value.old, &edit.value.new);
            }
        }
        // These are not checked, since the manifest may already have replaced the same text.
        for edit in &self.own {
            if edit.file == *path {
                text = replace(&text, &edit.old, &edit.new);
            }
        }
        Ok(text)
    }
}

impl Assembler<'_> {
    /// The edited packs, in the same order. `own_edits` are applied after the manifest's.
    pub fn edit(
        &self,
        packages: &[&Package],
        packs: Vec<Unedited>,
        own_edits: &[Replacement],
    ) -> Result<(Vec<Pack>, Vec<Finding>)> {
        let findings = self.unused_excludes(&packs);
        for edit in &self.manifest().image.replace {
            self.check_file_exists(&packs, &edit.value.file)
                .map_err(|error| error.at(&edit.span))?;
        }

        let edited = packs
            .into_iter()
            .zip(packages)
            .map(|(pack, package)| self.edit_pack(package, pack, own_edits))
            .collect::<Result<_>>()?;
        Ok((edited, findings))
    }

    fn unused_excludes(&self, packs: &[Unedited]) -> Vec<Finding> {
        let mut findings = Vec::new();
        for glob in &self.manifest().image.exclude {
            if all_paths(packs).any(|path| matches(&glob.value, path)) {
                continue;
            }
            let pattern = glob.value.glob().glob();
            let message = format!("`{pattern}` matches nothing to exclude");
            let hint = "a glob starts at the image's root; `*` stays within a name, \
                        and `**` crosses directories";
            let finding = Finding::new(Code::ExcludeUnused, Severity::Warning, [pattern], message);
            findings.push(finding.hint(hint).at([&glob.span]));
        }
        findings
    }

    fn check_file_exists(&self, packs: &[Unedited], file: &ImagePath) -> Result<()> {
        let has_file = |pack: &Unedited| matches!(pack.files().get(file), Some(Entry::File { .. }));
        if packs.iter().any(has_file) && !self.is_excluded(file) {
            return Ok(());
        }

        let (_, name) = file.split();
        let same_name = all_paths(packs).filter(|path| path.split().1 == name && *path != file);
        let hint = match nearest(file.as_str(), same_name.map(ImagePath::as_str)) {
            Some(near) => format!("did you mean `{near}`?"),
            None => "give the path of a regular file from the image's root, \
                     or from `{site-packages}`"
                .to_owned(),
        };
        let message = format!("the image has no file `{file}` to replace text in");
        Err(Error::refused(message).hint(hint))
    }

    /// Whether a pack has each file that the search for edits may read. An edited copy from another
    /// image may lack some.
    pub fn can_start_from(&self, pack: &Unedited) -> bool {
        let replace = &self.manifest().image.replace;
        pack.has_files(|path| {
            let is_replaced = replace.iter().any(|edit| edit.value.file == *path);
            !is_cached_bytecode(path) && !is_replaced && !self.is_excluded(path)
        })
    }

    pub fn is_excluded(&self, path: &ImagePath) -> bool {
        let globs = &self.manifest().image.exclude;
        globs.iter().any(|glob| matches(&glob.value, path))
    }

    /// Whether an edited file gets new bytecode: it is a module whose bytecode is not excluded.
    fn needs_recompiling(&self, source: &ImagePath) -> bool {
        cache_path(&self.target, source).is_some_and(|bytecode| !self.is_excluded(&bytecode))
    }

    /// The pack itself if nothing changes it, or else its edited copy, which is cached too.
    fn edit_pack(
        &self,
        package: &Package,
        pack: Unedited,
        own_edits: &[Replacement],
    ) -> Result<Pack> {
        let image = &self.manifest().image;
        let applies = |edit: &Replacement| pack.files().contains_key(&edit.file);
        let edits = PackEdits {
            from_manifest: image
                .replace
                .iter()
                .filter(|edit| applies(&edit.value))
                .collect(),
            own: own_edits.iter().filter(|edit| applies(edit)).collect(),
        };
        let paths = pack.files().keys();
        let excluded: BTreeSet<_> = paths.filter(|path| self.is_excluded(path)).collect();
        let from_original = || self.edit_pack(package, self.prepare_whole(package)?, own_edits);
        if excluded.is_empty() && edits.iter().next().is_none() {
            return match pack.edits() {
                None => Ok(pack.into_pack()),
                Some(_) => from_original(),
            };
        }

        let store = &self.tools.context.store;
        let edits_in_key: Vec<_> = edits
            .iter()
            .map(|edit| (edit, self.needs_recompiling(&edit.file)))
            .collect();
        let digest = Sha256::of_json(&(&excluded, edits_in_key));
        if pack.edits() == Some(digest) {
            return Ok(pack.into_pack());
        }
        let key = Key::EditedPack {
            original: pack.key,
            edits: digest,
        };
        if let Some(cached) = store.pack(&key) {
            return Ok(cached);
        }

        // The old bytecode of an excluded or edited module goes too.
        let edited = edits.iter().map(|edit| &edit.file);
        let changed = excluded.iter().copied().chain(edited);
        let stale: BTreeSet<_> = changed
            .filter_map(|path| cache_path(&self.target, path))
            .collect();
        let is_kept = |path: &ImagePath| !excluded.contains(path) && !stale.contains(path);
        if !pack.has_files(is_kept) {
            return from_original();
        }

        let mut sink = CompilingSink::new(store.new_pack(&key, image.compression)?, self.target);
        self.copy_edited(&pack, is_kept, &edits, &mut sink)?;
        let writer = sink.finish(&|| self.tools.python())?;
        writer.finish_copy(pack.notes().clone(), digest, pack.files().clone())
    }

    /// Files that need no new bytecode go straight to `sink.inner`. That also keeps their existing
    /// bytecode, which `sink` itself would drop.
    fn copy_edited(
        &self,
        pack: &Unedited,
        is_kept: impl Fn(&ImagePath) -> bool,
        edits: &PackEdits,
        sink: &mut CompilingSink<PackWriter>,
    ) -> Result<()> {
        for (path, entry) in pack.files().iter().filter(|(path, _)| is_kept(path)) {
            match entry {
                Entry::Dir => sink.dir(path)?,
                Entry::Symlink(target) => sink.symlink(path, target)?,
                Entry::File { .. } => {}
            }
        }

        pack.read_files(is_kept, |path, executable, bytes| {
            if !edits.iter().any(|edit| edit.file == *path) {
                sink.inner.file(path, executable, bytes)?;
                return Ok(());
            }
            let original = read_whole(bytes).on("read", path.as_str())?;
            if original.len() <= KEPT_ORIGINAL_BYTES {
                sink.inner.keep_replaced(&original)?;
            }
            let text = edits.apply(path, original)?;
            if self.needs_recompiling(path) {
                sink.file(path, executable, &mut text.as_slice())?;
            } else {
                sink.inner.file(path, executable, &mut text.as_slice())?;
            }
            Ok(())
        })
    }
}

fn all_paths(packs: &[Unedited]) -> impl Iterator<Item = &ImagePath> {
    packs.iter().flat_map(|pack| pack.files().keys())
}

/// A glob that matches a directory also matches all that is in it.
fn matches(glob: &GlobMatcher, path: &ImagePath) -> bool {
    path.ancestors()
        .chain([path.as_str()])
        .any(|path| glob.is_match(path))
}

fn check_replacement(edit: &Replacement, text: &[u8]) -> Result<()> {
    let Replacement { file, old, new } = edit;
    if !contains(text, old) {
        return Err(Error::refused(format!("`{file}` does not hold `{old}`"))
            .hint("the package may have changed; fix `old`, or remove this entry"));
    }

    let is_binary = text.contains(&0);
    if is_binary && old.len() != new.len() {
        let message =
            format!("`{file}` is binary, so a replacement of another length would break it");
        return Err(Error::refused(message).hint("make `new` as long as `old`"));
    }
    Ok(())
}
