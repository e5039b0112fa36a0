//! What earlier releases wrote must always open. `tests/formats/N/` holds files in format N.

use std::path::Path;

use crate::support::{Project, REPOSITORY};

fn format_1() -> Project {
    let project = Project::new();
    project.copy_in(&Path::new(REPOSITORY).join("tests/formats/1"), "");
    project
}

#[test]
fn the_first_formats_open_whole() {
    let project = format_1();
    project.run("lock tiny --check --offline").exits(0);
    project
        .run("list published")
        .exits(0)
        .says("tiny:1")
        .says("not fully tested: a fixture");
    project.run("pull published/tiny:1 --key key.pub").exits(0);
    let inspected = project.run("inspect tiny-1.sqfs --json").exits(0).json();
    assert_eq!(inspected["python"], "3.11.8");
    assert_eq!(inspected["target"]["gpus"][0], "sm_90");
    assert_eq!(inspected["tests"][0]["status"], "passed");
    project
        .run("diff tiny-1.sqfs tiny")
        .exits(0)
        .says("no difference");
    project
        .run("publish tiny-1.sqfs --to again --without-device 'once more'")
        .exits(0);
}

#[test]
fn a_newer_format_asks_for_an_upgrade() {
    let project = format_1();
    project.edit("lockfiles/tiny.lock", "\nversion = 1\n", "\nversion = 3\n");
    project.run("check tiny").exits(2).says("upgrade envbuild");
    project.edit(
        "published/tiny/1/store.sqfs.smoke.json",
        "\"version\": 1",
        "\"version\": 4",
    );
    project
        .run("inspect published/tiny/1")
        .exits(2)
        .says("upgrade envbuild");
}

#[test]
fn a_published_receipt_that_cannot_be_read_is_listed_and_kept() {
    let project = format_1();
    let receipt = "published/tiny/1/store.sqfs.smoke.json";
    let later = project
        .read(receipt)
        .replace("\"version\": 1", "\"version\": 4");
    for (content, code, problem) in [(&*later, 2, "has format version 4"), ("{", 1, "is damaged")] {
        project.write(receipt, content);
        let listed = project.run("list published").exits(0);
        listed
            .says("tiny:1")
            .says("unreadable: the receipt")
            .says(problem);
        let listed = project.run("list published --json").exits(0).json();
        assert!(
            listed["images"][0]["error"]
                .as_str()
                .unwrap()
                .contains(problem)
        );

        for line in ["smoke published/tiny/1", "run published/tiny/1 -- true"] {
            project.run(line).exits(code).says(problem);
        }
        assert_eq!(project.read(receipt), content);
    }
}

#[test]
fn the_first_journal_closes_the_gate() {
    let project = format_1();
    project.run("pull published/tiny:1").exits(0);
    let publish = || project.run("publish tiny-1.sqfs --to again --without-device reason");
    project.shell("mv journal tiny-1.sqfs.smoke.d").exits(0);
    publish().exits(1).says("the image failed `interpreter`");

    project
        .shell("sed -i 's/\"version\": 1/\"version\": 3/' *.smoke.d/*")
        .exits(0);
    publish().exits(2).says("upgrade envbuild");
}

#[test]
fn the_second_journal_closes_the_gate() {
    let project = format_1();
    project.run("pull published/tiny:1").exits(0);
    let journal = Path::new(REPOSITORY).join("tests/formats/3/journal");
    project.copy_in(&journal, "tiny-1.sqfs.smoke.d");
    project
        .run("publish tiny-1.sqfs --to again --without-device reason")
        .exits(1)
        .says("the image failed `banner`");
}

#[test]
fn verify_finds_a_flipped_bit_or_a_cut_with_no_receipt() {
    let project = format_1();
    let whole = project.bytes("published/tiny/1/store.sqfs");
    project
        .write("copy.sqfs", &whole)
        .run("verify copy.sqfs")
        .exits(0)
        .says("no receipt");
    for at in (4..whole.len())
        .step_by(whole.len() / 20)
        .chain([whole.len() - 40, whole.len() - 1])
    {
        let mut flipped = whole.clone();
        flipped[at] ^= 1;
        project
            .write("copy.sqfs", flipped)
            .run("verify copy.sqfs")
            .exits(1);
        project
            .write("copy.sqfs", &whole[..at])
            .run("verify copy.sqfs")
            .exits(1);
    }
}

#[test]
fn an_image_with_a_rehearsal_opens_whole() {
    let project = Project::new();
    project.copy_in(&Path::new(REPOSITORY).join("tests/formats/2"), "");
    project.run("verify rehearsed.sqfs").exits(0);
    project
        .run("diff rehearsed.sqfs rehearsed")
        .exits(0)
        .says("no difference");
}

#[test]
fn an_image_with_libraries_of_the_site_opens_whole() {
    let project = Project::new();
    project.copy_in(&Path::new(REPOSITORY).join("tests/formats/3"), "");
    let inspected = project.run("inspect libraries.sqfs").exits(0);
    inspected.says("hdf5 1.14.3 from site, cray-hdf5-parallel");
    project
        .run("diff libraries.sqfs libraries")
        .exits(0)
        .says("no difference");
}
