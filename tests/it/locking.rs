//! `lock` with the real uv, on channels and indexes that the tests make, and for a shipped stack.

use crate::support::conda::conda_package;
use crate::support::mirror::INDEX;
use crate::support::packages::wheel;
use crate::support::python::MACHINE_PYTHON;
use crate::support::server::serve;
use crate::support::{BASE, CONFIG, Project, run, sha256};

fn with_mirror() -> Project {
    Project::local().with_real_uv()
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn pins_stay_until_they_are_updated() {
    let project = with_mirror();
    for version in ["1.2.13", "1.3.1"] {
        conda_package("zlib", version).upload(&project);
    }
    wheel("app", "1").requires("base").upload(&project, INDEX);
    for name in ["base", "extra"] {
        wheel(name, "1").upload(&project, INDEX);
    }
    project
        .write(
            "env.toml",
            format!("{BASE}[conda]\nzlib = '1.2.13'\n[pypi]\napp = '*'\n"),
        )
        .run("lock")
        .exits(0);
    assert_eq!(
        project.locked("env", "app").unwrap()["dependencies"],
        toml::Value::from(vec!["base"])
    );

    wheel("app", "2").requires("base").upload(&project, INDEX);
    wheel("base", "2").upload(&project, INDEX);
    project.write(
        "env.toml",
        format!("{BASE}[conda]\nzlib = '*'\n[pypi]\napp = '*'\nextra = '*'\n"),
    );
    let versions = || ["app", "base", "zlib"].map(|name| project.version("env", name));
    project.run("lock").exits(0).says("Added extra 1");
    assert_eq!(versions(), ["1", "1", "1.2.13"]);
    project
        .run("lock --update bsae")
        .exits(2)
        .says("did you mean `base`?");
    project
        .run("lock --update Base")
        .exits(0)
        .says("base 1 -> 2");
    assert_eq!(versions(), ["1", "2", "1.2.13"]);
    project.run("lock --update").exits(0);
    assert_eq!(versions(), ["2", "2", "1.3.1"]);
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn a_named_index_serves_only_its_packages_and_its_password_stays_secret() {
    let project = with_mirror();
    wheel("base", "1").upload(&project, INDEX);
    wheel("mine", "99").upload(&project, INDEX);
    wheel("base", "99").upload(&project, "private");
    let file = wheel("mine", "1")
        .requires("base")
        .upload(&project, "private");
    let private = serve(project.path("private"), Some("me:s3cret"));
    project.write(
        "env.toml",
        format!("{BASE}[pypi]\nmine = {{ index = 'ours' }}\n"),
    );
    project.write(
        CONFIG,
        format!(
            "{}[index.ours]\nurl = 'http://me:wr0ng@{private}'\n",
            project.read(CONFIG)
        ),
    );
    project.run("lock -v").exits(4).never_says("wr0ng");
    project.edit(CONFIG, "wr0ng", "s3cret");
    // uv would obey these.
    run(project
        .command("lock -v")
        .env("UV_INDEX", "file:///nowhere")
        .env("UV_NO_BINARY", "1"))
    .exits(0)
    .never_says("s3cret");
    assert_eq!(
        ["mine", "base"].map(|name| project.version("env", name)),
        ["1", "1"]
    );
    assert!(!project.read("lockfiles/env.lock").contains("127.0.0.1"));

    // Another machine gets a file that is not the locked one.
    let whole = project.bytes(&file);
    let archive = project.locked("env", "mine").unwrap()["sha256"]
        .as_str()
        .unwrap()
        .to_owned();
    std::fs::write(project.cache().join("archives").join(archive), "rotten").unwrap();
    project
        .write(&file, "swapped")
        .run("build")
        .exits(1)
        .says("has the SHA-256")
        .says("mine-1-py3")
        .never_says("s3cret");
    assert!(!project.path("images/env.sqfs").exists());
    project.write(&file, whole).run("build").exits(0);
    // grep exits with 1 if it finds nothing, and with 2 if it cannot look.
    let search = "grep -r -e s3cret -e 127.0.0.1 $ENVBUILD_PREFIX/meta; echo $?";
    let searched = run(project.command("run env -- sh -c").arg(search));
    assert_eq!(searched.exits(0).stdout, "1\n");
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn every_file_that_uv_finds_on_an_index_is_locked_and_built() {
    let project = with_mirror();

    // The HTML page links to another server, through a base and entities.
    let based = wheel("based", "1");
    let based_file = based.file_name();
    based.save(&project, "elsewhere/files/b");
    let elsewhere = serve(project.path("elsewhere"), None);
    project.write(
        &format!("{INDEX}/based/index.html"),
        format!(
            "<base href='http://{elsewhere}/files/'>\
             <a href='b&#x2F;{based_file}' data-requires-python='&gt;&#61;3'>{based_file}</a>"
        ),
    );

    // The JSON page gives a hash and a size, so envbuild first downloads this file in `build`.
    let named = wheel("named", "1").requires("based");
    let named_file = named.file_name();
    let bytes = named.pack();
    let page = serde_json::json!({ "files": [{
        "filename": named_file,
        "url": "/blobs/7",
        "hashes": { "sha256": sha256(&bytes) },
        "size": bytes.len(),
    }] });
    project
        .write(&format!("{INDEX}/named/index.json"), page.to_string())
        .write("mirror/blobs/7", bytes);

    project
        .write("env.toml", format!("{BASE}[pypi]\nnamed = '*'\n"))
        .run("lock")
        .exits(0);
    for (name, file) in [("based", based_file), ("named", named_file)] {
        assert_eq!(project.locked("env", name).unwrap()["file"], file.into());
    }

    // Another machine has only the lock, and must find both files by their names.
    std::fs::remove_dir_all(project.cache()).unwrap();
    project.run("build").exits(0);
    let code = "import based, named; print(based.VERSION, named.VERSION)";
    assert_eq!(project.python("env", code), "1 1");
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn a_bound_on_a_substituted_name_binds_the_substitute() {
    let project = with_mirror();
    wheel("app", "1")
        .requires("old-name<2")
        .upload(&project, INDEX);
    for (name, version) in [("new-name", "1"), ("new-name", "2"), ("old-name", "1.5")] {
        wheel(name, version).upload(&project, INDEX);
    }
    project
        .write(
            "env.toml",
            format!("{BASE}[pypi]\napp = '*'\n[substitute]\nOld_Name = 'new-name'\n"),
        )
        .run("lock")
        .exits(0);
    assert_eq!(project.version("env", "new-name"), "1");
    assert!(project.locked("env", "old-name").is_none());
    assert_eq!(
        project.locked("env", "app").unwrap()["dependencies"],
        toml::Value::from(vec!["new-name"])
    );
}

/// NumPy in three releases and SciPy on the channel, and on the index packages that bound NumPy.
fn with_numpy() -> Project {
    let project = with_mirror();
    for version in ["1.26.4", "2.0.2", "2.3.0"] {
        conda_package("numpy", version)
            .with_module()
            .upload(&project);
        wheel("numpy", version).upload(&project, INDEX);
    }
    conda_package("scipy", "1.14.0")
        .with_module()
        .depends("numpy >=1.23")
        .upload(&project);
    wheel("capped", "1")
        .requires("numpy<2.1")
        .upload(&project, INDEX);
    wheel("jax", "0.7.2")
        .requires("numpy>=2")
        .upload(&project, INDEX);
    project
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn conda_and_pypi_are_solved_as_one() {
    let project = with_numpy();
    let manifest = format!("{BASE}[conda]\nscipy = '*'\n[pypi]\ncapped = '*'\n");
    project.write("env.toml", manifest).run("lock").exits(0);

    // Left to itself, conda would take 2.3.0.
    let numpy = project.locked("env", "numpy").unwrap();
    assert_eq!(numpy["version"].as_str(), Some("2.0.2"));
    assert_eq!(numpy["source"].as_str(), Some("conda"));
    let lock = project.read("lockfiles/env.lock");
    assert_eq!(lock.matches("name = \"numpy\"").count(), 1);
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn an_unsatisfiable_request_names_both_sides() {
    let project = with_numpy();
    conda_package("numpy", "1.22.0").upload(&project);
    let lock = |body: &str| {
        project
            .write("env.toml", format!("{BASE}{body}"))
            .run("lock")
            .exits(1)
    };
    lock("[conda]\nnumpy = '1.26'\n[pypi]\njax = '0.7.2'\n")
        .says("jax depend on numpy>=2")
        .says("the manifest depends on jax==0.7.2")
        .says("conda provides `numpy` 1.26");
    lock("[pypi]\njax = '0.7.2'\nnumpy = '<2'\n")
        .says("jax==0.7.2")
        .says("numpy<2");
    lock("[conda]\nscipy = '*'\nnumpy = '<1.23'\n")
        .says("scipy")
        .says("numpy >=1.23");
    lock("[conda]\nno-such-package-here = '*'\n")
        .says("env.toml:4:")
        .says("no package `no-such-package-here`");
    assert!(!project.path("lockfiles").exists());
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn open_bindings_follow_rocm() {
    let project = with_mirror();
    // As on PyPI, some patch releases of ROCm have no bindings of their own.
    for rocm in [
        "6.2.0", "6.3.0", "6.3.3", "6.4.0", "6.4.1", "6.4.2", "7.0.1",
    ] {
        let version = format!("{rocm}.500.1");
        wheel("hip-python", &version).upload(&project, INDEX);
        wheel("rocm-llvm-python", &version).upload(&project, INDEX);
        wheel("hip-python-interop", &version)
            .requires(&format!("hip-python=={version}"))
            .upload(&project, INDEX);
    }
    let lock = |rocm: &str| {
        let pypi = "[pypi]\nhip-python-interop = '*'\nrocm-llvm-python = '*'\n";
        project
            .write(
                "env.toml",
                format!("{BASE}[rocm]\nversion = '{rocm}'\n{pypi}"),
            )
            .run("lock")
    };
    for (rocm, bindings) in [
        ("6.4.1", "6.4.1."),
        ("6.4.2", "6.4.2."),
        ("6.2.4", "6.2.0."),
        ("6.3.4", "6.3.3."),
    ] {
        assert_eq!(
            lock(rocm)
                .exits(0)
                .stderr
                .contains("warning[rocm-patch-mismatch]"),
            !bindings.starts_with(rocm)
        );
        for name in ["hip-python", "hip-python-interop", "rocm-llvm-python"] {
            assert!(
                project.version("env", name).starts_with(bindings),
                "{name} for {rocm}"
            );
        }
    }
    lock("6.1.2")
        .exits(1)
        .says("error[rocm-binding-mismatch]")
        .says("releases for ROCm 6.2, 6.3");
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn a_clash_with_the_hold_on_the_bindings_names_rocm_and_takes_no_placeholder() {
    let project = with_mirror();
    wheel("numba-hip", "0.0.2").upload(&project, INDEX);
    wheel("numba-hip", "0.2.1")
        .requires("rocm-bindings-hip>=10")
        .upload(&project, INDEX);
    for version in ["7.2.4.0.1", "10.0.0.0.1"] {
        wheel("rocm-bindings-hip", version).upload(&project, INDEX);
    }
    let lock = |rocm: &str| {
        project
            .write(
                "env.toml",
                format!("{BASE}[rocm]\nversion = '{rocm}'\n[pypi]\nnumba-hip = '*'"),
            )
            .run("lock")
    };
    lock("7.2.4")
        .exits(1)
        .says("`[rocm]` holds `rocm-bindings-hip` to ROCm 7.2")
        .says("env.toml:4");
    lock("10.0.0").exits(0);
    assert_eq!(project.version("env", "numba-hip"), "0.2.1");
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn the_solve_is_for_the_target_and_not_for_this_machine() {
    let project = with_mirror();
    let version = &MACHINE_PYTHON.version;
    conda_package("python", version)
        .build("0_cpython")
        .subdir("linux-aarch64")
        .upload(&project);
    // Other interpreters go by the name `python` too, and this one has the highest version.
    let later = format!("{}.99", MACHINE_PYTHON.series());
    conda_package("python", &later)
        .build("0_graalpy")
        .subdir("linux-64")
        .upload(&project);
    let ours = format!("cp{}", MACHINE_PYTHON.series().replace('.', ""));
    for python in ["cp37", &ours, "cp399"] {
        for platform in ["2_17_x86_64", "2_28_x86_64", "2_34_x86_64", "2_28_aarch64"] {
            wheel("pillow", "11")
                .tag(&format!("{python}-{python}-manylinux_{platform}"))
                .upload(&project, INDEX);
        }
    }

    for (target, subdir, platform) in [
        ("", "linux-64", "2_28_x86_64"),
        ("glibc = '2.17'", "linux-64", "2_17_x86_64"),
        ("arch = 'aarch64'", "linux-aarch64", "2_28_aarch64"),
    ] {
        let series = MACHINE_PYTHON.series();
        let manifest =
            format!("environment.python = '{series}'\npypi.pillow = '11'\n[target]\n{target}");
        project.write("env.toml", manifest).run("lock").exits(0);
        let field = |name, key| project.locked("env", name).unwrap()[key].clone();
        let python = format!("python-{version}-0_cpython.conda");
        let pillow = format!("pillow-11-{ours}-{ours}-manylinux_{platform}.whl");
        assert_eq!(field("python", "file"), python.into());
        assert_eq!(field("python", "subdir"), subdir.into());
        assert_eq!(field("pillow", "file"), pillow.into());
    }
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn tuolumne_locks_to_the_shipped_lock_without_a_clone_and_again_offline() {
    let project = Project::shipped().with_network();
    let shipped = project.read("lockfiles/tuolumne.lock");
    // A lock that records no inputs is stale in every way, but still holds the versions in place.
    let mut stale = project.lock("tuolumne");
    stale["inputs"] = toml::Table::new().into();
    for line in ["lock tuolumne.toml", "lock tuolumne.toml --offline"] {
        project
            .write("lockfiles/tuolumne.lock", stale.to_string())
            .run(line)
            .exits(0)
            .says("Solving")
            .never_says("Cloning");
        assert_eq!(project.read("lockfiles/tuolumne.lock"), shipped);
    }
}
