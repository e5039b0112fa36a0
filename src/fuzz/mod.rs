//! Feeds any bytes to the parsers that are envbuild's own. `scripts/fuzz` drives this with libFuzzer, and a test
//! replays `tests/fuzz/`, which holds its seeds and what it has found.

use std::io::{Cursor, Read};
use std::sync::LazyLock;

use crate::base::span::SourceFile;
use crate::base::{Error, ErrorKind};
use crate::diagnose::audit::{self, Deployment, Tree, Visibility};
use crate::diagnose::check;
use crate::diagnose::explain;
use crate::formats::elf;
use crate::make::packages::pypi;
use crate::model::Manifest;
use crate::model::manifest::{Fragment, Site};
use crate::model::target::Arch;

type Target = fn(&[u8]);

const TARGETS: [(&str, Target); 7] = [
    ("bundle", bundle),
    ("library", library),
    ("log", log),
    ("probe", probe),
    ("manifest", manifest),
    ("index", index),
    ("requirement", requirement),
];

fn bundle(bytes: &[u8]) {
    for section in [b".hip_fatbin".as_slice(), b".nv_fatbin"] {
        elf::gpu_code_of(section, bytes).ok();
    }
}

fn library(bytes: &[u8]) {
    elf::scan(&mut Cursor::new(bytes), &|name| {
        String::from_utf8(name.to_vec()).ok()
    });
    elf::CodeObject::parse(bytes).ok();
    elf::ld_cache::parse(bytes, Arch::X86_64);
}

/// Some inputs are laid across the cut between two chunks.
fn log(bytes: &[u8]) {
    let before = if bytes.len() % 16 == 15 {
        explain::CHUNK.saturating_sub(bytes.len() as u64 / 2)
    } else {
        0
    };
    for finding in explain::explain(std::io::repeat(b'\n').take(before).chain(bytes))
        .expect("memory can be read")
    {
        assert!(finding.hint.is_some() && !finding.message.contains('\x1b'));
    }
}

fn assert_helps(error: &Error) {
    assert!(
        error.kind == ErrorKind::Usage && error.hint.is_some(),
        "{}",
        error.message
    );
    error
        .span
        .iter()
        .for_each(|span| assert!(span.excerpt().line > 0));
}

fn fragment(bytes: &[u8]) -> Result<Fragment, Error> {
    Fragment::parse(&SourceFile::new(
        "input.toml",
        &String::from_utf8_lossy(bytes),
    ))
}

/// A program is audited against the machine that the probe describes.
fn probe(bytes: &[u8]) {
    static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
        let folder = tempfile::tempdir().expect("there is a temporary folder");
        std::fs::create_dir(folder.path().join("bin")).expect("it can be written");
        std::fs::copy("/bin/true", folder.path().join("bin/program")).expect("it has room");
        folder
    });
    let Ok((site, allow)) = fragment(bytes)
        .and_then(|file| Site::read(&file))
        .inspect_err(assert_helps)
    else {
        return;
    };
    let tree = Tree::of_folder(FOLDER.path(), false).expect("it can be read");
    audit::audit(
        &tree,
        &Deployment::new("/image", site, Visibility::Site),
        &allow,
    );
}

fn manifest(bytes: &[u8]) {
    let read = fragment(bytes).and_then(|file| Manifest::read(&file, "input"));
    let Ok(mut manifest) = read.inspect_err(assert_helps) else {
        return;
    };
    manifest.rule_files.clear();
    check::versions(&manifest, None).expect("the built-in rules are valid");
    Manifest::restate(&manifest.portable(), "input");
}

fn requirement(bytes: &[u8]) {
    crate::model::package::requirement(&String::from_utf8_lossy(bytes))
        .map(|parsed| parsed.to_string())
        .ok();
}

fn index(bytes: &[u8]) {
    let base = "https://example.org/simple/a/"
        .parse()
        .expect("it is an address");
    let (glibc, python) = (
        crate::model::version::Release::new(2, 28),
        crate::model::version::Release::new(3, 11),
    );
    for file in pypi::index::parse(&String::from_utf8_lossy(bytes), &base).unwrap_or_default() {
        file.version(&crate::model::PackageName::new("a"));
        file.fit(&crate::model::target::Platform {
            arch: Arch::X86_64,
            glibc,
            python,
        });
    }
}

/// libFuzzer's entry. `FUZZ_TARGET` names the target.
///
/// # Safety
///
/// `data` points at `len` bytes.
#[cfg(fuzzing)]
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, len: usize) -> i32 {
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let (_, target) = TARGETS
        .iter()
        .find(|(name, _)| *name == wanted)
        .expect("`FUZZ_TARGET` names a target");
    // SAFETY: the caller vouches for it.
    target(unsafe { std::slice::from_raw_parts(data, len) });
    0
}

#[test]
fn no_kept_input_makes_a_parser_panic() {
    for (name, target) in TARGETS {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/fuzz")
            .join(name);
        let inputs: Vec<_> = folder
            .read_dir()
            .expect(name)
            .map(|entry| entry.unwrap().path())
            .collect();
        assert!(!inputs.is_empty(), "{name}");
        for input in inputs {
            let bytes = std::fs::read(&input).unwrap();
            assert!(
                std::panic::catch_unwind(|| target(&bytes)).is_ok(),
                "{}",
                input.display()
            );
        }
    }
}
