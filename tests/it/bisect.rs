//! `bisect`. The real conda solver solves the trials, on a channel of made-up packages.

use rustix::process::Signal;
use serde_json::json;

use crate::support::background::Background;
use crate::support::conda::conda_package;
use crate::support::mirror::INDEX;
use crate::support::packages::wheel;
use crate::support::scripted::SRUN;
use crate::support::{BASE, Project, Ran, run, wait_until};

/// The environments `good` and `bad` have versions 1 and 2 of packages `a` to `f`, each of which
/// says its version in `share/NAME`. `b` needs the same version of `e`. `more` continues both.
fn two_ends(more: &str) -> Project {
    let project = Project::local();
    for (end, version) in [("good", "1"), ("bad", "2")] {
        let mut manifest = format!("{BASE}{more}[conda]\n");
        for name in ["a", "b", "c", "d", "e", "f"] {
            let mut package = conda_package(name, version).file(&format!("share/{name}"), version);
            if name == "b" {
                package = package.depends(&format!("e {version}.*"));
            }
            package.pack().upload(&project);
            manifest += &format!("{name} = '{version}'\n");
        }
        project.write(&format!("{end}.toml"), manifest);
    }
    project.run("lock good bad").exits(0);
    project
}

/// A script that fails if all of these packages have version 2.
fn fails_with(names: &str) -> String {
    format!("for p in {names}; do grep -q 2 $ENVBUILD_PREFIX/share/$p || exit 0; done; exit 1")
}

fn bisect(project: &Project, ends: &str, script: &str) -> Ran {
    run(project
        .command(&format!("bisect {ends} --json -- sh -c"))
        .arg(script))
}

fn culprits(ran: &Ran) -> Vec<String> {
    let found = ran.json()["culprits"].take();
    let names = found
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["name"].as_str().unwrap().to_owned());
    names.collect()
}

#[test]
fn one_package_a_pair_and_a_tie_are_found_between_any_kinds_of_end() {
    let project = two_ends("");
    let one = bisect(&project, "good bad", &fails_with("d"))
        .exits(0)
        .says("Trial 1");
    assert_eq!(
        one.json()["culprits"],
        json!([{ "name": "d", "from": "1", "to": "2" }])
    );

    // Nothing but the two locks says what the environments were.
    project
        .shell("mv lockfiles locks; mv good.toml good.old; mv bad.toml bad.old")
        .exits(0);
    let pair = bisect(
        &project,
        "locks/good.lock locks/bad.lock",
        &fails_with("a f"),
    )
    .exits(0);
    assert_eq!(culprits(&pair), ["a", "f"]);

    project
        .shell("mv locks lockfiles; mv good.old good.toml")
        .exits(0);
    project.run("build good").exits(0);
    let tie = bisect(
        &project,
        "images/good.sqfs lockfiles/bad.lock",
        &fails_with("b"),
    );
    let tie = tie.exits(0).says("cannot be solved without");
    assert_eq!(culprits(&tie), ["e", "b"]);
    assert!(!tie.json()["skipped"].as_array().unwrap().is_empty());
}

#[test]
fn ends_that_leave_nothing_to_find_say_why() {
    let project = two_ends("");
    for (ends, script, reason) in [
        (
            "good bad",
            "echo no file in $ENVBUILD_PREFIX; exit 3",
            "the pins are not the cause",
        ),
        (
            "good bad",
            "cat $ENVBUILD_PREFIX/share/a; exit 3",
            "not in the same way",
        ),
        ("good bad", "nosuch", "check the command's spelling"),
        ("good bad", "exit 125", "could not be tested"),
        ("good bad", "true", "`bad` does not fail"),
        ("bad good", &fails_with("a"), "give the good one first"),
    ] {
        let ran = bisect(&project, ends, script)
            .exits(1)
            .says(reason)
            .never_says("Trial");
        assert!(culprits(&ran).is_empty());
    }
}

#[test]
fn a_runtime_of_the_site_is_a_change_and_a_lock_says_what_it_lacks() {
    let project = two_ends("");
    for (end, version) in [("good", "12.4"), ("bad", "12.6")] {
        let cuda = format!("[cuda]\nversion = '{version}'\nfrom = 'site'\n");
        project.append(&format!("{end}.toml"), &cuda);
    }
    project.run("lock good bad").exits(0);
    project
        .shell("mv lockfiles/good.lock old.lock; rm good.toml")
        .exits(0);
    let script = "grep -q 12.4 $ENVBUILD_PREFIX/meta/manifest.toml";
    let ran = bisect(&project, "old.lock bad", script)
        .exits(0)
        .says("no `prefix` or `modules`");
    let expected = json!([{ "name": "cuda.version", "from": "12.4", "to": "12.6" }]);
    assert_eq!(ran.json()["culprits"], expected);
}

#[test]
fn the_change_that_breaks_the_build_is_found() {
    let project = two_ends("");
    let replace = "[image]\nreplace = [{ file = 'share/c', old = '1', new = '3' }]\n";
    project
        .append("good.toml", replace)
        .append("bad.toml", replace);
    assert_eq!(
        culprits(&bisect(&project, "good bad", "true").exits(0)),
        ["c"]
    );
    bisect(&project, "bad good", "true")
        .exits(1)
        .says("`bad` could not be tested: it cannot be built");
}

#[test]
fn a_failure_that_only_a_mix_has_or_that_does_not_come_again_is_not_blamed() {
    let project = two_ends("");
    let script = "cd $ENVBUILD_PREFIX/share
        if ! cmp -s a c; then echo ValueError: a needs its own c; exit 1; fi
        if grep -q 2 f; then echo AssertionError: $(cat ?); exit 1; fi";
    let ran = bisect(&project, "good bad", script).exits(0);
    assert_eq!(culprits(&ran), ["f"]);

    let once = "echo >>runs; test $(wc -l <runs) != 2";
    bisect(&project, "good bad", once)
        .exits(1)
        .says("comes and goes");
}

#[test]
fn a_source_tree_that_was_edited_in_place_is_the_same_in_all_trials() {
    let project = two_ends("");
    project.setup_tree("mine", &[], "seen = 1");
    for end in ["good.toml", "bad.toml"] {
        project.append(end, "[pypi]\nmine.path = 'mine'\n");
    }
    project.run("lock good").exits(0);
    project
        .shell("mv lockfiles/good.lock old.lock; rm good.toml")
        .exits(0);
    project.setup_tree("mine", &[], "seen = 2");
    project.run("lock bad").exits(0);

    let ran = bisect(&project, "old.lock bad", &fails_with("a")).exits(0);
    assert_eq!(
        culprits(&ran.says("so every trial has that of `bad`")),
        ["a"]
    );
    bisect(
        &project,
        "old.lock bad",
        "python -c 'import mine; exit(mine.SEEN - 1)'",
    )
    .exits(1)
    .says("look at the changes to `mine`");
}

#[test]
fn a_setting_is_found_by_the_smoke_tests_and_no_receipt_is_touched() {
    let test = "[[smoke.test]]\nname = 'mode'\nrun = ['sh', '-c', 'test -z \"$MODE\"']\n";
    let project = two_ends(test);
    project.append("bad.toml", "[env]\nMODE = 'fast'\n");
    project.run("build bad").exits(0);

    let ran = project
        .run("bisect good images/bad.sqfs --json")
        .exits(0)
        .says("`mode`");
    assert_eq!(
        ran.json()["culprits"],
        json!([{ "name": "env.MODE", "from": null, "to": "fast" }])
    );
    assert_eq!(
        project.shell("ls -A images").stdout,
        "bad.sqfs\nbad.sqfs.build.json\n"
    );
}

#[test]
fn a_command_goes_through_the_launcher_and_on_after_an_interruption() {
    let project = two_ends(
        "[target]\ngpus = ['sm_90']\n[cuda]\nversion = '12.4'\nfrom = 'site'\n[launcher]\nkind = 'slurm'\n",
    );
    let srun = SRUN.replacen('\n', "\necho \"$*\" >>submitted\n", 1);
    project.write_program("scheduler/srun", srun);
    let script = format!(
        "echo $SLURMD_NODENAME >>runs; [ $(wc -l <runs) != 4 ] || sleep 60; {}",
        fails_with("c")
    );
    let command = |flags: &str| {
        let mut command = project.command(&format!("bisect good bad {flags} -- sh -c"));
        let path = format!("{}:/usr/bin:/bin", project.path("scheduler").display());
        command.arg(&script).env("PATH", path);
        command
    };
    let runs = || std::fs::read_to_string(project.path("runs")).unwrap_or_default();

    let first = Background::start(&mut command("--no-device"));
    wait_until("the second trial runs", || runs().lines().count() == 4);
    first.signal(Signal::INT);
    first
        .finish()
        .exits(130)
        .says("the same command goes on from here");
    let resumed = run(&mut command("--no-device"))
        .exits(0)
        .says("Changed c 1 -> 2");
    resumed
        .says("Resuming after 3 tests")
        .never_says("Trial 1")
        .never_says("Testing");
    assert!(!runs().contains("node1"));

    run(&mut command(""))
        .exits(0)
        .says("Changed c 1 -> 2")
        .says("through slurm");
    assert!(runs().ends_with("node1\n"));
    assert!(project.read("submitted").contains("--gpus"));
}

#[test]
#[ignore = "needs conda-forge, for uv"]
fn wheels_that_nobody_has_pinned_are_held_at_the_locked_versions() {
    let project = Project::local()
        .with_network()
        .with_own_cache()
        .with_real_uv();
    let release = |version: &str| {
        for name in ["base", "other", "plugin"] {
            wheel(name, version).upload(&project, INDEX);
        }
        let app = wheel("app", version).requires(&format!("base>={version}"));
        app.requires("other")
            .requires("plugin")
            .upload(&project, INDEX);
    };
    release("1");
    project.lock_with("[pypi]\napp = '*'\n").exits(0);
    project.write("old.lock", project.read("lockfiles/env.lock"));
    release("2");
    project.run("lock --update").exits(0);
    release("3");

    let script = "python -c 'import app, base, other, plugin
assert \"3\" not in [it.VERSION for it in (app, base, other, plugin)]; exit(app.VERSION == \"2\")'";
    let ran = bisect(&project, "old.lock env", script)
        .exits(0)
        .never_says("AssertionError");
    assert_eq!(culprits(&ran), ["app"]);
    assert_eq!(ran.json()["needed"][0]["name"], "base");
}

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn slow_numpy_2_is_found_beside_an_extension_for_numpy_1() {
    let project = Project::new().with_network();
    // envbuild knows this fault, and would refuse to lock it.
    project.write_base("3.11", "[allow]\nnumpy-mismatch = 'to be found'");
    for (end, numpy, six, idna) in [
        ("good", "1.26.4", "1.16.0", "3.7"),
        ("bad", "2.0.2", "1.17.0", "3.10"),
    ] {
        let pins = format!("cftime = '1.6.2'\nnumpy = '{numpy}'\nsix = '{six}'\nidna = '{idna}'\n");
        project.write(&format!("{end}.toml"), format!("{BASE}[pypi]\n{pins}"));
    }
    project.run("lock good bad").exits(0);
    let ran = bisect(&project, "good bad", "python -c 'import cftime'").exits(0);
    assert_eq!(
        ran.json()["culprits"],
        json!([{ "name": "numpy", "from": "1.26.4", "to": "2.0.2" }])
    );
}
