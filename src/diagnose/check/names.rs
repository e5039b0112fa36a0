//! The names of a stack's parts.
//!
//! A package goes by its normalised name. Any other part is a *fact*, and is named `KIND.REST`, as
//! in `gpu.gfx942`. The two cannot collide, since a normalised name has no dot.

use crate::model::PackageName;
use crate::model::vendor::Vendor;

pub const PYTHON: &str = "python";
pub const CUDA: &str = "runtime.cuda";
pub const ROCM: &str = "runtime.rocm";

const FACT_KINDS: [&str; 20] = [
    "built",
    "channel",
    "conda",
    "cpu",
    "driver",
    "edit",
    "env",
    "gpu",
    "image",
    "index",
    "kernel",
    "launcher",
    "lock",
    "module",
    "mpi",
    "requested",
    "runtime",
    "site",
    "system",
    "variant",
];

/// The kind and the rest of a fact's name, or `None` for a package.
pub fn split_fact(name: &str) -> Option<(&str, &str)> {
    name.split_once('.')
        .filter(|(kind, _)| FACT_KINDS.contains(kind))
}

pub fn is_fact(name: &str) -> bool {
    split_fact(name).is_some()
}

/// Whether only the site's administrators can change this part.
pub fn is_fixed_by_site(name: &str) -> bool {
    matches!(split_fact(name), Some(("driver" | "system", _)))
}

/// The name under which the stack holds what a rule calls `name`, which may have wildcards.
pub fn normalize(name: &str) -> String {
    match split_fact(name) {
        Some((kind @ ("built" | "channel" | "index" | "requested"), package)) => {
            format!("{kind}.{}", PackageName::new(package))
        }
        Some(("variant", rest)) if let Some((package, build)) = rest.split_once('=') => {
            format!("variant.{}={build}", PackageName::new(package))
        }
        Some(_) => name.to_owned(),
        None => PackageName::new(name).to_string(),
    }
}

/// How messages name a fact, or `None` for a package.
pub fn fact_title(name: &str) -> Option<String> {
    let title = match split_fact(name)? {
        ("runtime", section) if let Some(vendor) = Vendor::of_section(section) => {
            vendor.info().title.to_owned()
        }
        ("driver", driver) => match Vendor::find(|info| info.driver == driver) {
            Some(vendor) => vendor.info().driver_title.to_owned(),
            None => format!("{driver} driver"),
        },
        ("mpi" | "site" | "system", rest) => rest.to_owned(),
        (_, rest) => format!("`{rest}`"),
    };
    Some(title)
}
