//! Opens, verifies and reads a finished image.
//!
//! An image ends with a *seal*, in the padding that squashfs ignores: a fixed marker, followed by
//! the SHA-256 of everything before the marker. The seal reveals damage without any other file, and
//! identifies the image without hashing it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::base::digest::Hashing;
use crate::base::fs::read_optional_bytes;
use crate::base::span::SourceFile;
use crate::base::{Error, IoContext, Result, Sha256};
use crate::formats::squashfs::Reader;
use crate::model::Lock;
use crate::model::image::{BuildRecord, INFO, ImageInfo, LOCK};
use crate::model::receipt::Receipt;

pub const SEAL_MARK: &[u8; 16] = b"envbuild sha256\0";
pub const SEAL_SIZE: u64 = SEAL_MARK.len() as u64 + 32;

pub const COPY_BUFFER: usize = 1 << 20;

/// An image that envbuild wrote.
#[derive(Clone)]
pub struct Image {
    pub path: PathBuf,
    /// The digest in its seal.
    pub seal: Sha256,
    pub size: u64,
}

/// The result of hashing a whole image.
pub struct Measurement {
    /// The digest of the whole file, as `sha256sum` prints it.
    pub sha256: Sha256,
    /// Whether the bytes match the seal.
    pub intact: bool,
}

/// Whether the file can be read, and starts with squashfs's magic number.
pub fn is_squashfs(path: &Path) -> bool {
    let mut magic = [0; 4];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut magic));
    read.is_ok() && magic == *b"hsqs"
}

pub fn has_image_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    extension == "sqfs" || extension == "squashfs"
}

/// Checks that writing an image at `path` will not replace a directory, a device or a user's file.
pub fn ensure_replaceable(path: &Path) -> Result<()> {
    let names_dir = path.as_os_str().as_encoded_bytes().ends_with(b"/");
    let is_replaceable = || match path.metadata() {
        Ok(metadata) => metadata.is_file() && (metadata.len() == 0 || is_squashfs(path)),
        // Either nothing is there, or writing will report the problem.
        Err(_) => true,
    };

    if names_dir || !is_replaceable() {
        let message = format!(
            "`{}` is not an image, so it will not be replaced",
            path.display()
        );
        return Err(Error::usage(message).hint("give `-o` the name of a new file"));
    }
    Ok(())
}

/// The receipt beside the image at this path. One that cannot be read is an error.
pub fn read_receipt(image: &Path) -> Result<Option<Receipt>> {
    let path = Receipt::path_for(image);
    let json = read_optional_bytes(&path)?;
    json.map(|json| Receipt::parse(&path, &json)).transpose()
}

/// The build record beside the image at this path. One that cannot be read is an error.
pub fn read_build_record(image: &Path) -> Result<Option<BuildRecord>> {
    let path = BuildRecord::path_for(image);
    let json = read_optional_bytes(&path)?;
    json.map(|json| BuildRecord::parse(&path, &json))
        .transpose()
}

/// The digest in the seal of a file of `size` bytes, or `None` if the file has no seal.
fn read_seal(file: &File, size: u64) -> io::Result<Option<Sha256>> {
    let Some(start) = size.checked_sub(SEAL_SIZE) else {
        return Ok(None);
    };
    let mut mark = [0; SEAL_MARK.len()];
    let mut digest = [0; 32];
    file.read_exact_at(&mut mark, start)?;
    file.read_exact_at(&mut digest, start + SEAL_MARK.len() as u64)?;
    Ok((mark == *SEAL_MARK).then_some(Sha256(digest)))
}

fn missing_seal(path: &Path) -> Error {
    let shown = path.display();
    if is_squashfs(path) {
        let message =
            format!("`{shown}` has no seal: it was cut short, or envbuild did not write it");
        Error::refused(message).hint("build or copy the image again")
    } else {
        Error::usage(format!("`{shown}` is not an image"))
            .hint("give a file that `envbuild build` wrote")
    }
}

impl Image {
    pub fn absolute_path(&self) -> Result<PathBuf> {
        self.path.canonicalize().on("find", &self.path)
    }

    /// Reads the seal, without checking it. [`Self::verify`] does that.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).on("read", path)?;
        let size = file.metadata().on("read", path)?.len();
        let Some(seal) = read_seal(&file, size).on("read", path)? else {
            return Err(missing_seal(path));
        };
        Ok(Self {
            path: path.to_owned(),
            seal,
            size,
        })
    }

    /// Hashes the file once, which gives both its digest and whether it matches the seal.
    pub fn measure(&self) -> Result<Measurement> {
        let path = &self.path;
        let file = File::open(path).on("read", path)?;
        let mut file = BufReader::with_capacity(COPY_BUFFER, file);
        let mut hash = Hashing::new(io::sink());

        let mut before_seal = file.by_ref().take(self.size - SEAL_SIZE);
        io::copy(&mut before_seal, &mut hash).on("read", path)?;
        let intact = hash.digest() == self.seal;

        io::copy(&mut file, &mut hash).on("read", path)?;
        Ok(Measurement {
            sha256: hash.digest(),
            intact,
        })
    }

    /// Checks the image against its seal, and returns the digest of the whole file.
    pub fn verify(&self) -> Result<Sha256> {
        let measurement = self.measure()?;
        if !measurement.intact {
            return Err(self.damaged());
        }
        Ok(measurement.sha256)
    }

    /// The error for an image that does not match its seal.
    pub fn damaged(&self) -> Error {
        Error::refused(format!(
            "`{}` is damaged: its bytes do not match its seal",
            self.path.display()
        ))
        .hint("build or copy the image again")
    }

    /// The receipt beside the image. It may belong to an earlier build, so check its digest.
    pub fn receipt(&self) -> Result<Option<Receipt>> {
        read_receipt(&self.path)
    }

    /// The receipt, if publishing wrote it.
    pub fn published_receipt(&self) -> Result<Option<Receipt>> {
        let receipt = self.receipt()?;
        Ok(receipt.filter(|receipt| receipt.published.is_some()))
    }

    /// What `build` left beside the image, if that is about the bytes with this digest.
    pub fn build_record(&self, sha256: &Sha256) -> Result<Option<BuildRecord>> {
        let record = read_build_record(&self.path)?;
        Ok(record.filter(|record| record.image == sha256.tagged()))
    }

    /// The digests of the site's libraries as the build saw them, from the build record or else
    /// from a published receipt.
    pub fn site_files(&self, sha256: &Sha256) -> Result<BTreeMap<String, Sha256>> {
        if let Some(record) = self.build_record(sha256)? {
            return Ok(record.site_files);
        }
        let receipt = self.receipt()?;
        let receipt = receipt.filter(|receipt| receipt.image == sha256.tagged());
        Ok(receipt
            .map(|receipt| receipt.site_files)
            .unwrap_or_default())
    }

    /// The [`Piece::built_on`](super::pieces::Piece::built_on) digests in the build record and the
    /// receipt. Each names its piece, so those of another image do no harm.
    pub fn source_builds(&self) -> Result<BTreeSet<Sha256>> {
        let recorded = read_build_record(&self.path)?.map(|record| record.source_builds);
        let published = self.receipt()?.map(|receipt| receipt.source_builds);
        Ok(recorded.into_iter().chain(published).flatten().collect())
    }

    pub fn info_and_lock(&self) -> Result<(ImageInfo, Lock)> {
        let reader = Reader::open(&self.path)?;
        let info = ImageInfo::parse(&reader.read(INFO)?)?;
        let lock_file = SourceFile::new(LOCK, &String::from_utf8_lossy(&reader.read(LOCK)?));
        Ok((info, Lock::parse(&lock_file)?))
    }

    pub fn info(&self) -> Result<ImageInfo> {
        ImageInfo::parse(&Reader::open(&self.path)?.read(INFO)?)
    }
}
