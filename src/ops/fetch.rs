//! `fetch`: downloads all that a build needs, and carries it to a machine with no network.
//!
//! A bundle is a tar.zst with `archives/SHA256` for each package and tool, and `git/COMMIT` for
//! each git source.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::base::fs::parent;
use crate::base::limits::EntryCounter;
use crate::base::temp::AtomicFile;
use crate::base::{Error, IoContext, Result};
use crate::context::Context;
use crate::context::host::processor::is_native;
use crate::context::project::Environment;
use crate::context::store::Bucket;
use crate::make::packages::pypi::git;
use crate::make::packages::{Tools, source_mismatch};
use crate::model::lock::{BuildRequirement, CROSS_BUILDER, Source};
use crate::model::manifest::pypi::{DependencySource, is_commit};
use crate::model::{Lock, Manifest};

#[derive(Default, Serialize)]
pub struct Fetched {
    pub files: usize,
    pub size: u64,
}

/// Files in the cache, by their names in a bundle.
type CachedFiles = BTreeMap<String, PathBuf>;

pub fn fetch(
    context: &Context,
    environment: &Environment,
    bundle: Option<&Path>,
) -> Result<Fetched> {
    let manifest = &environment.manifest;
    let lock = environment.fresh_lock()?;
    let mut files = fetch_archives(context, manifest, &lock)?;
    files.extend(fetch_git_sources(context, manifest, &lock)?);

    if let Some(path) = bundle {
        let mut file = AtomicFile::new_in(parent(path))?;
        write_bundle(&files, &mut file).on("write", path)?;
        file.commit(path)?;
    }
    let sizes = files.values().filter_map(|path| path.metadata().ok());
    Ok(Fetched {
        files: files.len(),
        size: sizes.map(|metadata| metadata.len()).sum(),
    })
}

/// Fetches the packages, their build requirements, and any Python with which this machine builds
/// for another.
fn fetch_archives(context: &Context, manifest: &Manifest, lock: &Lock) -> Result<CachedFiles> {
    let tools = Tools::new(context, manifest, &lock.packages)?;
    let mut packages = lock.packages.clone();
    for package in &lock.packages {
        let requirements = package.build_requires.iter();
        packages.extend(requirements.map(BuildRequirement::to_package));
    }
    if lock.packages.iter().any(|package| package.needs_build()) {
        // An earlier release may unpack the bundle, and those build sources through uv. Only a
        // machine with the target's processor builds any.
        packages.extend(Tools::uv_packages(manifest.target.arch)?);
    } else if is_native(CROSS_BUILDER) {
        let mut own = lock.cross_python.clone();
        own.retain(|package| !packages.contains(package));
        packages.extend(own);
    }
    let with_archives: Vec<_> = packages
        .iter()
        .filter(|package| package.archive().is_some())
        .collect();

    let mut files = CachedFiles::new();
    for path in tools.fetch(&with_archives)? {
        // The cache names an archive by its digest.
        let digest = path.file_name().unwrap_or_default().display();
        files.insert(format!("archives/{digest}"), path);
    }
    Ok(files)
}

fn fetch_git_sources(context: &Context, manifest: &Manifest, lock: &Lock) -> Result<CachedFiles> {
    let mut files = CachedFiles::new();
    for package in &lock.packages {
        let Source::Git { commit, .. } = &package.source else {
            continue;
        };
        // The URL comes from the manifest, since a lock omits one on the locking machine.
        let dependency = manifest.pypi.get(&package.normal_name());
        let Some(DependencySource::Git { url, .. }) = dependency.map(|found| &found.source) else {
            return Err(source_mismatch(&package.name));
        };
        let snapshot = git::snapshot(context, url, commit)?;
        files.insert(format!("git/{commit}"), snapshot);
    }
    Ok(files)
}

fn write_bundle(files: &CachedFiles, bundle: impl Write) -> io::Result<()> {
    // The lowest level is enough, since the archives are compressed already.
    let mut encoder = zstd::Encoder::new(bundle, 1)?;
    encoder.include_checksum(true)?;
    let mut tar = tar::Builder::new(encoder);
    tar.mode(tar::HeaderMode::Deterministic);
    for (name, path) in files {
        tar.append_path_with_name(path, name)?;
    }
    tar.into_inner()?.finish()?.flush()
}

/// Puts a bundle's files in the cache.
///
/// Each file is stored under its own digest, so no name in a bundle ever becomes a path.
pub fn import_bundle(context: &Context, bundle: &Path) -> Result<Fetched> {
    let shown = format!("`{}`", bundle.display());
    let damaged = |cause: io::Error| {
        Error::refused(format!("{shown} is no bundle, or is damaged: {cause}"))
            .hint("make it again with `envbuild fetch --bundle FILE`")
            .caused_by(cause)
    };
    let file = File::open(bundle).on("read", bundle);
    let decoder = zstd::Decoder::new(file.map_err(Error::into_usage)?).map_err(damaged)?;
    let mut tar = tar::Archive::new(decoder);

    let mut counter = EntryCounter::new(shown.clone());
    let mut fetched = Fetched::default();
    let mut git_sources = Vec::new();
    for entry in tar.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        counter.add(1, entry.size())?;

        let mut blob = context.store.new_blob()?;
        // An error with no code from the system comes from the decoder, and not from the disk.
        match io::copy(&mut entry, &mut blob) {
            Err(cause) if cause.raw_os_error().is_none() => return Err(damaged(cause)),
            copied => copied.on("write in", context.store.dir(Bucket::Archives))?,
        };
        let content = blob.content();
        match name.split_once('/') {
            Some(("archives", digest)) if digest == content.sha256.to_string() => {}
            Some(("git", commit)) if is_commit(commit) => {
                git_sources.push((commit.to_owned(), content.sha256));
            }
            _ => {
                let problem = format!("`{}` is not what its name says", name.escape_debug());
                return Err(damaged(io::Error::other(problem)));
            }
        }
        context.store.keep_blob(blob)?;
        fetched.files += 1;
        fetched.size += content.size;
    }

    // A git source has no digest in its name. Only the checksum at the end of the zstd frame
    // shows that it is intact, so it is not registered before that has been read.
    io::copy(&mut tar.into_inner(), &mut io::sink()).map_err(damaged)?;
    for (commit, sha256) in &git_sources {
        git::record_snapshot(context, commit, sha256)?;
    }
    Ok(fetched)
}
