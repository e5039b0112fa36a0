//! Finds the ROCm, CUDA and MPI installations on this machine.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::machine::program;
use crate::base::process::capture;
use crate::model::probe::Installation;
use crate::model::runtime::{CRAY_LIBFABRIC, CRAY_MPICH};
use crate::model::vendor::Vendor;
use crate::model::version::Release;

/// What names the installations that the user's shell has chosen.
const VARIABLES: [&str; 6] = [
    "ROCM_PATH",
    "CUDA_HOME",
    "CUDA_PATH",
    "CRAY_MPICH_ROOTDIR",
    "MPI_HOME",
    "MPI_ROOT",
];
const PROGRAMS: [&str; 4] = ["hipcc", "nvcc", "mpicc", "mpiexec"];
const DEFAULTS: [&str; 2] = ["/opt/rocm", "/usr/local/cuda"];

/// The value of a `#define` in a C header.
fn defined<T: std::str::FromStr>(header: &Path, name: &str) -> Option<T> {
    std::fs::read_to_string(header)
        .ok()?
        .lines()
        .find_map(|line| match *line.split_whitespace().collect::<Vec<_>>() {
            ["#define", key, value, ..] if key == name => value.trim_matches('"').parse().ok(),
            _ => None,
        })
}

/// The version of the vendor's runtime at `prefix`, if there is one on this machine.
fn runtime_version(vendor: Vendor, prefix: &Path) -> Option<Release> {
    match vendor {
        Vendor::Amd => rocm_version(prefix),
        Vendor::Nvidia => cuda_version(prefix),
    }
}

/// The version of the ROCm at `prefix`, if there is one on this machine.
pub fn rocm_version(prefix: &Path) -> Option<Release> {
    // As in `6.2.4-139`. The patch in `hip_version.h` is a build number, so that file is no help.
    let from_info = || {
        std::fs::read_to_string(prefix.join(".info/version"))
            .ok()?
            .trim()
            .split('-')
            .next()?
            .parse()
            .ok()
    };
    let number = |part| {
        defined(
            &prefix.join("include/rocm-core/rocm_version.h"),
            &format!("ROCM_VERSION_{part}"),
        )
    };
    from_info().or_else(|| {
        Some(Release {
            major: number("MAJOR")?,
            minor: number("MINOR")?,
            patch: number("PATCH"),
        })
    })
}

fn cuda_version(prefix: &Path) -> Option<Release> {
    let number: u64 = defined(&prefix.join("include/cuda.h"), "CUDA_VERSION")?;
    Some(Release::new(number / 1000, number % 1000 / 10))
}

/// The MPI's name and version, as its launcher gives them.
fn mpi(prefix: &Path) -> Option<(&'static str, Option<String>)> {
    let printed = capture(Command::new(prefix.join("bin/mpiexec")).arg("--version"))
        .ok()?
        .stdout;
    let printed = String::from_utf8_lossy(&printed);
    let marks = [
        ("HYDRA", "mpich"),
        ("Open MPI", "openmpi"),
        ("OpenRTE", "openmpi"),
    ];
    let name = marks.iter().find(|(mark, _)| printed.contains(mark))?.1;
    let version = printed
        .split_whitespace()
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    Some((name, version.map(str::to_owned)))
}

/// The entries of a folder whose names start with `start`, the highest version first.
fn newest_first(folder: impl AsRef<Path>, start: &str) -> Vec<PathBuf> {
    let entries = folder.as_ref().read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.retain(|name| name.starts_with(start));
    names.sort_by_key(|name| std::cmp::Reverse(crate::base::sort::numbers_in(name)));
    names
        .iter()
        .map(|name| folder.as_ref().join(name))
        .collect()
}

/// Where cray-mpich's libraries are, and those that it needs and has no RUNPATH to: libfabric and Cray's PMI.
fn cray_folders(prefix: &Path) -> Vec<PathBuf> {
    let for_gcc = newest_first(prefix.join("ofi/gnu"), "").into_iter().take(1);
    let mut folders: Vec<_> = for_gcc
        .flat_map(|at| [at.join("lib-abi-mpich"), at.join("lib")])
        .collect();
    folders.push(prefix.join("gtl/lib"));

    let lists = ["CRAY_LD_LIBRARY_PATH", "LD_LIBRARY_PATH"]
        .into_iter()
        .filter_map(std::env::var_os);
    let mut candidates: Vec<_> = lists
        .flat_map(|list| Vec::from_iter(std::env::split_paths(&list)))
        .collect();
    candidates.extend(
        newest_first(CRAY_LIBFABRIC, "")
            .iter()
            .map(|release| release.join("lib64")),
    );
    for library in ["libfabric.so.1", "libpmi.so.0"] {
        folders.extend(
            candidates
                .iter()
                .find(|folder| folder.join(library).exists())
                .cloned(),
        );
    }
    folders.dedup();
    folders
}

/// What is installed at this prefix.
pub fn at(prefix: &Path) -> Vec<Installation> {
    let Ok(prefix) = prefix.canonicalize() else {
        return Vec::new();
    };
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let installation = |name: &str, version, folders: &[PathBuf]| {
        // The system's own folders are on every search path.
        let folders = folders
            .iter()
            .filter(|folder| folder.is_dir() && prefix != Path::new("/usr"));
        Installation {
            name: name.to_owned(),
            version,
            prefix: text(&prefix),
            folders: folders.map(|at| text(at)).collect(),
            lacks: Vec::new(),
        }
    };
    let usual = [prefix.join("lib"), prefix.join("lib64")];
    let mut found = Vec::new();
    for vendor in Vendor::ALL {
        if let Some(version) = runtime_version(vendor, &prefix) {
            let info = vendor.info();
            let folders: Vec<_> = (info.library_dirs)(version)
                .iter()
                .map(|folder| prefix.join(folder))
                .collect();
            found.push(installation(
                info.section,
                Some(version.to_string()),
                &folders,
            ));
        }
    }
    if prefix.join("gtl").is_dir() || prefix.join("ofi").is_dir() {
        let folders = cray_folders(&prefix);
        found.push(installation(
            "cray-mpich",
            prefix.file_name().map(|name| text(name.as_ref())),
            &folders,
        ));
    } else {
        found.extend(mpi(&prefix).map(|(name, version)| installation(name, version, &usual)));
    }
    found
}

/// In order of preference: the `chosen` prefixes, the shell's, the site's defaults, then the newest.
pub fn all(chosen: &[PathBuf]) -> Vec<Installation> {
    let mut prefixes = chosen.to_vec();
    prefixes.extend(
        VARIABLES
            .iter()
            .filter_map(std::env::var_os)
            .map(PathBuf::from),
    );
    prefixes.extend(
        PROGRAMS
            .iter()
            .filter_map(|name| Some(program(name)?.parent()?.parent()?.to_owned())),
    );
    prefixes.extend(DEFAULTS.map(PathBuf::from));
    prefixes.extend(
        [
            ("/opt/rocm", "core-"),
            ("/opt", "rocm-"),
            ("/usr/local", "cuda-"),
            (CRAY_MPICH, ""),
        ]
        .iter()
        .flat_map(|(at, start)| newest_first(at, start)),
    );
    let mut seen = std::collections::BTreeSet::new();
    prefixes
        .iter()
        .filter(|prefix| seen.insert(prefix.canonicalize().ok()))
        .flat_map(|prefix| at(prefix))
        .collect()
}
