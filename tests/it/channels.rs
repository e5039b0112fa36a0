//! Conda packages from several channels, and from files. Every channel here is the test's own.

use std::path::Path;

use crate::support::conda::{CHANNEL, conda_package};
use crate::support::packages::Tar;
use crate::support::server::{Server, Source, serve};
use crate::support::{BASE, CONFIG, MORE_CONFIG, Project, REPOSITORY};

/// `both` is newer on the default channel than in the directory `ours`, which has only `noarch`.
fn with_ours() -> Project {
    let project = Project::local();
    for name in ["both", "common"] {
        conda_package(name, "2").with_module().upload(&project);
    }
    let tool = conda_package("tool", "1")
        .depends("common")
        .depends("libtool");
    let others = ["both", "common", "libtool"].map(|name| conda_package(name, "1"));
    for package in others.into_iter().chain([tool]) {
        package.with_module().pack().upload_to(&project, "ours");
    }
    project
}

/// `NAME VERSION CHANNEL` for each package.
fn origins<const N: usize>(project: &Project, names: [&str; N]) -> [String; N] {
    names.map(|name| {
        let package = project.locked("env", name).unwrap();
        let [version, channel] = ["version", "channel"].map(|key| package[key].as_str().unwrap());
        format!("{name} {version} {channel}")
    })
}

#[test]
fn the_first_channel_that_has_a_package_serves_it() {
    let project = with_ours();
    let manifest =
        format!("channels = ['ours', 'conda-forge']\n{BASE}[channel.ours]\n[conda]\nboth = '*'\n");
    project.write("env.toml", manifest);
    project.run("check --offline").exits(0);
    project
        .run("lock")
        .exits(2)
        .says("the channel `ours` has no URL");

    let bucket = Server::start(Source::Bucket(project.path("ours")));
    let settings = format!("[channel.ours]\nurl = 'http://{}'\n", bucket.address);
    let released = project.read(CONFIG);
    project.append(CONFIG, &settings);
    project
        .run("lock")
        .exits(2)
        .says("move its table to a file such as")
        .says("config.d");
    project.write(CONFIG, released).write(MORE_CONFIG, settings);

    project.run("lock").exits(0);
    assert_eq!(origins(&project, ["both"]), ["both 1 ours"]);
    let lock = project.read("lockfiles/env.lock");
    assert!(lock.contains("\nversion = 2\n") && !lock.contains("127.0.0.1"));
    project.run("build").exits(0);
    assert_eq!(
        project.python("env", "import both; print(both.VERSION)"),
        "1"
    );
    project.run("sbom env").exits(0).says("channel=ours");

    // The lists that the server lacks are as well known offline as those that it has.
    std::fs::remove_file(project.path("lockfiles/env.lock")).unwrap();
    project.run("lock --offline").exits(0);
    assert_eq!(project.read("lockfiles/env.lock"), lock);

    conda_package("fresh", "1")
        .pack()
        .upload_to(&project, "ours");
    project
        .append("env.toml", "fresh = '*'\n")
        .run("lock")
        .exits(0);

    project.edit("env.toml", "both = '*'", "both = '2'");
    project
        .run("lock")
        .exits(1)
        .says("give `both` the key `channel = \"conda-forge\"`");
    project.edit(
        "env.toml",
        "'2'",
        "{ version = '2', channel = 'conda-forge' }",
    );
    project.run("lock").exits(0);
    assert_eq!(origins(&project, ["both"]), ["both 2 conda-forge"]);
}

#[test]
fn a_new_order_makes_the_lock_stale_and_moves_packages() {
    let project = with_ours();
    let channel = "[channel.ours]\nurl = './ours'";
    project.write(
        "env.toml",
        format!("channels = ['conda-forge', 'ours']\n{BASE}{channel}\n[conda]\nboth = '*'\n"),
    );
    project.run("lock").exits(0);
    assert_eq!(origins(&project, ["both"]), ["both 2 conda-forge"]);
    // Nothing in it is new to an older envbuild.
    assert_eq!(project.lock("env")["version"].as_integer(), Some(1));

    project.edit("env.toml", "'conda-forge', 'ours'", "'ours', 'conda-forge'");
    project.run("build").exits(1).says("is stale: `channels`");
    project.run("lock").exits(0);
    assert_eq!(origins(&project, ["both"]), ["both 1 ours"]);
}

#[test]
fn a_channel_for_one_package_adds_only_what_no_other_has() {
    let project = with_ours();
    let entries = "tool = { channel = 'ours' }\nboth = '*'";
    project.write(
        "env.toml",
        format!("{BASE}[channel.ours]\nurl = './ours'\n[conda]\n{entries}\n"),
    );
    project.run("lock").exits(0);
    assert_eq!(
        origins(&project, ["tool", "libtool", "common", "both"]),
        [
            "tool 1 ours",
            "libtool 1 ours",
            "common 2 conda-forge",
            "both 2 conda-forge"
        ]
    );
    project.run("why libtool").exits(0).says("conda.tool");

    project.append("env.toml", "libtool = '*'\n");
    project
        .run("lock")
        .exits(1)
        .says("conda-forge has no package `libtool`")
        .says("ours has it");
}

#[test]
fn a_channel_needs_no_noarch_and_one_that_is_not_there_says_so() {
    let project = Project::local();
    let subdir = if cfg!(target_arch = "aarch64") {
        "linux-aarch64"
    } else {
        "linux-64"
    };
    conda_package("tool", "1")
        .subdir(subdir)
        .pack()
        .upload_to(&project, "ours");
    let address = serve(project.path(""), None);
    for base in [".".to_owned(), format!("http://{address}")] {
        for (directory, code, text) in [
            ("theirs", 4, "the channel `ours` is not at"),
            ("ours", 0, ""),
        ] {
            let channel = format!("[channel.ours]\nurl = '{base}/{directory}'");
            project.write(
                "env.toml",
                format!("{BASE}{channel}\n[conda]\ntool = {{ channel = 'ours' }}"),
            );
            project.run("lock --update").exits(code).says(text);
        }
    }
}

#[test]
fn a_mirror_may_answer_403_for_what_it_lacks() {
    let project = Project::local();
    let bucket = Server::start(Source::Bucket(project.path(CHANNEL)));
    project.write(
        CONFIG,
        format!("mirrors.conda-forge = 'http://{}'", bucket.address),
    );
    project.write("env.toml", BASE).run("lock").exits(0);
    assert!(bucket.count("repodata_shards") > 0);

    project.edit(
        CONFIG,
        &bucket.address,
        &format!("{}/noarch", bucket.address),
    );
    let refused = project.run("lock --update").exits(4);
    refused.says("/noarch/` is the channel's URL");
}

#[test]
fn a_file_is_locked_by_its_content_and_brings_its_dependencies() {
    let project = with_ours();
    let pack = |version| {
        let package = conda_package("mine", version)
            .with_module()
            .depends("common <3");
        package.pack().upload_to(&project, "built");
        project.write(
            "mine.conda",
            project.bytes(&format!("built/noarch/mine-{version}-0.conda")),
        );
    };
    pack("1");
    let project_built = |version: &str| {
        project.run("lock").exits(0);
        project.run("build").exits(0);
        assert_eq!(
            project.python("env", "import common, mine; print(mine.VERSION)"),
            version
        );
    };
    project.write(
        "env.toml",
        format!("{BASE}[conda]\nmine = {{ path = 'mine.conda' }}\n"),
    );
    project_built("1");
    assert_eq!(
        project.locked("env", "mine").unwrap()["source"].as_str(),
        Some("conda-path")
    );
    project
        .run("diff images/env.sqfs env")
        .exits(0)
        .says("no difference");

    pack("2");
    project
        .run("build")
        .exits(1)
        .says("is stale: `conda.mine` changed");
    project_built("2");

    project.edit("env.toml", "mine = ", "yours = ");
    project
        .run("lock")
        .exits(2)
        .says("holds the package `mine`, and not `yours`");
    project
        .write("mine.conda", "text")
        .run("lock")
        .exits(1)
        .says("cannot unpack `mine.conda`");
}

#[test]
#[ignore = "needs bzip2"]
fn a_file_may_be_in_the_older_format() {
    let project = Project::local();
    let index =
        r#"{"name": "old", "version": "1", "build": "0", "build_number": 0, "subdir": "noarch"}"#;
    let members = Tar::default()
        .file("info/index.json", index)
        .file("share/old", "text");
    conda_package("old", "1").pack_members(&project, &members);
    let project = project.built("[conda]\nold = { path = 'package.tar.bz2' }");
    project
        .run("run env -- sh -c 'cat $ENVBUILD_PREFIX/share/old'")
        .exits(0)
        .says("text");
}

#[test]
fn a_misplaced_or_misspelt_channel_gets_the_edit() {
    let project = Project::new();
    for (top, bottom, text) in [
        ("", "channels = ['ours']", "move it to the top of the file"),
        ("", "[channels.ours]", "a table like `[channel.ours]`"),
        ("channels = []", "", "names no channel"),
        (
            "channels = ['https://example.org/ours']",
            "",
            "give its address as `url`",
        ),
        ("channels = ['../ours']", "", "not the name of a channel"),
        (
            "",
            "[conda]\n'ours::tool' = '*'",
            "`tool = { channel = \"ours\" }`",
        ),
        (
            "",
            "[conda]\ntool = { path = 'tool.whl' }",
            "a wheel goes in `[pypi]`",
        ),
        (
            "",
            "[conda]\ntool = { path = 'a.conda', channel = 'b' }",
            "cannot both be given",
        ),
    ] {
        project.write(
            "env.toml",
            format!("{top}\n[environment]\npython = '3.11'\n{bottom}"),
        );
        project.run("check").exits(2).says(text);
    }
}

#[test]
fn a_lock_of_the_second_format_opens() {
    let project = Project::new();
    project.copy_in(&Path::new(REPOSITORY).join("tests/formats/2"), "");
    project.run("lock sources --check --offline").exits(0);
    project
        .run("sbom sources")
        .exits(0)
        .says("channel=ours")
        .says("pkg:generic/mine@1");
}

#[test]
fn a_channel_that_was_refused_is_never_taken_for_an_empty_one() {
    let project = with_ours();
    let bucket = Server::start(Source::Bucket(project.path("ours")));
    let channel = format!("[channel.ours]\nurl = 'http://{}'", bucket.address);
    let manifest = format!("channels = ['ours', 'conda-forge']\n{BASE}{channel}\n[conda]\n");
    project.write("env.toml", manifest).run("lock").exits(0);

    project.shell("mv ours hidden").exits(0);
    project.append("env.toml", "both = '*'\n");
    project.run("lock --update").exits(4).says("403 Forbidden");
    project
        .run("lock --offline")
        .exits(4)
        .says("not in the cache");
    project.shell("mv hidden ours").exits(0);
    project.run("lock").exits(0);
    assert_eq!(origins(&project, ["both"]), ["both 1 ours"]);
}
