//! `lock`, `build`, `publish` and `pull`, killed at seeded points: 40 in all, or 200 in the slow
//! test.

use std::collections::BTreeSet;

use crate::support::Project;
use crate::support::mirror::Mirrored;
use crate::support::registry::Registry;
use crate::support::tracer::kill_at;

/// What a command is given, and what it must leave.
struct Campaign<'a> {
    project: &'a Project,
    line: &'a dyn Fn(usize) -> String,
    /// Brings back the state before the command.
    reset: &'a dyn Fn(),
    /// Checks that what was there is whole, and returns the digest of the command's own result.
    result: &'a dyn Fn(usize) -> Option<String>,
}

impl Campaign<'_> {
    fn run(&self, kills: usize) {
        let Self {
            project,
            line,
            reset,
            result,
        } = self;
        reset();
        let before = result(0);
        // A run that is never killed tells how many changes there are to stop at.
        let changes = kill_at(&mut project.command(&line(0)), usize::MAX).unwrap_err();
        let after = result(0);
        assert!(changes > 5 && after.is_some() && after != before);
        let mut rng = fastrand::Rng::with_seed(kills as u64);
        let mut killed = 0;
        // The number of changes varies a little, so a run may end before its point and need another
        // round.
        for round in 1..=2 * kills {
            // The run is cut into as many stretches as there are kills. Each gets one point, the
            // last stretch first.
            let stretch = kills - 1 - (round - 1) % kills;
            let start = changes * stretch / kills;
            let end = changes * (stretch + 1) / kills;
            let point = rng.usize(start..end.max(start + 1));
            let case = format!("`{}`, killed at change {point} of {changes}", line(round));
            reset();
            if kill_at(&mut project.command(&line(round)), point).is_ok() {
                killed += 1;
            }
            assert!([&before, &after].contains(&&result(round)), "{case}");
            project.run(&line(round)).exits(0);
            assert_eq!(result(round), after, "{case}");
            assert_eq!(project.temporary_files(), [""; 0], "{case}");
            if killed == kills {
                return;
            }
        }
        panic!(
            "only {killed} of {kills} runs of `{}` lasted until their point",
            line(0)
        );
    }
}

/// Returns a function that removes what these directories have gained since this call.
fn rewinder<'a>(project: &'a Project, directories: &'a [&str]) -> impl Fn() {
    let list = || -> BTreeSet<_> {
        let entries = directories
            .iter()
            .flat_map(|directory| project.path(directory).read_dir().into_iter().flatten());
        entries.map(|entry| entry.unwrap().path()).collect()
    };
    let kept = list();
    move || {
        for path in list().difference(&kept) {
            std::fs::remove_file(path).unwrap();
        }
    }
}

#[test]
#[ignore = "needs conda-forge, PyPI and ptrace"]
fn a_killed_lock_leaves_the_old_lock_or_the_new() {
    kill_lock(1);
}

#[test]
#[ignore = "needs ptrace"]
fn a_killed_build_leaves_the_old_image_or_the_new() {
    kill_build(1);
}

#[test]
#[ignore = "needs docker-registry and ptrace"]
fn a_killed_publish_or_pull_leaves_each_version_whole_or_absent() {
    kill_publish_and_pull(1);
}

#[test]
#[ignore = "needs conda-forge, PyPI, docker-registry and ptrace"]
fn slow_each_command_survives_five_times_as_many_kills() {
    kill_lock(5);
    kill_build(5);
    kill_publish_and_pull(5);
}

fn kill_lock(scale: usize) {
    let mirrored = Mirrored::new(None).with_real_uv();
    let project = &mirrored.project;
    project.run("lock").exits(0);
    let old = project.read("lockfiles/env.lock");
    let rewind = rewinder(project, &["state/cache/archives"]);
    mirrored.move_on();
    let reset = || {
        rewind();
        project
            .write("lockfiles/env.lock", &old)
            .shell("rm -rf .envbuild state/cache/memos state/cache/repodata state/cache/uv")
            .exits(0);
    };
    Campaign {
        project,
        line: &|_| "lock".into(),
        reset: &reset,
        result: &|_| project.digest("lockfiles/env.lock"),
    }
    .run(8 * scale);
}

fn kill_build(scale: usize) {
    let mirrored = Mirrored::new(None);
    let project = &mirrored.project;
    project.run("up").exits(0);
    mirrored.move_on();
    project.run("lock").exits(0);
    let old = project.bytes("images/env.sqfs");
    let rewind = rewinder(
        project,
        &[
            "state/cache/archives",
            "state/cache/packs",
            "state/cache/memos",
        ],
    );
    let warm = || {
        project.write("images/env.sqfs", &old);
        rewind();
    };
    let result = |_| project.digest("images/env.sqfs");
    let campaign = Campaign {
        project,
        line: &|_| "build".into(),
        reset: &warm,
        result: &result,
    };
    campaign.run(11 * scale);
    let cold = || {
        project.write("images/env.sqfs", &old);
        project.shell("rm -rf state").exits(0);
    };
    Campaign {
        reset: &cold,
        ..campaign
    }
    .run(scale);
}

fn kill_publish_and_pull(scale: usize) {
    let mirrored = Mirrored::new(None);
    let project = &mirrored.project;
    let registry = Registry::start(project, "");
    let places = ["out".to_owned(), format!("oci://{}/out", registry.address)];
    project.run("up").exits(0);
    let first = project.digest("images/env.sqfs");
    for place in &places {
        project.run(&format!("publish --to {place}")).exits(0);
    }
    mirrored.move_on();
    project.run("up").exits(0);
    let pulled = |reference: String| {
        let ran = project.run(&format!("pull {reference} -o probe.sqfs"));
        if ran.stderr.contains("is not published") {
            return None;
        }
        ran.exits(0);
        project.digest("probe.sqfs")
    };

    let result = |_| {
        assert_eq!(pulled("out/env:1".into()), first);
        let files = [
            "envbuild.lock",
            "sbom.cdx.json",
            "bin/python",
            "libexec/envbuild",
        ];
        let second = pulled("out/env:2".into());
        assert!(
            files
                .iter()
                .all(|name| project.path("out/env/2").join(name).exists() == second.is_some())
        );
        second
    };
    let reset = || {
        project
            .shell("rm -rf out/env/2 out/modulefiles/env/2")
            .exits(0);
    };
    Campaign {
        project,
        line: &|_| "publish --to out".into(),
        reset: &reset,
        result: &result,
    }
    .run(7 * scale);
    project
        .run("run out/env/2 -- python -c 'import app'")
        .exits(0);

    // A registry forgets nothing, so each round has a repository of its own.
    let result = |round| {
        assert_eq!(pulled(format!("{}/env:1", places[1])), first);
        pulled(format!("{}/{round}/env:2", places[1]))
    };
    let line = |round| format!("publish --to {}/{round}", places[1]);
    Campaign {
        project,
        line: &line,
        reset: &|| (),
        result: &result,
    }
    .run(4 * scale);

    project.run(&format!("publish --to {}", places[1])).exits(0);
    for (place, kills) in places.iter().zip([3 * scale, 6 * scale]) {
        let reset = || {
            project.run("pull out/env:1 -o mine.sqfs").exits(0);
        };
        let line = |_| format!("pull {place}/env:2 -o mine.sqfs");
        Campaign {
            project,
            line: &line,
            reset: &reset,
            result: &|_| project.digest("mine.sqfs"),
        }
        .run(kills);
        project
            .run("verify mine.sqfs")
            .exits(0)
            .says("with its receipt");
    }
}
