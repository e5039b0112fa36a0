//! Opens, verifies and reads a finished image.
//!
//! The seal is the file's last bytes, in the padding that squashfs ignores: a mark, and the SHA-256 of all before
//! it. With it an image shows damage by itself, and has an identity that takes one read to learn.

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
use crate::model::image::{INFO, ImageInfo, LOCK};
use crate::model::receipt::Receipt;

pub const SEAL_MARK: &[u8; 16] = b"envbuild sha256\0";
pub const SEAL_SIZE: u64 = SEAL_MARK.len() as u64 + 32;

pub const COPY_BUFFER: usize = 1 << 20;

/// An image that envbuild wrote.
pub struct Image {
    pub path: PathBuf,
    /// The digest in its seal.
    pub seal: Sha256,
    pub size: u64,
}

/// What hashing a whole image showed.
pub struct Measurement {
    /// Of the whole file, as `sha256sum` prints it.
    pub sha256: Sha256,
    pub intact: bool,
}

pub fn is_squashfs(path: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(path)
        .and_then(|mut file| file.read_exact(&mut magic))
        .is_ok()
        && magic == *b"hsqs"
}

/// An image takes the place of what is at its path, which must not be a folder, a device, or the user's own file.
pub fn ensure_replaceable(path: &Path) -> Result<()> {
    let is_image =
        |status: std::fs::Metadata| status.is_file() && (status.len() == 0 || is_squashfs(path));
    if path.as_os_str().as_encoded_bytes().ends_with(b"/")
        || !path.metadata().map_or(true, is_image)
    {
        return Err(Error::usage(format!(
            "`{}` is not an image, so it will not be replaced",
            path.display()
        ))
        .hint("give `-o` the name of a new file"));
    }
    Ok(())
}

impl Image {
    pub fn absolute_path(&self) -> Result<PathBuf> {
        self.path.canonicalize().on("find", &self.path)
    }

    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).on("read", path)?;
        let size = file.metadata().on("read", path)?.len();
        let (mut mark, mut seal) = ([0; SEAL_MARK.len()], [0; 32]);
        if let Some(start) = size.checked_sub(SEAL_SIZE) {
            file.read_exact_at(&mut mark, start).on("read", path)?;
            file.read_exact_at(&mut seal, start + SEAL_MARK.len() as u64)
                .on("read", path)?;
        }
        if mark == *SEAL_MARK {
            return Ok(Self {
                path: path.to_owned(),
                seal: Sha256(seal),
                size,
            });
        }
        let shown = path.display();
        Err(match is_squashfs(path) {
            true => Error::refused(format!(
                "`{shown}` has no seal: it was cut short, or envbuild did not write it"
            ))
            .hint("build or copy the image again"),
            false => Error::usage(format!("`{shown}` is not an image"))
                .hint("give a file that `envbuild build` wrote"),
        })
    }

    pub fn measure(&self) -> Result<Measurement> {
        let measure = || {
            let mut file = BufReader::with_capacity(COPY_BUFFER, File::open(&self.path)?);
            let mut hash = Hashing::new(io::sink());
            io::copy(&mut (&mut file).take(self.size - SEAL_SIZE), &mut hash)?;
            let intact = hash.digest() == self.seal;
            io::copy(&mut file, &mut hash)?;
            io::Result::Ok(Measurement {
                sha256: hash.digest(),
                intact,
            })
        };
        measure().on("read", &self.path)
    }

    /// The digest of the whole file, which must match its seal.
    pub fn verify(&self) -> Result<Sha256> {
        match self.measure()? {
            Measurement {
                sha256,
                intact: true,
            } => Ok(sha256),
            _ => Err(self.damaged()),
        }
    }

    pub fn damaged(&self) -> Error {
        Error::refused(format!(
            "`{}` is damaged: its bytes do not match its seal",
            self.path.display()
        ))
        .hint("build or copy the image again")
    }

    /// The receipt beside it, which may be for other bytes.
    pub fn receipt(&self) -> Result<Option<Receipt>> {
        let path = Receipt::path_for(&self.path);
        read_optional_bytes(&path)?
            .map(|json| Receipt::parse(&path, &json))
            .transpose()
    }

    /// The receipt, if publishing wrote it.
    pub fn published_receipt(&self) -> Option<Receipt> {
        self.receipt()
            .ok()?
            .filter(|receipt| receipt.published.is_some())
    }

    pub fn info_and_lock(&self) -> Result<(ImageInfo, Lock)> {
        let reader = Reader::open(&self.path)?;
        let info = ImageInfo::parse(&reader.read(INFO)?)?;
        Ok((
            info,
            Lock::parse(&SourceFile::new(
                LOCK,
                &String::from_utf8_lossy(&reader.read(LOCK)?),
            ))?,
        ))
    }

    pub fn info(&self) -> Result<ImageInfo> {
        ImageInfo::parse(&Reader::open(&self.path)?.read(INFO)?)
    }
}
