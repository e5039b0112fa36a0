//! A client for the OCI distribution protocol, which container registries speak.
//!
//! `client` sends the requests of `http` and retries them. `auth` answers a registry's challenge
//! with what `credentials` finds. `upload` and `download` move blobs, and resume after a dropped
//! connection. `manifests` adds manifests, tags and lists.

mod auth;
mod client;
mod credentials;
mod download;
mod http;
mod manifests;
mod upload;

pub use client::OciClient;
pub use download::RemoteBlob;
pub use http::Body;
pub use manifests::{INDEX_TYPE, MANIFEST_TYPE};
