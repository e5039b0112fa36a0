//! A package's `env`, `config-settings` and `patches`, and what `[env]` means for a build.

use std::process::Stdio;

use crate::support::mirror::INDEX;
use crate::support::packages::wheel;
use crate::support::{Project, wait_until};

const NOTHING: [&str; 0] = [];

const PATCH: &str = "--- a/setup.py\n+++ b/setup.py\n@@ -1,2 +1,3 @@\n name = \"ext\"\n\
                     -raise SystemExit('unpatched')\n+seen = 'patched'\n+requires = ['extra']\n";

/// A project whose tree `ext` builds only with `fix.patch`.
fn project_to_patch() -> Project {
    let project = Project::local();
    wheel("extra", "1").upload(&project, INDEX);
    project
        .setup_tree("ext", &[], "raise SystemExit('unpatched')")
        .write("fix.patch", PATCH);
    project
}

#[track_caller]
fn locks_patched(project: &Project, source: &str) {
    let entry = format!("[pypi]\next = {{ {source}, patches = ['fix.patch'] }}\n");
    project.lock_with(&entry).exits(0);
    assert_eq!(project.version("env", "extra"), "1");
}

#[test]
fn env_and_config_settings_reach_their_own_build_and_nothing_else() {
    let project = Project::local();
    let setup = "import os\nroot = os.getenv('OWN_ROOT')\n\
                 seen = os.getenv('MODE'), root and os.path.exists(root + '/python'), config";
    project
        .setup_tree("ext", &[], setup)
        .setup_tree("other", &[], setup);
    let manifest = "[pypi]\nother.path = 'other'\n[pypi.ext]\npath = 'ext'\n\
                    env = { MODE = 'a \"$b', OWN_ROOT = '{prefix}/bin' }\n\
                    config-settings = { cmake.define.MPI = true, args = ['-x', '{mpi.prefix}'] }\n\
                    [mpi]\nprefix = '/sw/mpi'\n";
    project.lock_with(manifest).exits(0);
    project.rebuilt();
    let config = "{'args': ['-x', '/sw/mpi'], 'cmake.define.MPI': 'true'}";
    assert_eq!(project.seen("ext"), format!("('a \"$b', True, {config})"));
    assert_eq!(project.seen("other"), "(None, None, None)");
    assert_eq!(
        project.python("env", "import os; print(os.getenv('MODE'))"),
        "None"
    );
    assert!(!project.read("lockfiles/env.lock").contains("/sw/mpi"));

    project.edit(
        "env.toml",
        "cmake.define.MPI = true",
        "'cmake.define.MPI' = ['true']",
    );
    project.run("lock --check").exits(0);
    project.edit("env.toml", "'-x'", "'-y'");
    project
        .run("build")
        .exits(1)
        .says("`config-settings.ext` changed");
    project.run("lock").exits(0);
    assert_eq!(project.rebuilt(), ["ext"]);
}

#[test]
fn a_variable_of_env_rebuilds_only_the_packages_that_may_read_it() {
    let project = Project::local();
    let runs = "import os, subprocess\n\
                seen = subprocess.check_output(COMMAND, text=True, env=dict(os.environ)).strip()";
    project
        .setup_tree(
            "computed",
            &[],
            "import os\nseen = os.getenv('with_mpi'.upper())",
        )
        .setup_tree(
            "scripted",
            &[],
            &runs.replace("COMMAND", "['sh', 'configure']"),
        )
        .write("scripted/configure", "echo $PRECISION")
        .write("scripted/README.md", "Set APP_MODE to run it")
        .write(
            "scripted/app/main.py",
            "import os\nprint(os.environ['APP_MODE'])",
        );
    let manifest = "[pypi]\ncomputed.path = 'computed'\nscripted.path = 'scripted'\n\
                    [env]\nAPP_MODE = 'a'\n";
    project.lock_with(manifest).exits(0);
    project.rebuilt();

    project.edit(
        "env.toml",
        "'a'",
        "'b'\nOMP_NUM_THREADS = 4\nAPP_DATA = '{prefix}/share'",
    );
    assert_eq!(project.rebuilt(), NOTHING);
    assert_eq!(
        project.append("env.toml", "WITH_MPI = 'ON'\n").rebuilt(),
        ["computed"]
    );
    assert_eq!(
        project.append("env.toml", "PRECISION = 64\n").rebuilt(),
        ["scripted"]
    );
    assert_eq!(
        [project.seen("computed"), project.seen("scripted")],
        ["ON", "64"]
    );
    assert_eq!(
        project
            .append("env.toml", "CFLAGS = '-O1'\n")
            .rebuilt()
            .len(),
        2
    );

    project.edit("env.toml", "WITH_MPI = 'ON'\n", "");
    assert_eq!(project.rebuilt(), ["computed"]);
    assert_eq!(project.seen("computed"), "None");
}

#[test]
#[ignore = "needs patch and git"]
fn a_patch_is_applied_to_a_tree_an_archive_or_a_commit_before_it_is_read() {
    let project = project_to_patch();
    let sdist = project.upload_sdist("ext", "1");
    locks_patched(&project, &format!("path = '{sdist}'"));
    project.commit("ext");
    locks_patched(&project, "git = 'ext'");
    project.run("fetch --bundle all.tar.zst").exits(0);
    let offline = "build --offline --bundle all.tar.zst --cache-dir other";
    project.run(offline).exits(0);
    assert_eq!(project.seen("ext"), "patched");
    locks_patched(&project, "path = 'ext'");
    assert!(project.read("ext/setup.py").contains("unpatched"));

    // This is the same patch as `diff` writes it, and as an editor on Windows may save it.
    let plain = PATCH
        .replace("a/setup.py", "setup.py.orig")
        .replace("b/", "");
    let saved = format!("\u{feff}{plain}").replace('\n', "\r\n");
    project.write("fix.patch", &saved);
    project.run("build").exits(1).says("`patches.ext` changed");
    locks_patched(&project, "path = 'ext'");
    // PowerShell's `>` writes UTF-16.
    let wide = saved.encode_utf16().flat_map(u16::to_le_bytes);
    project.write("fix.patch", Vec::from_iter(wide));
    locks_patched(&project, "path = 'ext'");

    for (patch, code, complaint) in [
        (PATCH.replace("unpatched", "other"), 1, "does not apply"),
        (PATCH.replace("setup.py", "absent.py"), 1, "absent.py"),
        ("Some notes\n".to_owned(), 1, "does not apply"),
        (String::new(), 2, "is empty"),
    ] {
        let refused = project.write("fix.patch", patch).run("lock").exits(code);
        refused.says(complaint).says("patches = ['fix.patch']");
    }
    project.shell("rm fix.patch").exits(0);
    project
        .run("lock")
        .exits(2)
        .says("the path of a patch file");
}

#[test]
#[ignore = "needs patch, and conda-forge for uv"]
fn settings_for_a_package_that_comes_as_a_wheel_are_refused_with_an_edit_that_works() {
    let project = project_to_patch().with_real_uv();
    project.upload_sdist("ext", "1");
    let file = wheel("ext", "1").upload(&project, INDEX);
    let from_file = project.lock_with(&format!("[pypi]\next = {{ path = '{file}', env.A = 1 }}"));
    from_file.exits(2).says("`env` is for a build from source");
    let from_index = project.lock_with("[pypi]\next.patches = 'fix.patch'\n");
    from_index.exits(2).says("add `build = \"source\"`");
    locks_patched(&project, "build = 'source'");
    project.rebuilt();
    assert_eq!(project.seen("ext"), "patched");
}

#[test]
fn a_long_build_reports_in_a_log_and_shows_its_output_when_asked() {
    let project = Project::local();
    // The first build goes on until the test has seen a report.
    let setup = format!(
        "import os, time\nprint('[1/2] compiling')\n\
         while building and not os.path.exists({:?}): time.sleep(0.05)",
        project.path("go")
    );
    project.setup_tree("ext", &[], &setup);
    project
        .lock_with("[pypi]\next.path = 'ext'\n")
        .exits(0)
        .never_says("[1/2]");

    let log = std::fs::File::create(project.path("log")).unwrap();
    let mut build = project
        .command("build -v")
        .stdout(Stdio::null())
        .stderr(log)
        .spawn()
        .unwrap();
    let has_reported = || project.read("log").contains("s: [1/2] compiling");
    wait_until("the build reports", has_reported);
    assert!(project.read("log").contains("| [1/2] compiling"));
    project.write("go", "");
    assert!(build.wait().unwrap().success());
}

#[test]
#[ignore = "needs patch"]
fn a_patch_changes_the_very_file_that_it_names() {
    let project = Project::local();
    let setup = "from pathlib import Path\n\
                 files = sorted(Path().rglob('*.cfg'))\n\
                 seen = ' '.join(f'{path}={path.read_bytes()[-3:]!r}' for path in files)";
    project
        .setup_tree("ext", &[], setup)
        .write("ext/a.cfg", "x=1\n")
        .write("ext/pkg/a.cfg", "x=1\n")
        .write("ext/dos.cfg", b"\xfc\r\n1\r\n")
        .write(
            "1.patch",
            "--- pkg/a.cfg.orig\n+++ pkg/a.cfg\n@@ -1 +1 @@\n-x=1\n+x=2\n",
        )
        .write(
            "2.patch",
            "--- /dev/null\n+++ new/b.cfg\n@@ -0,0 +1 @@\n+x=3\n",
        )
        .write(
            "3.patch",
            "--- old/c.cfg\n+++ next/c.cfg\n@@ -0,0 +1 @@\n+x=4\n",
        )
        // This source has Windows' line ends, and is in Latin-1.
        .write(
            "4.patch",
            b"--- a/dos.cfg\r\n+++ b/dos.cfg\r\n@@ -1,2 +1,2 @@\r\n \xfc\r\n-1\r\n+5\r\n",
        );
    let patches = "['1.patch', '2.patch', '3.patch', '4.patch']";
    let entry = format!("[pypi]\next = {{ path = 'ext', patches = {patches} }}\n");
    project.lock_with(&entry).exits(0);
    project.rebuilt();
    assert_eq!(
        project.seen("ext"),
        r"a.cfg=b'=1\n' c.cfg=b'=4\n' dos.cfg=b'5\r\n' new/b.cfg=b'=3\n' pkg/a.cfg=b'=2\n'"
    );
}

#[test]
fn a_wheel_that_now_needs_more_than_the_lock_has_is_refused() {
    let project = Project::local();
    wheel("extra", "1").upload(&project, INDEX);
    let setup = "import os\nrequires = ['extra'] if os.getenv('WITH_EXTRA') else []";
    project.setup_tree("ext", &[], setup);
    project.lock_with("[pypi]\next.path = 'ext'\n").exits(0);

    project.append("env.toml", "[env]\nWITH_EXTRA = 1\n");
    let refused = project.run("build").exits(1).says("needs `extra`");
    refused.says("`envbuild lock --update ext`");
    project.run("lock --update ext").exits(0);
    project.run("build").exits(0);
    assert_eq!(project.version("env", "extra"), "1");
}
