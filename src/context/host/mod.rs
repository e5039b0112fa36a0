//! What belongs to the machine at hand: its ROCm, its GPUs, its shell and its modules.

pub mod installations;
pub mod machine;
pub mod toolchain;

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use crate::base::process::scrub;
use crate::model::vendor::Vendor;

/// Whether this machine has a driver for such GPUs loaded.
pub fn has_gpu(vendor: Vendor) -> bool {
    Path::new(vendor.info().device_file).exists()
}

/// A command that sources the activation `script` for the environment at `root`, and then becomes `line`.
/// Activation needs a shell, because modules and conda's own hooks are shell code.
pub fn activated(script: &Path, root: &Path, line: &[impl AsRef<OsStr>]) -> Command {
    const STEPS: &str = r#"_envbuild_root=$2 _envbuild_line=("${@:3}"); . "$1" >&2; exec -- "${_envbuild_line[@]}""#;
    let mut command = Command::new(if Path::new("/bin/bash").exists() {
        "/bin/bash"
    } else {
        "bash"
    });
    command
        .args(["--noprofile", "--norc", "-c", STEPS, "envbuild"])
        .args([script, root])
        .args(line);
    command
}

/// Leaves the command only what finds the site's modules and this job's GPUs. `home` takes all that it writes.
pub fn isolate<'a>(command: &'a mut Command, home: &Path) -> &'a mut Command {
    let finds_modules = |name: &str| {
        matches!(name, "MODULEPATH" | "MODULESHOME" | "MODULES_CMD") || name.starts_with("LMOD_")
    };
    scrub(command, |name| {
        finds_modules(name) || name.ends_with("_VISIBLE_DEVICES") || name == "USER"
    })
    .envs([("HOME", home), ("TMPDIR", home)])
    .envs([("PATH", "/usr/bin:/bin"), ("LANG", "C.UTF-8")])
}

/// The folders of `LD_LIBRARY_PATH` that hold NVIDIA's driver, as where a container has it mounted.
pub fn driver_path() -> Option<std::ffi::OsString> {
    let all = std::env::var_os("LD_LIBRARY_PATH")?;
    let folders = std::env::split_paths(&all)
        .filter(|folder| folder.join("libcuda.so.1").exists() && !folder.ends_with("stubs"));
    std::env::join_paths(folders)
        .ok()
        .filter(|joined| !joined.is_empty())
}
