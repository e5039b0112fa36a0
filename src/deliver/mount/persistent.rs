//! Mounts that stay until `umount`. Each has a record in the user's local folder.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Method, first_that_works, fuse, kernel, unpack};
use crate::base::temp::write_atomic;
use crate::base::{Error, IoContext, Result, Sha256, fs};
use crate::context::Context;
use crate::context::store::LocalBucket;
use crate::formats::image::Image;
use crate::model::image::INFO;

#[derive(Serialize, Deserialize)]
pub struct PersistentMount {
    pub image: PathBuf,
    pub seal: Sha256,
    pub root: PathBuf,
    pub method: Method,
}

impl PersistentMount {
    fn record(&self, context: &Context) -> Result<PathBuf> {
        Ok(context
            .local
            .dir(LocalBucket::PersistentMounts)?
            .join(Sha256::of(self.root.as_os_str().as_encoded_bytes()).short() + ".json"))
    }

    pub fn is_there(&self) -> bool {
        (self.method == Method::Extract || fuse::is_mounted(&self.root))
            && self.root.join(INFO).exists()
    }

    pub fn remove(&self, context: &Context) -> Result<()> {
        match self.method {
            // Only what is still the unpacked image is deleted.
            Method::Extract if self.is_there() => {
                fs::add_mode(&self.root, 0o700)?;
                for entry in self
                    .root
                    .read_dir()
                    .on("read", &self.root)?
                    .flatten()
                    .map(|entry| entry.path())
                {
                    if entry.is_dir() && !entry.is_symlink() {
                        fs::remove_tree(&entry)
                    } else {
                        std::fs::remove_file(&entry).on("remove", &entry)
                    }?;
                }
            }
            Method::Extract => {}
            _ if self.is_there() => {
                fuse::unmount(&self.root, false)
                    .map_err(|error| error.hint("end the processes that use it, and try again"))?;
            }
            _ => drop(fuse::unmount(&self.root, true)),
        }
        if self
            .root
            .starts_with(context.local.dir(LocalBucket::PersistentMounts)?)
        {
            std::fs::remove_dir(&self.root).ok();
        }
        let record = self.record(context)?;
        std::fs::remove_file(&record).on("remove", &record)
    }
}

pub fn all(context: &Context) -> Result<Vec<PersistentMount>> {
    let folder = context.local.dir(LocalBucket::PersistentMounts)?;
    let read =
        |entry: std::fs::DirEntry| serde_json::from_slice(&std::fs::read(entry.path()).ok()?).ok();
    Ok(folder
        .read_dir()
        .on("read", &folder)?
        .flatten()
        .filter_map(read)
        .collect())
}

/// Without a `place`, it goes into the local folder.
pub fn keep(
    context: &Context,
    image: &Image,
    method: Method,
    place: Option<&Path>,
) -> Result<PersistentMount> {
    let folder = context.local.dir(LocalBucket::PersistentMounts)?;
    let _lock = fs::lock(&folder.join("lock"))?;
    let root = place.map_or_else(|| folder.join(image.seal.short()), Path::to_owned);
    let root = root
        .canonicalize()
        .or_else(|_| std::path::absolute(&root))
        .on("find", &root)?;
    match all(context)?.into_iter().find(|kept| kept.root == root) {
        Some(kept) if kept.is_there() && kept.seal == image.seal => return Ok(kept),
        Some(kept) if !kept.is_there() => kept.remove(context)?,
        _ => {}
    }
    fs::create_dir_all(&root)?;
    if root.read_dir().on("read", &root)?.next().is_some() {
        return Err(Error::usage(format!("`{}` is not empty", root.display()))
            .hint("give an empty folder, or `envbuild umount` it"));
    }
    let (root, path) = (
        root.canonicalize().on("find", &root)?,
        image.absolute_path()?,
    );
    let (method, ()) = first_that_works(method, |method| match method {
        Method::Kernel => kernel::mount(&path, &root),
        Method::Fuse => fuse::mount(&path, &root),
        _ => image.verify().and_then(|_| unpack(context, image, &root)),
    })?;
    let kept = PersistentMount {
        image: path,
        seal: image.seal,
        root,
        method,
    };
    let json = serde_json::to_vec(&kept).on("record", &kept.root)?;
    write_atomic(&kept.record(context)?, json).map(|()| kept)
}
