//! `pull`: fetches a published image with its receipt and signature, and verifies them.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::reuse;
use super::run::warn_about_standing;
use super::verify::{Verified, signature_path};
use crate::base::fs::{lock_if_supported, parent, with_suffix};
use crate::base::temp::{AtomicFile, ScratchDir};
use crate::base::{Error, ErrorKind, IoContext, Result, Sha256};
use crate::context::Context;
use crate::deliver::publish::registry::Registry;
use crate::deliver::publish::transfer::{ImageSource, Transfer, Transferred};
use crate::deliver::publish::{Destination, VersionHeader, directory, signing};
use crate::formats::image::{self, Image};
use crate::formats::pieces::ReusableImage;
use crate::model::files::Content;
use crate::model::manifest::Name;
use crate::model::receipt::Receipt;

/// Where the image is pulled from.
enum Origin<'a> {
    Registry(Registry<'a>),
    File(PathBuf),
}

impl<'a> Origin<'a> {
    fn new(context: &'a Context, destination: &'a Destination, name: &str, version: &str) -> Self {
        match destination {
            Destination::Registry(url) => Self::Registry(Registry { context, url }),
            Destination::Directory(dir) => Self::File(directory::image_path(dir, name, version)),
        }
    }

    fn header(&self, name: &str, version: &str) -> Result<Option<VersionHeader>> {
        match self {
            Self::Registry(registry) => registry.header(name, version),
            Self::File(image) => directory::header(image),
        }
    }

    fn source(&self, name: &str, content: Content) -> Result<Box<dyn ImageSource + '_>> {
        Ok(match self {
            Self::Registry(registry) => Box::new(registry.image(name, content)?),
            Self::File(image) => Box::new(directory::PublishedFile(image)),
        })
    }
}

pub struct PullOptions<'a> {
    pub output: Option<&'a Path>,
    /// The public key that the receipt must be signed for.
    pub key: Option<&'a Path>,
    /// Images, or directories of them, to copy pieces from.
    pub reuse: &'a [PathBuf],
}

#[derive(Serialize)]
pub struct Pulled {
    #[serde(flatten)]
    pub verified: Verified,
    #[serde(flatten)]
    pub bytes: Transferred,
}

pub fn pull(
    context: &Context,
    (destination, name, version): &(Destination, Name, Name),
    options: &PullOptions,
) -> Result<Pulled> {
    let key = options.key.map(signing::public_key).transpose()?;
    let default_path = || format!("{name}-{version}.sqfs").into();
    let path = options.output.map_or_else(default_path, Path::to_owned);
    image::ensure_replaceable(&path)?;
    // A receipt that this release cannot read must not be replaced.
    image::read_receipt(&path)?;
    let mut local = reuse::named(context, options.reuse)?;
    let mut unasked = reuse::beside(&path, name.as_str());
    let real = |image: &ReusableImage| image.path.canonicalize().ok();
    unasked.retain(|image| !local.iter().any(|named| real(named) == real(image)));
    local.extend(unasked);

    // The receipt and its signature are small, so they are checked before the image is fetched.
    let origin = Origin::new(context, destination, name.as_str(), version.as_str());
    let Some(header) = origin.header(name.as_str(), version.as_str())? else {
        return Err(destination.lacks(name, version));
    };
    if let Origin::File(image) = &origin {
        warn_about_standing(context, image);
    }
    let what = format!("`{name}` {version} in `{destination}`");
    if let Some(key) = &key {
        signing::verify(key, &what, &header.receipt, header.signature.as_deref())?;
    }
    let receipt = header.parse_receipt()?;
    let mismatch = || {
        Error::refused(format!("{what} is not the image in its receipt"))
            .hint("do not use it; ask its publisher")
    };
    let sha256: Sha256 = receipt.image.parse().map_err(|_| mismatch())?;
    if header.sha256.is_some_and(|stated| stated != sha256) {
        return Err(mismatch());
    }

    // All three files are written before the first gets its name, so that a full disk leaves the
    // files of the last pull as they were.
    let receipt_path = Receipt::path_for(&path);
    let signature_path = signature_path(&path);
    let new_receipt = AtomicFile::holding(&receipt_path, &header.receipt)?;
    let new_signature = match &header.signature {
        Some(bytes) => Some(AtomicFile::holding(&signature_path, bytes)?),
        None => None,
    };
    let mut partial = with_suffix(&path, ".partial");
    let private_dir;
    let file = if let Some(file) = open_locked(&partial)? {
        file
    } else {
        // With no lock, two pulls would write into one file. Each gets its own, and cannot resume.
        std::fs::remove_file(&partial).ok();
        private_dir = ScratchDir::new_in(parent(&path))?;
        partial = private_dir.join("image");
        open_to_append(&partial)?
    };

    let content = Content {
        sha256,
        size: header.size,
    };
    let transfer = || {
        let transfer = Transfer {
            source: &*origin.source(name.as_str(), content)?,
            content,
            file: &file,
            path: &partial,
            report: &*context.report,
            counts: Transferred::default(),
        };
        let bytes = transfer.run(name.as_str(), &local)?;
        ensure_is_version(&partial, name, version).map(|()| bytes)
    };
    let bytes = transfer().inspect_err(|error: &Error| {
        // A download that the network or the disk cut off stays, for the next `pull` to resume.
        let can_resume = error.kind == ErrorKind::Outside
            && matches!(origin, Origin::Registry(_))
            && !file.metadata().is_ok_and(|metadata| metadata.len() == 0);
        if !can_resume {
            std::fs::remove_file(&partial).ok();
        }
    })?;

    file.sync_all().on("write", &path)?;
    std::fs::rename(&partial, &path).on("write", &path)?;
    new_receipt.commit(&receipt_path)?;
    if let Some(signature) = new_signature {
        signature.commit(&signature_path)?;
    } else {
        // An earlier pull to this path may have left the signature of another receipt.
        std::fs::remove_file(signature_path).ok();
    }
    let verified = Verified {
        image: receipt.image,
        path,
        receipt: true,
        signed: key.is_some(),
        waiver: receipt.waiver,
    };
    Ok(Pulled { verified, bytes })
}

/// A signature holds for one version, which must not be passed off as another.
fn ensure_is_version(image: &Path, name: &Name, version: &Name) -> Result<()> {
    let info = Image::open(image)?.info()?;
    // A registry has its repositories' names in lower case.
    if info.name.as_str().eq_ignore_ascii_case(name.as_str()) && info.version == *version {
        return Ok(());
    }
    let found = format!("`{}` {}", info.name, info.version);
    Err(Error::refused(format!("what is published there is {found}")).hint("ask its publisher"))
}

fn open_to_append(path: &Path) -> Result<File> {
    let opened = File::options().create(true).append(true).open(path);
    opened.on("create", path)
}

/// Opens the partial file, once any other `pull` to this name has finished with it. Returns `None`
/// if the file system has no locks.
fn open_locked(path: &Path) -> Result<Option<File>> {
    loop {
        let file = open_to_append(path)?;
        if !lock_if_supported(&file).on("lock", path)? {
            return Ok(None);
        }
        // The other `pull` renames the file when it is done, and then this one needs a new file.
        if let (Ok(named), Ok(locked)) = (path.metadata(), file.metadata())
            && named.ino() == locked.ino()
        {
            return Ok(Some(file));
        }
    }
}
