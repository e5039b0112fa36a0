//! GPU architectures, and the ways in which people write them.

use std::fmt::{self, Display};
use std::str::FromStr;

use super::vendor::Vendor;
use crate::base::{Error, Result, serde_as_text};

/// The product names that a manifest may use in place of each architecture.
const PRODUCTS: &[(&str, &[&str])] = &[
    ("gfx906", &["mi50", "mi60"]),
    ("gfx908", &["mi100"]),
    ("gfx90a", &["mi200", "mi210", "mi250", "mi250x"]),
    ("gfx942", &["mi300", "mi300a", "mi300x", "mi325x"]),
    ("gfx950", &["mi350x", "mi355x"]),
    ("sm_70", &["v100"]),
    ("sm_80", &["a100", "a30"]),
    ("sm_86", &["a40"]),
    ("sm_89", &["l4", "l40", "l40s"]),
    ("sm_90", &["h100", "h200", "gh200"]),
    ("sm_100", &["b200", "gb200"]),
    ("sm_103", &["b300", "gb300"]),
];

/// A GPU architecture: `gfx942` or `sm_90`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuArch {
    name: String,
    vendor: Vendor,
}

impl GpuArch {
    pub fn as_str(&self) -> &str {
        &self.name
    }

    pub fn vendor(&self) -> Vendor {
        self.vendor
    }
}

impl Display for GpuArch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl FromStr for GpuArch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut name = text.trim().to_lowercase();
        if names_several_gpus(&name) {
            return Err(Error::usage(format!("`{text}` names several GPUs"))
                .hint("list each GPU by itself, like `[\"gfx90a\", \"gfx942\"]`"));
        }

        // Code that is compiled for the plain name runs with or without these features.
        for feature in [":xnack+", ":xnack-", ":sramecc+", ":sramecc-"] {
            name = name.replace(feature, "");
        }
        if let Some(architecture) = architecture_of_product(&name) {
            name = architecture.to_owned();
        }

        match Vendor::find(|info| (info.is_architecture)(&name)) {
            Some(vendor) => Ok(Self { name, vendor }),
            None => Err(Error::usage(format!("`{text}` is not a GPU architecture"))
                .hint("write it like `gfx942` (MI300), `gfx90a` (MI250X) or `sm_90` (H100)")),
        }
    }
}

serde_as_text!(GpuArch);

fn names_several_gpus(text: &str) -> bool {
    let words: Vec<_> = text.split([' ', ',', ';', '/']).collect();
    // Parsing a word calls this function again, so a single word must end the recursion.
    if words.len() == 1 {
        return false;
    }
    let gpus = words.iter().filter(|word| word.parse::<GpuArch>().is_ok());
    gpus.count() > 1
}

fn architecture_of_product(name: &str) -> Option<&'static str> {
    // Only the last word names the product, as in `AMD Instinct MI300A`.
    let product = name.rsplit(' ').next().unwrap_or_default();
    let (architecture, _) = PRODUCTS
        .iter()
        .find(|(_, products)| products.contains(&product))?;
    Some(architecture)
}
