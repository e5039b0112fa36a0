//! Runtimes: the GPU toolkits and the MPI that either the site or the image provides.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::keywords;
use super::target::Target;
use super::vendor::Vendor;
use super::version::Release;
use crate::base::{Error, Result};

keywords!(
    /// Who provides a runtime.
    Provider { Site = "site", Conda = "conda" }
);
keywords!(
    /// An implementation of MPI.
    MpiKind { CrayMpich = "cray-mpich", Mpich = "mpich", OpenMpi = "openmpi" }
);

/// Contains a directory for each release of cray-mpich.
pub const CRAY_MPICH: &str = "/opt/cray/pe/mpich";
/// Contains a directory for each release of the libfabric that cray-mpich needs.
pub const CRAY_LIBFABRIC: &str = "/opt/cray/libfabric";

/// Whether a prefix is the system's own, and so holds all kinds of things.
pub fn is_system_prefix(path: &Path) -> bool {
    ["/", "/usr", "/usr/local"].map(Path::new).contains(&path)
}

/// Which of an environment's runtimes is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuntimeKind {
    Gpu(Vendor),
    Mpi,
    /// One of `[site.NAME]`.
    Library,
}

impl RuntimeKind {
    pub const ROCM: Self = Self::Gpu(Vendor::Amd);

    /// The name of its section in a manifest.
    pub fn section(self) -> &'static str {
        match self {
            Self::Gpu(vendor) => vendor.info().section,
            Self::Mpi => "mpi",
            Self::Library => "site",
        }
    }

    /// Its name in messages.
    pub fn title(self) -> &'static str {
        match self {
            Self::Gpu(vendor) => vendor.info().title,
            Self::Mpi => "MPI",
            Self::Library => "library",
        }
    }
}

impl FromStr for RuntimeKind {
    type Err = Error;

    fn from_str(section: &str) -> Result<Self> {
        let mut kinds = Vendor::ALL.map(Self::Gpu).into_iter().chain([Self::Mpi]);
        kinds
            .find(|kind| kind.section() == section)
            .ok_or_else(|| Error::usage(format!("there is no runtime `{section}`")))
    }
}

impl<'de> Deserialize<'de> for RuntimeKind {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }
}

/// Where a runtime comes from: conda-forge, or the site with its prefix and environment modules.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Supply {
    pub from: Provider,
    pub prefix: Option<String>,
    pub modules: Vec<String>,
}

/// A vendor's GPU runtime, such as ROCm, as a manifest declares it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Runtime {
    pub version: Release,
    #[serde(flatten)]
    pub supply: Supply,
}

/// At most one GPU runtime for each vendor.
///
/// In JSON and TOML it is a key for each vendor's section, and is flattened into the document
/// that holds it.
#[derive(Clone, Debug)]
pub struct Runtimes<T = Runtime>(BTreeMap<Vendor, T>);

impl<T> Runtimes<T> {
    pub fn get(&self, vendor: Vendor) -> Option<&T> {
        self.0.get(&vendor)
    }

    /// For the checks that are about ROCm alone, such as those of its Python bindings.
    pub fn rocm(&self) -> Option<&T> {
        self.get(Vendor::Amd)
    }

    /// Iterates in the order of [`Vendor::ALL`].
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Vendor, &T)> {
        self.0.iter().map(|(vendor, runtime)| (*vendor, runtime))
    }

    pub fn map<U>(&self, convert: impl Fn(&T) -> U) -> Runtimes<U> {
        self.iter()
            .map(|(vendor, runtime)| (vendor, convert(runtime)))
            .collect()
    }
}

impl<T> Default for Runtimes<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> FromIterator<(Vendor, T)> for Runtimes<T> {
    fn from_iter<I: IntoIterator<Item = (Vendor, T)>>(runtimes: I) -> Self {
        Self(runtimes.into_iter().collect())
    }
}

impl<T: Serialize> Serialize for Runtimes<T> {
    /// An absent runtime is written as `null`, as the released formats and `--json` require.
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(Vendor::ALL.map(|vendor| (vendor.info().section, self.get(vendor))))
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Runtimes<T> {
    /// Being flattened, this also receives any keys that a later release added, and ignores them.
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut runtimes = BTreeMap::new();
        for (key, value) in serde_json::Map::deserialize(from)? {
            if let Some(vendor) = Vendor::of_section(&key)
                && !value.is_null()
            {
                let runtime = serde_json::from_value(value).map_err(D::Error::custom)?;
                runtimes.insert(vendor, runtime);
            }
        }
        Ok(Self(runtimes))
    }
}

/// An MPI library, as a manifest declares it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Mpi {
    pub name: MpiKind,
    pub version: Option<String>,
    pub gpu_aware: bool,
    #[serde(flatten)]
    pub supply: Supply,
}

impl Mpi {
    /// Where the site has installed it: the declared prefix, or else cray-mpich's standard one.
    pub fn site_prefix(&self) -> Option<String> {
        if let Some(prefix) = &self.supply.prefix {
            return Some(prefix.clone());
        }
        match (self.name, &self.version) {
            (MpiKind::CrayMpich, Some(version)) => Some(format!("{CRAY_MPICH}/{version}")),
            _ => None,
        }
    }

    /// Whether it is the site's, and nothing says where: then it is the one in `/usr`.
    pub fn is_of_system(&self) -> bool {
        let supply = &self.supply;
        supply.from == Provider::Site && supply.modules.is_empty() && self.site_prefix().is_none()
    }

    /// The GPU transport layer (GTL) library that a GPU-aware cray-mpich needs preloaded.
    pub fn gtl_library(&self, target: &Target) -> Option<String> {
        if !self.gpu_aware || self.name != MpiKind::CrayMpich {
            return None;
        }
        let prefix = self.site_prefix()?;

        // Only one library can be preloaded. With GPUs from several vendors, the last vendor in the
        // table wins. With no GPU named it is AMD, whose GPUs most Crays have.
        let vendors = target.gpus.iter().map(|gpu| gpu.vendor());
        let suffix = vendors.max().unwrap_or(Vendor::Amd).info().cray_gtl;
        Some(format!("{prefix}/gtl/lib/libmpi_gtl_{suffix}.so"))
    }

    /// The declared version as a constraint for conda's solver.
    pub fn conda_version(&self) -> String {
        super::version::conda_spec(self.version.as_deref().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn runtimes_keep_a_key_for_each_vendor_and_ignore_others() {
        let cuda = json!({ "version": "12.4", "from": "site", "prefix": "/c", "modules": [] });
        let read: Runtimes =
            serde_json::from_value(json!({ "cuda": cuda, "rocm": null, "later": 1 })).unwrap();
        assert_eq!(json!(read), json!({ "rocm": null, "cuda": cuda }));
    }
}
