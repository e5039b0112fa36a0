//! A site that is laid out as a Cray is, under real Lmod. Its cray-mpich is Debian's MPICH behind a
//! library that needs a libfabric, and has no RUNPATH to it.

use rustix::thread::UnshareFlags;

use crate::support::{PYTHON, Project, REPOSITORY, Ran, envbuild, run, unshare};

/// Makes the libraries on a tmpfs at `/opt/cray`, which only the test's mount namespace sees.
const LIBRARIES: &str = "mount --make-rprivate /; mkdir -p /opt/cray; mount -t tmpfs none /opt/cray
    fabric=/opt/cray/libfabric/1.22.0/lib64; mkdir -p $fabric
    cc -shared -x c /dev/null -Wl,-soname,libfabric.so.1 -o $fabric/libfabric.so.1
    for version in 8.1.31 9.0.1; do
        abi=/opt/cray/pe/mpich/$version/ofi/gnu/12.3/lib-abi-mpich; mkdir -p $abi
        cc -shared -Wl,--no-as-needed,-soname,libmpi.so.12 -o $abi/libmpi.so.12 \
            $fabric/libfabric.so.1 -l:libmpich.so.12
    done";

/// The modules put their directories in `variable`. The default cray-mpich is the later one.
fn write_modules(project: &Project, variable: &str) {
    let directory =
        "pathJoin('/opt/cray/pe/mpich', myModuleVersion(), 'ofi/gnu/12.3/lib-abi-mpich')";
    for version in ["8.1.31", "9.0.1"] {
        let text = format!(
            "prepend_path('{variable}', {directory})\n\
             setenv('CRAY_MPICH_VERSION', myModuleVersion())\n"
        );
        project.write(&format!("modules/cray-mpich-abi/{version}.lua"), text);
    }
    project.write(
        "modules/libfabric/1.22.0.lua",
        format!("prepend_path('{variable}', '/opt/cray/libfabric/1.22.0/lib64')"),
    );
}

/// envbuild, started from a login shell.
fn on_login_node(project: &Project, line: &str) -> Ran {
    let script = format!(
        ". /usr/share/lmod/lmod/init/bash; module use $PWD/modules; {} {line}",
        envbuild()
    );
    run(project.program("bash").args(["-c", &script]))
}

fn passes_with_the_declared_version(project: &Project, line: &str) {
    let ran = on_login_node(project, &format!("{line} --json"))
        .exits(0)
        .never_says("warning");
    assert_eq!(ran.tests().last().unwrap(), "mpi:host passed");
    let loaded = ran.json()["tests"][3]["libraries"].to_string();
    for part in [
        "/opt/cray/pe/mpich/8.1.31/",
        "/opt/cray/libfabric/1.22.0/",
        "mpi4py/MPI.",
    ] {
        assert!(loaded.contains(part), "{part} in {loaded}");
    }
}

#[test]
#[ignore = "needs conda-forge, PyPI, root, a C compiler, Lmod and Debian's MPICH"]
fn the_shipped_mpi_section_loads_libfabric_and_the_declared_version() {
    let project = Project::online();
    let site =
        std::fs::read_to_string(format!("{REPOSITORY}/environments/sites/tuolumne.toml")).unwrap();
    let mpi = &site.parse::<toml::Table>().unwrap()["mpi"];
    let rest =
        "[target]\ncompressors = 'zstd'\n[pypi]\nmpi4py = '*'\n[smoke]\nimports = 'mpi4py.MPI'\n";
    project.write("env.toml", format!("mpi = {mpi}\n{PYTHON}{rest}"));
    unshare(UnshareFlags::NEWNS);
    project.shell(LIBRARIES).exits(0);
    for variable in ["LD_LIBRARY_PATH", "CRAY_LD_LIBRARY_PATH"] {
        write_modules(&project, variable);
        passes_with_the_declared_version(&project, "up env");
    }

    // What `probe` writes works too, and lets the audit find all that the MPI needs.
    on_login_node(
        &project,
        "probe --prefix /opt/cray/pe/mpich/8.1.31 --no-hashes -o site.toml",
    )
    .exits(0);
    project.write(
        "probed.toml",
        format!("extends = 'site.toml'\nlauncher.kind = 'local'\n{PYTHON}{rest}"),
    );
    project.pin("probed", "usual");
    passes_with_the_declared_version(&project, "up probed");
    assert!(
        project
            .read("site.toml")
            .contains("/opt/cray/libfabric/1.22.0/lib64/libfabric.so.1")
    );

    // A manifest that does not name libfabric gets it from the module, or else from where Cray
    // keeps it.
    project.edit("env.toml", "\"libfabric\", ", "");
    passes_with_the_declared_version(&project, "up env");
    std::fs::remove_dir_all(project.path("modules/libfabric")).unwrap();
    passes_with_the_declared_version(&project, "smoke env");
    project
        .shell(&format!(
            "{} run env -- zsh -c '. $ENVBUILD_PREFIX/activate; echo $LD_LIBRARY_PATH'",
            envbuild()
        ))
        .exits(0)
        .says("/opt/cray/libfabric/1.22.0/lib64");

    std::fs::remove_file(project.path("modules/cray-mpich-abi/8.1.31.lua")).unwrap();
    on_login_node(&project, "run env -- true")
        .exits(0)
        .says("give cray-mpich 9.0.1, not the declared 8.1.31");
    on_login_node(&project, "smoke env")
        .exits(1)
        .says("declares cray-mpich 8.1.31, and this node's modules give 9.0.1");
}
