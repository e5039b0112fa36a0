//! Full disks, read errors, servers that misbehave, and builds that share a cache.

use std::time::Duration;

use crate::support::binaries::Binary;
use crate::support::conda::conda_package;
use crate::support::disk::Mount;
use crate::support::mirror::{INDEX, Mirrored};
use crate::support::packages::wheel;
use crate::support::registry::Registry;
use crate::support::server::{Fault, Server, Source};
use crate::support::{BASE, PYTHON, Project, Ran, envbuild, run};

const LOCK: &str = "lockfiles/env.lock";
const IMAGE: &str = "images/env.sqfs";

#[test]
#[ignore = "needs conda-forge, PyPI and root"]
fn a_full_disk_is_named_and_costs_nothing() {
    let mirrored = Mirrored::new(None).with_real_uv();
    let project = &mirrored.project;
    let directories = [
        "state/cache",
        "state/local",
        "lockfiles",
        "images",
        "out",
        "pulled",
    ];
    let disks = directories.map(|directory| (directory, Mount::disk(project.path(directory))));
    for line in [
        "up",
        "publish --to out",
        "pull out/env:1 -o pulled/env.sqfs",
    ] {
        project.run(line).exits(0);
    }
    mirrored.move_on();
    let kept = [
        LOCK,
        IMAGE,
        "out/env/1/store.sqfs",
        "pulled/env.sqfs",
        "pulled/env.sqfs.smoke.json",
    ];
    // A step first runs once for each disk and number of free bytes in `rooms`, and must fail and
    // change nothing. Then it runs with room enough.
    let step = |line: &str, prepare: &str, rooms: &[(&str, u64)]| {
        let before = kept.map(|name| project.digest(name));
        for (directory, room) in rooms {
            let disk = &disks.iter().find(|(name, _)| name == directory).unwrap().1;
            project.shell(prepare).exits(0);
            disk.leave_room(*room);
            project
                .run(line)
                .exits(4)
                .says("No space left")
                .says(&format!("{directory}/"))
                .says("hint: free some space");
            disk.leave_room(1 << 30);
            assert_eq!(
                kept.map(|name| project.digest(name)),
                before,
                "{line} with {room} in {directory}"
            );
            assert_eq!(
                project.temporary_files(),
                [""; 0],
                "{line} with {room} in {directory}"
            );
        }
        project.run(line).exits(0);
    };
    let rooms = [
        ("state/cache", 0),
        ("state/cache", 20_000),
        ("state/cache", 200_000),
        ("state/local", 0),
        ("lockfiles", 0),
    ];
    step(
        "lock",
        "rm -rf state/cache/repodata state/cache/uv state/cache/memos",
        &rooms,
    );
    let rooms = [
        ("state/cache", 0),
        ("state/cache", 3 << 20),
        ("state/local", 5 << 20),
        ("images", 0),
        ("images", 1 << 20),
    ];
    step("build", "rm -rf state/cache/packs state/local/*", &rooms);
    project.run("smoke").exits(0);
    let size = project.path(IMAGE).metadata().unwrap().len();
    step(
        "publish --to out",
        "",
        &[
            ("out", 0),
            ("out", size / 2),
            ("out", size + 8192),
            ("out", size + (1 << 20)),
        ],
    );
    step(
        "pull out/env:2 -o pulled/env.sqfs",
        "",
        &[("pulled", 0), ("pulled", size / 2), ("pulled", size)],
    );
    step(
        "run env --mount extract -- true",
        "",
        &[("state/local", 1 << 20)],
    );

    project.shell("rm -rf state/cache/* state/local/*").exits(0);
    project.run("build -o clean.sqfs").exits(0);
    assert_eq!(
        project.digest("pulled/env.sqfs"),
        project.digest("clean.sqfs")
    );
}

#[test]
fn a_result_that_cannot_be_written_is_a_failure() {
    let project = Project::shipped();
    for line in ["sbom tuolumne", "inspect tuolumne", "check tuolumne --json"] {
        let full = std::fs::File::options()
            .write(true)
            .open("/dev/full")
            .unwrap();
        run(project.command(line).stdout(full))
            .exits(4)
            .says("standard output")
            .says("No space left");
    }
}

#[test]
fn builds_that_share_an_empty_cache_give_the_bytes_of_one_alone() {
    let Mirrored { project, .. } = &Mirrored::new(None);
    project.write("other.toml", "extends = 'env.toml'\npypi.app = '2'");
    let alone = ["env", "other"].map(|name| {
        project.run(&format!("up {name}")).exits(0);
        project.digest(&format!("images/{name}.sqfs"))
    });
    project
        .shell("rm -rf state images lockfiles/other.lock")
        .exits(0);
    std::thread::scope(|scope| {
        for line in ["build env", "build env", "up other"] {
            scope.spawn(|| project.run(line).exits(0));
        }
    });
    assert_eq!(
        [project.digest(IMAGE), project.digest("images/other.sqfs")],
        alone
    );
    assert_eq!(project.temporary_files(), [""; 0]);
}

/// A command whose requests to a server go wrong.
struct Trial<'a> {
    project: &'a Project,
    server: &'a Server,
    line: &'a str,
    /// Brings back the state before the command.
    reset: &'a str,
    result: &'a str,
}

impl Trial<'_> {
    /// Runs the command while the server answers `request` with the fault, at most `times` times.
    fn struck(&self, fault: Fault, request: &str, times: u32) -> Ran {
        self.project.shell(self.reset).exits(0);
        self.server.misbehave(fault, request, times);
        let seconds = if fault == Fault::Stall { "2" } else { "60" };
        let ran = run(self
            .project
            .command(self.line)
            .env("ENVBUILD_HTTP_TIMEOUT", seconds));
        assert!(
            self.server.behave() < times,
            "nothing asked for `{request}`"
        );
        ran
    }

    /// A fault that strikes once is overcome. One that lasts is told, changes nothing, and leaves
    /// no mark.
    fn run(&self, request: &str, faults: &[Fault]) {
        let Self {
            project,
            server,
            line,
            reset,
            result,
        } = self;
        project.shell(reset).exits(0);
        let before = project.digest(result);
        project.run(line).exits(0);
        let after = project.digest(result);
        assert_ne!(before, after);
        for &fault in faults {
            println!("`{line}` with {fault:?} for `{request}`");
            if !matches!(fault, Fault::Corrupt | Fault::Endless) {
                self.struck(fault, request, 1).exits(0);
                assert_eq!(project.digest(result), after);
            }
            let ran = self
                .struck(fault, request, u32::MAX)
                .says(&server.address)
                .says("hint: ")
                .never_says("s3cret");
            assert!(
                ran.code == Some(4) || (fault, ran.code) == (Fault::Corrupt, Some(1)),
                "{}",
                ran.stderr
            );
            assert_eq!(project.digest(result), before);
            project.run(line).exits(0);
            assert_eq!(project.digest(result), after);
            assert_eq!(project.temporary_files(), [""; 0]);
        }
    }
}

const FAULTS: [Fault; 4] = [Fault::Cut, Fault::Stall, Fault::Throttle(0), Fault::Corrupt];

#[test]
#[ignore = "needs conda-forge and PyPI"]
fn a_faulty_mirror_is_overcome_or_named() {
    let mirrored = Mirrored::new(Some("me:s3cret")).with_real_uv();
    let Mirrored { project, server } = &mirrored;
    project.run("up").exits(0);
    project
        .shell("cp -r lockfiles old-locks; cp -r images old-images")
        .exits(0);
    mirrored.move_on();

    let reset = "cp old-locks/* lockfiles; cd state/cache; rm -rf repodata memos uv";
    let lock = Trial {
        project,
        server,
        line: "lock",
        reset,
        result: LOCK,
    };
    lock.run("GET /channel/linux-64/repodata.json ", &FAULTS);
    lock.run("GET /simple/app/ ", &FAULTS[..3]);
    lock.struck(Fault::Corrupt, "GET /channel/linux-64/repodata.json ", 1)
        .exits(0);

    let wheel = project.locked("env", "app").unwrap()["sha256"]
        .as_str()
        .unwrap()
        .to_owned();
    project.shell("cp -r state/cache/packs old-packs").exits(0);
    let reset = format!(
        "cp old-images/* images
        cd state/cache; rm -rf packs archives/{wheel}; cp -r ../../old-packs packs"
    );
    let build = Trial {
        line: "build",
        reset: &reset,
        result: IMAGE,
        ..lock
    };
    build.run(
        "GET /simple/app/app-2",
        &[&FAULTS[..], &[Fault::Endless]].concat(),
    );
    build
        .struck(Fault::Corrupt, "GET /simple/app/app-2", 1)
        .exits(0)
        .says("trying once more");

    build
        .struck(Fault::Throttle(3), "GET /simple/app/app-2", 1)
        .exits(0);
    assert!(server.pause_before("GET /simple/app/app-2") >= Duration::from_secs(3));
}

#[test]
#[ignore = "needs docker-registry"]
fn a_faulty_registry_is_overcome_or_named() {
    let mirrored = Mirrored::new(None);
    let project = &mirrored.project;
    let registry = Registry::start(project, "");
    let server = &Server::start(Source::Server(registry.address.clone()));
    project.run("up -o old").exits(0);
    mirrored.move_on();
    project.run("up").exits(0);

    let place = format!("--plain-http oci://{}/stacks", server.address);
    let publish = format!("publish {}", place.replace(' ', " --to "));
    let trial = Trial {
        project,
        server,
        line: &publish,
        reset: "",
        result: "mine.sqfs",
    };
    for request in ["POST ", "PUT "] {
        trial
            .struck(Fault::Throttle(0), request, u32::MAX)
            .exits(4)
            .says("429 Too Many Requests")
            .says("wait a while");
        project
            .run(&format!("list {place}"))
            .exits(0)
            .says("nothing is published");
    }
    trial.struck(Fault::Throttle(0), "PUT ", 2).exits(0);

    let line = format!("pull {place}/env:2 -o mine.sqfs");
    let pull = Trial {
        line: &line,
        // With its end cut off, the old image gives no pieces, so the new one comes whole.
        reset: "head -c -1 old >mine.sqfs",
        ..trial
    };
    pull.run("/manifests/2", &FAULTS);
    let image = project.digest(IMAGE).unwrap();
    pull.run(&image, &FAULTS[2..]);
    // Five faults are more than envbuild tries for, but a try that brings some bytes does not
    // count.
    for fault in [Fault::Cut, Fault::Stall] {
        pull.struck(fault, &image, 5).exits(0);
    }
    assert_eq!(project.digest("mine.sqfs"), Some(image));
}

#[test]
fn a_folder_in_the_place_of_the_lock_is_not_taken_for_a_missing_lock() {
    let project = Project::new();
    project
        .write("env.toml", PYTHON)
        .write(&format!("{LOCK}/file"), "");
    project
        .run("lock --check")
        .exits(4)
        .says("cannot read")
        .says(LOCK);
}

/// Runs `line` once for each read of the files at `paths`, and makes just that one fail. `reset`
/// runs before each try, and `check` after it.
fn fail_each_read(
    project: &Project,
    paths: &[String],
    line: &str,
    reset: &str,
    check: impl Fn(Ran),
) {
    let mut failures = 0;
    for call in ["read", "pread64"] {
        for number in 1.. {
            project.shell(reset).exits(0);
            let mut strace = project.program("strace");
            strace
                .args(["-f", "--seccomp-bpf", "-o", "trace", "-e", call, "-e"])
                .arg(format!("inject={call}:error=EIO:when={number}"))
                .args(paths.iter().map(|path| format!("--trace-path={path}")))
                .arg(envbuild())
                .args(line.split(' '));
            let ran = run(&mut strace);
            if !project.read("trace").contains("INJECTED") {
                ran.exits(0);
                break;
            }
            failures += 1;
            check(ran);
        }
    }
    assert!(failures > 1, "`{line}` hardly read {paths:?}");
}

/// The files in a directory of the cache that hold this text.
fn cached_files(project: &Project, bucket: &str, text: &str) -> Vec<String> {
    let script = format!("grep -lF '{text}' {:?}/*", project.cache().join(bucket));
    let found = project.shell(&script).exits(0).stdout;
    found.lines().map(str::to_owned).collect()
}

#[test]
#[ignore = "needs strace and a C compiler"]
fn a_read_error_in_a_pack_or_at_the_site_leaves_no_mark() {
    let project = Project::local();
    let module = "native.so";
    let needs_site = Binary {
        needs: vec!["libsite.so".to_owned()],
        exports: vec!["PyInit_native".to_owned()],
        ..Binary::default()
    };
    needs_site.build(&project, &format!("made/{module}"));
    Binary::default().build(&project, "mpi/lib/libsite.so");
    wheel("app", "1")
        .file(
            &format!("app/{module}"),
            project.bytes(&format!("made/{module}")),
        )
        .upload(&project, INDEX);
    let mpi = format!(
        "from = 'site'\nname = 'mpich'\nprefix = {:?}",
        project.path("mpi")
    );
    project.write("env.toml", format!("{BASE}[pypi]\napp = '1'\n[mpi]\n{mpi}"));
    project.run("lock").exits(0);
    project.run("build").exits(0);
    let results = || [IMAGE, "images/env.sqfs.build.json"].map(|name| project.digest(name));
    let sound = results();
    assert!(
        project
            .read("images/env.sqfs.build.json")
            .contains("libsite.so")
    );

    let site = vec![project.path("mpi/lib/libsite.so").display().to_string()];
    // Python's pack is by far the largest, and would take many more reads.
    let mut packs = cached_files(&project, "packs", "");
    packs.retain(|path| std::fs::metadata(path).unwrap().len() < 100_000);
    for paths in [packs, site] {
        let reset = "rm -r state/cache/memos";
        fail_each_read(&project, &paths, "build -j 1", reset, |_| {
            project.run("build").exits(0).never_says("damaged");
            assert_eq!(results(), sound);
        });
    }
}

#[test]
#[ignore = "needs strace"]
fn a_read_error_in_the_cache_does_not_reach_the_lock() {
    let project = Project::local();
    let metadata = "Metadata-Version: 2.1\nName: inner\nVersion: 1\n";
    conda_package("outer", "1")
        .depends("python")
        .file("site-packages/inner-1.dist-info/METADATA", metadata)
        .pack()
        .upload(&project);
    project.write("env.toml", format!("{BASE}[conda]\nouter = '*'\n"));
    project.run("lock").exits(0);
    let sound = project.read("lockfiles/env.lock");
    assert!(sound.contains("inner"), "{sound}");

    let memo = cached_files(&project, "memos", "inner");
    fail_each_read(&project, &memo, "lock", "rm -r lockfiles", |ran| {
        ran.exits(0);
        assert_eq!(project.read("lockfiles/env.lock"), sound);
    });
}
