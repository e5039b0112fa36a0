//! `sbom`: a lock as a CycloneDX 1.5 bill of materials.
//!
//! The document holds no time, so one lock always gives the same bytes.

use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::contents::{Contents, Prefer};
use crate::base::{Result, Sha256};
use crate::context::Context;
use crate::model::Lock;
use crate::model::lock::{Package, Source};

const ESCAPED_IN_PURL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub fn sbom(context: &Context, argument: Option<&Path>) -> Result<Value> {
    let contents = Contents::find(context, argument, Prefer::Lock)?;
    let image = match &contents.image {
        Some((image, info)) => Some((info.version.as_str(), image.verify()?)),
        None => None,
    };
    Ok(bill_of_materials(&contents.name, image, &contents.lock))
}

/// `image` is the version and digest of the image that was built from the lock, if there is one.
pub(super) fn bill_of_materials(name: &str, image: Option<(&str, Sha256)>, lock: &Lock) -> Value {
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
        "components": components(lock),
        "dependencies": dependencies(lock),
    })
}

fn components(lock: &Lock) -> Vec<Value> {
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

fn hashes(sha256: Sha256) -> Value {
    json!([{ "alg": "SHA-256", "content": sha256 }])
}

/// The package URL, by which vulnerability scanners identify a package.
fn purl(package: &Package) -> String {
    let escape = |text: &str| utf8_percent_encode(text, ESCAPED_IN_PURL).to_string();
    let release = format!("{}@{}", escape(&package.name), escape(&package.version));
    match &package.source {
        Source::Conda {
            channel,
            subdir,
            archive,
        } => {
            let stem = archive.file.trim_end_matches(".conda");
            let stem = stem.trim_end_matches(".tar.bz2");
            let build = escape(stem.rsplit('-').next().unwrap_or_default());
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
