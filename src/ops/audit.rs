//! `audit`: finds what will fail to load in a venv, a conda prefix or any squashfs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;

use super::subject::{Subject, refuse_directory_of_versions};
use crate::base::text::join;
use crate::base::threads::with_workers;
use crate::base::{Error, IoContext, Result};
use crate::context::host::{libraries, machine, processor};
use crate::context::{Context, project};
use crate::diagnose::audit::{self, Audit, Deployment, Tree, Visibility};
use crate::formats::image;
use crate::formats::squashfs::Reader;
use crate::model::finding::Allow;
use crate::model::image::{INFO, ImageInfo, MANIFEST, UENV};
use crate::model::manifest::{DEFAULT_PREFIX, Site};
use crate::model::target::Target;
use crate::model::{Code, Finding, Severity, site_library};

pub struct AuditOptions<'a> {
    pub path: &'a Path,
    /// A site file or a manifest. Without one, the target is this machine, or the image's own if
    /// that has another processor.
    pub target: Option<&'a Path>,
    pub imports: &'a [String],
    pub mount_point: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Audited {
    pub binaries: usize,
    /// The GPUs that each file has code for.
    pub gpu_code: BTreeMap<String, BTreeSet<String>>,
    pub target: Target,
    /// All findings, or an error if one of them is an error. They have been reported either way.
    #[serde(skip)]
    pub verdict: Result<Vec<Finding>>,
}

/// An audit whose findings have not been reported yet.
struct Unreported {
    audit: Audit,
    target: Target,
    allow: Allow,
}

pub fn audit(context: &Context, options: &AuditOptions) -> Result<Audited> {
    let image = Subject::image_path(Some(options.path));
    let path = image.as_deref().unwrap_or(options.path);
    refuse_directory_of_versions(path)?;
    let Unreported {
        audit,
        target,
        allow,
    } = with_workers(|| {
        if path.is_dir() {
            let root = path.canonicalize().on("find", path)?;
            let tree = Tree::of_dir(&root, true)?;
            audit_tree(context, options, &tree, Some(&root.to_string_lossy()))
        } else {
            audit_squashfs(context, options, path)
        }
    })?;

    for (path, gpus) in &audit.gpu_code {
        tracing::debug!("`{path}` has code for {}", join(gpus, "and"));
    }
    Ok(Audited {
        binaries: audit.binaries,
        gpu_code: audit.gpu_code,
        target,
        verdict: context.report_findings(&allow, audit.findings),
    })
}

fn audit_squashfs(context: &Context, options: &AuditOptions, path: &Path) -> Result<Unreported> {
    if !image::is_squashfs(path) {
        let problem = if path.exists() {
            "is neither a directory nor a squashfs"
        } else {
            "does not exist"
        };
        return Err(Error::usage(format!("`{}` {problem}", path.display()))
            .hint("give a venv, a conda prefix or an image"));
    }
    let reader = Reader::open(path)?;
    let mut result = audit_tree(context, options, &Tree::of_squashfs(&reader), None)?;

    // An empty list means that the target's compressors are not known.
    let supported = &result.target.compressors;
    if let Some(compressor) = reader.compressor()
        && !supported.is_empty()
        && !supported.contains(&compressor)
    {
        let message = format!(
            "the target's kernel cannot mount an image that is compressed with `{compressor}`"
        );
        let code = Code::CompressorUnsupported;
        let finding = Finding::new(code, Severity::Error, [compressor], message)
            .hint("make the image again with gzip");
        result.audit.findings.push(finding);
    }
    Ok(result)
}

/// `location` is where a directory is on this machine. A squashfs has none.
fn audit_tree(
    context: &Context,
    options: &AuditOptions,
    tree: &Tree,
    location: Option<&str>,
) -> Result<Unreported> {
    let info = tree.read(INFO).map(|json| ImageInfo::parse(&json));
    let info = info.transpose()?;
    let uenv: Option<serde_json::Value> = tree
        .read(UENV)
        .and_then(|json| serde_json::from_slice(&json).ok());

    let mut notes = Vec::new();
    let (mut site, mut allow, visibility) = match (options.target, &info) {
        (Some(file), _) => {
            let (site, allow) = project::load_site(file)?;
            (site, allow, Visibility::Site)
        }
        // This machine says nothing about one that could run the image.
        (None, Some(info)) if let Some(mismatch) = processor::mismatch(info.target.arch)? => {
            let message = format!("{mismatch}, so it is audited for its own `[target]`");
            let subjects = [info.target.arch];
            notes.push(Finding::new(
                Code::NotChecked,
                Severity::Note,
                subjects,
                message,
            ));
            let site = Site::bare(info.target.clone());
            (site, Allow::default(), Visibility::Site)
        }
        (None, _) => {
            let site = Site::bare(machine::target()?);
            (site, Allow::default(), Visibility::ThisMachine)
        }
    };

    // One of our own images says what it expects of the site, and what must import.
    let mut imports = options.imports.to_vec();
    if let Some(info) = &info {
        site.runtimes = info.runtimes.clone();
        site.mpi = info.mpi.clone();
        site.libraries = info.site.clone();
        if site.target.gpus.is_empty() {
            site.target.gpus.clone_from(&info.target.gpus);
        }
        imports.extend(info.smoke.imports.iter().cloned());
        let manifest = tree.text(MANIFEST).unwrap_or_default();
        allow.0.extend(Allow::of_manifest(&manifest)?.0);
    }

    // A container's root file system is always seen at `/`, wherever it lies now.
    let is_root_file_system = tree.get("etc/os-release").is_some();
    let default_mount_point = if is_root_file_system {
        "/"
    } else {
        let stated = uenv.as_ref().and_then(|uenv| uenv["mount"].as_str());
        location.or(stated).unwrap_or(DEFAULT_PREFIX)
    };
    let mount_point = options.mount_point.unwrap_or(default_mount_point);

    let target = site.target.clone();
    let installed = if names_modules_by_path(&site) && info.is_some() {
        Vec::new()
    } else {
        libraries::locate(&context.local, &site)?
    };
    let mut deployment = Deployment::new(mount_point, site, visibility);
    deployment.installed = installed;
    deployment.imports = imports;
    // A uenv that envbuild did not build is made for one mount point. So is a venv or a conda
    // prefix, while it is used where it was installed.
    let is_installed = ["pyvenv.cfg", "conda-meta"]
        .iter()
        .any(|name| tree.get(name).is_some());
    let stays_in_place = is_installed && location == Some(mount_point);
    deployment.relocatable = info.is_some() || (uenv.is_none() && !stays_in_place);
    if info.is_some() {
        deployment.inherit_library_path();
    } else if !is_root_file_system {
        deployment.guess_activation();
    }
    if let Some(uenv) = &uenv {
        deployment.activate(uenv);
    }
    let mut audit = audit::audit(tree, &deployment, &allow);
    audit.findings.extend(notes);
    Ok(Unreported {
        audit,
        target,
        allow,
    })
}

/// A modulefile is a program, and the audit runs nothing that an image may have brought. So it
/// loads an image's modules only by name, from this machine's `MODULEPATH`.
fn names_modules_by_path(site: &Site) -> bool {
    let declared = site.declarations();
    let mut modules = declared.iter().flat_map(|one| &one.supply.modules);
    let is_name =
        |module: &str| module.starts_with(char::is_alphanumeric) && !module.contains("..");
    let has_bad_name = |name: &String| site_library::check_name(name).is_err();
    modules.any(|module| !is_name(module)) || site.libraries.keys().any(has_bad_name)
}
