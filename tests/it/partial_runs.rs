//! Commands that do a part of their work: `smoke --only` and `lock --dry-run`.

use crate::support::Project;
use crate::support::conda::conda_package;
use crate::support::scripted::Scripted;

#[test]
fn some_tests_can_close_the_gate_and_cannot_open_it() {
    let project = Scripted::new("");
    let publish = || project.run("publish --to out --without-device reason");
    let passing = ["true", "true"];

    let ran = project
        .smoke("--only fir* --json", ["true", "false"])
        .exits(0);
    assert_eq!(ran.tests(), ["first passed"]);
    project.smoke("--only *", passing).exits(0);
    publish().exits(1);

    project.smoke("", passing).exits(0);
    project
        .smoke("--only second --launcher slurm", ["true", "false"])
        .exits(1);
    publish().exits(1).says("failed `second`");
    project
        .smoke("--only second --launcher slurm", passing)
        .exits(0);
    publish().exits(1).says("failed `second`");
    project.smoke("--launcher slurm", passing).exits(0);
    publish().exits(0);

    let mistyped = project
        .smoke("--only first --only secnod", passing)
        .exits(2);
    mistyped.says("no test matches `secnod`").says("`second`");
    project.smoke("--only first --fresh", passing).exits(2);
}

#[test]
fn one_of_the_small_files_in_a_block_stands_for_all_in_a_crowded_directory() {
    let project = Project::local();
    let mut crowded = conda_package("crowded", "1");
    for number in 0..5001 {
        crowded = crowded.file(&format!("share/crowd/{number}"), number.to_string());
    }
    crowded.pack().upload(&project);
    let project = project.built("[conda]\ncrowded = '1'\n");
    let files = project.run("build --json").exits(0).json()["files"]
        .as_u64()
        .unwrap();
    let tested = project.run("smoke --only integrity -v").exits(0);
    tested.says(&format!("every page of {} files", files - 5000));
}

#[test]
fn a_dry_run_shows_what_would_move_and_writes_nothing() {
    let project = Project::local();
    conda_package("tool", "1").pack().upload(&project);
    project.lock_with("[conda]\ntool = '*'\n").exits(0);
    let lock = project.read("lockfiles/env.lock");
    project
        .run("lock --update --dry-run")
        .exits(0)
        .says("Fresh");

    conda_package("tool", "2").pack().upload(&project);
    let shown = project.run("lock --update --dry-run --json").exits(0);
    let shown = shown
        .says("Changed tool 1 -> 2")
        .says("nothing is written")
        .json();
    assert_eq!([&shown["changed"], &shown["would-change"]], [false, true]);
    assert_eq!(project.read("lockfiles/env.lock"), lock);
}
