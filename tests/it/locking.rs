//! `lock` against conda-forge, PyPI, and indexes on loopback.

use crate::support::packages::wheel;
use crate::support::server::serve;
use crate::support::{CONFIG, PYTHON, Project, run};

/// A project whose default index is its own folder `index`.
fn with_mirror() -> Project {
    let project = Project::new();
    project.write(
        CONFIG,
        format!(
            "[mirrors]\npypi = 'http://{}/'\n",
            serve(project.path("index"), None)
        ),
    );
    project
}

#[test]
#[ignore = "needs conda-forge"]
fn pins_stay_until_they_are_updated() {
    let project = with_mirror();
    wheel("app", "1").requires("base").upload(&project, "index");
    for name in ["base", "extra"] {
        wheel(name, "1").upload(&project, "index");
    }
    project
        .write(
            "env.toml",
            format!("{PYTHON}[conda]\nzlib = '1.2.13'\n[pypi]\napp = '*'\n"),
        )
        .run("lock")
        .exits(0);
    assert_eq!(
        project.locked("env", "app").unwrap()["dependencies"],
        toml::Value::from(vec!["base"])
    );

    wheel("app", "2").requires("base").upload(&project, "index");
    wheel("base", "2").upload(&project, "index");
    project.write(
        "env.toml",
        format!("{PYTHON}[conda]\nzlib = '*'\n[pypi]\napp = '*'\nextra = '*'\n"),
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
    assert!(versions()[..2] == ["2", "2"] && versions()[2] != "1.2.13");
}

#[test]
#[ignore = "needs conda-forge"]
fn a_named_index_serves_only_its_packages_and_its_password_stays_secret() {
    let project = with_mirror();
    wheel("base", "1").upload(&project, "index");
    wheel("mine", "99").upload(&project, "index");
    wheel("base", "99").upload(&project, "private");
    let file = wheel("mine", "1")
        .requires("base")
        .file("mine/own.txt", project.path("").to_str().unwrap())
        .upload(&project, "private");
    let private = serve(project.path("private"), Some("me:s3cret"));
    project.write(
        "env.toml",
        format!("{PYTHON}[pypi]\nmine = {{ index = 'ours' }}\n"),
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
    let whole = std::fs::read(project.path(&file)).unwrap();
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
    run(project
        .command("run env -- sh -c")
        .arg("! grep -r -e s3cret -e 127.0.0.1 $ENVBUILD_PREFIX/meta"))
    .exits(0);
}

#[test]
#[ignore = "needs conda-forge"]
fn a_bound_on_a_substituted_name_binds_the_substitute() {
    let project = with_mirror();
    wheel("app", "1")
        .requires("old-name<2")
        .upload(&project, "index");
    for (name, version) in [("new-name", "1"), ("new-name", "2"), ("old-name", "1.5")] {
        wheel(name, version).upload(&project, "index");
    }
    project
        .write(
            "env.toml",
            format!("{PYTHON}[pypi]\napp = '*'\n[substitute]\nOld_Name = 'new-name'\n"),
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

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn conda_and_pypi_are_solved_as_one() {
    let project = Project::new();
    project.write(
        "env.toml",
        format!("{PYTHON}[conda]\nscipy = '*'\npackaging = '*'\n[pypi]\nnumba = '0.60.0'\npytest = '*'\n"),
    );
    project.run("lock").exits(0);
    assert!(project.version("env", "numpy").starts_with("2.0."));
    for name in ["numpy", "packaging"] {
        assert_eq!(
            project
                .read("lockfiles/env.lock")
                .matches(&format!("name = \"{name}\""))
                .count(),
            1
        );
        assert_eq!(
            project.locked("env", name).unwrap()["source"].as_str(),
            Some("conda")
        );
    }
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn an_unsatisfiable_request_names_both_sides() {
    let project = Project::new();
    let lock = |body: &str| {
        project
            .write("env.toml", format!("{PYTHON}{body}"))
            .run("lock")
            .exits(1)
    };
    lock("[conda]\nnumpy = '1.26'\n[pypi]\njax = '0.7.2'\n")
        .says("jax==0.7.2 depends on numpy>=2")
        .says("conda provides `numpy` 1.26");
    lock("[pypi]\nnumba = '0.60.0'\njax = '0.7.2'\nnumpy = '<2'\n")
        .says("jax==0.7.2")
        .says("numpy<2");
    lock("[conda]\nlibzlib = '1.2.11'\n")
        .says("python")
        .says("libzlib");
    lock("[conda]\nno-such-package-here = '*'\n")
        .says("env.toml:4:")
        .says("no package `no-such-package-here`");
    assert!(!project.path("lockfiles").exists());
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn open_bindings_follow_rocm() {
    let project = Project::new();
    let lock = |rocm: &str| {
        let pypi = "[pypi]\nhip-python-interop = '*'\nrocm-llvm-python = '*'\n";
        project
            .write(
                "env.toml",
                format!("{PYTHON}[target]\nglibc = '2.34'\n[rocm]\nversion = '{rocm}'\n{pypi}"),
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
#[ignore = "needs conda-forge"]
fn a_clash_with_the_hold_on_the_bindings_names_rocm_and_takes_no_placeholder() {
    let project = with_mirror();
    wheel("numba-hip", "0.0.2").upload(&project, "index");
    wheel("numba-hip", "0.2.1")
        .requires("rocm-bindings-hip>=10")
        .upload(&project, "index");
    for version in ["7.2.4.0.1", "10.0.0.0.1"] {
        wheel("rocm-bindings-hip", version).upload(&project, "index");
    }
    let lock = |rocm: &str| {
        project
            .write(
                "env.toml",
                format!("{PYTHON}[rocm]\nversion = '{rocm}'\n[pypi]\nnumba-hip = '*'"),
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
    let project = Project::new();
    let file = |name| {
        project.locked("env", name).unwrap()["file"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let pillow = "[environment]\npython = '3.10.8'\n[pypi]\npillow = '11.0.0'\n";
    project.write("env.toml", pillow).run("lock").exits(0);
    assert!(
        file("python").ends_with("_cpython.conda")
            && file("pillow").ends_with("cp310-manylinux_2_28_x86_64.whl")
    );
    project
        .write("env.toml", format!("{pillow}[target]\nglibc = '2.17'\n"))
        .run("lock")
        .exits(0);
    assert!(file("pillow").contains("manylinux_2_17_x86_64"));
    project
        .write(
            "env.toml",
            format!(
                "{}[target]\narch = 'aarch64'\n",
                pillow.replace("3.10.8", "3.11")
            ),
        )
        .run("lock")
        .exits(0);
    assert!(file("pillow").ends_with("aarch64.whl"));
    assert_eq!(
        project.locked("env", "python").unwrap()["subdir"].as_str(),
        Some("linux-aarch64")
    );
    project
        .run("build")
        .exits(2)
        .says("the image is for aarch64");
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn tuolumne_locks_from_nothing_without_a_clone_and_again_offline() {
    let project = Project::shipped();
    std::fs::remove_dir_all(project.path("lockfiles")).unwrap();
    project
        .run("lock tuolumne.toml")
        .exits(0)
        .never_says("Cloning");
    assert!(
        project
            .version("tuolumne", "hip-python-interop")
            .starts_with("6.4.1.")
    );
    let first = project.read("lockfiles/tuolumne.lock");
    std::fs::remove_dir_all(project.path("lockfiles")).unwrap();
    project.run("lock tuolumne.toml --offline").exits(0);
    assert_eq!(project.read("lockfiles/tuolumne.lock"), first);
}
