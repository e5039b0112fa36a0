//! `fetch`: all that a build downloads, into the cache, and from there into a bundle for a machine with no network.
//!
//! A bundle is a tar.zst with `archives/SHA256` for each package and tool, and `git/COMMIT` for each git source.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;

use crate::base::fs::parent;
use crate::base::limits::EntryCounter;
use crate::base::temp::AtomicFile;
use crate::base::{Error, IoContext, Result};
use crate::context::Context;
use crate::context::project::Environment;
use crate::context::store::Bucket;
use crate::make::packages::pypi::git;
use crate::make::packages::{Tools, disagreement};
use crate::model::lock::{BuildRequirement, Source};
use crate::model::manifest::pypi::{self, is_commit};

#[derive(Default, Serialize)]
pub struct Fetched {
    pub files: usize,
    pub size: u64,
}

pub fn fetch(
    context: &Context,
    environment: &Environment,
    bundle: Option<&Path>,
) -> Result<Fetched> {
    let (manifest, lock) = (&environment.manifest, environment.fresh_lock()?);
    let tools = Tools::new(context, manifest, &lock.packages)?;
    let mut packages = lock.packages.clone();
    packages.extend(
        lock.packages
            .iter()
            .flat_map(|package| &package.build_requires)
            .map(BuildRequirement::to_package),
    );
    if lock.packages.iter().any(|package| package.needs_build()) {
        packages.extend(tools.uv_packages()?);
    }
    let with_archives: Vec<_> = packages
        .iter()
        .filter(|package| package.archive().is_some())
        .collect();
    let in_store = |path: std::path::PathBuf| {
        (
            format!(
                "archives/{}",
                path.file_name().unwrap_or_default().display()
            ),
            path,
        )
    };
    let mut files: BTreeMap<_, _> = tools
        .fetch(&with_archives)?
        .into_iter()
        .map(in_store)
        .collect();
    for package in &lock.packages {
        let Source::Git { commit, .. } = &package.source else {
            continue;
        };
        let Some(pypi::DependencySource::Git { url, .. }) = manifest
            .pypi
            .get(&package.normal_name())
            .map(|request| &request.source)
        else {
            return Err(disagreement(&package.name));
        };
        files.insert(
            format!("git/{commit}"),
            git::snapshot(context, url, commit)?,
        );
    }

    if let Some(path) = bundle {
        let mut file = AtomicFile::new_in(parent(path))?;
        let mut write = || {
            // The archives are compressed already.
            let mut encoder = zstd::Encoder::new(&mut file, 1)?;
            encoder.include_checksum(true)?;
            let mut tar = tar::Builder::new(encoder);
            tar.mode(tar::HeaderMode::Deterministic);
            files
                .iter()
                .try_for_each(|(name, source)| tar.append_path_with_name(source, name))?;
            tar.into_inner()?.finish()?.flush()
        };
        write().on("write", path)?;
        file.commit(path)?;
    }
    Ok(Fetched {
        files: files.len(),
        size: files
            .values()
            .filter_map(|path| Some(path.metadata().ok()?.len()))
            .sum(),
    })
}

/// Puts a bundle's files in the cache. No name in it becomes a path: each file is stored under its own digest.
pub fn import(context: &Context, bundle: &Path) -> Result<Fetched> {
    let damaged = |cause: io::Error| {
        Error::refused(format!(
            "`{}` is no bundle, or is damaged: {cause}",
            bundle.display()
        ))
        .hint("make it again with `envbuild fetch --bundle FILE`")
    };
    let file = File::open(bundle)
        .on("read", bundle)
        .map_err(Error::into_usage)?;
    let mut tally = EntryCounter::new(format!("`{}`", bundle.display()));
    let mut tar = tar::Archive::new(zstd::Decoder::new(file).map_err(damaged)?);
    let (mut fetched, mut commits) = (Fetched::default(), Vec::new());
    for entry in tar.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        tally.add(1, entry.size())?;
        let mut blob = context.store.new_blob()?;
        io::copy(&mut entry, &mut blob).map_err(|cause| match cause.raw_os_error() {
            Some(_) => Err::<(), _>(cause)
                .on("write in", context.store.dir(Bucket::Archives))
                .unwrap_err(),
            None => damaged(cause),
        })?;
        let content = blob.content();
        match name.split_once('/') {
            Some(("archives", digest)) if digest == content.sha256.to_string() => {}
            Some(("git", commit)) if is_commit(commit) => {
                commits.push((commit.to_owned(), content.sha256))
            }
            _ => {
                return Err(damaged(io::Error::other(format!(
                    "`{}` is not what its name says",
                    name.escape_debug()
                ))));
            }
        }
        context.store.keep_blob(blob)?;
        fetched = Fetched {
            files: fetched.files + 1,
            size: fetched.size + content.size,
        };
    }
    // Only the frame's checksum, at its end, vouches for the git sources.
    io::copy(&mut tar.into_inner(), &mut io::sink()).map_err(damaged)?;
    commits
        .iter()
        .try_for_each(|(commit, sha256)| git::adopt(context, commit, sha256))
        .map(|()| fetched)
}
