//! `build`.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::check::enforce;
use crate::base::fs::{Stamp, stamp};
use crate::base::process::thread_pool;
use crate::base::serialize::lossy_path;
use crate::base::temp::write_json;
use crate::base::{IoContext, Result, Sha256};
use crate::context::Context;
use crate::context::project::Environment;
use crate::context::store::Key;
use crate::formats::image;
use crate::make::assemble::{assemble, identity, write};
use crate::model::files::Entry;
use crate::model::image::{BuildRecord, ImageInfo};
use crate::model::{Compression, Finding};

/// More would gain little, and a login node is shared.
const DEFAULT_JOBS: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct Built {
    pub image: String,
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    pub size: u64,
    pub files: usize,
    pub compression: Compression,
    /// The image was there already.
    pub unchanged: bool,
}

/// The last build to one path, and the files that it rests on.
#[derive(Serialize, Deserialize)]
struct Last {
    inputs: Sha256,
    stamps: Vec<(PathBuf, Option<Stamp>)>,
    built: Built,
    findings: Vec<Finding>,
}

pub fn build(
    context: &Context,
    environment: &Environment,
    output: Option<&Path>,
    jobs: Option<usize>,
) -> Result<Built> {
    let manifest = &environment.manifest;
    let path = output.map_or_else(|| environment.image_path(), Path::to_owned);
    output.into_iter().try_for_each(image::ensure_replaceable)?;
    let lock = environment.fresh_lock()?.with_site_of(manifest);
    let verdict = enforce(context, manifest, Some(&lock))?;

    let place = std::path::absolute(&path).on("find", &path)?;
    let key = Key::LastBuild { image: &place };
    let own_program = stamp("/proc/self/exe".as_ref());
    let checked = (&verdict.versions, &verdict.site);
    let inputs = Sha256::of_json(&(
        identity(manifest, &lock)?,
        &manifest.launcher,
        &manifest.probe,
        checked,
        own_program,
    ));
    let holds = |last: &Last| {
        last.inputs == inputs && last.stamps.iter().all(|(path, then)| stamp(path) == *then)
    };
    if let Some(last) = context.store.memo::<Last>(&key).filter(holds) {
        last.findings
            .iter()
            .for_each(|finding| context.report.finding(finding));
        return Ok(Built {
            path,
            unchanged: true,
            ..last.built
        });
    }

    let jobs = jobs.unwrap_or_else(|| {
        std::thread::available_parallelism()
            .map_or(1, usize::from)
            .min(DEFAULT_JOBS)
    });
    let (assembly, audited) = thread_pool(jobs)?.install(|| {
        let draft = assemble(context, environment, &lock)?;
        let audited = super::audit::of_draft(context, manifest, &draft)?;
        Result::<_>::Ok((
            draft.finish([verdict.versions, audited.portable.clone()].concat())?,
            audited,
        ))
    })?;
    let compression = manifest.image.compression;
    let content = write(&assembly, compression, &path, &*context.report)?;

    let record = BuildRecord {
        version: BuildRecord::VERSION,
        image: content.sha256.tagged(),
        launcher: manifest.launcher.clone(),
        findings: ImageInfo::record(
            &[&verdict.site[..], &assembly.local_findings, &audited.here].concat(),
        ),
        site_files: audited.site_files,
    };
    write_json(&BuildRecord::path_for(&path), &record)?;
    let files = assembly
        .files
        .values()
        .filter(|entry| matches!(entry, Entry::File { .. }))
        .count();
    let built = Built {
        image: content.sha256.tagged(),
        path,
        size: content.size,
        files,
        compression,
        unchanged: false,
    };

    let watched = [BuildRecord::path_for(&place), place.clone()]
        .into_iter()
        .chain(audited.looked_at.into_iter().map(PathBuf::from));
    let stamps = watched.map(|path| (path.clone(), stamp(&path))).collect();
    let last = Last {
        inputs,
        stamps,
        built,
        findings: [assembly.local_findings, assembly.findings, audited.here].concat(),
    };
    // Without this the next build only takes longer, as for a path that is not UTF-8.
    context.store.remember(&key, &last).ok();
    Ok(last.built)
}
