//! `cache`: shows or prunes the download cache and the node-local directory.

use std::time::Duration;

use serde::Serialize;

use crate::base::Result;
use crate::context::Context;
use crate::context::store::usage::{Usage, prune, usage};

#[derive(Serialize)]
pub struct CacheUsage {
    pub size: u64,
    pub parts: Vec<Usage>,
}

pub fn cache_usage(context: &Context) -> Result<CacheUsage> {
    let parts = usage(&context.store, &context.local)?;
    let size = parts.iter().map(|part| part.size).sum();
    Ok(CacheUsage { size, parts })
}

/// Removes what has not been used for `idle`, and returns the number of bytes freed.
pub fn prune_cache(context: &Context, idle: Duration) -> Result<u64> {
    prune(&context.store, &context.local, idle)
}
