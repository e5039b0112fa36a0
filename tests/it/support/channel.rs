//! A small conda channel, made of conda-forge's packages: uv, and two Pythons that are cut down to what starts them.
//! It serves the tests that are about something else than Python, where a whole one would take most of the time.

use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::json;

use super::packages::source_tree;
use super::{PYTHON, Project, sha256};

/// What Python needs to start, and to answer uv.
const MODULES: &str = "__future__ _collections_abc _json _posixsubprocess _struct _sysconfigdata* _typing _weakrefset abc \
    collections/* contextlib copyreg encodings/{__init__,aliases,ascii,latin_1,utf_8} enum fcntl functools importlib/[_mu]* \
    json/* keyword locale math operator os platform re/* reprlib select selectors signal struct subprocess sysconfig \
    threading types typing warnings";

pub static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let (origin, folder) = (
        Project::new(),
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("channel"),
    );
    // Another process may be reading an equal file.
    let write = |name: &str, bytes: &[u8]| {
        std::fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        let new = tempfile::NamedTempFile::new_in(&folder).unwrap();
        std::fs::write(&new, bytes).unwrap();
        new.persist(folder.join(name)).unwrap();
    };
    let archive = |package: &toml::Value| {
        let [subdir, file, sha256] =
            ["subdir", "file", "sha256"].map(|key| package[key].as_str().unwrap());
        (
            format!("{subdir}/{file}"),
            std::fs::read(origin.cache().join("archives").join(sha256)).unwrap(),
        )
    };
    // For a source, `fetch` brings uv too.
    source_tree(&origin, "tree", "1", "");
    let mut records = json!({});
    for (version, more) in [("3.11.8", "[pypi]\ntree.path = 'tree'"), ("3.11.9", "")] {
        origin
            .write("env.toml", PYTHON.replace("3.11.8", version) + more)
            .run("lock")
            .exits(0);
        origin.run("fetch").exits(0);
        let (path, python) = archive(&origin.locked("env", "python").unwrap());
        let (name, python) = (path.rsplit('/').next().unwrap(), cut_down(python));
        records[name] = json!({
            "name": "python", "version": version, "build": name.trim_end_matches(".conda").rsplit('-').next(),
            "build_number": 0, "sha256": sha256(&python), "size": python.len(),
        });
        write(&path, &python);
    }
    let uv: toml::Table = include_str!("../../../src/make/packages/uv.toml")
        .parse()
        .unwrap();
    uv["x86_64"]
        .as_array()
        .unwrap()
        .iter()
        .map(archive)
        .for_each(|(path, bytes)| write(&path, &bytes));
    write(
        "linux-64/repodata.json",
        json!({ "packages.conda": records }).to_string().as_bytes(),
    );
    write("noarch/repodata.json", b"{}");
    folder
});

/// Python's package with only its program and `MODULES`, so that a first build takes a second.
fn cut_down(package: Vec<u8>) -> Vec<u8> {
    let modules = MODULES.replace(' ', ",");
    let pattern = format!(
        "{{bin/python{{,3,3.11}},lib/python3.1,lib/python3.11/{{,lib-dynload/}}{{{modules}}}.{{py,*.so}}}}"
    );
    let kept = globset::GlobBuilder::new(&pattern)
        .empty_alternates(true)
        .build()
        .unwrap()
        .compile_matcher();
    let (mut whole, mut cut) = (
        zip::ZipArchive::new(Cursor::new(package)).unwrap(),
        zip::ZipWriter::new(Cursor::new(Vec::new())),
    );
    for number in 0..whole.len() {
        let member = whole.by_index(number).unwrap();
        let name = member.name().unwrap().into_owned();
        if !name.starts_with("pkg-") {
            cut.raw_copy_file(member).unwrap();
            continue;
        }
        let mut tar = tar::Builder::new(Vec::new());
        for entry in tar::Archive::new(zstd::Decoder::new(member).unwrap())
            .entries()
            .unwrap()
            .map(Result::unwrap)
        {
            let path = entry.path().unwrap().into_owned();
            if kept.is_match(&path) {
                tar.append_data(&mut entry.header().clone(), path, entry)
                    .unwrap();
            }
        }
        let stored = zip::write::SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Stored);
        cut.start_file(name, stored).unwrap();
        cut.write_all(&zstd::encode_all(&*tar.into_inner().unwrap(), 1).unwrap())
            .unwrap();
    }
    cut.finish().unwrap().into_inner()
}
