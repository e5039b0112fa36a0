//! A lock as a CycloneDX 1.5 bill of materials. It holds no time, so one lock always gives the same document.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::base::Sha256;
use crate::model::Lock;
use crate::model::lock::{Package, Source};

const IN_PURL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

fn purl(package: &Package) -> String {
    let escaped = |text: &str| utf8_percent_encode(text, IN_PURL).to_string();
    let named = format!("{}@{}", escaped(&package.name), escaped(&package.version));
    match &package.source {
        Source::Conda {
            channel,
            subdir,
            archive,
        } => {
            let stem = archive
                .file
                .trim_end_matches(".conda")
                .trim_end_matches(".tar.bz2");
            let build = escaped(stem.rsplit('-').next().unwrap_or_default());
            format!(
                "pkg:conda/{named}?build={build}&channel={channel}&subdir={}",
                escaped(subdir)
            )
        }
        Source::Pypi { index: None, .. } => format!("pkg:pypi/{named}"),
        // What is not from PyPI must not be taken for its namesake there.
        Source::Git {
            url: Some(url),
            commit,
        } => {
            format!(
                "pkg:generic/{named}?vcs_url={}",
                escaped(&format!("git+{url}@{commit}"))
            )
        }
        _ => format!("pkg:generic/{named}"),
    }
}

fn with_hash(mut component: Value, sha256: Option<Sha256>) -> Value {
    sha256
        .into_iter()
        .for_each(|sha256| component["hashes"] = json!([{ "alg": "SHA-256", "content": sha256 }]));
    component
}

/// `image` is the digest of the image that was built from the lock, if that is what is described.
pub fn sbom(name: &str, version: Option<&str>, image: Option<Sha256>, lock: &Lock) -> Value {
    let component = |package: &Package| {
        let purl = purl(package);
        let fields = json!({ "type": "library", "bom-ref": purl, "name": package.name, "version": package.version, "purl": purl });
        with_hash(fields, package.archive().map(|archive| archive.sha256))
    };
    let of_site = lock.site.iter().map(|provided| {
        let version = provided.version.as_deref().unwrap_or("unknown");
        json!({ "type": "platform", "name": provided.name, "version": version, "description": "provided by the site" })
    });
    let edges = |package: &Package| json!({ "ref": purl(package), "dependsOn": Vec::from_iter(lock.dependencies(package).map(purl)) });
    let roots = lock.inputs.roots();
    let asked_for = lock
        .packages
        .iter()
        .filter(|package| roots.iter().any(|(_, root)| *root == package.name));
    let top = json!({ "ref": "image", "dependsOn": Vec::from_iter(asked_for.map(purl)) });

    let mut own = json!({ "type": "application", "bom-ref": "image", "name": name });
    version
        .into_iter()
        .for_each(|version| own["version"] = version.into());
    let tool =
        json!({ "type": "application", "name": "envbuild", "version": env!("CARGO_PKG_VERSION") });
    json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": { "component": with_hash(own, image), "tools": { "components": [tool] } },
        "components": Vec::from_iter(lock.packages.iter().map(component).chain(of_site)),
        "dependencies": Vec::from_iter([top].into_iter().chain(lock.packages.iter().map(edges))),
    })
}
