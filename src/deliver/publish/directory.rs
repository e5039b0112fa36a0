//! Publishes to a folder: `DIR/NAME/VERSION/store.sqfs`, with its receipt beside it.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};

use super::{
    Listed, Publication, RECEIPT, SIGNATURE, VersionHeader, already_published, modulefile,
};
use crate::base::digest::Hashing;
use crate::base::fs::{self, add_mode, create_dir_all, set_mode};
use crate::base::temp::write_atomic;
use crate::base::temp::{AtomicFile, Scratch, sweep};
use crate::base::{Error, IoContext, Result, Sha256};

pub const IMAGE_NAME: &str = "store.sqfs";

pub fn image_path(to: &Path, name: &str, version: &str) -> PathBuf {
    to.join(name).join(version).join(IMAGE_NAME)
}

/// Whoever can reach the destination may read, whatever the publisher's umask.
fn create_readable(folder: &Path) -> Result<()> {
    let missing: Vec<_> = folder
        .ancestors()
        .take_while(|dir| !dir.as_os_str().is_empty() && !dir.exists())
        .collect();
    create_dir_all(folder)?;
    missing.into_iter().try_for_each(|dir| add_mode(dir, 0o755))
}

/// Returns whether these very bytes were there before.
pub fn publish(publication: &Publication, to: &Path) -> Result<bool> {
    let (name, version) = (
        publication.info.name.as_str(),
        publication.info.version.as_str(),
    );
    let path = image_path(to, name, version);
    sweep(&to.join(name));
    let is_new = !path.exists() && add_version(publication, &path)?;
    if !is_new && Sha256::of_file(&path)?.0 != publication.content.sha256 {
        return Err(already_published(publication.info));
    }
    // It comes last, so a publisher that was killed may have left it out.
    let module = to.join(modulefile::FOLDER).join(name).join(version);
    if !module.exists() && path.with_file_name("bin").exists() {
        create_readable(fs::parent(&module))?;
        let file = AtomicFile::holding(&module, modulefile::text(publication).as_bytes())?;
        set_mode(file.path(), 0o444)?;
        file.commit(&module)?;
    }
    Ok(!is_new)
}

/// The version's folder is filled under another name and then renamed. So it appears whole or not at all, and of two
/// publishers at once only one can win. Returns whether that is this one.
fn add_version(publication: &Publication, path: &Path) -> Result<bool> {
    let (folder, versions) = (fs::parent(path), fs::parent(fs::parent(path)));
    create_readable(versions)?;
    let scratch = Scratch::new_in(versions)?;
    let staged = scratch.join("version");
    create_readable(&staged)?;
    let copy = staged.join(IMAGE_NAME);
    let written = File::create_new(&copy).and_then(|file| copy_file(publication.image, &file));
    if written.on("copy the image to", versions)? != publication.content.sha256 {
        return Err(Error::refused(format!(
            "`{}` changed while it was being published",
            publication.image.display()
        ))
        .hint("test it again, then publish"));
    }
    publication
        .files
        .iter()
        .try_for_each(|(name, bytes)| write_atomic(&staged.join(name), bytes))?;
    publication
        .files
        .keys()
        .chain([&IMAGE_NAME])
        .try_for_each(|name| set_mode(&staged.join(name), 0o444))?;
    modulefile::write_commands(&staged, &copy)?;
    match std::fs::rename(&staged, folder) {
        Err(_) if path.exists() => Ok(false),
        renamed => renamed.on("create", folder).map(|()| true),
    }
}

/// Returns the digest of what was written.
pub fn copy_file(from: &Path, to: &File) -> io::Result<Sha256> {
    let mut out = Hashing::new(to);
    io::copy(
        &mut BufReader::with_capacity(1 << 20, File::open(from)?),
        &mut out,
    )?;
    out.flush()
        .and_then(|()| to.sync_all())
        .map(|()| out.digest())
}

/// `None` if there is no such version.
pub fn header(image: &Path) -> Result<Option<VersionHeader>> {
    let read = |name| fs::read_optional_bytes(&image.with_file_name(name));
    let (Ok(status), Some(receipt)) = (image.metadata(), read(RECEIPT)?) else {
        return Ok(None);
    };
    Ok(Some(VersionHeader {
        receipt,
        signature: read(SIGNATURE)?,
        size: status.len(),
        sha256: None,
    }))
}

/// The versions in a destination, or in one name's folder.
pub fn list(folder: &Path) -> Result<Vec<Listed>> {
    if !folder.is_dir() {
        return Err(
            Error::usage(format!("there is no folder `{}`", folder.display()))
                .hint("give what `publish --to` was given"),
        );
    }
    let folder = folder.canonicalize().on("find", folder)?;
    let is_visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let entries = walkdir::WalkDir::new(folder)
        .follow_links(true)
        .max_depth(2)
        .into_iter()
        .filter_entry(is_visible)
        .flatten();
    let listed = entries.filter_map(|entry| {
        let name = entry.path().parent()?.file_name()?.to_str()?;
        header(&entry.path().join(IMAGE_NAME))
            .ok()??
            .listed(name, entry.file_name().to_str()?)
    });
    Ok(listed.collect())
}
