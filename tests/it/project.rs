//! Finding manifests and locks, staleness, and the shape of the output. None of this needs a
//! network.

use serde_json::json;

use crate::support::{PYTHON, Project, run};

const LOCKED: [&str; 6] = [
    "tuolumne",
    "tuolumne-rocm72",
    "mcdc-debian-rocm72",
    "mcdc-cpu",
    "mcdc15-cpu",
    "mcdc-rocm",
];

#[test]
fn the_shipped_environments_pass_and_their_locks_are_fresh() {
    let project = Project::shipped();
    for locked in LOCKED
        .into_iter()
        .chain(["tuolumne.toml", "environments/mcdc-rocm.toml"])
    {
        project
            .run(&format!("lock {locked} --check --offline"))
            .exits(0);
        assert_eq!(
            project
                .run(&format!("check {locked} --json"))
                .exits(0)
                .never_says("warning")
                .json()["checked"],
            "lock"
        );
    }
    for unlocked in ["tuolumne-rocm60", "tuolumne-rocm60-py310"] {
        assert_eq!(
            project
                .run(&format!("check {unlocked} --json"))
                .exits(0)
                .json()["checked"],
            "manifest"
        );
        project
            .run(&format!("lock {unlocked} --offline"))
            .exits(2)
            .says("[index.testpypi]");
    }
}

#[test]
fn a_lock_holds_no_address_but_those_of_git_sources() {
    let project = Project::shipped();
    for stem in LOCKED {
        let lock = project
            .read(&format!("lockfiles/{stem}.lock"))
            .replace("https://github.com/", "");
        assert!(!lock.contains("://") && !lock.contains("\"/"), "{stem}");
    }
}

#[test]
fn only_what_affects_resolution_makes_a_lock_stale() {
    let project = Project::shipped();
    let manifest = "environments/tuolumne.toml";
    let site = "environments/sites/tuolumne.toml";
    project.edit(manifest, "version = \"1\"", "version = \"2\" # a comment");
    project.edit(
        manifest,
        "numba = \"0.60.0\"",
        "Numba = { version = \"==0.60.0\" }",
    );
    project.edit(
        manifest,
        "\"colorama\", \"black\"",
        "\"black\", \"colorama\"",
    );
    project.edit(manifest, "\"numba.hip\", ", "");
    project.edit(site, "pdebug", "pbatch");
    project.edit(site, "/opt/rocm-6.4.1", "/elsewhere");
    project.edit(site, "8.1.31", "8.1.32");
    project.run("lock tuolumne --check --offline").exits(0);
    project.run("lock tuolumne --offline").exits(0);
    assert_eq!(
        project.lock("tuolumne")["site"][1]["version"].as_str(),
        Some("8.1.32")
    );

    let before = project.read("lockfiles/tuolumne.lock");
    project.edit(site, "glibc = \"2.28\"", "glibc = \"2.34\"");
    for command in ["lock --check", "build"] {
        project
            .run(command)
            .exits(1)
            .says("`target.glibc` went from `2.28` to `2.34`")
            .says("run `envbuild lock tuolumne`");
    }
    assert_eq!(
        project.run("check --json").exits(0).json()["checked"],
        "manifest"
    );
    assert_eq!(project.read("lockfiles/tuolumne.lock"), before);
    assert!(!project.path("images").exists());
}

#[test]
fn a_refused_lock_writes_nothing_and_reports_in_json() {
    let project = Project::shipped();
    let before = project.read("lockfiles/tuolumne.lock");
    project.edit(
        "environments/sites/tuolumne.toml",
        "version = \"6.4.1\"",
        "version = \"7.1.0\"",
    );
    let document = project
        .run("lock tuolumne.toml --offline --json")
        .exits(1)
        .json();
    let finding = document["findings"].as_array().unwrap().last().unwrap();
    assert_eq!(document["ok"], false);
    assert_eq!(document["error"]["kind"], "refused");
    assert_eq!(finding["code"], "rocm-binding-mismatch");
    assert_eq!(finding["severity"], "error");
    assert_eq!(
        finding["subjects"],
        json!(["hip-python", "rocm-llvm-python"])
    );
    assert!(
        ["message", "hint", "source"]
            .iter()
            .all(|key| finding[key].is_string())
    );
    assert_eq!(project.read("lockfiles/tuolumne.lock"), before);
}

#[test]
fn the_rules_see_what_only_the_lock_knows() {
    let project = Project::shipped();
    project.edit(
        "lockfiles/mcdc-rocm.lock",
        "name = \"numpy\"\nversion = \"2.0.2\"",
        "name = \"numpy\"\nversion = \"2.3.0\"",
    );
    for command in ["check", "lock", "build"] {
        project
            .run(&format!("{command} mcdc-rocm --offline"))
            .exits(1)
            .says("error[numba-mismatch]")
            .says("2.3.0");
    }
}

#[test]
fn the_site_s_real_rocm_is_compared_with_the_declared_one() {
    let project = Project::new();
    project.write(
        "env.toml",
        format!(
            "{PYTHON}[rocm]\nversion = '6.2.4'\nprefix = {:?}\n",
            project.path("rocm")
        ),
    );
    project.run("check").exits(0).says("note[not-checked]");
    let header = "#define ROCM_VERSION_MAJOR   6\n#define ROCM_VERSION_MINOR 4\n\
                  #define ROCM_VERSION_PATCH 1\n";
    project.write("rocm/include/rocm-core/rocm_version.h", header);
    for command in ["check", "lock --offline"] {
        project
            .run(command)
            .exits(1)
            .says("error[rocm-binding-mismatch]")
            .says("ROCm 6.2.4")
            .says("ROCm 6.4.1");
    }
    project
        .write("rocm/.info/version", "6.2.1-112\n")
        .run("check")
        .exits(0)
        .says("warning[rocm-patch-mismatch]");
    assert_eq!(
        project
            .write("rocm/.info/version", "6.2.4-139\n")
            .run("check --json")
            .json()["findings"],
        json!([])
    );
}

#[test]
fn without_a_name_a_command_takes_the_last_locked_or_the_only_one() {
    let project = Project::new();
    project
        .write("Cargo.toml", "[package]\n")
        .run("check")
        .exits(2)
        .says("there is no manifest");
    project
        .write("one.toml", PYTHON)
        .run("check")
        .exits(0)
        .says("`one.toml`, the only environment");

    let project = Project::shipped();
    project
        .run("check")
        .exits(2)
        .says("`cuda-smoke`, `mcdc-cpu`");
    project
        .run("check mcdc-rcom")
        .exits(2)
        .says("did you mean `mcdc-rocm`?");
    project.run("lock mcdc-rocm --offline").exits(0);
    project
        .run("check")
        .exits(0)
        .says("`environments/mcdc-rocm.toml`, which was locked last");
    run(project
        .command("lock mcdc-cpu --offline")
        .current_dir(project.path("environments")))
    .exits(0);
    project
        .run("smoke")
        .exits(2)
        .says("run `envbuild build mcdc-cpu`");
}

#[test]
fn later_files_win_and_a_new_source_replaces_the_old() {
    let project = Project::shipped();
    project
        .write("a.toml", "[environment]\npython = '3.9'\n")
        .write("b.toml", "[environment]\npython = '3.12'\n");
    project.write(
        "both.toml",
        "extends = ['environments/tuolumne.toml', 'a.toml', 'b.toml']\n",
    );
    project
        .run("check both")
        .exits(1)
        .says("not Python 3.12")
        .says("b.toml:2:10");
    project.write(
        "mine.toml",
        "extends = 'environments/tuolumne.toml'\npypi.harmonize = { path = 'here' }\n",
    );
    project.run("check mine").exits(0);
}

#[test]
fn a_damaged_or_newer_lock_gets_a_next_step() {
    let project = Project::shipped();
    let name = "lockfiles/mcdc-cpu.lock";
    let whole = project.read("lockfiles/mcdc-cpu.lock");
    let cut = &whole[..whole.find("[[package]]\nname = \"tzdata\"").unwrap()];
    for damaged in [
        cut,
        &whole[..whole.len() / 2],
        "",
        &whole.replace("subdir = \"noarch\"", "subdir = \"../x\""),
    ] {
        project
            .write(name, damaged)
            .run("build mcdc-cpu --offline")
            .exits(2)
            .says("is damaged")
            .says("lock --update");
    }
    project.write(name, whole.replacen("version = 1\n", "version = 3\n", 1));
    project
        .run("lock mcdc-cpu --offline")
        .exits(2)
        .says("upgrade envbuild");
    project
        .write(
            name,
            whole.replace("revision = 0\n", "revision = 7\nlater = true\n"),
        )
        .run("lock mcdc-cpu --check")
        .exits(0);
}

#[test]
fn failures_of_every_kind_give_one_json_document() {
    let project = Project::new();
    project
        .write("bad.toml", "[environment]\npyhton = '3.11'\n")
        .write("good.toml", PYTHON);
    let error = &project.run("check bad --json").exits(2).json()["error"];
    assert_eq!(
        error["location"],
        json!({ "file": "bad.toml", "line": 2, "column": 1 })
    );
    assert_eq!(
        project.run("--json build --frobnicate").exits(2).json()["error"]["kind"],
        "usage"
    );
    assert_eq!(
        project.run("lock good --offline --json").exits(4).json()["error"]["kind"],
        "outside"
    );
}

#[test]
fn only_images_are_opened_or_replaced() {
    let project = Project::shipped();
    project
        .write("notes.sqfs", "my notes")
        .write("cut.sqfs", "hsqs and no more");
    project
        .run("run notes.sqfs -- true")
        .exits(2)
        .says("is not an image");
    project.run("smoke cut.sqfs").exits(1).says("has no seal");
    project
        .run("build mcdc-cpu --offline -o notes.sqfs")
        .exits(2)
        .says("will not be replaced");
    assert_eq!(project.read("notes.sqfs"), "my notes");
}

#[test]
fn the_lock_shows_that_harmonize_lacks_cffi() {
    let project = Project::shipped();
    project.edit("environments/tuolumne.toml", "cffi = \"*\"", "");
    project.run("check tuolumne").exits(0);
    project.edit("lockfiles/tuolumne.lock", "\"pypi.cffi\" = \"*\"\n", "");
    project.edit(
        "lockfiles/tuolumne.lock",
        "name = \"cffi\"",
        "name = \"other\"",
    );
    project
        .run("check tuolumne")
        .exits(1)
        .says("`harmonize` at ca61cf0e imports `cffi`");
}

#[test]
fn numba_hip_needs_the_libclang_of_the_site_here_or_as_probed() {
    let project = Project::shipped();
    let manifest = format!(
        "extends = ['environments/tuolumne.toml', 'site.toml']\nrocm.prefix = {:?}\n",
        project.path("rocm")
    );
    project
        .write("env.toml", manifest)
        .write("site.toml", "")
        .write("rocm/.info/version", "6.4.1-83");
    project.write("rocm/llvm/lib/clang/19/include/stddef.h", "");
    let lacking = "rocm/llvm/lib/libclang.so`\n";
    project
        .run("check env")
        .exits(1)
        .says("error[jit-incomplete]")
        .says(lacking);
    project.run("probe --prefix rocm -o probed.toml").exits(0);
    project
        .write("rocm/llvm/lib/libclang.so", "")
        .run("check env")
        .exits(0);
    std::fs::remove_dir_all(project.path("rocm")).unwrap();
    project
        .write("site.toml", "extends = 'probed.toml'")
        .run("check env")
        .exits(1)
        .says(lacking);
}
