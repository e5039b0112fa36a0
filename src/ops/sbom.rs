//! `sbom`: a lock as a CycloneDX 1.5 bill of materials.
//!
//! The document holds no time, so one image always gives the same bytes.

use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::contents::{Contents, Prefer};
use crate::base::text::some_of;
use crate::base::{Result, Sha256};
use crate::context::Context;
use crate::formats::image::Image;
use crate::make::packages::conda::CondaArchive;
use crate::make::packages::pypi::Wheel;
use crate::model::Lock;
use crate::model::license::Licenses;
use crate::model::lock::{Package, Source};

const ESCAPED_IN_PURL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub fn sbom(context: &Context, argument: Option<&Path>) -> Result<Value> {
    let contents = Contents::find(context, argument, Prefer::Lock)?;
    let image = match &contents.image {
        Some((image, info)) => Some((info.version.clone(), image.verify()?)),
        None => None,
    };
    let of_built_image = || {
        let (info, lock) = Image::open(contents.image_path.as_ref()?)
            .and_then(|it| it.info_and_lock())
            .ok()?;
        (lock.packages == contents.lock.packages).then_some(info.licenses)
    };
    let recorded = contents
        .image
        .map(|(_, info)| info.licenses)
        .or_else(of_built_image);
    let licenses = licenses(context, &contents.lock, recorded.unwrap_or_default())?;
    let image = image
        .as_ref()
        .map(|(version, sha256)| (version.as_str(), *sha256));
    Ok(bill_of_materials(
        &contents.name,
        image,
        &contents.lock,
        &licenses,
    ))
}

/// Completes the licences that an image has `recorded`. A lock has none, so they are read from the
/// packages in the cache.
pub(super) fn licenses(context: &Context, lock: &Lock, mut recorded: Licenses) -> Result<Licenses> {
    let mut unread = Vec::new();
    for package in &lock.packages {
        if recorded.of(package).is_none() {
            match cached_licenses(context, package)? {
                Some(licenses) => recorded.set(package, licenses),
                None => unread.push(&package.name),
            }
        }
    }
    if !unread.is_empty() {
        context.report.warn(&format!(
            "the bill of materials has no licence for {}; a new build would read what they declare",
            some_of(&unread)
        ));
    }
    Ok(recorded)
}

fn cached_licenses(context: &Context, package: &Package) -> Result<Option<Vec<String>>> {
    let Some(archive) = package.archive().filter(|_| !package.needs_build()) else {
        return Ok(None);
    };
    let read = |path: PathBuf| {
        if package.is_conda() {
            CondaArchive::new(&path, &archive.file).licenses()
        } else {
            Wheel::open(&path, &archive.file)?.licenses()
        }
    };
    context.store.blob(&archive.sha256).map(read).transpose()
}

/// `image` is the version and digest of the image that was built from the lock, if there is one.
pub(super) fn bill_of_materials(
    name: &str,
    image: Option<(&str, Sha256)>,
    lock: &Lock,
    licenses: &Licenses,
) -> Value {
    let mut application = json!({ "type": "application", "bom-ref": "image", "name": name });
    if let Some((version, digest)) = image {
        application["version"] = version.into();
        application["hashes"] = hashes(digest);
    }
    let tool = json!({
        "type": "application",
        "name": "envbuild",
        "version": env!("CARGO_PKG_VERSION"),
    });
    json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": { "component": application, "tools": { "components": [tool] } },
        "components": components(lock, licenses),
        "dependencies": dependencies(lock),
    })
}

fn components(lock: &Lock, licenses: &Licenses) -> Vec<Value> {
    let mut components = Vec::new();
    for package in &lock.packages {
        let purl = purl(package);
        let mut component = json!({
            "type": "library",
            "bom-ref": purl,
            "name": package.name,
            "version": package.version,
            "purl": purl,
        });
        if let Some(archive) = package.archive() {
            component["hashes"] = hashes(archive.sha256);
        }
        if let Some(names @ [_, ..]) = licenses.of(package) {
            component["licenses"] = license_choice(names);
        }
        components.push(component);
    }
    for provided in &lock.site {
        components.push(json!({
            "type": "platform",
            "name": provided.name,
            "version": provided.version.as_deref().unwrap_or("unknown"),
            "description": "provided by the site",
        }));
    }
    components
}

/// The graph's edges. The image itself depends on the packages that the manifest names.
fn dependencies(lock: &Lock) -> Vec<Value> {
    let roots = lock.inputs.roots();
    let is_root = |package: &&Package| roots.iter().any(|(_, root)| *root == package.name);
    let direct: Vec<_> = lock.packages.iter().filter(is_root).map(purl).collect();

    let mut edges = vec![json!({ "ref": "image", "dependsOn": direct })];
    for package in &lock.packages {
        let needs: Vec<_> = lock.dependencies(package).map(purl).collect();
        edges.push(json!({ "ref": purl(package), "dependsOn": needs }));
    }
    edges
}

/// CycloneDX takes either one SPDX expression, or a list of licences by SPDX id or by any name.
fn license_choice(names: &[String]) -> Value {
    if let [expression] = names
        && !is_spdx_id(expression)
        && spdx::Expression::parse(expression).is_ok()
    {
        return json!([{ "expression": expression }]);
    }
    let field = |name| if is_spdx_id(name) { "id" } else { "name" };
    let entries = names
        .iter()
        .map(|it| json!({ "license": { field(it): it } }));
    entries.collect()
}

fn is_spdx_id(name: &str) -> bool {
    spdx::license_id(name).is_some_and(|id| id.name == name)
}

fn hashes(sha256: Sha256) -> Value {
    json!([{ "alg": "SHA-256", "content": sha256 }])
}

/// The package URL, by which vulnerability scanners identify a package.
fn purl(package: &Package) -> String {
    let escape = |text: &str| utf8_percent_encode(text, ESCAPED_IN_PURL).to_string();
    let release = format!("{}@{}", escape(&package.name), escape(&package.version));
    match &package.source {
        Source::Conda {
            channel, subdir, ..
        } => {
            let build = escape(package.conda_build().unwrap_or_default());
            let [channel, subdir] = [channel, subdir].map(|name| escape(name));
            format!("pkg:conda/{release}?build={build}&channel={channel}&subdir={subdir}")
        }
        Source::Pypi { index: None, .. } => format!("pkg:pypi/{release}"),
        // The rest is "generic", so that it is not mistaken for a package of that name on PyPI.
        Source::Git {
            url: Some(url),
            commit,
        } => {
            let vcs_url = escape(&format!("git+{url}@{commit}"));
            format!("pkg:generic/{release}?vcs_url={vcs_url}")
        }
        _ => format!("pkg:generic/{release}"),
    }
}
