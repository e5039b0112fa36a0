//! A client for the OCI distribution protocol, which container registries speak.
//!
//! `client` sends the requests of `http`, retries them, and logs in with what `credentials` finds.
//! `blobs` adds uploads and downloads that resume, and `manifests` adds manifests, tags and lists.

mod blobs;
mod client;
mod credentials;
mod http;
mod manifests;

pub use client::OciClient;
pub use manifests::{INDEX_TYPE, MANIFEST_TYPE};
