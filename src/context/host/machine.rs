//! This machine's processor, C library, GPUs and kernel.

use std::ffi::CStr;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::base::process::capture;
use crate::base::{Error, Result};
use crate::model::gpu::GpuArch;
use crate::model::target::{Arch, KernelCompressor, Target};

const KFD_NODES: &str = "/sys/devices/virtual/kfd/kfd/topology/nodes";

fn read(path: impl AsRef<Path>) -> Option<String> {
    std::fs::read_to_string(path).ok()
}

/// This machine's processor, which need not be the target's.
pub fn arch() -> Result<Arch> {
    let name = std::env::consts::ARCH;
    name.replace("powerpc64", "ppc64le").parse().map_err(|_| {
        Error::usage(format!("envbuild does not know the processor {name}"))
            .hint("use an x86_64 machine")
    })
}

/// This machine's processor and C library, which can be learnt without reading any file.
pub fn bare_target() -> Result<Target> {
    let arch = arch()?;
    // SAFETY: glibc returns a static string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    let glibc = version
        .split('.')
        .take(2)
        .collect::<Vec<_>>()
        .join(".")
        .parse()?;
    Ok(Target {
        arch,
        glibc,
        glibcxx: None,
        gpus: Vec::new(),
        driver: None,
        compressors: Vec::new(),
    })
}

/// `compressors` is empty if the kernel's configuration cannot be read.
pub fn target() -> Result<Target> {
    let (mut gpus, mut driver) = (
        amd_gpus(Path::new(KFD_NODES)),
        read("/sys/module/amdgpu/version"),
    );
    for (gpu, version) in nvidia_gpus() {
        gpus.push(gpu);
        driver = Some(version);
    }
    gpus.sort();
    gpus.dedup();
    let driver = driver.map(|version| version.trim().to_owned());
    Ok(Target {
        gpus,
        driver,
        compressors: compressors(&kernel_configuration().unwrap_or_default()),
        ..bare_target()?
    })
}

/// The GPU with this `gfx_target_version`, as the driver numbers them: 90402 is gfx942.
pub fn amd_gpu_numbered(number: u64) -> Option<GpuArch> {
    format!(
        "gfx{}{:x}{:x}",
        number / 10000,
        number / 100 % 100,
        number % 100
    )
    .parse()
    .ok()
    .filter(|_| number > 0)
}

/// Processors are nodes too, with a `gfx_target_version` of zero.
fn amd_gpus(nodes: &Path) -> Vec<GpuArch> {
    let gpu = |node: std::fs::DirEntry| {
        let properties = read(node.path().join("properties"))?;
        amd_gpu_numbered(
            properties
                .lines()
                .find_map(|line| line.strip_prefix("gfx_target_version "))?
                .parse()
                .ok()?,
        )
    };
    nodes
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(gpu)
        .collect()
}

/// Each with the driver's version.
fn nvidia_gpus() -> Vec<(GpuArch, String)> {
    let query = [
        "--query-gpu=compute_cap,driver_version",
        "--format=csv,noheader",
    ];
    let printed = capture(Command::new("nvidia-smi").args(query))
        .map(|output| output.stdout)
        .unwrap_or_default();
    let gpu = |line: &str| {
        let (capability, driver) = line.split_once(',')?;
        Some((
            format!("sm_{}", capability.replace('.', "")).parse().ok()?,
            driver.to_owned(),
        ))
    };
    String::from_utf8_lossy(&printed)
        .lines()
        .filter_map(gpu)
        .collect()
}

pub fn kernel() -> String {
    rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned()
}

fn kernel_configuration() -> Option<String> {
    let running = || {
        let mut text = String::new();
        flate2::read::GzDecoder::new(std::fs::File::open("/proc/config.gz").ok()?)
            .read_to_string(&mut text)
            .ok()?;
        Some(text)
    };
    let release = kernel();
    running()
        .or_else(|| read(format!("/boot/config-{release}")))
        .or_else(|| read(format!("/lib/modules/{release}/config")))
}

fn compressors(configuration: &str) -> Vec<KernelCompressor> {
    let name = |line: &str| {
        line.strip_prefix("CONFIG_SQUASHFS_")?
            .strip_suffix("=y")?
            .replace("ZLIB", "gzip")
            .parse()
            .ok()
    };
    configuration.lines().filter_map(name).collect()
}

pub fn processor() -> String {
    let info = read("/proc/cpuinfo").unwrap_or_default();
    let name = info
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| matches!(key.trim(), "model name" | "cpu"));
    name.map_or(std::env::consts::ARCH, |(_, name)| name.trim())
        .to_owned()
}

/// The first program of this name on `PATH`.
pub fn program(name: &str) -> Option<PathBuf> {
    program_on(&std::env::var_os("PATH")?, name)
}

pub fn program_on(search_path: &std::ffi::OsStr, name: &str) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
    };
    std::env::split_paths(search_path)
        .map(|folder| folder.join(name))
        .find(is_program)
}

/// Whether this user can mount through FUSE.
pub fn has_fuse() -> bool {
    let may_open = std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/fuse")
        .is_ok();
    may_open
        && (rustix::process::geteuid().is_root()
            || program("fusermount3").or(program("fusermount")).is_some())
}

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
        let text = "CONFIG_SQUASHFS_XATTR=y\nCONFIG_SQUASHFS_ZLIB=y\nCONFIG_SQUASHFS_XZ=y\n# CONFIG_SQUASHFS_ZSTD is not set\n";
        assert_eq!(
            compressors(text),
            [KernelCompressor::Gzip, KernelCompressor::Xz]
        );
    }
}
