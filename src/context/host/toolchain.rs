//! Selects the system's programs that a source build may find on its `PATH`.

use std::path::Path;

use crate::base::error::is_out_of_reach;
use crate::base::wildcard::matches_any_wildcard;
use crate::base::{IoContext, Result, fs};
use crate::model::runtime::RuntimeKind;
use crate::model::vendor::Vendor;

/// The directories whose programs a build finds.
pub(super) const SYSTEM_PROGRAMS: [&str; 2] = ["/usr/bin", "/bin"];

/// The tools of ROCm, CUDA and MPI. A build must take these from the runtime that is declared.
const RUNTIME_TOOLS: [(RuntimeKind, &[&str]); 3] = [
    (
        RuntimeKind::ROCM,
        &[
            "amdclang*",
            "amdflang*",
            "amdlld",
            "amdgpu-arch",
            "hipcc*",
            "hipconfig*",
            "hipify*",
            "roc-obj*",
            "rocm*",
        ],
    ),
    (
        RuntimeKind::Gpu(Vendor::Nvidia),
        &["nvcc", "nvlink", "ptxas"],
    ),
    (RuntimeKind::Mpi, &["mpic*", "mpiC*", "mpif*"]),
];

/// The system's C, C++ and Fortran compilers.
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

/// The runtime that has a program of this name.
pub fn runtime_of(program: &str) -> Option<RuntimeKind> {
    let mut runtimes = RUNTIME_TOOLS.into_iter();
    runtimes.find_map(|(kind, tools)| matches_any_wildcard(tools, program).then_some(kind))
}

pub fn is_compiler(program: &str) -> bool {
    matches_any_wildcard(COMPILERS, program)
}

pub fn is_system_dir(dir: &Path) -> bool {
    SYSTEM_PROGRAMS.map(Path::new).contains(&dir)
}

/// Fills `dir` with symlinks to the system's programs, except for undeclared compilers.
///
/// The system's C compiler stays unless the environment `has_compiler` of its own, since most sites
/// expect it to be used. Its MPI stays if that `is_mpi_declared`.
pub fn link_system_programs(dir: &Path, has_compiler: bool, is_mpi_declared: bool) -> Result<()> {
    fs::create_dir_all(dir)?;
    for system_dir in SYSTEM_PROGRAMS {
        // A build that lacked a program by accident could succeed, and its wheel would be cached.
        let programs = match std::fs::read_dir(system_dir) {
            Err(cause) if is_out_of_reach(&cause) => continue,
            other => other.on("read", system_dir)?,
        };
        for program in programs {
            let program = program.on("read", system_dir)?;
            let name = program.file_name();
            let text = name.to_string_lossy();
            let is_undeclared = |kind| kind != RuntimeKind::Mpi || !is_mpi_declared;
            let is_hidden = runtime_of(&text).is_some_and(is_undeclared)
                || (has_compiler && is_compiler(&text));
            let link = dir.join(&name);
            // A name can be in both directories, and the first one wins.
            if !is_hidden && !link.is_symlink() {
                std::os::unix::fs::symlink(program.path(), &link).on("create", &link)?;
            }
        }
    }
    Ok(())
}
