//! Each file in `tests/scenarios/` is a manifest, and its snapshot is what `envbuild check` prints
//! for it.
//!
//! What follows a line `# fixed` extends that manifest as the hint says, and must pass without a
//! warning. So must what follows a line `# sound`, which is a whole manifest: a clean twin.

use std::path::Path;

use crate::support::{Project, REPOSITORY};

#[test]
fn each_scenario_prints_its_snapshot_and_each_mend_works() {
    let directory = Path::new(REPOSITORY).join("tests/scenarios");
    let files: Vec<_> = directory
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
        .collect();
    assert!(files.len() > 20);
    let project = Project::shipped();
    for path in files {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let text = std::fs::read_to_string(&path).unwrap();
        let mut manifests = text.split("# sound\n");
        let mut parts = manifests.next().unwrap().split("# fixed\n");
        project.write("environments/case.toml", parts.next().unwrap());
        let ran = project.run("check case --offline");
        let mut settings = insta::Settings::clone_current();
        settings.set_snapshot_path(directory.join("expected"));
        settings.set_prepend_module_to_snapshot(false);
        settings.set_omit_expression(true);
        // True or not, depending on the machine.
        settings.add_filter(r"note\[not-checked\].*taken on trust.*\n", "");
        settings.bind(|| {
            insta::assert_snapshot!(name, format!("exit {}\n{}", ran.code.unwrap(), ran.stderr))
        });
        for fix in parts {
            project.write(
                "environments/fixed.toml",
                format!("extends = 'case.toml'\n{fix}"),
            );
            project
                .run("check fixed --offline")
                .exits(0)
                .never_says("warning");
        }
        for twin in manifests {
            project.write("environments/twin.toml", twin);
            let ran = project.run("check twin --offline").exits(0);
            ran.never_says("warning").never_says("known-issue");
        }
    }
}

#[test]
fn a_site_and_a_project_each_add_rules_from_a_file() {
    let project = Project::new();
    let rule = "[[rule]]\ncode = 'known-issue'\nsource = 'our wiki'\n";
    project.write(
        "site/rules.toml",
        format!(
            "{rule}packages = ['H5py']\nneeds = 'python'\n\
                 rows = [{{ when = '3.9', then = '3.12-' }}]"
        ),
    );
    project.write(
        "own.toml",
        format!(
            "{rule}packages = ['gpu.sm_*']\nmessage = '{{package}} is retired'\n\
             rows = [{{ severity = 'warning' }}]"
        ),
    );
    project.write(
        "site/site.toml",
        "rules = 'rules.toml'\ntarget.gpus = 'sm_70'",
    );
    project.write(
        "env.toml",
        "extends = 'site/site.toml'\nrules = 'own.toml'\nenvironment.python = '3.11'\n\
         pypi.h5py = '3.9.0'",
    );
    let ran = project
        .run("check env")
        .exits(1)
        .says("`h5py` 3.9.0 needs Python 3.12 or later")
        .says("source: our wiki");
    ran.says("warning[known-issue]: `sm_70` is retired")
        .says("set `python = \"3.12\"`");

    project
        .write("own.toml", format!("{rule}packages = ['x']"))
        .run("check env")
        .exits(2)
        .says("neither `needs` nor")
        .says("own.toml:1");
    std::fs::remove_file(project.path("own.toml")).unwrap();
    project
        .run("check env")
        .exits(2)
        .says("there is no file `own.toml`");
}

#[test]
fn a_rule_of_one_s_own_can_look_at_a_commit() {
    let project = Project::new();
    let rule = "[history]\ntool = 'aaaaaaa1 bbbbbbb2 ccccccc3'\n[[rule]]\ncode = 'known-issue'\n\
                source = 'our wiki'\n\
                packages = 'tool'\nmessage = '{package} hangs'\n";
    let check = |key: &str, rev: &str| {
        let manifest = format!(
            "rules = 'rules.toml'\nenvironment.python = '3.11'\n\
             pypi.tool = {{ git = 'x:y', rev = '{rev}' }}"
        );
        project
            .write("rules.toml", format!("{rule}{key}"))
            .write("env.toml", manifest)
            .run("check env")
    };
    check("before = 'bbbbbbb'", "aaaaaaa1f")
        .exits(1)
        .says("`tool` at aaaaaaa1 hangs");
    check("before = 'bbbbbbb'", "bbbbbbb")
        .exits(0)
        .never_says("not-checked");
    check("since = 'bbbbbbb'", "bbbbbbb").exits(1);
    check("since = 'bbbbbbb'", "ddddddd")
        .exits(0)
        .says("do not know `tool` at ddddddd");
    check("commits = ['ddddddd4']", "ddddddd").exits(1);
    check("before = 'eeeeeee'", "ddddddd")
        .exits(2)
        .says("does not list `eeeeeee`");
    check("commits = ['v1']", "ddddddd")
        .exits(2)
        .says("`v1` is no commit");
}

#[test]
fn each_shipped_site_passes_the_checks() {
    let project = Project::shipped();
    for site in ["tuolumne", "frontier", "lumi", "alps", "beverin"] {
        project.write(
            "case.toml",
            format!("extends = 'environments/sites/{site}.toml'\nenvironment.python = '3.11'"),
        );
        project.run("check case").exits(0);
    }
}

/// Nothing else would show that a new rule stops the benchmark, which CI does not run.
#[test]
fn the_benchmark_s_workload_passes_the_checks() {
    let project = Project::new();
    project.write("env.toml", include_str!("../../bench/workload.toml"));
    project.run("check").exits(0);
}

#[test]
fn a_hint_names_no_rocm_that_the_probe_did_not_find() {
    let project = Project::new();
    let check = |versions: &[&str]| {
        let mut manifest = "environment.python = '3.11'\nrocm.version = '6.3.3'\n\
                            pypi.hip-python = '6.4.1'\n"
            .to_owned();
        for version in versions {
            manifest += &format!(
                "[[probe.runtime]]\nname = 'rocm'\nversion = '{version}'\n\
                 prefix = '/sw/rocm-{version}'\nfolders = []\n"
            );
        }
        project.write("env.toml", manifest).run("check").exits(1)
    };
    check(&[]).says("or if the site has a ROCm 6.4, set");
    check(&["6.3.3", "6.4.1"]).says("or set `[rocm]` to the site's ROCm 6.4.1");
    check(&["6.2.4", "6.3.3"]).says("to follow ROCm 6.3.3\n");
}

#[test]
fn a_wildcard_in_allow_matches_a_name_in_any_spelling() {
    let project = Project::new();
    for (glob, code) in [("CuPy_CUDA*", 0), ("*.cuda1?X", 0), ("cupy_rocm*", 1)] {
        let manifest = format!(
            "environment.python = '3.11'\ntarget.gpus = 'gfx90a'\nrocm.version = '6.4.1'\n\
             pypi.cupy-cuda12x = '*'\n\
             allow.wrong-gpu-build = {{ subjects = '{glob}', reason = 'never imported' }}"
        );
        project.write("env.toml", manifest).run("check").exits(code);
    }
}
