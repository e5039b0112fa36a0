//! An image's pieces, `build --reuse`, and `init --from` an image.

use serde_json::Value;

use crate::support::mirror::{INDEX, Mirrored};
use crate::support::packages::wheel;
use crate::support::{BASE, Project, REPOSITORY, Ran, run, sha256};

/// Runs `build` as a colleague would, with a cache and a local directory that hold nothing.
fn build_afresh(project: &Project, flags: &str) -> Ran {
    project
        .shell("chmod -R u+w other 2>/dev/null || true; rm -rf other")
        .exits(0);
    build_again(project, flags)
}

fn build_again(project: &Project, flags: &str) -> Ran {
    let mut command = project.command(&format!("build -o other/env.sqfs {flags}"));
    run(command
        .env("ENVBUILD_CACHE_DIR", project.path("other/cache"))
        .env("ENVBUILD_LOCAL_DIR", project.path("other")))
}

#[track_caller]
fn assert_same_as_without_reuse(project: &Project) {
    project.run("build -o clean.sqfs").exits(0);
    assert_eq!(
        project.digest("other/env.sqfs"),
        project.digest("clean.sqfs")
    );
}

/// Reads the table as the book describes it.
fn table_of(image: &[u8]) -> Value {
    let footer = &image[image.len() - 48 - 56..][..56];
    assert_eq!(&footer[40..], b"envbuild pieces\0");
    let len = u64::from_le_bytes(footer[..8].try_into().unwrap()) as usize;
    let json = &image[image.len() - 48 - 56 - len..][..len];
    assert_eq!(sha256(json), hex::encode(&footer[8..40]));
    serde_json::from_slice(json).unwrap()
}

#[test]
fn the_first_table_of_pieces_describes_its_image_and_serves_a_pull() {
    let project = Project::new();
    project.copy_in(format!("{REPOSITORY}/tests/formats/4").as_ref(), "");
    let image = project.bytes("published/tiny/2/store.sqfs");
    let table = table_of(&image);
    let mut size = 0;
    for piece in table["pieces"].as_array().unwrap() {
        let [offset, len] = ["offset", "size"].map(|key| piece[key].as_u64().unwrap() as usize);
        assert_eq!(piece["sha256"], sha256(&image[offset..][..len]));
        size += len;
    }
    assert_eq!(table["pieces"][0]["package"], "python");

    let pull = project.run("pull published/tiny:2 --reuse published --json");
    let pulled = pull
        .exits(0)
        .says("this version is deprecated: a fixture")
        .json();
    assert_eq!(pulled["reused"], size);
    project.run("inspect published/tiny").exits(0);
}

#[test]
fn a_colleague_adds_a_package_to_a_published_stack_and_downloads_only_that() {
    let Mirrored { project, server } = Mirrored::new(None);
    wheel("tool", "1").upload(&project, INDEX);
    let test = "[[smoke.test]]\nname = 'own'\nrun = ['./check']\nfiles = ['scripts/check']\n";
    project
        .write_program("scripts/check", "#!/bin/sh\npython -c 'import app'\n")
        .append("env.toml", test);
    project.run("up").exits(0);
    project.run("publish --to site").exits(0);

    // With nothing changed, not even the mirror is needed.
    project
        .run("init same/env --from site/env/1")
        .exits(0)
        .says("--reuse site/env/1");
    build_afresh(&project, "same/env.toml --offline --reuse site").exits(0);
    assert_eq!(
        project.digest("other/env.sqfs"),
        project.digest("images/env.sqfs")
    );

    project
        .run("init mine --from site/env/1/store.sqfs")
        .exits(0);
    project
        .run("init mine --from site/env/1")
        .exits(2)
        .says("is there already");
    project.append("mine.toml", "tool = '*'\n");
    project
        .run("lock mine")
        .exits(0)
        .says("Added tool 1")
        .never_says("Changed");
    let requests = || ["app-1", "python-"].map(|file| server.count(file));
    let before = requests();
    build_afresh(&project, "--reuse site/env/1")
        .exits(0)
        .says("Reused 2 of 3 packages")
        .says("Preparing 1 package");
    assert_eq!(requests(), before);
    assert_same_as_without_reuse(&project);
    project
        .run("smoke other/env.sqfs")
        .exits(0)
        .says("passed own");

    // The pieces are in the cache now.
    std::fs::remove_file(project.path("other/env.sqfs")).unwrap();
    build_again(&project, "--offline").exits(0);
}

#[test]
fn an_edited_package_is_reused_as_far_as_the_image_has_its_files() {
    let Mirrored { project, server } = Mirrored::new(None);
    let edit = |exclude: &str, new: &str| {
        let file = "{site-packages}/app/__init__.py";
        let replace = format!("{{ file = '{file}', old = 'VERSION', new = '{new}' }}");
        let replace = if new.is_empty() { "" } else { &replace };
        let image = format!("[image]\nexclude = [{exclude}]\nreplace = [{replace}]\n");
        project.write("env.toml", format!("{BASE}[pypi]\napp = '1'\n{image}"));
    };
    let noise = "'**/noise'";
    edit(noise, "FIRST");
    project.run("lock").exits(0);
    project.run("build -o first.sqfs").exits(0);
    project.run("init copy/env --from first.sqfs").exits(0);
    assert!(
        project
            .read("copy/env.toml")
            .contains("{site-packages}/app/__init__.py")
    );

    for (exclude, new, downloads) in [
        (noise, "FIRST", 0),
        (noise, "SECOND", 0),
        ("'**/app/noise', '**/RECORD'", "FIRST", 0),
        (noise, "", 1),
        ("", "FIRST", 1),
        ("", "", 1),
    ] {
        edit(exclude, new);
        let before = server.count("app-1");
        build_afresh(&project, "--reuse first.sqfs").exits(0);
        assert_eq!(server.count("app-1") - before, downloads, "{exclude} {new}");
        assert_same_as_without_reuse(&project);
    }
}

#[test]
fn a_source_package_is_reused_only_for_the_same_recipe_and_site() {
    let project = Project::local();
    let setup = "import os; seen = open(os.environ['DATA'] + '/include/value.h').read()";
    project
        .setup_tree("mine", &[], setup)
        .write("data/include/value.h", "1");
    let entry = "[pypi]\nmine = { path = 'mine', env = { DATA = '@data' } }\n";
    project.lock_with(entry).exits(0);
    project.run("up").exits(0);
    project.run("publish --to site").exits(0);

    build_afresh(&project, "--reuse site")
        .exits(0)
        .never_says("from source");
    assert_same_as_without_reuse(&project);

    project.write("bare.sqfs", project.bytes("images/env.sqfs"));
    build_afresh(&project, "--reuse bare.sqfs")
        .exits(0)
        .says("no build record or receipt");

    project.write("data/include/value.h", "2");
    build_afresh(&project, "--reuse site")
        .exits(0)
        .says("from source");
    assert_same_as_without_reuse(&project);
}

#[test]
fn a_damaged_or_older_image_only_costs_time() {
    let project = Mirrored::new(None).project;
    project.run("lock").exits(0);
    project.run("build").exits(0);
    let mut image = project.bytes("images/env.sqfs");
    let offset = table_of(&image)["pieces"][1]["offset"].as_u64().unwrap();
    image[offset as usize + 100] ^= 1;
    project.write("damaged.sqfs", image);

    let released = format!("{REPOSITORY}/tests/formats/1/published");
    build_afresh(
        &project,
        &format!("--reuse {released} --reuse damaged.sqfs"),
    )
    .exits(0)
    .says("has no table of pieces")
    .says("its piece of `app` is not used")
    .says("Reused 1 of 2");
    assert_same_as_without_reuse(&project);

    for (path, hint) in [
        ("env.toml", "`publish --to`"),
        ("oci://host/env:1", "`envbuild pull`"),
    ] {
        project
            .run(&format!("build --reuse {path}"))
            .exits(2)
            .says(hint);
    }
}
