//! `pull`.

use std::fs::File;
use std::path::Path;

use super::verify::{Verified, signature_path};
use crate::base::fs::with_suffix;
use crate::base::temp::AtomicFile;
use crate::base::{Error, IoContext, Result, Sha256};
use crate::context::Context;
use crate::deliver::publish::registry::Registry;
use crate::deliver::publish::{Destination, directory, signing};
use crate::formats::image::{self, Image};
use crate::model::files::Content;
use crate::model::manifest::Name;
use crate::model::receipt::Receipt;

pub fn pull(
    context: &Context,
    (place, name, version): &(Destination, Name, Name),
    output: Option<&Path>,
    key: Option<&Path>,
) -> Result<Verified> {
    let key = key.map(signing::public_key).transpose()?;
    let path = output.map_or_else(|| format!("{name}-{version}.sqfs").into(), Path::to_owned);
    image::ensure_replaceable(&path)?;
    let registry = match place {
        Destination::Registry {
            host,
            path,
            plain_http,
        } => Ok(Registry {
            context,
            host,
            path,
            plain_http: *plain_http,
        }),
        Destination::Folder(folder) => Err(directory::image_path(
            folder,
            name.as_str(),
            version.as_str(),
        )),
    };
    let header = match &registry {
        Ok(registry) => registry.header(name.as_str(), version.as_str()),
        Err(source) => directory::header(source),
    }?
    .ok_or_else(|| {
        Error::usage(format!("`{name}` {version} is not published in `{place}`"))
            .hint("`envbuild list DEST` shows what is")
    })?;
    let what = format!("`{name}` {version} in `{place}`");
    key.iter().try_for_each(|key| {
        signing::verify(key, &what, &header.receipt, header.signature.as_deref())
    })?;
    let receipt = header.parse_receipt()?;
    let other_image = || {
        Error::refused(format!("{what} is not the image in its receipt"))
            .hint("do not use it; ask its publisher")
    };
    let sha256: Sha256 = receipt.image.parse().map_err(|_| other_image())?;
    if header.sha256.is_some_and(|own| own != sha256) {
        return Err(other_image());
    }

    // All three files are written before the first gets its name, so that a full disk leaves the last pull's files.
    let (receipt_path, signature_path) = (Receipt::path_for(&path), signature_path(&path));
    let new_receipt = AtomicFile::holding(&receipt_path, &header.receipt)?;
    let new_signature = header
        .signature
        .as_ref()
        .map(|bytes| AtomicFile::holding(&signature_path, bytes))
        .transpose()?;
    // It stays after a failure, so that the next `pull` goes on from there.
    let partial = with_suffix(&path, ".partial");
    let file = locked(&partial)?;
    let fetched = match &registry {
        Ok(registry) => registry.download(
            name.as_str(),
            Content {
                sha256,
                size: header.size,
            },
            &file,
            &partial,
        ),
        Err(source) => {
            match file
                .set_len(0)
                .and_then(|()| directory::copy_file(source, &file))
                .on("copy the image to", &path)
            {
                Ok(found) if found != sha256 => Err(other_image()),
                copied => copied.map(drop),
            }
        }
    };
    // A signature holds for one version, which must not be passed off as another.
    let is_asked_for = || match Image::open(&partial)?.info()? {
        info if info.name.as_str().eq_ignore_ascii_case(name.as_str())
            && info.version == *version =>
        {
            Ok(())
        }
        info => Err(Error::refused(format!(
            "what is published there is `{}` {}",
            info.name, info.version
        ))
        .hint("ask its publisher")),
    };
    if let Err(error) = fetched.and_then(|()| is_asked_for()) {
        if error.kind != crate::base::ErrorKind::Outside
            || registry.is_err()
            || file.metadata().is_ok_and(|status| status.len() == 0)
        {
            std::fs::remove_file(&partial).ok();
        }
        return Err(error);
    }
    file.sync_all()
        .and_then(|()| std::fs::rename(&partial, &path))
        .on("write", &path)?;
    new_receipt.commit(&receipt_path)?;
    match new_signature {
        Some(signature) => signature.commit(&signature_path)?,
        None => drop(std::fs::remove_file(signature_path)),
    }
    Ok(Verified {
        image: receipt.image,
        path,
        receipt: true,
        signed: key.is_some(),
        waiver: receipt.waiver,
    })
}

/// Waits for any other `pull` to this name, which renames the file when it is done.
fn locked(path: &Path) -> Result<File> {
    use std::os::unix::fs::MetadataExt;
    loop {
        let file = File::options()
            .create(true)
            .append(true)
            .open(path)
            .on("create", path)?;
        file.lock().ok();
        if path
            .metadata()
            .is_ok_and(|named| file.metadata().is_ok_and(|own| own.ino() == named.ino()))
        {
            return Ok(file);
        }
    }
}
