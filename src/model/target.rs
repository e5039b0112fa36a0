//! Where an image will run: the machine, its GPU runtime and its MPI.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::keywords;
use super::version::Release;
use crate::base::{Error, Result, serde_as_text};

keywords!(Arch { X86_64 = "x86_64", Aarch64 = "aarch64", Ppc64le = "ppc64le" });

keywords!(
    /// What envbuild can write.
    Compression { Gzip = "gzip", Zstd = "zstd" }
);

keywords!(
    /// What a kernel may be able to mount.
    KernelCompressor { Gzip = "gzip", Lz4 = "lz4", Lzo = "lzo", Xz = "xz", Zstd = "zstd" }
);

keywords!(
    /// Who provides a runtime.
    Provider { Site = "site", Conda = "conda" }
);

keywords!(MpiKind { CrayMpich = "cray-mpich", Mpich = "mpich", OpenMpi = "openmpi" });

/// Holds a folder for each release of cray-mpich.
pub const CRAY_MPICH: &str = "/opt/cray/pe/mpich";

/// Holds a folder for each release of the libfabric that cray-mpich needs.
pub const CRAY_LIBFABRIC: &str = "/opt/cray/libfabric";

/// Below ROCm's prefix, the folders that belong on the search path. From 7.9 on it has its own zlib and the like.
pub fn rocm_library_folders(version: Release) -> &'static [&'static str] {
    if version >= Release::new(7, 9) {
        &["lib", "lib/rocm_sysdeps/lib"]
    } else {
        &["lib"]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Amd,
    Nvidia,
}

/// The names under which people know the GPUs of clusters.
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
pub struct GpuArch(String);

impl GpuArch {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn vendor(&self) -> Vendor {
        if self.0.starts_with("gfx") {
            Vendor::Amd
        } else {
            Vendor::Nvidia
        }
    }
}

impl Display for GpuArch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for GpuArch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_lowercase();
        let words: Vec<_> = name.split([' ', ',', ';', '/']).collect();
        if words.len() > 1
            && words
                .iter()
                .filter(|word| word.parse::<Self>().is_ok())
                .count()
                > 1
        {
            return Err(Error::usage(format!("`{text}` names several GPUs"))
                .hint("list each GPU by itself, like `[\"gfx90a\", \"gfx942\"]`"));
        }
        // Code that is compiled for the plain name runs with or without these features.
        let features = [":xnack+", ":xnack-", ":sramecc+", ":sramecc-"];
        let name = features
            .iter()
            .fold(name.clone(), |name, feature| name.replace(feature, ""));
        let product = name.rsplit(' ').next().unwrap_or_default();
        if let Some((arch, _)) = PRODUCTS
            .iter()
            .find(|(_, products)| products.contains(&product))
        {
            return Ok(Self((*arch).to_owned()));
        }
        let amd = (name.strip_prefix("gfx")).is_some_and(|id| {
            (3..=4).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit())
        });
        let nvidia = (name
            .strip_prefix("sm_")
            .map(|id| id.strip_suffix(['a', 'f']).unwrap_or(id)))
        .is_some_and(|id| {
            (2..=3).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_digit())
        });
        if amd || nvidia {
            return Ok(Self(name));
        }
        Err(Error::usage(format!("`{text}` is not a GPU architecture"))
            .hint("write it like `gfx942` (MI300), `gfx90a` (MI250X) or `sm_90` (H100)"))
    }
}

serde_as_text!(GpuArch);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub arch: Arch,
    pub glibc: Release,
    /// The newest `GLIBCXX_` version in its libstdc++.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub glibcxx: Option<Release>,
    pub gpus: Vec<GpuArch>,
    pub driver: Option<String>,
    pub compressors: Vec<KernelCompressor>,
}

impl Target {
    pub fn amd_gpus(&self) -> impl Iterator<Item = &GpuArch> {
        self.gpus.iter().filter(|gpu| gpu.vendor() == Vendor::Amd)
    }
}

/// How a runtime comes to be there: inside the image, or at a prefix or through modules of the site.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Supply {
    pub from: Provider,
    pub prefix: Option<String>,
    pub modules: Vec<String>,
}

/// ROCm or CUDA.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Runtime {
    pub version: Release,
    #[serde(flatten)]
    pub supply: Supply,
}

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
    /// The site's folder: as declared, or where cray-mpich always is.
    pub fn site_prefix(&self) -> Option<String> {
        let version = self
            .version
            .as_ref()
            .filter(|_| self.name == MpiKind::CrayMpich);
        self.supply
            .prefix
            .clone()
            .or_else(|| Some(format!("{CRAY_MPICH}/{}", version?)))
    }

    /// What a GPU-aware cray-mpich needs preloaded.
    pub fn gtl_library(&self, target: &Target) -> Option<String> {
        let prefix = self
            .site_prefix()
            .filter(|_| self.gpu_aware && self.name == MpiKind::CrayMpich)?;
        let for_cuda = target.gpus.iter().any(|gpu| gpu.vendor() == Vendor::Nvidia);
        Some(format!(
            "{prefix}/gtl/lib/libmpi_gtl_{}.so",
            if for_cuda { "cuda" } else { "hsa" }
        ))
    }

    pub fn conda_version(&self) -> String {
        super::version::conda_spec(self.version.as_deref().unwrap_or_default())
    }
}

/// What decides which Python packages fit.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Platform {
    pub arch: Arch,
    pub glibc: Release,
    pub python: Release,
}

impl Platform {
    /// The interpreter's name in `bin/`.
    pub fn interpreter(&self) -> String {
        format!("python{}", self.python.series())
    }

    pub fn stdlib(&self) -> String {
        format!("lib/{}", self.interpreter())
    }

    pub fn site_packages(&self) -> String {
        site_packages(self.python)
    }
}

pub fn site_packages(python: Release) -> String {
    format!("lib/python{}/site-packages", python.series())
}
