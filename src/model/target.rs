//! The machine on which an image will run.

use serde::{Deserialize, Serialize};

use super::gpu::GpuArch;
use super::keywords;
use super::vendor::Vendor;
use super::version::Release;

keywords!(
    /// A CPU architecture.
    Arch { X86_64 = "x86_64", Aarch64 = "aarch64", Ppc64le = "ppc64le" }
);

keywords!(
    /// The squashfs compressors that envbuild can write.
    Compression { Gzip = "gzip", Zstd = "zstd" }
);

keywords!(
    /// The squashfs compressors that a kernel may support.
    KernelCompressor { Gzip = "gzip", Lz4 = "lz4", Lzo = "lzo", Xz = "xz", Zstd = "zstd" }
);

/// A manifest's `[target]`. None of it is read from the build machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub arch: Arch,
    pub glibc: Release,
    /// The newest `GLIBCXX_` version in its libstdc++.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub glibcxx: Option<Release>,
    pub gpus: Vec<GpuArch>,
    /// The version of the GPU's kernel driver.
    pub driver: Option<String>,
    pub compressors: Vec<KernelCompressor>,
}

impl Target {
    pub fn has_gpu_of(&self, vendor: Vendor) -> bool {
        self.gpus.iter().any(|gpu| gpu.vendor() == vendor)
    }

    pub fn amd_gpus(&self) -> impl Iterator<Item = &GpuArch> {
        self.gpus.iter().filter(|gpu| gpu.vendor() == Vendor::Amd)
    }
}

/// The properties that decide which Python packages are compatible.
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

/// The path of `site-packages` from the image's root.
pub fn site_packages(python: Release) -> String {
    format!("lib/python{}/site-packages", python.series())
}
