//! `audit`, and the audit inside `build`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;

use crate::base::{Error, IoContext, Result, Sha256};
use crate::context::Context;
use crate::context::host::machine;
use crate::context::project;
use crate::diagnose::audit::{self, Deployment, Tree, Visibility};
use crate::formats::image;
use crate::formats::squashfs::Reader;
use crate::make::assemble::Draft;
use crate::model::finding::Allow;
use crate::model::image::{INFO, ImageInfo, MANIFEST, UENV};
use crate::model::manifest::{DEFAULT_PREFIX, Site};
use crate::model::target::Target;
use crate::model::{Code, Finding, Manifest, Severity};

pub struct AuditOptions<'a> {
    pub path: &'a Path,
    /// A site file or a manifest. Without one, the target is this machine.
    pub target: Option<&'a Path>,
    pub imports: &'a [String],
    pub mount: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Audited {
    pub binaries: usize,
    pub gpu_code: BTreeMap<String, BTreeSet<String>>,
    pub target: Target,
    #[serde(skip)]
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub allow: Allow,
}

pub fn audit(request: &AuditOptions) -> Result<Audited> {
    let path = request.path;
    if path.is_dir() {
        let root = path.canonicalize().on("find", path)?;
        return audit_tree(
            request,
            &Tree::of_folder(&root, true)?,
            Some(&root.to_string_lossy()),
        );
    }
    if !image::is_squashfs(path) {
        let what = if path.exists() {
            "is neither a folder nor a squashfs"
        } else {
            "does not exist"
        };
        return Err(Error::usage(format!("`{}` {what}", path.display()))
            .hint("give a venv, a conda prefix or an image"));
    }
    let reader = Reader::open(path)?;
    let mut audited = audit_tree(request, &Tree::of_squashfs(&reader), None)?;
    let mountable = &audited.target.compressors;
    if let Some(compressor) = reader
        .compressor()
        .filter(|own| !mountable.is_empty() && !mountable.contains(own))
    {
        let message = format!(
            "the target's kernel cannot mount an image that is compressed with `{compressor}`"
        );
        let finding = Finding::new(
            Code::CompressorUnsupported,
            Severity::Error,
            [compressor],
            message,
        );
        audited
            .findings
            .push(finding.hint("make the image again with gzip"));
    }
    Ok(audited)
}

/// `place` is where a folder is. An image has none.
fn audit_tree(request: &AuditOptions, tree: &Tree, place: Option<&str>) -> Result<Audited> {
    let info = tree
        .read(INFO)
        .map(|json| ImageInfo::parse(&json))
        .transpose()?;
    let uenv: Option<serde_json::Value> = tree
        .read(UENV)
        .and_then(|json| serde_json::from_slice(&json).ok());
    let (mut site, mut allow) = match request.target {
        Some(file) => project::load_site(file)?,
        None => (Site::bare(machine::target()?), Allow::default()),
    };
    let mut imports = request.imports.to_vec();
    if let Some(info) = &info {
        site.runtimes = info.runtimes.clone();
        site.mpi = info.mpi.clone();
        if site.target.gpus.is_empty() {
            site.target.gpus.clone_from(&info.target.gpus);
        }
        imports.extend(info.smoke.imports.iter().cloned());
        allow
            .0
            .extend(Allow::of_manifest(&tree.text(MANIFEST).unwrap_or_default())?.0);
    }

    let is_system = tree.get("etc/os-release").is_some();
    let usual = if is_system {
        "/"
    } else {
        uenv.as_ref()
            .and_then(|uenv| uenv["mount"].as_str())
            .unwrap_or(DEFAULT_PREFIX)
    };
    let mount = request
        .mount
        .or(place.filter(|_| !is_system))
        .unwrap_or(usual);
    let visibility = if request.target.is_some() {
        Visibility::Site
    } else {
        Visibility::ThisMachine
    };
    let target = site.target.clone();
    // A uenv is made for one mount point.
    let mut deployment = Deployment {
        relocatable: info.is_some() || uenv.is_none(),
        imports,
        ..Deployment::new(mount, site, visibility)
    };
    if info.is_none() && !is_system {
        deployment.activate_by_hand();
    }
    uenv.iter().for_each(|uenv| deployment.activate(uenv));
    let audit::Audit {
        findings,
        binaries,
        gpu_code,
        ..
    } = audit::audit(tree, &deployment, &allow);
    Ok(Audited {
        binaries,
        gpu_code,
        target,
        findings,
        allow,
    })
}

/// The audit of an image that is being built.
pub struct OfBuild {
    /// What holds on any build machine, and so travels with the image.
    pub portable: Vec<Finding>,
    /// With what this machine or the probe shows of the site.
    pub here: Vec<Finding>,
    pub site_files: BTreeMap<String, Sha256>,
    /// The paths outside the image on which `here` depends.
    pub looked_at: BTreeSet<String>,
}

/// Reports the findings, and fails if one is an error.
pub(super) fn of_draft(context: &Context, manifest: &Manifest, draft: &Draft) -> Result<OfBuild> {
    let tree = Tree::of_packs(&context.store, draft.files(), &draft.packs)?;
    let uenv = draft.uenv();
    let with = |visibility| {
        let deployment = Deployment::new(&manifest.image.prefix, manifest.site(), visibility);
        let mut deployment = Deployment {
            relocatable: true,
            imports: manifest.smoke.imports.clone(),
            ..deployment
        };
        deployment.activate(&uenv);
        audit::audit(&tree, &deployment, &manifest.allow)
    };
    let (here, portable) = rayon::join(|| with(Visibility::Site), || with(Visibility::Nothing));
    let digest = |path: String| {
        let probed = || manifest.probe.as_ref()?.libraries.get(&path)?.sha256;
        Some((
            path.clone(),
            context.store.digest_of(path.as_ref()).or_else(probed)?,
        ))
    };
    let site_files = here.site_files.into_iter().filter_map(digest).collect();
    let looked_at = here.looked_at;
    let here = context.report_findings(&manifest.allow, here.findings)?;
    // What is an error only for want of sight is no fact about the image.
    let portable = portable
        .findings
        .into_iter()
        .map(|finding| manifest.allow.apply(finding));
    Ok(OfBuild {
        portable: portable
            .filter(|finding| finding.severity != Severity::Error)
            .collect(),
        here,
        site_files,
        looked_at,
    })
}
