//! The programs of this machine that a source build may find.

use std::path::Path;

use crate::base::wildcard::matches_wildcard;
use crate::base::{IoContext, Result, fs};

/// Compilers for a GPU or an MPI, which must be those of the declared runtime.
const OF_RUNTIMES: &[&str] = &[
    "amdclang*",
    "amdflang*",
    "amdlld",
    "amdgpu-arch",
    "hipcc*",
    "hipconfig*",
    "hipify*",
    "roc-obj*",
    "rocm*",
    "nvcc",
    "nvlink",
    "ptxas",
    "mpic*",
    "mpiC*",
    "mpif*",
];
const COMPILERS: &[&str] = &[
    "cc",
    "c++",
    "c89*",
    "c99*",
    "cpp*",
    "gcc*",
    "g++*",
    "gfortran*",
    "f77",
    "f95",
    "clang*",
    "flang*",
    "*-linux-gnu-g*cc*",
    "*-linux-gnu-g++*",
    "*-linux-gnu-gfortran*",
    "*-redhat-linux-*",
];

/// Fills `folder` with links to the system's programs, but for compilers that the manifest does not declare.
/// The system's C compiler stays unless the environment `has_compiler`, since most sites expect it to be used.
pub fn link_system_programs(folder: &Path, has_compiler: bool) -> Result<()> {
    fs::create_dir_all(folder)?;
    let hidden = [OF_RUNTIMES, if has_compiler { COMPILERS } else { &[] }].concat();
    for entry in ["/usr/bin", "/bin"]
        .iter()
        .flat_map(std::fs::read_dir)
        .flatten()
        .flatten()
    {
        let link = folder.join(entry.file_name());
        if !hidden
            .iter()
            .any(|pattern| matches_wildcard(pattern, &entry.file_name().to_string_lossy()))
            && !link.is_symlink()
        {
            std::os::unix::fs::symlink(entry.path(), &link).on("create", &link)?;
        }
    }
    Ok(())
}
