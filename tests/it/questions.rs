//! `why`, `diff` and `init`, which need no network.

use crate::support::Project;

#[test]
fn why_and_diff_read_the_shipped_locks() {
    let project = Project::shipped();
    project
        .run("why LLVMlite tuolumne")
        .exits(0)
        .says("pypi.mcdc: mcdc 0.11.1 -> numba 0.60.0 -> llvmlite 0.43.0");
    project
        .run("why rocm-comgr lockfiles/mcdc-rocm.lock")
        .exits(0)
        .says("rocm: hip-runtime-amd 6.3.3 -> rocm-comgr");
    project
        .run("why nunba tuolumne")
        .exits(2)
        .says("did you mean `numba`");
    project
        .run("diff mcdc-cpu mcdc-rocm")
        .exits(0)
        .says("Added   rocm.version 6.3.3")
        .says("Added   hip-python 6.3.3");
    project
        .run("diff tuolumne-rocm60 tuolumne-rocm60-py310")
        .exits(0)
        .says("Changed environment.python 3.11.8 -> 3.10.8");
    project
        .run("inspect tuolumne")
        .exits(0)
        .says("git harmonize 0.0.1");
    project
        .run("completions zsh")
        .exits(0)
        .says("--without-device");
}

#[test]
fn init_starts_from_a_site_and_changes_no_file() {
    let project = Project::new();
    project
        .run("init ours --site tuolumme")
        .exits(2)
        .says("did you mean `tuolumne`");
    project
        .run("init ours --site Tuolumne --python 3.10")
        .exits(0)
        .says("ours.toml");
    project.run("check").exits(0);
    assert!(
        project.read("ours.toml").contains("python = \"3.10\"")
            && project.read("sites/tuolumne.toml").contains("gfx942")
    );
    project.run("init ours").exits(2).says("is there already");
}
