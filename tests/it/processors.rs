//! Images for aarch64 on this x86-64 machine, with no emulator. `qemu.rs` runs real ones.

use crate::support::binaries::Binary;
use crate::support::conda::conda_package;
use crate::support::flux::Flux;
use crate::support::mirror::INDEX;
use crate::support::packages::wheel;
use crate::support::python::MACHINE_PYTHON;
use crate::support::{BASE, Project, envbuild, run};

const AARCH64: u8 = 183;
const MISMATCH: &str = "the image is for aarch64, and this machine is x86_64";
const IMAGE: &str = "images/env.sqfs";
const RECEIPT: &str = "images/env.sqfs.smoke.json";

/// A file of this machine whose header says aarch64, so that the kernel refuses to start it.
fn for_aarch64(mut elf: Vec<u8>) -> Vec<u8> {
    elf[18] = AARCH64;
    elf
}

fn upload_python(project: &Project, version: &str) {
    let python = &*MACHINE_PYTHON;
    let name = format!("python{}", python.series());
    let program = for_aarch64(std::fs::read(&python.program).unwrap());
    conda_package("python", version)
        .build("0_cpython")
        .subdir("linux-aarch64")
        .program(&format!("bin/{name}"), program)
        .link("bin/python", &name)
        .link("bin/python3", &name)
        .file(&format!("{}/lib-dynload/README.txt", python.library()), "")
        .upload(project);
}

/// A project for aarch64, whose manifest ends with `more`.
fn project(more: &str) -> Project {
    let project = Project::local();
    upload_python(&project, &MACHINE_PYTHON.version);
    wheel("app", "1")
        .file("app/numbers.py", "ODD = {1, 3, 5}\nHALF = 1 / 2\n")
        .upload(&project, INDEX);
    let manifest = format!("{BASE}version = '1'\n[target]\narch = 'aarch64'\n{more}");
    project.write("env.toml", manifest);
    project
}

fn built(more: &str) -> Project {
    let project = project(more);
    project.run("lock").exits(0).never_says("warning");
    project.run("build").exits(0).never_says("warning[");
    project
}

fn bytecode(project: &Project) -> Vec<u8> {
    let mounted = project.run("mount env --mount extract").exits(0);
    let library = MACHINE_PYTHON.library();
    let tag = MACHINE_PYTHON.series().replace('.', "");
    let file = format!("{library}/site-packages/app/__pycache__/numbers.cpython-{tag}.pyc");
    std::fs::read(format!("{}/{file}", mounted.stdout.trim())).unwrap()
}

/// Installs envbuild in the project, so that another can be put beside it.
fn install(project: &Project) {
    let script = format!("mkdir -p bin; install '{}' bin/envbuild", envbuild());
    project.shell(&script).exits(0);
}

/// Puts what looks like that release of envbuild for aarch64 beside the installed one.
fn install_for_aarch64(project: &Project, release: &str) {
    let mut program = for_aarch64(std::fs::read("/bin/true").unwrap());
    program.extend(format!("\0envbuild release {release}\0").bytes());
    project.write("stand-in", program);
    project
        .shell("install stand-in bin/envbuild-aarch64")
        .exits(0);
}

#[test]
fn the_locked_python_of_this_machine_compiles_the_bytecode_also_offline() {
    let project = built("[pypi]\napp = '1'\n");
    let lock = project.lock("env");
    let cross = &lock["cross-python"][0];
    assert_eq!(cross["subdir"].as_str(), Some("linux-64"));
    assert_eq!(cross["version"].as_str(), Some(&*MACHINE_PYTHON.version));
    assert_eq!(lock["version"].as_integer(), Some(1));
    let image = project.digest(IMAGE);
    let compiled = bytecode(&project);

    project.run("fetch --bundle all.tar.zst").exits(0);
    project.shell("rm -r images state/cache").exits(0);
    project.run("build --offline --bundle all.tar.zst").exits(0);
    assert_eq!(project.digest(IMAGE), image);

    project.edit("env.toml", "aarch64", "x86_64");
    project.run("up").exits(0);
    assert!(!project.lock("env").contains_key("cross-python"));
    assert_eq!(bytecode(&project), compiled);
}

#[test]
fn a_lock_without_that_python_gets_it_from_the_hinted_command() {
    let project = project("");
    project.run("lock").exits(0);
    let whole = project.read("lockfiles/env.lock");
    let (released, _) = whole.split_once("[[cross-python]]").unwrap();
    project.write("lockfiles/env.lock", released);

    project.run("lock --check").exits(0);
    let refused = project.run("build").exits(2);
    refused.says(MISMATCH).says("run `envbuild lock env`");
    project.run("lock env").exits(0);
    assert_eq!(project.read("lockfiles/env.lock"), whole);
}

#[test]
fn another_release_of_python_never_compiles_the_bytecode() {
    let project = project("");
    let later = format!("{}.99", MACHINE_PYTHON.series());
    upload_python(&project, &later);
    project.edit("site/base.toml", &MACHINE_PYTHON.version, &later);

    let locked = project.run("lock").exits(0);
    locked.says(&format!("no Python {later} for x86_64"));
    project
        .run("build")
        .exits(2)
        .says("build on an aarch64 machine");
}

#[test]
fn a_source_build_is_refused_before_any_work() {
    let project = project("[pypi]\napp = '1'\n");
    project.run("lock").exits(0);
    // The stand-in for uv knows no sdists, so the lock gets one by hand.
    project.edit("lockfiles/env.lock", "-py3-none-any.whl", ".tar.gz");

    let locked = project.run("lock").exits(0);
    locked.says("takes an aarch64 machine: it builds `app` from source");
    project
        .run("build")
        .exits(2)
        .says("so it cannot build `app` from source")
        .says("app = '1'")
        .never_says("Preparing");
}

#[test]
fn the_audit_leaves_this_machine_s_files_out_of_it() {
    let project = project("[pypi]\nsolver = '1'\n[smoke]\nimports = 'solver'\n");
    let mpi = project.path("mpi").display().to_string();
    let declared =
        format!("[mpi]\nprefix = '{mpi}'\n[site.hdf5]\nprefix = '{mpi}'\nversion = '2'\n");
    project.append("env.toml", &declared);
    // The nodes have libraries of their own at these paths.
    project.write("mpi/lib/pkgconfig/hdf5.pc", "Version: 1.14.3\n");
    Binary::default().build(&project, "mpi/lib/libmpi.so.12");
    let tag = MACHINE_PYTHON.series().replace('.', "");
    let module = format!("solver/core.cpython-{tag}-aarch64-linux-gnu.so");
    let binary = Binary {
        needs: vec!["libmpi.so.12".to_owned()],
        machine: Some(AARCH64),
        ..Binary::default()
    };
    binary.build(&project, &module);
    wheel("solver", "1")
        .file(&module, project.bytes(&module))
        .upload(&project, INDEX);

    let locked = project.run("lock").exits(0);
    locked.says("the site's hdf5 for aarch64 is taken on trust");
    for line in ["build", "audit images/env.sqfs"] {
        let audited = project.run(line).exits(0).never_says("warning[");
        audited.says("`libmpi.so.12` is taken on trust");
    }
    project.run("audit images/env.sqfs").says(MISMATCH);
    let record = project.read("images/env.sqfs.build.json");
    assert!(!record.contains(&mpi), "{record}");
}

#[test]
fn each_command_says_that_the_processor_is_wrong_and_records_nothing() {
    let project = built("");
    let refused = project.run("run env -- python -V").exits(126);
    refused.says(MISMATCH).never_says("Exec format");
    project.run("run env -- true").exits(0).says(MISMATCH);
    let mounted = project.run("mount env --mount extract").exits(0);
    let root = mounted.says(MISMATCH).stdout;

    for line in ["smoke", "smoke --fresh", "up"] {
        project.run(line).exits(3).says(MISMATCH);
    }
    let listed = project.shell("ls -A images | grep -v wrappers").stdout;
    assert_eq!(listed, "env.sqfs\nenv.sqfs.build.json\n");

    let script = format!("mkdir -p venv/bin; cp {}/bin/python venv/bin", root.trim());
    project.shell(&script).exits(0);
    let refused = project.run("smoke venv").exits(2);
    refused.says("`venv` is for aarch64, and this machine is x86_64");
}

#[test]
fn a_job_starts_the_envbuild_for_its_nodes() {
    let project = built("[launcher]\nkind = 'flux'\n");
    install(&project);
    let flux = Flux::install(&project);
    let program = project.path("bin/envbuild").display().to_string();
    let smoke = |more: &str| run(&mut flux.command(&format!("{program} smoke {more}")));

    smoke("")
        .exits(2)
        .says("bin/envbuild-aarch64` does not exist");
    project.shell("cp /bin/true bin/envbuild-aarch64").exits(0);
    smoke("").exits(2).says("is no program for that processor");
    install_for_aarch64(&project, "0.0.1");
    smoke("").exits(2).says("is not envbuild");

    install_for_aarch64(&project, env!("CARGO_PKG_VERSION"));
    smoke("--dry-run")
        .exits(0)
        .says("bin/envbuild-aarch64 smoke-node");
    // This queue's nodes are x86-64 after all.
    smoke("").exits(4).says("nodes have another processor");
    assert!(!project.path(RECEIPT).exists());
    assert!(!project.path("images/env.sqfs.smoke.d").exists());
}

#[test]
fn a_module_holds_the_envbuild_for_its_image_or_is_not_published() {
    let project = built("");
    install(&project);
    // The twin for this machine passes the tests, and its receipt stands for a run on aarch64.
    project.write("twin.toml", BASE).run("up twin").exits(0);
    let digests = ["images/twin.sqfs", IMAGE].map(|image| project.digest(image).unwrap());
    let receipt = project.read("images/twin.sqfs.smoke.json");
    project.write(RECEIPT, receipt.replace(&digests[0], &digests[1]));

    let publish = || project.shell("bin/envbuild publish env --to out");
    publish()
        .exits(2)
        .says("the module needs an envbuild for aarch64");
    assert!(!project.path("out").exists());

    install_for_aarch64(&project, env!("CARGO_PKG_VERSION"));
    publish().exits(0);
    let copy = project.bytes("out/env/1/libexec/envbuild");
    assert_eq!(copy, project.bytes("bin/envbuild-aarch64"));
    // A job inherits this variable from the node that submitted it.
    project
        .shell("HOSTTYPE=aarch64 out/env/1/bin/python -V")
        .exits(126)
        .says("this module is for aarch64, and this node is x86_64")
        .never_says("Exec format");
}

#[test]
fn a_new_manifest_for_alps_passes_the_checks() {
    let project = Project::new();
    project.run("init stack --site alps").exits(0);
    project.run("check").exits(0).never_says("warning[");
    assert!(project.read("sites/alps.toml").contains("aarch64"));
}
