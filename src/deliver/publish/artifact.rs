//! The manifests of a published version in an OCI registry, in the layout of CSCS's uenv.
//!
//! `REPO/NAME:VERSION` is an artifact whose one layer is the image. The receipt, its signature, the
//! lock and the SBOM form a *referrer*, which is a second manifest that points to the first. The
//! image's manifest also names the receipt and the signature by digest. A tag therefore leads to
//! one publisher's files alone, even in a registry that does not list referrers.

use std::io;
use std::path::Path;

use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::oci::{Body, INDEX_TYPE, MANIFEST_TYPE, OciClient};
use super::{LOCK, Publication, RECEIPT, SBOM, SIGNATURE, VersionHeader};
use crate::base::{IoContext, Result, Sha256};
use crate::formats::squashfs::Reader;
use crate::model::files::Content;
use crate::model::image::UENV;

const IMAGE_TYPE: &str = "application/x-squashfs";
const LAYER_TYPE: &str = "application/vnd.oci.image.layer.v1.tar";
const ATTACHMENTS_TYPE: &str = "application/vnd.envbuild.attachments.v1";

const RECEIPT_ANNOTATION: &str = "envbuild.receipt";
const SIGNATURE_ANNOTATION: &str = "envbuild.signature";

/// How a tag starts that holds an index of referrers, rather than a version.
pub const REFERRERS_TAG_PREFIX: &str = "sha256-";

/// Each attached file's name and media type, and the annotation that holds its digest, if any.
const ATTACHMENTS: [(&str, &str, Option<&str>); 4] = [
    (RECEIPT, "application/json", Some(RECEIPT_ANNOTATION)),
    (SIGNATURE, "text/plain", Some(SIGNATURE_ANNOTATION)),
    (LOCK, "application/toml", None),
    (SBOM, "application/vnd.cyclonedx+json", None),
];

/// Uploads all of a version but its image and its tag. Returns the manifest that is to be tagged.
pub fn push_metadata(client: &OciClient, publication: &Publication) -> Result<Vec<u8>> {
    let layer = with_title(
        descriptor(LAYER_TYPE, publication.content),
        "store.squashfs",
    );
    let mut manifest = new_manifest(client, IMAGE_TYPE, vec![layer])?;
    let annotations = &mut manifest["annotations"];
    annotations["org.opencontainers.image.created"] = json!(publication.receipt.published);

    let mut attached = Vec::new();
    for (name, media_type, annotation) in ATTACHMENTS {
        let Some(bytes) = publication.files.get(name) else {
            continue;
        };
        attached.push(with_title(push_bytes(client, media_type, bytes)?, name));
        if let Some(annotation) = annotation {
            annotations[annotation] = Sha256::of(bytes).tagged().into();
        }
    }

    let body = manifest.to_string().into_bytes();
    let subject = Content::of(&body);
    client.put_manifest(&subject.sha256.tagged(), MANIFEST_TYPE, &body)?;

    let attachments = new_manifest(client, ATTACHMENTS_TYPE, attached)?;
    let uenv_meta = uenv_meta_manifest(client, publication.image)?;
    push_referrers(client, subject, [attachments, uenv_meta])?;
    Ok(body)
}

/// The digest and size of the image, or `None` if the manifest is of another kind of artifact.
pub fn image_layer(manifest: &Value) -> Option<Content> {
    if manifest["artifactType"] != IMAGE_TYPE {
        return None;
    }
    let layer = &manifest["layers"][0];
    Some(Content {
        sha256: layer["digest"].as_str()?.parse().ok()?,
        size: layer["size"].as_u64()?,
    })
}

/// Returns `None` if there is no such tag, or if envbuild did not publish it.
pub fn fetch_header(client: &OciClient, tag: &str) -> Result<Option<VersionHeader>> {
    let Some(manifest) = client.manifest(tag)? else {
        return Ok(None);
    };
    let digest_in = |annotation: &str| -> Option<Sha256> {
        manifest["annotations"][annotation].as_str()?.parse().ok()
    };
    let Some(image) = image_layer(&manifest) else {
        return Ok(None);
    };
    let Some(receipt_digest) = digest_in(RECEIPT_ANNOTATION) else {
        return Ok(None);
    };

    let receipt = client.small_blob(&receipt_digest)?;
    let signature = match digest_in(SIGNATURE_ANNOTATION) {
        Some(digest) => Some(client.small_blob(&digest)?),
        None => None,
    };
    Ok(Some(VersionHeader {
        receipt,
        signature,
        size: image.size,
        sha256: Some(image.sha256),
    }))
}

/// How a manifest refers to a blob or to another manifest.
fn descriptor(media_type: &str, content: Content) -> Value {
    json!({ "mediaType": media_type, "digest": content.sha256.tagged(), "size": content.size })
}

/// The title is the file name that oras gives to a layer when it pulls it.
fn with_title(mut descriptor: Value, title: &str) -> Value {
    descriptor["annotations"]["org.opencontainers.image.title"] = title.into();
    descriptor
}

/// Uploads a blob, and returns its descriptor.
fn push_bytes(client: &OciClient, media_type: &str, bytes: &[u8]) -> Result<Value> {
    let content = Content::of(bytes);
    client.push_blob(&Body::Bytes(bytes.to_vec()), &content.sha256, None)?;
    Ok(descriptor(media_type, content))
}

/// Every manifest must name a configuration blob, so this uploads an empty one.
fn new_manifest(client: &OciClient, artifact_type: &str, layers: Vec<Value>) -> Result<Value> {
    let config = push_bytes(client, "application/vnd.oci.empty.v1+json", b"{}")?;
    Ok(json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "artifactType": artifact_type,
        "config": config,
        "layers": layers,
    }))
}

/// The referrer from which uenv learns an image's views: `meta/`, packed as oras packs a directory.
fn uenv_meta_manifest(client: &OciClient, image: &Path) -> Result<Value> {
    let description = Reader::open(image)?.read(UENV)?;
    let archive = meta_archive(&description).on("pack", UENV)?;
    let layer = push_bytes(client, &format!("{LAYER_TYPE}+gzip"), &archive)?;

    let mut layer = with_title(layer, "meta");
    layer["annotations"]["io.deis.oras.content.unpack"] = "true".into();
    new_manifest(client, "uenv/meta", vec![layer])
}

fn meta_archive(description: &[u8]) -> io::Result<Vec<u8>> {
    let gzip = GzEncoder::new(Vec::new(), flate2::Compression::default());
    let mut tar = tar::Builder::new(gzip);
    for (path, kind, mode, bytes) in [
        ("meta", tar::EntryType::Directory, 0o755, &[][..]),
        (UENV, tar::EntryType::Regular, 0o644, description),
    ] {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, path, bytes)?;
    }
    tar.into_inner()?.finish()
}

/// Uploads manifests that refer to `subject`. If the registry does not list referrers itself, they
/// also go into an index, under a tag that is made from the subject's digest.
fn push_referrers(client: &OciClient, subject: Content, referrers: [Value; 2]) -> Result<()> {
    let mut entries = Vec::new();
    let mut registry_lists_them = true;
    for mut referrer in referrers {
        referrer["subject"] = descriptor(MANIFEST_TYPE, subject);
        let body = referrer.to_string().into_bytes();
        let content = Content::of(&body);
        registry_lists_them &=
            client.put_manifest(&content.sha256.tagged(), MANIFEST_TYPE, &body)?;

        let mut entry = descriptor(MANIFEST_TYPE, content);
        entry["artifactType"] = referrer["artifactType"].take();
        entries.push(entry);
    }

    if !registry_lists_them {
        let tag = format!("{REFERRERS_TAG_PREFIX}{}", subject.sha256);
        let index = json!({ "schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": entries });
        client.put_manifest(&tag, INDEX_TYPE, index.to_string().as_bytes())?;
    }
    Ok(())
}
