//! A real aarch64 image, built on this x86-64 machine and run under QEMU.

use std::path::Path;

use crate::support::{Project, REPOSITORY, Ran, envbuild, run};

/// Names an envbuild for aarch64, such as that of `scripts/release`.
const PROGRAM_VARIABLE: &str = "ENVBUILD_TEST_AARCH64";

/// Has the kernel start aarch64 programs through `$QEMU`, and then runs `$1`. From Linux 6.7 on, a
/// user namespace has a table of its own for that, and earlier kernels refuse the mount.
const WITH_EMULATOR: &str = r#"
    mkdir -p binfmt; mount -t binfmt_misc none binfmt
    printf %s ":aarch64:M:18:\xb7\x00::$QEMU:F" > binfmt/register
    exec sh -ec "$1""#;

/// Fails if Python has to compile any module of NumPy, or of the library that NumPy imports.
const IMPORT_FROM_BYTECODE: &str = "\
import sys
sys.modules['_frozen_importlib_external'].SourceLoader.source_to_code = None
import numpy, platform
print(platform.machine(), numpy.arange(7).dot(numpy.arange(7)))";

/// Holds the emulator, and the C library for aarch64 in `lib/`.
fn qemu_dir() -> String {
    format!("{REPOSITORY}/target/ci/qemu")
}

fn qemu() -> String {
    format!("{}/qemu-aarch64-static", qemu_dir())
}

fn built() -> Project {
    let project = Project::new().with_network();
    project.copy_in(&Path::new(REPOSITORY).join("tests/pins"), "");
    project.run("build aarch64").exits(0).never_says("warning");
    project
}

/// Runs a script as if on an aarch64 node, except that the shell and the system's tools are x86-64.
fn emulated(project: &Project, script: &str) -> Ran {
    run(project
        .program("unshare")
        .args(["--map-root-user", "--mount", "sh", "-ec", WITH_EMULATOR])
        .args(["sh", script])
        .env("QEMU", qemu())
        .env("QEMU_LD_PREFIX", qemu_dir())
        .env("ENVBUILD_MOUNT", "extract"))
}

#[test]
#[ignore = "needs conda-forge, PyPI and `.ci/install-qemu`"]
fn an_image_that_is_built_here_imports_numpy_from_its_bytecode() {
    let project = built();
    let mounted = project.run("mount aarch64 root --mount extract").exits(0);
    let python = format!("{}/bin/python", mounted.stdout.trim());

    let arguments = ["-L", &qemu_dir(), &python, "-c", IMPORT_FROM_BYTECODE];
    let ran = run(project.program(qemu()).args(arguments));
    project.run("umount root").exits(0);
    assert_eq!(ran.exits(0).stdout, "aarch64 91\n");
}

#[test]
#[ignore = "needs conda-forge, PyPI, `.ci/install-qemu`, Linux 6.7 and `ENVBUILD_TEST_AARCH64`"]
fn slow_envbuild_for_aarch64_tests_that_image_and_builds_the_same() {
    let program = std::env::var(PROGRAM_VARIABLE).expect("it names an envbuild for aarch64");
    let project = built();
    let install = format!(
        "install -D '{}' bin/envbuild; install '{program}' bin/envbuild-aarch64",
        envbuild()
    );
    project.shell(&install).exits(0);

    emulated(&project, "bin/envbuild-aarch64 smoke aarch64").exits(0);
    project
        .shell("bin/envbuild publish aarch64 --to out")
        .exits(0);
    let module = "out/aarch64/1/bin/python -c 'import os; print(os.uname().machine)'";
    assert_eq!(emulated(&project, module).exits(0).stdout, "aarch64\n");
    project
        .shell(module)
        .exits(126)
        .says("this module is for aarch64");

    // A wrapper that was written on one processor looks for the other's envbuild beside its own.
    let print = "bin/envbuild-aarch64 run aarch64 -- printenv ENVBUILD_WRAPPERS";
    let wrappers = emulated(&project, print).exits(0).stdout;
    let python = format!("{}/python -V", wrappers.trim());
    project
        .shell(&python)
        .exits(126)
        .says("bin/envbuild-x86_64");
    project
        .shell("ln bin/envbuild bin/envbuild-x86_64")
        .exits(0);
    let refused = project
        .shell(&format!("ENVBUILD_MOUNT=extract {python}"))
        .exits(126);
    refused.says("the image is for aarch64, and this machine is x86_64");

    // An empty cache makes the image's own Python compile every module again.
    let crossed = project.digest("images/aarch64.sqfs");
    let project = project.with_own_cache();
    emulated(
        &project,
        "bin/envbuild-aarch64 build aarch64 -o native.sqfs",
    )
    .exits(0);
    assert_eq!(project.digest("native.sqfs"), crossed);
}
