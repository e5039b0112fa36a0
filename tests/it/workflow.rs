//! The main job from end to end: solve, build, smoke, run, publish, and use what is published.

use crate::support::conda::{PLACEHOLDER, conda_package};
use crate::support::mirror::INDEX;
use crate::support::packages::wheel;
use crate::support::python::MACHINE_PYTHON;
use crate::support::{BASE, Project, Ran, run};

const IMAGE: &str = "images/env.sqfs";

/// It follows `BASE`. Only `salute` and `hello` are named; the solve has to find the rest.
const MANIFEST: &str = r#"
version = "1"

[conda]
salute = "*"

[pypi]
hello = "*"

[smoke]
imports = ["hello.cli"]

[[smoke.test]]
name = "greets"
run = ["hello", "smoke"]
"#;

/// The command `hello`. What it prints takes something from each of the four other packages.
const HELLO: &str = r#"
import subprocess, sys
import helper, native

def main():
    word = subprocess.check_output([sys.prefix + "/bin/salute"], text=True).strip()
    print(f"{word}, {sys.argv[1]}, from helper {helper.VERSION} and native {native.VERSION}")
"#;

#[test]
fn a_manifest_becomes_a_published_image_with_no_network() {
    from_manifest_to_published_image(&Project::local());
}

/// This shows that the stand-in answers as uv does.
#[test]
#[ignore = "needs conda-forge and PyPI"]
fn a_manifest_becomes_a_published_image_with_the_real_uv() {
    from_manifest_to_published_image(&Project::local().with_real_uv());
}

fn from_manifest_to_published_image(project: &Project) {
    upload_packages(project);
    project.write("env.toml", format!("{BASE}{MANIFEST}"));
    solve(project);
    build(project);
    smoke_and_publish(project);
    use_the_published_version(project);
}

/// Each dependency also has a newer release that does not fit, which a solve must pass over.
fn upload_packages(project: &Project) {
    for (version, word) in [("1", "Hello"), ("2", "Goodbye")] {
        conda_package("words", version)
            .file("share/words/greeting", word)
            .upload(project);
    }
    let salute = format!("#!/bin/sh\ncat {PLACEHOLDER}/share/words/greeting\n");
    conda_package("salute", "1")
        .depends("words <2")
        .depends("native")
        .program("bin/salute", salute)
        .upload(project);
    conda_package("native", "3").with_module().upload(project);

    // The index has `native` too, but a wheel's need of it is met by what conda brings.
    for (name, version) in [
        ("helper", "1"),
        ("helper", "2"),
        ("helper", "3"),
        ("native", "4"),
    ] {
        wheel(name, version).upload(project, INDEX);
    }
    wheel("hello", "1")
        .requires("helper<3")
        .requires("native>=3")
        .file("hello/cli.py", HELLO)
        .file(
            "{stem}.dist-info/entry_points.txt",
            "[console_scripts]\nhello = hello.cli:main\n",
        )
        .upload(project, INDEX);
}

#[track_caller]
fn assert_greets(ran: Ran, whom: &str) {
    let expected = format!("Hello, {whom}, from helper 2 and native 3\n");
    assert_eq!(ran.exits(0).stdout, expected);
}

fn solve(project: &Project) {
    project.run("lock").exits(0);
    let lock = project.lock("env");
    let mut locked = Vec::new();
    for package in lock["package"].as_array().unwrap() {
        let fields = ["source", "name", "version"].map(|key| package[key].as_str().unwrap());
        locked.push(fields.join(" "));
    }
    let expected = [
        "pypi hello 1",
        "pypi helper 2",
        "conda native 3",
        &format!("conda python {}", MACHINE_PYTHON.version),
        "conda salute 1",
        "conda words 1",
    ];
    assert_eq!(locked, expected);
    assert_eq!(
        project.locked("env", "hello").unwrap()["dependencies"],
        toml::Value::from(vec!["helper", "native"])
    );
    project.run("lock --check --offline").exits(0);
}

fn build(project: &Project) {
    let built = project.run("build --json").exits(0).json();
    let digest = project.digest(IMAGE).unwrap();
    assert_eq!(built["image"], format!("sha256:{digest}"));
    assert_greets(project.run("run env -- hello builder"), "builder");

    // A second build shares no cache with the first, and has another number of threads.
    let mut again = project.command("build -j 1 -o again.sqfs");
    again
        .env("ENVBUILD_CACHE_DIR", project.path("other-cache"))
        .env("ENVBUILD_LOCAL_DIR", project.path("other-local"));
    run(&mut again).exits(0).says("Downloading");
    assert_eq!(project.digest("again.sqfs"), Some(digest));
}

fn smoke_and_publish(project: &Project) {
    project
        .run("publish --to shared")
        .exits(1)
        .says("has not been tested");
    assert!(!project.path("shared").exists());

    let smoked = project.run("smoke --json").exits(0);
    let expected = [
        "integrity passed",
        "interpreter passed",
        "import:hello.cli passed",
        "greets passed",
    ];
    assert_eq!(smoked.tests(), expected);
    smoked.says("Hello, smoke, from helper 2 and native 3");

    project.run("publish --to shared").exits(0);
    assert_eq!(
        project.digest("shared/env/1/store.sqfs"),
        project.digest(IMAGE)
    );
}

/// A user of the image has neither the project nor the packages nor the builder's cache.
fn use_the_published_version(project: &Project) {
    let user = Project::new();
    let shared = user.path("shared");
    std::fs::rename(project.path("shared"), &shared).unwrap();

    user.run("list shared").exits(0).says("env:1");
    assert_greets(user.run("run shared/env/1 -- hello user"), "user");

    // This is the program that the modulefile puts on `PATH`.
    let mut wrapper = user.program(shared.join("env/1/bin/hello"));
    assert_greets(run(wrapper.arg("module")), "module");

    user.run("pull shared/env:1 -o mine.sqfs").exits(0);
    assert_eq!(user.digest("mine.sqfs"), project.digest(IMAGE));
    user.run("verify mine.sqfs")
        .exits(0)
        .says("with its receipt");
}
