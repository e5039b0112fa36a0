//! Finds the ROCm, CUDA and MPI installations on this machine.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

use super::machine::program;
use crate::base::process::capture;
use crate::base::sort::numbers_in;
use crate::model::probe::Installation;
use crate::model::runtime::{CRAY_LIBFABRIC, CRAY_MPICH};
use crate::model::vendor::Vendor;
use crate::model::version::Release;

/// The variables and programs that point to the installations which the user's shell has selected.
const PREFIX_VARIABLES: [&str; 6] = [
    "ROCM_PATH",
    "CUDA_HOME",
    "CUDA_PATH",
    "CRAY_MPICH_ROOTDIR",
    "MPI_HOME",
    "MPI_ROOT",
];
const PROGRAMS: [&str; 4] = ["hipcc", "nvcc", "mpicc", "mpiexec"];

const DEFAULT_PREFIXES: [&str; 2] = ["/opt/rocm", "/usr/local/cuda"];

/// Directories that hold one subdirectory for each version, and how those names start.
const VERSIONED_PREFIXES: [(&str, &str); 4] = [
    ("/opt/rocm", "core-"),
    ("/opt", "rocm-"),
    ("/usr/local", "cuda-"),
    (CRAY_MPICH, ""),
];

/// Every installation, in order of preference: those at the `chosen` prefixes, those that the shell
/// has selected, the site's defaults, and then the rest from the newest to the oldest.
pub fn all(chosen: &[PathBuf]) -> Vec<Installation> {
    let mut prefixes = chosen.to_vec();
    for variable in PREFIX_VARIABLES {
        prefixes.extend(std::env::var_os(variable).map(PathBuf::from));
    }
    prefixes.extend(PROGRAMS.into_iter().filter_map(prefix_of_program));
    prefixes.extend(DEFAULT_PREFIXES.map(PathBuf::from));
    for (dir, name_start) in VERSIONED_PREFIXES {
        prefixes.extend(newest_first(Path::new(dir), name_start));
    }

    let mut seen = BTreeSet::new();
    prefixes.retain(|prefix| seen.insert(prefix.canonicalize().ok()));
    prefixes.iter().flat_map(|prefix| at(prefix)).collect()
}

/// What is installed at this prefix. One prefix can hold both a GPU runtime and an MPI.
pub fn at(prefix: &Path) -> Vec<Installation> {
    let Ok(prefix) = prefix.canonicalize() else {
        return Vec::new();
    };

    let mut found = Vec::new();
    for vendor in Vendor::ALL {
        found.extend(gpu_runtime_at(vendor, &prefix));
    }
    found.extend(mpi_at(&prefix));
    found
}

/// The version of the ROCm at `prefix`, if there is one on this machine.
pub fn rocm_version(prefix: &Path) -> Option<Release> {
    // `hip_version.h` is no help, because its patch level is a build number.
    rocm_version_from_info(prefix).or_else(|| rocm_version_from_header(prefix))
}

/// The file holds a version with a build number, such as `6.2.4-139`.
fn rocm_version_from_info(prefix: &Path) -> Option<Release> {
    let text = std::fs::read_to_string(prefix.join(".info/version")).ok()?;
    text.trim().split('-').next()?.parse().ok()
}

fn rocm_version_from_header(prefix: &Path) -> Option<Release> {
    let header = prefix.join("include/rocm-core/rocm_version.h");
    Some(Release {
        major: macro_value(&header, "ROCM_VERSION_MAJOR")?,
        minor: macro_value(&header, "ROCM_VERSION_MINOR")?,
        patch: macro_value(&header, "ROCM_VERSION_PATCH"),
    })
}

/// The header gives CUDA 12.4 as 12040.
fn cuda_version(prefix: &Path) -> Option<Release> {
    let number: u64 = macro_value(&prefix.join("include/cuda.h"), "CUDA_VERSION")?;
    Some(Release::new(number / 1000, number % 1000 / 10))
}

/// The value of a `#define` in a C header.
pub(super) fn macro_value<T: FromStr>(header: &Path, name: &str) -> Option<T> {
    let text = std::fs::read_to_string(header).ok()?;
    text.lines().find_map(|line| {
        let words: Vec<_> = line.split_whitespace().collect();
        match words[..] {
            ["#define", key, value, ..] if key == name => value.trim_matches('"').parse().ok(),
            _ => None,
        }
    })
}

fn gpu_runtime_at(vendor: Vendor, prefix: &Path) -> Option<Installation> {
    let version = match vendor {
        Vendor::Amd => rocm_version(prefix)?,
        Vendor::Nvidia => cuda_version(prefix)?,
    };
    let info = vendor.info();
    let library_dirs: Vec<_> = (info.library_dirs)(version)
        .iter()
        .map(|dir| prefix.join(dir))
        .collect();
    let version = Some(version.to_string());
    Some(installation(info.section, version, prefix, &library_dirs))
}

fn mpi_at(prefix: &Path) -> Option<Installation> {
    // cray-mpich is recognised by its layout, and its prefix is named after its version.
    if prefix.join("gtl").is_dir() || prefix.join("ofi").is_dir() {
        let version = prefix.file_name().map(|name| name.display().to_string());
        let library_dirs = cray_library_dirs(prefix);
        return Some(installation("cray-mpich", version, prefix, &library_dirs));
    }

    let (name, version) = ask_mpiexec(prefix)?;
    let library_dirs = [prefix.join("lib"), prefix.join("lib64")];
    Some(installation(name, version, prefix, &library_dirs))
}

/// The MPI's name and version, from what `mpiexec --version` prints.
fn ask_mpiexec(prefix: &Path) -> Option<(&'static str, Option<String>)> {
    let output = capture(Command::new(prefix.join("bin/mpiexec")).arg("--version")).ok()?;
    let printed = String::from_utf8_lossy(&output.stdout);

    let name = if printed.contains("HYDRA") {
        "mpich"
    } else if printed.contains("Open MPI") || printed.contains("OpenRTE") {
        "openmpi"
    } else {
        return None;
    };
    let version = printed
        .split_whitespace()
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    Some((name, version.map(str::to_owned)))
}

/// The directories of cray-mpich's libraries, and of those that it needs but has no RUNPATH to:
/// libfabric and Cray's PMI.
fn cray_library_dirs(prefix: &Path) -> Vec<PathBuf> {
    let mut dirs = Vec::new();
    if let Some(gcc_build) = newest_first(&prefix.join("ofi/gnu"), "").first() {
        dirs.push(gcc_build.join("lib-abi-mpich"));
        dirs.push(gcc_build.join("lib"));
    }
    dirs.push(prefix.join("gtl/lib"));

    let mut candidates = Vec::new();
    for variable in ["CRAY_LD_LIBRARY_PATH", "LD_LIBRARY_PATH"] {
        if let Some(search_path) = std::env::var_os(variable) {
            candidates.extend(std::env::split_paths(&search_path));
        }
    }
    for release in newest_first(Path::new(CRAY_LIBFABRIC), "") {
        candidates.push(release.join("lib64"));
    }

    for library in ["libfabric.so.1", "libpmi.so.0"] {
        if let Some(dir) = candidates.iter().find(|dir| dir.join(library).exists()) {
            dirs.push(dir.clone());
        }
    }
    dirs.dedup();
    dirs
}

fn installation(
    name: &str,
    version: Option<String>,
    prefix: &Path,
    library_dirs: &[PathBuf],
) -> Installation {
    // The loader searches the system's own directories anyway, so they are not listed.
    let is_system = prefix == Path::new("/usr");
    let library_dirs = library_dirs.iter().filter(|dir| dir.is_dir() && !is_system);
    Installation {
        name: name.to_owned(),
        version,
        prefix: prefix.display().to_string(),
        library_dirs: library_dirs.map(|dir| dir.display().to_string()).collect(),
        libraries: Vec::new(),
        lacks: Vec::new(),
    }
}

/// The directory above the `bin` in which `PATH` has this program.
fn prefix_of_program(name: &str) -> Option<PathBuf> {
    let path = program(name)?;
    Some(path.parent()?.parent()?.to_owned())
}

/// The entries of a directory whose names begin with `name_start`, the highest version first.
fn newest_first(dir: &Path, name_start: &str) -> Vec<PathBuf> {
    let entries = dir.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| name.starts_with(name_start))
        .collect();
    names.sort_by_key(|name| std::cmp::Reverse(numbers_in(name)));
    names.iter().map(|name| dir.join(name)).collect()
}
