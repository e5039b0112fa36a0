//! The limits and settings of a shared login node.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::support::mirror::Mirrored;
use crate::support::{CONFIG, Project, Ran, envbuild, run, wait_until};

const CONFIG_D: &str = "home/.config/envbuild/config.d";

/// A project whose image `images/env.sqfs` is built. `more` follows `[environment]`.
fn built(more: &str) -> Project {
    Project::local().built(&format!("version = '1'\n{more}"))
}

/// Copies the program to `bin/envbuild`, where a test may replace it and any user can run it.
fn install(project: &Project) {
    let script = format!("mkdir -p bin; cp '{}' bin/envbuild", envbuild());
    project.shell(&script).exits(0);
}

/// Runs a script as `uid`, who has no entry in `/etc/passwd` and no process but those of one test.
fn as_user(project: &Project, uid: u32, script: &str) -> Command {
    let mut shell = project.program("bash");
    let path = format!("{}:/usr/bin:/bin", project.path("bin").display());
    shell.env("PATH", path).uid(uid).gid(uid);
    shell.args(["-ec", script]);
    shell
}

/// Gives the project to a new user. `test` is a digit that no other test uses.
fn hand_to_new_user(project: &Project, test: u32) -> u32 {
    let uid = 100_000_000 + std::process::id() * 10 + test;
    install(project);
    project.shell(&format!("chown -R {uid} .")).exits(0);
    uid
}

#[test]
fn the_user_s_settings_override_the_site_s_key_by_key() {
    let project = Project::new();
    project.write("env.toml", "environment.python = '3.11'");
    let mirror = |name: &str| format!("mirrors.conda-forge = 'file:///no/{name}'\n");
    // No mirror exists, so the error names the one that is in force.
    let lock = || run(project.command("lock").env("ENVBUILD_SITE_CONFIG", "sw"));
    // Without this, a release that ignores the site would turn to the real channel.
    project.write(CONFIG, mirror("main"));
    project.write("sw/a.toml", mirror("site"));
    lock().exits(4).says("/no/main");

    project.write(&format!("{CONFIG_D}/20.toml"), mirror("late"));
    project.write(&format!("{CONFIG_D}/10.toml"), mirror("early"));
    for ignored in ["30.toml~", ".#40.toml", "README"] {
        project.write(&format!("{CONFIG_D}/{ignored}"), "not TOML");
    }
    lock().exits(4).says("/no/late");

    std::fs::remove_dir_all(project.path(CONFIG_D)).unwrap();
    project.write(CONFIG, "mirrors.pypi = 'file:///no/index'");
    lock().exits(4).says("/no/site");
}

#[test]
fn an_unknown_setting_is_a_warning_that_shows_no_value() {
    let project = Mirrored::new(None).project;
    project.append(CONFIG, "pypy = 's3cret'\n");
    let later = "[registry.ours]\nurl = 's3cret'\n[index.ours]\ntoken = 's3cret'\n";
    project.write(&format!("{CONFIG_D}/later.toml"), later);
    let locked = project.run("lock").exits(0).never_says("s3cret");
    assert_eq!(locked.stderr.matches("unknown setting").count(), 3);
    locked
        .says("config.toml:4; did you mean `pypi`?")
        .says("later.toml:1")
        .says("warning: ignoring the unknown setting `token`");
}

#[test]
fn settings_that_cannot_be_read_are_not_taken_for_absent() {
    let project = Project::new();
    project.write("env.toml", "environment.python = '3.11'");
    project.write(CONFIG, "mirrors.conda-forge = 'file:///no/main'");
    run(project.command("lock").env("ENVBUILD_SITE_CONFIG", "gone"))
        .exits(2)
        .says("cannot read `gone`")
        .says("ENVBUILD_SITE_CONFIG");

    let file = format!("{CONFIG_D}/ours.toml");
    project.write(&file, "[mirrors");
    project.run("lock").exits(2).says("ours.toml` is not valid");
    project.shell(&format!("ln -sf gone {file}")).exits(0);
    project.run("lock").exits(2).says("is a broken link");
}

#[test]
fn no_setting_stops_the_use_of_an_image() {
    let project = built("");
    project.run("smoke").exits(0);
    project.run("publish --to shared").exits(0);
    project.write(CONFIG, "not TOML");

    let with_bad_settings = |mut command: Command| {
        command
            .env("ENVBUILD_SITE_CONFIG", "gone")
            .env("ENVBUILD_HTTP_TIMEOUT", "soon");
        run(&mut command).exits(0).never_says("warning")
    };
    let mut python = project.program(project.path("shared/env/1/bin/python"));
    python.args(["-c", "print(6 * 7)"]);
    assert_eq!(with_bad_settings(python).stdout, "42\n");
    for line in [
        "shell shared/env/1",
        "mount shared/env/1 --mount extract",
        "umount shared/env/1",
        "smoke images/env.sqfs",
    ] {
        with_bad_settings(project.command(line));
    }
}

#[test]
#[ignore = "needs root"]
fn a_user_needs_no_home() {
    let project = built("");
    let uid = hand_to_new_user(&project, 0);
    project.shell("mkdir -m 700 closed").exits(0);
    let without_home = |script| {
        let mut shell = as_user(&project, uid, script);
        run(shell.env_remove("HOME").env_remove("ENVBUILD_CACHE_DIR"))
    };

    let script = "for home in '-u HOME' HOME= HOME=/no/home HOME=$PWD/closed; do
        env $home envbuild -q run images/env.sqfs -- python -c 'print(6 * 7)'
    done";
    let ran = without_home(script).exits(0);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("42\n42\n42\n42\n", ""));

    without_home("XDG_CONFIG_HOME=$PWD/home/.config envbuild up; envbuild cache")
        .exits(0)
        .says(&format!("local/envbuild-{uid}/cache/packs"));
    without_home("HOME=$PWD/closed envbuild lock --update --offline --cache-dir empty")
        .exits(4)
        .says("closed/.config/envbuild` are not used");
}

/// Makes every program that preloads it see 128 cores.
const MANY_CORES: &str = "
#include <string.h>
int sched_getaffinity(int pid, size_t size, void *mask) {
    memset(mask, 0, size);
    memset(mask, 0xff, 128 / 8);
    return 0;
}";

/// A project that is neither locked nor built, and its user.
struct LoginNode {
    project: Project,
    uid: u32,
}

impl LoginNode {
    fn new(test: u32, more: &str) -> Self {
        let project = Mirrored::new(None).project;
        project
            .append("env.toml", more)
            .write("cores.c", MANY_CORES);
        let compile = "cc -shared -fPIC -o cores.so cores.c";
        project.shell(compile).exits(0);
        let uid = hand_to_new_user(&project, test);
        Self { project, uid }
    }

    /// Runs envbuild on 128 cores under `ulimit -u`.
    fn run(&self, limit: u32, line: &str) -> Ran {
        let script = format!("ulimit -u {limit}; exec envbuild {line}");
        let mut shell = as_user(&self.project, self.uid, &script);
        // Rust counts no more cores than a cgroup's quota allows. rayon would follow this anyway.
        shell.env("RAYON_NUM_THREADS", "128");
        run(shell.env("LD_PRELOAD", self.project.path("cores.so")))
    }
}

const COMMANDS_WITH_THREADS: [&str; 8] = [
    "lock --update",
    "build",
    "smoke --mount extract",
    "run env --mount extract -- true",
    "audit images/env.sqfs",
    "audit mirror",
    "explain env.toml",
    "probe",
];

#[test]
#[ignore = "needs root and a C compiler"]
fn every_command_works_on_128_cores_with_100_processes() {
    let node = LoginNode::new(1, "");
    for line in COMMANDS_WITH_THREADS {
        node.run(100, line).exits(0);
    }

    // The user's editor, or another build, has most of the hundred.
    let busy = "exec python3 -c 'import sys, threading
for _ in range(70): threading.Thread(target=threading.Event().wait, daemon=True).start()
open(\"busy\", \"w\"); sys.stdin.read()'";
    let mut editor = as_user(&node.project, node.uid, busy);
    let mut editor = editor.stdin(Stdio::piped()).spawn().unwrap();
    wait_until("its threads run", || node.project.path("busy").exists());
    let built = node.run(100, "build -v -j 128 -o other.sqfs --cache-dir other");
    drop(editor.stdin.take());
    editor.wait().unwrap();
    built.exits(0).says("leaves room for 4 of 128 threads");
}

#[test]
#[ignore = "needs root and a C compiler"]
fn a_thread_or_a_process_that_cannot_start_is_a_clear_error() {
    let threads = "[[smoke.test]]\nname = 'threads'\n\
                   run = ['sh', '-c', 'echo openmp=$OMP_NUM_THREADS.']";
    let node = LoginNode::new(2, threads);
    // Each further thread gets a command past one more of the places that start one.
    for line in ["lock", "build", "audit images/env.sqfs", "explain env.toml"] {
        let works = (1..30).any(|limit| {
            let ran = node.run(limit, line).never_says("panicked");
            let worked = ran.code == Some(0);
            if !worked {
                ran.exits(4).says("`ulimit -u`");
            }
            worked
        });
        assert!(works, "`{line}` needs more than 30 threads");
    }

    // The child that touches pages cannot start, which says nothing about the image.
    node.run(2, "smoke --mount extract")
        .exits(4)
        .says("`ulimit -u`");
    node.run(100, "publish --to shared")
        .exits(1)
        .says("has not been tested");

    // A test's own libraries are kept within the limit too, unless there is room for them.
    node.run(10, "smoke -v --mount extract")
        .exits(0)
        .says("openmp=1.");
    node.run(2000, "smoke -v --mount extract")
        .exits(0)
        .says("openmp=.");
}

#[test]
#[ignore = "needs root"]
fn smoke_finds_itself_in_a_chroot() {
    let project = built("");
    install(&project);
    // The mounts exist only in this script's namespace, so removing the project cannot reach them.
    let script = r#"
        mkdir -p root/proc root/tmp "root$PWD"
        for dir in /bin /dev /etc /lib /lib64 /sbin /usr; do
            [ ! -e $dir ] || { mkdir root$dir; mount --bind -o ro $dir root$dir; }
        done
        mount --bind . "root$PWD"
        smoke() { chroot root env -C "$PWD" PATH="bin:$PATH" envbuild smoke --json; }
        smoke > without-proc.json
        mount -t proc proc root/proc
        smoke > with-proc.json"#;
    project.write("chroot.sh", script);
    project.shell("unshare --mount sh -e chroot.sh").exits(0);
    for result in ["without-proc.json", "with-proc.json"] {
        let tests = project.shell(&format!("cat {result}")).tests();
        assert_eq!(tests, ["integrity passed", "interpreter passed"]);
    }
}

/// Runs `bin/envbuild`, and replaces that file with a program that fails, once it has started.
fn run_through_upgrade(project: &Project, line: &str) -> Ran {
    install(project);
    let mut command = project.program("bin/envbuild");
    command.args(line.split(' '));
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = command.spawn().unwrap();

    // The manifest extends a pipe, so this waits for envbuild, and envbuild for this.
    let mut pipe = std::fs::File::create(project.path("pause.toml")).unwrap();
    std::fs::remove_file(project.path("bin/envbuild")).unwrap();
    project.write_program("bin/envbuild", "#!/bin/sh\nexit 99\n");
    pipe.write_all(b"\n").unwrap();
    drop(pipe);
    child.wait_with_output().unwrap().into()
}

#[test]
fn smoke_finds_itself_after_an_upgrade() {
    let project = built("");
    let pipe = project.path("pause.toml");
    mknodat(CWD, &pipe, FileType::Fifo, Mode::RWXU, 0).unwrap();
    project.edit(
        "env.toml",
        "'site/base.toml'",
        "['site/base.toml', 'pause.toml']",
    );

    run_through_upgrade(&project, "smoke env")
        .exits(0)
        .says("passed integrity");
    // Another node can only start what is installed.
    run_through_upgrade(&project, "smoke env --launcher slurm --dry-run")
        .exits(0)
        .says("/bin/envbuild smoke-node");
}

/// These set the window's title and clear the screen.
const ESCAPES: &str = "\x1b]0;title\x07\u{9b}2Jpassed";
const SPELLED_OUT: &str = r"\x1b]0;title\x07\x9b2Jpassed";

#[track_caller]
fn assert_spells_out(ran: Ran) {
    let printed = format!("{}{}", ran.stdout, ran.stderr);
    let is_raw = |c: char| c.is_control() && c != '\n';
    assert!(!printed.contains(is_raw), "{printed:?}");
    ran.says(SPELLED_OUT);
}

#[test]
fn terminal_escapes_in_test_output_and_waivers_are_printed_as_text() {
    let in_toml = serde_json::json!(ESCAPES);
    // No machine has this GPU, so publishing takes a waiver.
    let project = built(&format!(
        "[target]\ngpus = ['sm_35']\n[cuda]\nversion = '11.8'\n[[smoke.test]]\nname = 'noisy'\n\
         run = ['sh', '-c', 'echo \"$0\"', {in_toml}]"
    ));
    assert_spells_out(project.run("smoke -v --no-device").exits(0));
    let smoked = project.run("smoke --json --no-device").exits(0).json();
    let mut tests = smoked["tests"].as_array().unwrap().iter();
    assert!(tests.any(|test| test["output"] == ESCAPES), "{smoked}");

    let mut publish = project.command("publish --to shared --without-device");
    run(publish.arg(ESCAPES)).exits(0);
    for line in [
        "list shared",
        "inspect shared/env/1",
        "run shared/env/1 -- true",
    ] {
        assert_spells_out(project.run(line).exits(0));
    }
    let listed = project.run("list shared --json").json();
    assert_eq!(listed["images"][0]["waiver"]["reason"], ESCAPES);

    let own_output = run(project.command("run env -- printf %s").arg(ESCAPES));
    assert_eq!(own_output.exits(0).stdout, ESCAPES);
}

#[test]
fn terminal_escapes_in_a_manifest_are_printed_as_text_beside_envbuild_s_colours() {
    let project = Project::new();
    project.write("env.toml", format!("{} = 1", serde_json::json!(ESCAPES)));
    assert_spells_out(project.run("check env").exits(2));

    project.write("env.toml", "# \x1b[2J");
    run(project.command("check env").env("CLICOLOR_FORCE", "1"))
        .exits(2)
        .says("\x1b[31m")
        .says(r"# \x1b[2J")
        .never_says("\x1b[2J");
}
