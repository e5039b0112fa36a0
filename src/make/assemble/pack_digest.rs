//! Tests that the bytes of a pack do not change unless `PACK_VERSION` does.
//!
//! Packs are cached under that version. If the same package gave other bytes under the same key, a
//! machine with a warm cache would build another image than one with an empty cache.

use std::io::{Cursor, Write};
use std::path::Path;

use tar::EntryType;
use zip::write::SimpleFileOptions;

use super::bytecode::CompilingSink;
use crate::base::Sha256;
use crate::context::store::{Key, PACK_VERSION, Store};
use crate::make::packages::conda::CondaArchive;
use crate::make::packages::pypi::Wheel;
use crate::make::packages::relocate::{Installer, Relocation};
use crate::model::Compression;
use crate::model::target::{Arch, Platform};
use crate::model::version::Release;

/// A `PACK_VERSION`, and the digest that the packages below give under it.
const RECORDED: (u32, &str) = (
    6,
    "544752ae23d305eb926169041a1696de2c63ff51b22524bfd5806082a00d3591",
);

const PREFIX: &str = "/fixed";
const PLACEHOLDER: &str = "/opt/placeholder_placeholder";
const CONDA_FILE: &str = "a-1-0.conda";
const WHEEL_FILE: &str = "b-1-py3-none-any.whl";

/// One file for each rule of relocation. `@P@` stands for the placeholder.
const CONDA_FILES: [(&str, &str); 15] = [
    ("bin/python-script", "#!@P@/bin/python3.11 -u\nprint(1)\n"),
    ("bin/perl-script", "#!@P@/bin/perl -w\nprint 1;\n"),
    ("bin/a-config", "#!/bin/sh\necho '@P@' \"@P@\" @P@\n"),
    ("bin/.a-post-link.sh", "true\n"),
    ("etc/a.conf", "root = @P@\n"),
    ("bin/qt.conf", "Prefix = @P@\nBinaries = @P@/bin\n"),
    ("etc/fonts/fonts.conf", "<dir>@P@/fonts</dir>\n"),
    ("lib/R/etc/Makeconf", "LIBS = -L@P@/lib\n"),
    ("etc/conda/activate.d/a.sh", "export A=@P@\n"),
    ("lib/liba.so.1", "\x7fELF\0@P@/lib\0"),
    ("lib/cmake/a.cmake", "set(A @P@)\n"),
    ("lib/pkgconfig/a.pc", "prefix=@P@\n"),
    ("lib/python3.11/_sysconfigdata_a.py", "a = '@P@'\n"),
    ("lib/python3.11/venv/__init__.py", "class EnvBuilder: ...\n"),
    ("lib/python3.11/__pycache__/a.cpython-311.pyc", "stale"),
];

const WHEEL_FILES: [(&str, &str); 9] = [
    ("b/__init__.py", "def main(): ...\n"),
    ("b/empty", ""),
    ("b/native.so", "\x7fELF\0@P@/lib\0"),
    ("b-1.data/data/share/b.txt", "data\n"),
    ("b-1.data/headers/b.h", "int b;\n"),
    ("b-1.data/scripts/b-script", "#!python\n# coding: latin-1\n"),
    ("b-1.dist-info/METADATA", "Name: b\nVersion: 1\n"),
    ("b-1.dist-info/RECORD", "stale"),
    (
        "b-1.dist-info/entry_points.txt",
        "[console_scripts]\nb = b:main\n",
    ),
];

fn zip_of<T: AsRef<[u8]>>(files: &[(&str, T)]) -> Vec<u8> {
    // The `.conda` format needs its members stored as they are.
    let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        zip.start_file(*name, options).unwrap();
        zip.write_all(bytes.as_ref()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// For a link, `detail` is its target. For a file, it is the content.
fn append(tar: &mut tar::Builder<Vec<u8>>, kind: EntryType, path: &str, detail: &str) {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(if path.starts_with("bin/") {
        0o755
    } else {
        0o644
    });
    if kind.is_symlink() || kind.is_hard_link() {
        header.set_size(0);
        tar.append_link(&mut header, path, detail).unwrap();
    } else {
        header.set_size(detail.len() as u64);
        tar.append_data(&mut header, path, detail.as_bytes())
            .unwrap();
    }
}

fn conda_archive() -> Vec<u8> {
    let mut content = tar::Builder::new(Vec::new());
    let mut has_prefix = String::new();
    for (path, text) in CONDA_FILES {
        let text = text.replace("@P@", PLACEHOLDER);
        append(&mut content, EntryType::Regular, path, &text);
        if text.contains(PLACEHOLDER) {
            let mode = if text.contains('\0') {
                "binary"
            } else {
                "text"
            };
            has_prefix += &format!("{PLACEHOLDER} {mode} {path}\n");
        }
    }

    // This file spans several blocks, of which one is all zeros.
    let numbers: String = (0..40_000).map(|number| format!("{number}\n")).collect();
    let large = numbers + &"\0".repeat(300_000);
    append(&mut content, EntryType::Regular, "share/large", &large);
    append(&mut content, EntryType::Link, "share/same", "share/large");
    append(&mut content, EntryType::Symlink, "lib/liba.so", "liba.so.1");
    append(&mut content, EntryType::Directory, "var", "");

    let mut info = tar::Builder::new(Vec::new());
    append(
        &mut info,
        EntryType::Regular,
        "info/has_prefix",
        &has_prefix,
    );

    let compress = |tar: tar::Builder<Vec<u8>>| {
        zstd::encode_all(tar.into_inner().unwrap().as_slice(), 1).unwrap()
    };
    zip_of(&[
        ("info-a-1-0.tar.zst", compress(info)),
        ("pkg-a-1-0.tar.zst", compress(content)),
    ])
}

fn wheel_archive() -> Vec<u8> {
    zip_of(&WHEEL_FILES.map(|(name, text)| (name, text.replace("@P@", PLACEHOLDER))))
}

/// The digest of the piece that `install` fills.
fn pack_digest(dir: &Path, compression: Compression, install: impl Fn(&mut Installer)) -> Sha256 {
    let relocation = Relocation {
        platform: Platform {
            arch: Arch::X86_64,
            glibc: Release::new(2, 28),
            python: Release::new(3, 11),
        },
        prefix: PREFIX,
        disposable: false,
    };
    let key = Key::Pack {
        content: Sha256::of(""),
        compression,
        prefix: PREFIX,
        python: None,
    };
    let store = Store::new(dir.join("cache"));
    let writer = store.new_pack(&key, compression).unwrap();

    let mut sink = CompilingSink::new(writer, relocation.platform);
    let mut installer = Installer::new(relocation, &mut sink);
    install(&mut installer);
    let notes = installer.notes;
    // `sink.finish` is skipped, since it would start Python.
    let pack = sink.inner.finish(notes).unwrap();

    pack.piece.sha256
}

#[test]
fn packs_keep_their_bytes_until_the_version_is_raised() {
    let dir = tempfile::tempdir().unwrap();
    let conda_path = dir.path().join(CONDA_FILE);
    let wheel_path = dir.path().join(WHEEL_FILE);
    std::fs::write(&conda_path, conda_archive()).unwrap();
    std::fs::write(&wheel_path, wheel_archive()).unwrap();
    let conda = CondaArchive::new(&conda_path, CONDA_FILE);

    // No bytecode is made here, so the script that makes it stands in for its output.
    let mut digests = vec![Sha256::of(include_str!("compile.py"))];
    for compression in [Compression::Gzip, Compression::Zstd] {
        digests.push(pack_digest(dir.path(), compression, |installer| {
            conda.install(installer).unwrap();
        }));
        digests.push(pack_digest(dir.path(), compression, |installer| {
            let mut wheel = Wheel::open(&wheel_path, WHEEL_FILE).unwrap();
            wheel.install(installer, Some(PLACEHOLDER)).unwrap();
        }));
    }

    let digest = Sha256::of_json(&digests).to_string();
    assert_eq!(
        (PACK_VERSION, digest.as_str()),
        RECORDED,
        "if the digest has changed, cached packs are out of date: raise `PACK_VERSION` in \
         src/context/store/keys.rs, then record that version and the new digest in `RECORDED`"
    );
}
