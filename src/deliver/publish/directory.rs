//! Publishes to a directory: `DIR/NAME/VERSION/store.sqfs`, with its receipt beside it.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::standing;
use super::transfer::{ImageSource, Receiver};
use super::version::already_published;
use super::{Publication, PublishedVersion, RECEIPT, SIGNATURE, VersionHeader, modulefile};
use crate::base::digest::Hashing;
use crate::base::fs::{self, add_mode, create_dir_all, set_mode};
use crate::base::temp::{AtomicFile, ScratchDir, create_dir_with_mode, sweep, write_atomic};
use crate::base::{Error, IoContext, Result, Sha256};
use crate::formats::image::COPY_BUFFER;
use crate::model::image::IMAGE_NAME;
use crate::model::report::{Bar, ProgressWriter, Reporter, Unit};

const READ_ONLY: u32 = 0o444;
/// The permissions of a directory that everyone can read.
const READABLE: u32 = 0o755;
/// The setgid bit and the group's write permission, which mark a directory that a group shares.
const SHARED: u32 = 0o2020;

pub fn image_path(destination: &Path, name: &str, version: &str) -> PathBuf {
    destination.join(name).join(version).join(IMAGE_NAME)
}

/// The image of the published version that `argument` names: as `DEST/NAME/VERSION`, as
/// `DEST/NAME:VERSION`, or as `DEST/NAME` if that has a default.
pub fn image_named(argument: &Path) -> Option<PathBuf> {
    let with_colon = || {
        let (name, version) = argument.file_name()?.to_str()?.split_once(':')?;
        Some(argument.with_file_name(name).join(version))
    };
    let by_default = || Some(argument.join(standing::default_version(argument).ok()??.as_str()));
    let image_in = |dir: Option<PathBuf>| Some(dir?.join(IMAGE_NAME)).filter(|it| it.is_file());
    image_in(Some(argument.to_owned()))
        .or_else(|| image_in(with_colon()))
        .or_else(|| image_in(by_default()))
}

/// Publishes a version, and returns whether the same image was already there.
pub fn publish(
    publication: &Publication,
    destination: &Path,
    report: &dyn Reporter,
) -> Result<bool> {
    let name = publication.info.name.as_str();
    let version = publication.info.version.as_str();
    let image = image_path(destination, name, version);

    // A publisher that was killed may have left its staging directory behind.
    sweep(&destination.join(name));

    let is_new = !image.exists() && add_version(publication, &image, report)?;
    if !is_new {
        let (existing, _) = Sha256::of_file(&image)?;
        if existing != publication.content.sha256 {
            return Err(already_published(publication.info));
        }
    }

    // The modulefile is written last, so an existing version lacks it if its publisher was killed.
    let module = destination.join(modulefile::DIR).join(name).join(version);
    if !module.exists() && image.with_file_name("bin").exists() {
        create_readable_dir(fs::parent(&module))?;
        write_for_all(&module, &modulefile::render(publication))?;
    }
    Ok(!is_new)
}

/// Creates the version's directory. Returns false if another publisher has created it first.
///
/// The directory is filled under another name and then renamed. It therefore appears completely or
/// not at all, and only one of two simultaneous publishers can win.
fn add_version(publication: &Publication, image: &Path, report: &dyn Reporter) -> Result<bool> {
    let envbuild = modulefile::envbuild_for(publication.info)?;
    let version_dir = fs::parent(image);
    let name_dir = fs::parent(version_dir);
    create_readable_dir(name_dir)?;
    let scratch = ScratchDir::new_in(name_dir)?;
    let staged = scratch.join("version");
    create_dir_all(&staged)?;

    let staged_image = staged.join(IMAGE_NAME);
    let bar = report.bar("copying", Unit::Bytes, publication.content.size);
    let copied = File::create_new(&staged_image)
        .and_then(|file| copy_file(publication.image, &file, &*bar))
        .on("copy the image to", name_dir)?;
    drop(bar);
    if copied != publication.content.sha256 {
        let source = publication.image.display();
        let message = format!("`{source}` changed while it was being published");
        return Err(Error::refused(message).hint("test it again, then publish"));
    }

    for (name, bytes) in &publication.files {
        let path = staged.join(name);
        write_atomic(&path, bytes)?;
        set_mode(&path, READ_ONLY)?;
    }
    set_mode(&staged_image, READ_ONLY)?;
    modulefile::write_commands(&staged, &envbuild, publication.info)?;
    close_to_others(&staged)?;

    (publication.confirm)()?;
    match std::fs::rename(&staged, version_dir) {
        Ok(()) => Ok(true),
        Err(_) if image.exists() => Ok(false),
        Err(error) => Err(error).on("create", version_dir),
    }
}

/// Creates a directory and its missing parents. Whatever the umask, everyone can read them, and in
/// a directory that a group shares, the group's other members can publish in them too.
pub(super) fn create_readable_dir(dir: &Path) -> Result<()> {
    if dir.exists() {
        return Ok(());
    }
    let parent = fs::parent(dir);
    create_readable_dir(parent)?;
    let parent_mode = mode_of(parent)?;
    if parent_mode & SHARED == SHARED {
        return create_dir_with_mode(dir, parent_mode | READABLE);
    }
    create_dir_all(dir)?;
    add_mode(dir, READABLE)
}

/// Replaces a file with one that everyone can read, whatever the umask.
pub(super) fn write_for_all(path: &Path, text: &str) -> Result<()> {
    let file = AtomicFile::holding(path, text.as_bytes())?;
    set_mode(file.path(), READ_ONLY)?;
    file.commit(path)
}

/// Lets everyone read a version's directories, and only their owner change them.
fn close_to_others(version_dir: &Path) -> Result<()> {
    for entry in walkdir::WalkDir::new(version_dir) {
        let entry = entry.on("read", version_dir)?;
        if entry.file_type().is_dir() {
            set_mode(entry.path(), (mode_of(entry.path())? | READABLE) & !0o022)?;
        }
    }
    Ok(())
}

fn mode_of(path: &Path) -> Result<u32> {
    Ok(path.metadata().on("read", path)?.mode() & 0o7777)
}

/// Copies a file and syncs the copy to disk. Returns the digest of what was written.
fn copy_file(from: &Path, to: &File, bar: &dyn Bar) -> io::Result<Sha256> {
    let mut reader = BufReader::with_capacity(COPY_BUFFER, File::open(from)?);
    let mut writer = Hashing::new(ProgressWriter { inner: to, bar });
    io::copy(&mut reader, &mut writer)?;
    writer.flush()?;
    to.sync_all()?;
    Ok(writer.digest())
}

/// The image of a version in a directory, to be pulled.
pub struct PublishedFile<'a>(pub &'a Path);

impl ImageSource for PublishedFile<'_> {
    fn read(&self, mut range: Range<u64>, receiver: &mut Receiver) -> Result<()> {
        let file = File::open(self.0).on("read", self.0)?;
        let mut buffer = vec![0; COPY_BUFFER];
        while !range.is_empty() {
            let part = &mut buffer[..(range.end - range.start).min(COPY_BUFFER as u64) as usize];
            let len = file.read_at(part, range.start).on("read", self.0)?;
            if len == 0 {
                break;
            }
            receiver(&part[..len], len as u64)?;
            range.start += len as u64;
        }
        Ok(())
    }

    fn mismatch(&self) -> Error {
        let message = format!("`{}` is not the image in its receipt", self.0.display());
        Error::refused(message).hint("do not use it; ask its publisher")
    }
}

/// The header of the version whose image is at this path, or `None` if there is no such version.
pub fn header(image: &Path) -> Result<Option<VersionHeader>> {
    let read = |name| fs::read_optional_bytes(&image.with_file_name(name));
    let Some(receipt) = read(RECEIPT)? else {
        return Ok(None);
    };
    let Ok(metadata) = image.metadata() else {
        return Ok(None);
    };
    Ok(Some(VersionHeader {
        receipt,
        signature: read(SIGNATURE)?,
        size: metadata.len(),
        sha256: None,
    }))
}

/// The versions in `dir`, which is either a destination or one name's directory in it.
pub fn list(dir: &Path) -> Result<Vec<PublishedVersion>> {
    if !dir.is_dir() {
        let message = format!("there is no directory `{}`", dir.display());
        return Err(Error::usage(message).hint("give what `publish --to` was given"));
    }
    // An image's name is that of a directory, which a path such as `.` would hide.
    let dir = dir.canonicalize().on("find", dir)?;

    // Versions that are still being staged are in hidden directories.
    let is_visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let walk = walkdir::WalkDir::new(dir).follow_links(true).max_depth(2);
    let entries = walk.into_iter().filter_entry(is_visible).flatten();
    Ok(entries.filter_map(|entry| read_version(&entry)).collect())
}

/// Returns `None` unless the entry is the directory of a version.
fn read_version(entry: &walkdir::DirEntry) -> Option<PublishedVersion> {
    let name = entry.path().parent()?.file_name()?.to_str()?;
    let version = entry.file_name().to_str()?;
    let image = entry.path().join(IMAGE_NAME);
    let size = image.metadata().ok()?.len();
    let mut listed = match header(&image) {
        Ok(header) => header?.to_listed(name, version),
        Err(error) => PublishedVersion::unreadable(name, version, size, &error),
    };
    match standing::of_version(entry.path()) {
        Ok(standing) => listed.standing = standing,
        Err(error) => listed.error = Some(error.message),
    }
    Some(listed)
}
