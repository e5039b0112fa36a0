//! `build`: turns a lock into an audited image, or finds that the image is up to date.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::build_audit::audit_draft;
use super::check::{CheckFindings, enforce_checks};
use super::fetch::import_bundle;
use super::reuse;
use crate::base::fs::{Stamp, stamp};
use crate::base::process::running_exe;
use crate::base::serialize::lossy_path;
use crate::base::temp::write_json;
use crate::base::threads::{default_workers, thread_pool};
use crate::base::{IoContext, Result, Sha256};
use crate::context::Context;
use crate::context::project::Environment;
use crate::context::store::Key;
use crate::formats::image;
use crate::make::assemble::{assemble, build_python, image_id, machine_digest, write};
use crate::model::files::Entry;
use crate::model::image::{BuildRecord, ImageInfo};
use crate::model::{Compression, Finding, Lock, Manifest};

pub struct BuildOptions<'a> {
    pub output: Option<&'a Path>,
    pub jobs: Option<usize>,
    /// A file from `fetch --bundle`, to fill the cache from first.
    pub bundle: Option<&'a Path>,
    /// Images, or directories of them, to take prepared packages from.
    pub reuse: &'a [PathBuf],
}

#[derive(Serialize, Deserialize)]
pub struct Built {
    /// The image's digest.
    pub image: String,
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    pub size: u64,
    pub files: usize,
    pub compression: Compression,
    /// Whether the image was there already.
    pub unchanged: bool,
    #[serde(skip)]
    pub elapsed: Duration,
}

/// What the cache remembers of the last build to one path, so that a repeat costs nothing.
#[derive(Serialize, Deserialize)]
struct LastBuild {
    inputs: Sha256,
    /// The image, its build record, and the site's files that the audit looked at.
    stamps: Vec<(PathBuf, Option<Stamp>)>,
    built: Built,
    findings: Vec<Finding>,
}

impl LastBuild {
    fn is_current(&self, inputs: &Sha256) -> bool {
        self.inputs == *inputs && self.stamps.iter().all(|(path, then)| stamp(path) == *then)
    }
}

pub fn build(
    context: &Context,
    environment: &Environment,
    options: &BuildOptions,
) -> Result<Built> {
    let start = Instant::now();
    if let Some(bundle) = options.bundle {
        import_bundle(context, bundle)?;
    }
    let reusable = reuse::named(context, options.reuse)?;
    let path = match options.output {
        Some(path) => {
            image::ensure_replaceable(path)?;
            path.to_owned()
        }
        None => environment.image_path(),
    };
    // A record that this release cannot read must not be replaced.
    image::read_build_record(&path)?;
    let manifest = &environment.manifest;
    let lock = environment.fresh_lock()?.with_site_of(manifest);
    // Looking over this machine for a source build takes a while, and is in vain if it is refused.
    build_python(environment, &lock)?;
    let checks = enforce_checks(context, manifest, Some(&lock))?;

    let absolute = std::path::absolute(&path).on("find", &path)?;
    let key = Key::LastBuild { image: &absolute };
    let inputs = inputs_digest(context, manifest, &lock, &checks)?;
    if let Some(last) = context.store.memo::<LastBuild>(&key)
        && last.is_current(&inputs)
    {
        for finding in &last.findings {
            context.report.finding(finding);
        }
        return Ok(Built {
            path,
            unchanged: true,
            ..last.built
        });
    }

    let pool = thread_pool(options.jobs.unwrap_or_else(default_workers))?;
    let (assembly, audit) = pool.install(|| -> Result<_> {
        let draft = assemble(context, environment, &lock, &reusable)?;
        let audit = audit_draft(context, manifest, &draft, &checks)?;
        let assembly = draft.finish([&checks.versions[..], &audit.portable].concat())?;
        Ok((assembly, audit))
    })?;
    let compression = manifest.image.compression;
    let content = write(&assembly, compression, &path, &*context.report)?;

    // What is true only of this machine goes beside the image, to keep the image reproducible.
    let local_findings = [&checks.site[..], &assembly.local_findings, &audit.local].concat();
    let record = BuildRecord {
        version: BuildRecord::VERSION,
        image: content.sha256.tagged(),
        launcher: manifest.launcher.clone(),
        findings: ImageInfo::record(&local_findings),
        site_files: audit.site_files,
        source_builds: assembly.source_builds(),
    };
    write_json(&BuildRecord::path_for(&path), &record)?;

    let is_file = |entry: &&Entry<_>| matches!(entry, Entry::File { .. });
    let built = Built {
        image: record.image,
        path,
        size: content.size,
        files: assembly.files.values().filter(is_file).count(),
        compression,
        unchanged: false,
        elapsed: start.elapsed(),
    };
    let watched = [BuildRecord::path_for(&absolute), absolute.clone()]
        .into_iter()
        .chain(audit.looked_at.into_iter().map(PathBuf::from));
    let last = LastBuild {
        inputs,
        stamps: watched.map(|path| (path.clone(), stamp(&path))).collect(),
        built,
        findings: [assembly.local_findings, assembly.findings, audit.local].concat(),
    };
    // A file that could not be read may be fine next time, with no change to its stamp. And if an
    // input changed during the build, the image may belong to neither state of it.
    let inputs_now = || inputs_digest(context, manifest, &lock, &checks);
    if audit.read_all && inputs_now().is_ok_and(|now| now == inputs) {
        // This fails for a path that is not UTF-8, for example. The next build only takes longer.
        context.store.remember(&key, &last).ok();
    }
    Ok(last.built)
}

/// Covers all that decides a build's result, envbuild included, except for the site's files that
/// only the audit reads.
fn inputs_digest(
    context: &Context,
    manifest: &Manifest,
    lock: &Lock,
    checks: &CheckFindings,
) -> Result<Sha256> {
    Ok(Sha256::of_json(&(
        image_id(manifest, lock)?,
        machine_digest(context, manifest, lock)?,
        &manifest.launcher,
        &manifest.probe,
        (&checks.versions, &checks.site, &checks.installed),
        stamp(&running_exe()?),
    )))
}
