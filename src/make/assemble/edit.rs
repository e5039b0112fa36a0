//! Applies `exclude` and `replace`. A pack that they touch gets an edited copy, so nothing excluded lingers in the
//! image's blocks.

use std::collections::BTreeSet;

use super::assembler::Assembler;
use super::bytecode::{Compiling, cache_path};
use crate::base::limits::read_whole;
use crate::base::spelling::nearest;
use crate::base::{Error, IoContext, Result};
use crate::context::store::Pack;
use crate::make::packages::relocate::replace;
use crate::model::files::{Entry, ImagePath, Sink};
use crate::model::manifest::{Located, Replacement};
use crate::model::{Code, Finding, Severity};

/// A glob that matches a folder takes all in it.
fn matches(glob: &globset::GlobMatcher, path: &ImagePath) -> bool {
    path.ancestors()
        .chain([path.as_str()])
        .any(|path| glob.is_match(path))
}

impl Assembler<'_> {
    /// `own_edits` come after the manifest's.
    pub fn edit(
        &self,
        packs: Vec<Pack>,
        own_edits: &[Replacement],
    ) -> Result<(Vec<Pack>, Vec<Finding>)> {
        let image = &self.environment.manifest.image;
        let paths = || packs.iter().flat_map(|pack| pack.files.keys());
        let unused = image.exclude.iter().filter(|glob| !paths().any(|path| matches(&glob.value, path))).map(|glob| {
            let pattern = glob.value.glob().glob();
            Finding::new(
                Code::ExcludeUnused,
                Severity::Warning,
                [pattern],
                format!("`{pattern}` matches nothing to exclude"),
            )
            .hint("a glob starts at the image's root; `*` stays within a name, and `**` crosses folders")
            .at([&glob.span])
        });
        let findings = unused.collect();

        for Located {
            value: Replacement { file, .. },
            span,
        } in &image.replace
        {
            let is_file = |pack: &Pack| matches!(pack.files.get(file), Some(Entry::File { .. }));
            if !packs.iter().any(is_file) || self.is_excluded(file) {
                let namesakes =
                    paths().filter(|path| path.split().1 == file.split().1 && *path != file);
                let hint = match nearest(file.as_str(), namesakes.map(ImagePath::as_str)) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => {
                        "give the path of a regular file from the image's root, or from `{site-packages}`".to_owned()
                    }
                };
                return Err(Error::refused(format!(
                    "the image has no file `{file}` to replace text in"
                ))
                .at(span)
                .hint(hint));
            }
        }
        Ok((
            packs
                .into_iter()
                .map(|pack| self.edited(pack, own_edits))
                .collect::<Result<_>>()?,
            findings,
        ))
    }

    fn is_excluded(&self, path: &ImagePath) -> bool {
        self.environment
            .manifest
            .image
            .exclude
            .iter()
            .any(|glob| matches(&glob.value, path))
    }

    fn edited(&self, pack: Pack, own_edits: &[Replacement]) -> Result<Pack> {
        let (image, platform) = (&self.environment.manifest.image, self.target);
        let edits: Vec<_> = image
            .replace
            .iter()
            .filter(|edit| pack.files.contains_key(&edit.value.file))
            .collect();
        let own_edits: Vec<_> = own_edits
            .iter()
            .filter(|edit| pack.files.contains_key(&edit.file))
            .collect();
        let all_edits = || {
            edits
                .iter()
                .map(|edit| &edit.value)
                .chain(own_edits.iter().copied())
        };
        let mut dropped: BTreeSet<_> = pack
            .files
            .keys()
            .filter(|path| self.is_excluded(path))
            .cloned()
            .collect();
        if dropped.is_empty() && all_edits().next().is_none() {
            return Ok(pack);
        }
        let store = &self.tools.context.store;
        let recompiles = |source: &ImagePath| {
            cache_path(&platform, source).is_some_and(|cache| !self.is_excluded(&cache))
        };
        let described: Vec<_> = all_edits()
            .map(|edit| (edit, recompiles(&edit.file)))
            .collect();
        let key = self.key((pack.key, &dropped, described));
        if let Some(edited) = store.pack(&key) {
            return Ok(edited);
        }

        // Bytecode goes with its source.
        let changed = dropped.iter().chain(all_edits().map(|edit| &edit.file));
        dropped.extend(
            changed
                .filter_map(|source| cache_path(&platform, source))
                .collect::<Vec<_>>(),
        );
        let mut sink = Compiling::new(store.new_pack(&key, image.compression)?, platform);
        for (path, entry) in pack
            .files
            .iter()
            .filter(|(path, _)| !dropped.contains(*path))
        {
            match entry {
                Entry::Dir => sink.dir(path)?,
                Entry::Symlink(target) => sink.symlink(path, target)?,
                Entry::File { .. } => {}
            }
        }
        pack.read_files(
            |path| !dropped.contains(path),
            |path, executable, bytes| {
                if !all_edits().any(|edit| edit.file == *path) {
                    return sink.inner.file(path, executable, bytes).map(drop);
                }
                let mut text = read_whole(bytes).on("read", path.as_str())?;
                for edit in edits.iter().filter(|edit| edit.value.file == *path) {
                    text = apply(edit, &text)?;
                }
                for edit in own_edits.iter().filter(|edit| edit.file == *path) {
                    text = replace(&text, &edit.old, &edit.new);
                }
                let sink: &mut dyn Sink = if recompiles(path) {
                    &mut sink
                } else {
                    &mut sink.inner
                };
                sink.file(path, executable, &mut text.as_slice()).map(drop)
            },
        )?;
        sink.finish(&|| self.tools.python())?.finish(pack.remarks)
    }
}

fn apply(edit: &Located<Replacement>, text: &[u8]) -> Result<Vec<u8>> {
    let Replacement { file, old, new } = &edit.value;
    let refuse =
        |message: String, hint: &str| Err(Error::refused(message).at(&edit.span).hint(hint));
    if memchr::memmem::find(text, old.as_bytes()).is_none() {
        return refuse(
            format!("`{file}` does not hold `{old}`"),
            "the package may have changed; mend `old`, or remove this entry",
        );
    }
    if text.contains(&0) && old.len() != new.len() {
        return refuse(
            format!("`{file}` is binary, so a replacement of another length would break it"),
            "make `new` as long as `old`",
        );
    }
    Ok(replace(text, old, new))
}
