//! Describes this machine: its processor, C library, GPUs and kernel, and what the user may do.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use flate2::read::GzDecoder;
use rustix::fs::Access;

use crate::base::process::capture;
use crate::base::{Error, Result};
use crate::model::gpu::GpuArch;
use crate::model::target::{Arch, KernelCompressor, Target};
use crate::model::vendor::Vendor;

/// Where AMD's compute driver, KFD, lists the machine's GPUs and CPUs.
const KFD_NODES: &str = "/sys/devices/virtual/kfd/kfd/topology/nodes";

fn read(path: impl AsRef<Path>) -> Option<String> {
    std::fs::read_to_string(path).ok()
}

/// This machine's processor architecture, which need not be the target's.
pub fn arch() -> Result<Arch> {
    let name = std::env::consts::ARCH;
    name.replace("powerpc64", "ppc64le").parse().map_err(|_| {
        Error::usage(format!("envbuild does not know the processor {name}"))
            .hint("use an x86_64 or aarch64 machine")
    })
}

/// This machine as a target with only its architecture and glibc version. No file is read.
pub fn bare_target() -> Result<Target> {
    let arch = arch()?;
    // SAFETY: glibc returns a static string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    let major_and_minor: Vec<_> = version.split('.').take(2).collect();
    Ok(Target {
        arch,
        glibc: major_and_minor.join(".").parse()?,
        glibcxx: None,
        gpus: Vec::new(),
        driver: None,
        compressors: Vec::new(),
    })
}

/// This machine as a target. Its `compressors` are empty if the kernel's configuration is hidden.
pub fn target() -> Result<Target> {
    let mut gpus = amd_gpus(Path::new(KFD_NODES));
    let mut driver = read("/sys/module/amdgpu/version");
    for (gpu, driver_version) in nvidia_gpus() {
        gpus.push(gpu);
        driver = Some(driver_version);
    }
    gpus.sort();
    gpus.dedup();

    Ok(Target {
        gpus,
        driver: driver.map(|version| version.trim().to_owned()),
        compressors: compressors(&kernel_configuration().unwrap_or_default()),
        ..bare_target()?
    })
}

/// Whether this machine has a driver loaded for the vendor's GPUs.
pub fn has_gpu(vendor: Vendor) -> bool {
    Path::new(vendor.info().device_file).exists()
}

/// The GPU that AMD's driver describes with this `gfx_target_version`: 90402 is gfx942.
pub fn amd_gpu_from_version(number: u64) -> Option<GpuArch> {
    // The driver lists CPUs too, with a version of zero.
    if number == 0 {
        return None;
    }
    let major = number / 10000;
    let minor = number / 100 % 100;
    let stepping = number % 100;
    format!("gfx{major}{minor:x}{stepping:x}").parse().ok()
}

fn amd_gpus(kfd_nodes: &Path) -> Vec<GpuArch> {
    let gpu_of = |node: std::fs::DirEntry| {
        let properties = read(node.path().join("properties"))?;
        let version = properties
            .lines()
            .find_map(|line| line.strip_prefix("gfx_target_version "))?;
        amd_gpu_from_version(version.parse().ok()?)
    };
    let nodes = kfd_nodes.read_dir().into_iter().flatten().flatten();
    nodes.filter_map(gpu_of).collect()
}

/// The GPUs that `nvidia-smi` lists, each with the driver's version.
fn nvidia_gpus() -> Vec<(GpuArch, String)> {
    let mut query = Command::new("nvidia-smi");
    query.arg("--query-gpu=compute_cap,driver_version");
    query.arg("--format=csv,noheader");
    let Ok(output) = capture(&mut query) else {
        return Vec::new();
    };

    let parse_line = |line: &str| {
        let (capability, driver) = line.split_once(',')?;
        let gpu = format!("sm_{}", capability.replace('.', "")).parse().ok()?;
        Some((gpu, driver.to_owned()))
    };
    let printed = String::from_utf8_lossy(&output.stdout);
    printed.lines().filter_map(parse_line).collect()
}

/// The kernel's release, as `uname -r` prints it.
pub fn kernel() -> String {
    let uname = rustix::system::uname();
    uname.release().to_string_lossy().into_owned()
}

/// The options with which the kernel was built. Distributions keep them in different places.
fn kernel_configuration() -> Option<String> {
    if let Ok(file) = File::open("/proc/config.gz")
        && let Ok(text) = std::io::read_to_string(GzDecoder::new(file))
    {
        return Some(text);
    }
    let release = kernel();
    read(format!("/boot/config-{release}"))
        .or_else(|| read(format!("/lib/modules/{release}/config")))
}

/// The squashfs compressors that a kernel with this configuration can read.
fn compressors(configuration: &str) -> Vec<KernelCompressor> {
    let parse_line = |line: &str| {
        let option = line.strip_prefix("CONFIG_SQUASHFS_")?.strip_suffix("=y")?;
        option.replace("ZLIB", "gzip").parse().ok()
    };
    configuration.lines().filter_map(parse_line).collect()
}

/// The processor's model name, or its architecture if the kernel gives none.
pub fn processor() -> String {
    let cpuinfo = read("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| matches!(key.trim(), "model name" | "cpu"));
    match model {
        Some((_, name)) => name.trim().to_owned(),
        None => std::env::consts::ARCH.to_owned(),
    }
}

/// The first program of this name on `PATH`.
pub fn program(name: &str) -> Option<PathBuf> {
    program_on(&std::env::var_os("PATH")?, name)
}

/// Like [`program`], with another value of `PATH`.
pub fn program_on(search_path: &OsStr, name: &str) -> Option<PathBuf> {
    std::env::split_paths(search_path)
        .map(|dir| dir.join(name))
        .find(|path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok())
}

/// The setuid helper through which users other than root mount and unmount with FUSE.
pub fn fusermount() -> Option<PathBuf> {
    program("fusermount3").or_else(|| program("fusermount"))
}

/// Whether this user can mount through FUSE.
pub fn has_fuse() -> bool {
    let device = File::options().read(true).write(true).open("/dev/fuse");
    device.is_ok() && (rustix::process::geteuid().is_root() || fusermount().is_some())
}

/// Whether the kernel's settings allow unprivileged user namespaces.
pub fn has_user_namespaces() -> bool {
    let is_zero = |path| read(path).is_some_and(|value| value.trim() == "0");
    !is_zero("/proc/sys/user/max_user_namespaces")
        && !is_zero("/proc/sys/kernel/unprivileged_userns_clone")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_driver_s_numbers_become_gpu_names() {
        let nodes = tempfile::tempdir().unwrap();
        for number in [0, 90010, 90402, 110000] {
            let text = format!("simd_count 4\ngfx_target_version {number}\n");
            crate::base::fs::write(&nodes.path().join(format!("{number}/properties")), text)
                .unwrap();
        }
        let mut names: Vec<_> = amd_gpus(nodes.path())
            .iter()
            .map(ToString::to_string)
            .collect();
        names.sort();
        assert_eq!(names, ["gfx1100", "gfx90a", "gfx942"]);
    }

    #[test]
    fn only_compressors_that_are_built_count() {
        let text = "CONFIG_SQUASHFS_XATTR=y\nCONFIG_SQUASHFS_ZLIB=y\n\
                    CONFIG_SQUASHFS_XZ=y\n# CONFIG_SQUASHFS_ZSTD is not set\n";
        assert_eq!(
            compressors(text),
            [KernelCompressor::Gzip, KernelCompressor::Xz]
        );
    }
}
