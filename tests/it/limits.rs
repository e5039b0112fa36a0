//! Input past a stated limit is refused, and large input within them works.

use std::io::Write;

use crate::support::disk::Mount;
use crate::support::packages::wheel;
use crate::support::{BASE, PYTHON, Project, REPOSITORY};

#[test]
fn a_manifest_is_limited_in_size_and_entries() {
    let project = Project::new();
    let check = |text: String| project.write("env.toml", text).run("check env");
    let comment = |mebibytes: usize| format!("#{}\n", "x".repeat((mebibytes << 20) - 1000));
    check(comment(16) + PYTHON).exits(0);
    check(comment(17) + PYTHON)
        .exits(2)
        .says("`env.toml`")
        .says("larger than 16 MiB");
    check(format!("extends = '/dev/zero'\n{PYTHON}"))
        .exits(2)
        .says("larger than 16 MiB");
    project.write("large.toml", comment(9));
    check(format!("extends = ['large.toml', 'large.toml']\n{PYTHON}"))
        .exits(2)
        .says("more than 16 MiB");

    let variables = |count| {
        (0..count)
            .map(|number| format!("V{number} = ''\n"))
            .collect::<String>()
    };
    check(format!("{PYTHON}[env]\n{}", variables(10_000))).exits(0);
    check(format!("{PYTHON}[env]\n{}", variables(10_001)))
        .exits(2)
        .says("more than 10000 entries")
        .says("env.toml:3");
    check(format!("x = {}\n{PYTHON}", "[".repeat(100_000)))
        .exits(2)
        .says("is not valid TOML");
}

#[test]
fn extends_is_limited_in_depth_and_breadth() {
    let project = Project::new();
    for (stem, times) in [("deep", 1), ("wide", 2)] {
        project.write(&format!("{stem}0.toml"), PYTHON);
        for number in 1..=33 {
            let below = vec![format!("{stem}{}.toml", number - 1); times];
            project.write(
                &format!("{stem}{number}.toml"),
                format!("extends = {below:?}"),
            );
        }
    }
    project.run("check deep32").exits(0);
    project
        .run("check deep33")
        .exits(2)
        .says("more than 32 deep");
    project
        .run("check wide30")
        .exits(2)
        .says("more than 256 files");
}

#[test]
fn an_image_with_too_many_entries_is_refused_by_its_superblock() {
    let mut image = std::fs::read(format!(
        "{REPOSITORY}/tests/formats/1/published/tiny/1/store.sqfs"
    ))
    .unwrap();
    image[4..8].copy_from_slice(&5_000_000u32.to_le_bytes());
    Project::new()
        .write("many.sqfs", image)
        .run("audit many.sqfs")
        .exits(1)
        .says("more than 4 million entries");
}

#[test]
#[ignore = "needs root"]
fn slow_a_wheel_with_a_file_over_4_gib_and_many_small_ones_gets_into_an_image() {
    const LARGE: u64 = (4 << 30) + (1 << 20);
    let project = &Project::local();
    let path = project.path(&wheel("large", "1").save(project, "dist"));
    let mut zip = zip::ZipWriter::new_append(
        std::fs::File::options()
            .read(true)
            .write(true)
            .open(&path)
            .unwrap(),
    )
    .unwrap();
    let options = zip::write::SimpleFileOptions::default().compression_level(Some(1));
    zip.start_file("large/data", options.large_file(true))
        .unwrap();
    let chunk = vec![7; 1 << 20];
    for _ in 0..LARGE >> 20 {
        zip.write_all(&chunk).unwrap();
    }
    zip.write_all(b"the end").unwrap();
    for number in 0..70_000 {
        zip.start_file(
            format!("large/many/{number}"),
            options
                .compression_method(zip::CompressionMethod::Stored)
                .compression_level(None),
        )
        .unwrap();
        write!(zip, "{number}").unwrap();
    }
    zip.finish().unwrap();
    project
        .write("env.toml", format!("{BASE}[pypi]\nlarge.path = {path:?}"))
        .run("lock")
        .exits(0);
    project.run("build").exits(0);
    let _mount = Mount::image(&project.path("images/env.sqfs"), &project.path("root"));
    let look = "cd root/lib/python3.*/site-packages/large
        stat -c %s data; tail -c 7 data; ls many | wc -l; cat many/69999";
    assert_eq!(
        project.shell(look).exits(0).stdout,
        format!("{}\nthe end70000\n69999", LARGE + 7)
    );
}
