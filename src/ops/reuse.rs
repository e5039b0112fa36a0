//! Finds the images that `build --reuse` and `pull --reuse` take pieces from.

use std::path::{Path, PathBuf};

use crate::base::fs::parent;
use crate::base::secrets::redact;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::deliver::publish::directory;
use crate::formats::image::{has_image_extension, is_squashfs};
use crate::formats::pieces::ReusableImage;

/// A published folder has its images at `NAME/VERSION/store.sqfs`.
const FOLDER_DEPTH: usize = 3;

/// The images that the user has named. One whose pieces cannot be used gets a warning, since the
/// command can do without it.
pub fn named(context: &Context, arguments: &[PathBuf]) -> Result<Vec<ReusableImage>> {
    let mut found = Vec::new();
    for argument in arguments {
        let mut problem = format!("`{}` holds no image", argument.display());
        let before = found.len();
        for path in images_at(argument)? {
            match ReusableImage::open(&path) {
                Ok(Some(image)) => found.push(image),
                Ok(None) => problem = format!("`{}` has no table of pieces", path.display()),
                Err(error) => problem = error.message,
            }
        }
        if found.len() == before {
            let warning = format!("{problem}; nothing is reused from there");
            context.report.warn(&warning);
        }
    }
    Ok(found)
}

/// The images called `name` in the directory of `output`, which may be one of them.
pub fn beside(output: &Path, name: &str) -> Vec<ReusableImage> {
    let mut paths = images_below(parent(output), 1);
    if output.is_file() && !has_image_extension(output) {
        paths.push(output.to_owned());
    }
    paths
        .iter()
        .filter_map(|path| ReusableImage::open(path).ok()?)
        // A registry has its repositories' names in lower case.
        .filter(|image| image.table.name.eq_ignore_ascii_case(name))
        .collect()
}

fn images_at(argument: &Path) -> Result<Vec<PathBuf>> {
    if argument.is_dir() {
        return Ok(images_below(argument, FOLDER_DEPTH));
    }
    if argument.is_file() && (has_image_extension(argument) || is_squashfs(argument)) {
        return Ok(vec![argument.to_owned()]);
    }
    if let Some(image) = directory::image_named(argument) {
        return Ok(vec![image]);
    }
    let text = argument.to_string_lossy();
    let message = format!("`{}` is neither an image nor a directory", redact(&text));
    let hint = if text.contains("://") {
        "fetch it with `envbuild pull`, and give `--reuse` the file"
    } else {
        "give `--reuse` an image, or a directory that `publish --to` has filled"
    };
    Err(Error::usage(message).hint(hint))
}

fn images_below(dir: &Path, depth: usize) -> Vec<PathBuf> {
    // What is hidden is still being written.
    let is_searched = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().as_encoded_bytes();
        entry.depth() == 0 || !name.starts_with(b".")
    };
    let walk = walkdir::WalkDir::new(dir)
        .follow_links(true)
        .max_depth(depth);
    let entries = walk.sort_by_file_name().into_iter();
    entries
        .filter_entry(is_searched)
        .flatten()
        .filter(|entry| entry.file_type().is_file() && has_image_extension(entry.path()))
        .map(walkdir::DirEntry::into_path)
        .collect()
}
