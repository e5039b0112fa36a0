//! Takes prepared packages from other images into the cache, for `build --reuse`.

use std::collections::HashMap;

use crate::base::{IoContext, Result, Sha256};
use crate::context::Context;
use crate::context::store::{Key, Unedited};
use crate::formats::image::Image;
use crate::formats::pieces::{Piece, ReusableImage};

/// What an image says of one of its packs, so that other builds can find it.
pub struct PieceLabel {
    pub package: Option<String>,
    pub key: Sha256,
    /// For a package that is built from source, a digest of what its build sees of this machine.
    pub machine: Option<Sha256>,
}

/// The pieces that a build may take.
pub struct Reuse<'a> {
    context: &'a Context,
    by_key: HashMap<Sha256, Vec<(&'a ReusableImage, &'a Piece)>>,
}

impl<'a> Reuse<'a> {
    pub fn new(context: &'a Context, images: &'a [ReusableImage]) -> Self {
        let mut by_key = HashMap::<_, Vec<_>>::new();
        for image in images {
            for piece in &image.table.pieces {
                by_key.entry(piece.key).or_default().push((image, piece));
            }
        }
        Self { context, by_key }
    }

    pub fn has_pieces(&self) -> bool {
        !self.by_key.is_empty()
    }

    /// The pack under `key`, from the first image that has it whole and `is_usable`.
    pub fn take(
        &self,
        key: &Key,
        is_usable: impl Fn(&Unedited) -> bool,
    ) -> Result<Option<Unedited>> {
        self.take_first(self.offers(&key.digest()), key, is_usable)
    }

    /// The same for a package that is built from source. The record beside the image must show
    /// that its build saw the same machine.
    pub fn take_built(
        &self,
        label: &PieceLabel,
        key: &Key,
        is_usable: impl Fn(&Unedited) -> bool,
    ) -> Result<Option<Unedited>> {
        let saw_the_same = |(image, piece): &(&ReusableImage, &Piece)| {
            // A file that cannot be read vouches for no build.
            let recorded = Image::open(&image.path).and_then(|image| image.source_builds());
            let wanted = label.machine.map(|machine| piece.built_on(&machine));
            wanted.is_some_and(|wanted| recorded.is_ok_and(|all| all.contains(&wanted)))
        };
        let (same, others): (Vec<_>, Vec<_>) = self.offers(&label.key).partition(saw_the_same);
        if let ([], [(image, _), ..], Some(name)) = (&same[..], &others[..], &label.package) {
            self.context.report.warn(&format!(
                "`{name}` is built again: no build record or receipt beside `{}` shows the same \
                 `[env]`, compilers and site libraries",
                image.path.display()
            ));
        }
        self.take_first(same.into_iter(), key, is_usable)
    }

    fn offers(&self, key: &Sha256) -> impl Iterator<Item = (&'a ReusableImage, &'a Piece)> {
        self.by_key.get(key).into_iter().flatten().copied()
    }

    fn take_first(
        &self,
        offers: impl Iterator<Item = (&'a ReusableImage, &'a Piece)>,
        key: &Key,
        is_usable: impl Fn(&Unedited) -> bool,
    ) -> Result<Option<Unedited>> {
        // Each version in a folder may have the same piece.
        let mut unusable = Vec::new();
        for (image, piece) in offers {
            if unusable.contains(&piece.content) {
                continue;
            }
            let bytes = image.bytes_of(piece).on("read", &image.path)?;
            let pack = self.context.store.import_piece(key, bytes, piece.content)?;
            match pack.map(|pack| Unedited::new(key, pack)) {
                Some(pack) if is_usable(&pack) => return Ok(Some(pack)),
                Some(_) => unusable.push(piece.content),
                None => self.context.report.warn(&image.damage_in(piece)),
            }
        }
        Ok(None)
    }
}
