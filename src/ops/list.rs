//! `list`: the versions that are published in a directory or a registry.

use crate::base::Result;
use crate::base::sort::numbers_in;
use crate::context::Context;
use crate::deliver::publish::registry::Registry;
use crate::deliver::publish::{Destination, PublishedVersion, directory};

pub fn list(context: &Context, destination: &Destination) -> Result<Vec<PublishedVersion>> {
    let mut listed = match destination {
        Destination::Directory(dir) => directory::list(dir)?,
        Destination::Registry(url) => Registry { context, url }.list()?,
    };
    // Versions sort by their numbers, so that 10 follows 9.
    listed.sort_by_cached_key(|image| {
        let numbers = numbers_in(&image.version);
        (image.name.clone(), numbers, image.version.clone())
    });
    Ok(listed)
}
