//! Unpacks a source archive. Neither library writes a member outside the folder.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use super::filename::SDIST_ENDINGS;
use crate::base::error::{disk_full, with_causes};
use crate::base::fs::create_dir_all;
use crate::base::limits::EntryCounter;
use crate::base::text::quoted;
use crate::base::{Error, IoContext, Result};
use crate::model::files::ImagePath;

/// Unpacks into the new folder `into`, and returns the root of the source. `name` gives the format.
pub fn unpack(archive: &Path, name: &str, into: &Path) -> Result<PathBuf> {
    create_dir_all(into)?;
    let file = BufReader::new(File::open(archive).on("read", archive)?);
    let mut unpacking = Unpacking {
        name,
        into,
        tally: EntryCounter::new(format!("`{name}`")),
    };
    match SDIST_ENDINGS
        .into_iter()
        .find(|ending| name.ends_with(ending))
    {
        Some(".zip") => unpacking.zip(file),
        Some(".tar") => unpacking.tar(file),
        Some(_) => unpacking.tar(flate2::bufread::MultiGzDecoder::new(file)),
        None => Err(
            Error::usage(format!("`{name}` is neither a wheel nor an sdist")).hint(format!(
                "its name must end in `.whl`, {}",
                quoted(SDIST_ENDINGS, "or")
            )),
        ),
    }?;
    let top: Vec<_> = into.read_dir().on("read", into)?.flatten().collect();
    Ok(match top.as_slice() {
        [only] if only.file_type().is_ok_and(|kind| kind.is_dir()) => only.path(),
        _ => into.to_owned(),
    })
}

struct Unpacking<'a> {
    name: &'a str,
    into: &'a Path,
    tally: EntryCounter,
}

impl Unpacking<'_> {
    fn failed(&self, cause: impl std::error::Error) -> Error {
        let cause = with_causes(&cause);
        disk_full(&cause, self.into).unwrap_or_else(|| {
            Error::refused(format!("cannot unpack `{}`: {cause}", self.name))
                .hint("the archive is faulty; use another release of it")
        })
    }

    /// The libraries would pass over a name that leads outside, or quietly make it relative.
    fn admit(&mut self, member: &str, size: u64) -> Result<()> {
        if !matches!(member, "." | "./") {
            ImagePath::new(member)
                .map_err(|error| error.context(format!("cannot unpack `{}`", self.name)))?;
        }
        self.tally.add(1, size)
    }

    fn zip(&mut self, file: BufReader<File>) -> Result<()> {
        let mut zip = zip::ZipArchive::new(file).map_err(|cause| self.failed(cause))?;
        for number in 0..zip.len() {
            let member = zip
                .by_index_raw(number)
                .map_err(|cause| self.failed(cause))?;
            self.admit(
                &member.name().map_err(|cause| self.failed(cause))?,
                member.size(),
            )?;
        }
        zip.extract(self.into).map_err(|cause| self.failed(cause))
    }

    fn tar(&mut self, stream: impl Read) -> Result<()> {
        for entry in tar::Archive::new(stream)
            .entries()
            .map_err(|cause| self.failed(cause))?
        {
            let mut entry = entry.map_err(|cause| self.failed(cause))?;
            let kind = entry.header().entry_type();
            if kind.is_pax_global_extensions() {
                continue;
            }
            self.admit(&String::from_utf8_lossy(&entry.path_bytes()), entry.size())?;
            entry
                .unpack_in(self.into)
                .map_err(|cause| self.failed(cause))?;
            // A read-only folder could not be filled.
            let place = self
                .into
                .join(entry.path().map_err(|cause| self.failed(cause))?);
            if kind.is_dir() && !place.is_symlink() {
                crate::base::fs::add_mode(&place, 0o700)?;
            }
        }
        Ok(())
    }
}
