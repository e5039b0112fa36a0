//! Property tests of the manifest and the lock. They use a fixed seed, so every run is the same.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use proptest::{collection, option};

use super::PackageName;
use super::inputs::Inputs;
use super::lock::{Archive, BuildRequirement, Package, Source};
use super::manifest::{EnvPart, Fragment};
use super::{Lock, Manifest};
use crate::base::span::SourceFile;
use crate::base::{ErrorKind, Result, Sha256};

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn fragment(text: &str) -> Result<Fragment> {
    Fragment::parse(&SourceFile::new("env.toml", text))
}

pub fn manifest(text: &str) -> Result<Manifest> {
    Manifest::read(&fragment(text)?, "env")
}

fn inputs(manifest: &Manifest) -> Inputs {
    Inputs::of(manifest, |_| Ok("the content".to_owned())).unwrap()
}

/// Each row lists equivalent ways to write one setting, with the canonical way first. Only the
/// first row is required in a manifest.
const SETTINGS: &[&[&str]] = &[
    &[
        "environment.python = '3.10'",
        "environment.python = 3.10",
        "environment.python = '==3.10.*'",
    ],
    &["environment.version = '1.10'", "environment.version = 1.10"],
    &[
        "target.gpus = ['sm_90']",
        "target.gpus = 'H100'",
        "target.gpus = ['SM_90', 'nvidia h200']",
    ],
    &["target.glibc = '2.30'", "target.glibc = 2.30"],
    &[
        "target.compressors = ['zstd']",
        "target.compressors = 'ZSTD'",
    ],
    &[
        "rocm = { version = '6.2', prefix = '/r', modules = ['a'] }",
        "rocm = { version = 6.2, prefix = '/r/', modules = 'a' }",
    ],
    &[
        "mpi = { name = 'openmpi', from = 'conda' }",
        "mpi = { name = 'OpenMPI', from = 'Conda', gpu-aware = false }",
    ],
    &[
        "conda.hdf5 = '1.10.*'",
        "conda.HDF5 = 1.10",
        "conda.hdf5.version = '1.10'",
    ],
    &[
        "pypi.numba = '==0.60'",
        "pypi.Numba = 0.60",
        "pypi.numba = { version = ' == 0.60' }",
    ],
    &["pypi.scipy = '>=1.1,<2'", "pypi.SciPy = '< 2, >= 1.1'"],
    &[
        "pypi.rocm-llvm-python = '==6.2.0.*'",
        "pypi.ROCm_LLVM_Python = '6.2.0'",
        "pypi.'rocm.llvm.python' = '==6.2.0'",
    ],
    &[
        "pypi.black = { version = '*', extras = ['a-b', 'c'] }",
        "pypi.black.extras = ['C', 'a_b']",
    ],
    &[
        "pypi.mine = { path = 'mine', build-requires = [] }",
        "pypi.Mine = { path = './src/mine/', build-requires = [] }",
    ],
    &[
        "pypi.tool = { git = 'https://example.org/t', tag = '1' }",
        "pypi.tool = { git = 'git+https://example.org/t', tag = 1 }",
    ],
    &[
        "substitute.old-name = 'new-name'",
        "substitute.Old_Name = 'New.Name'",
    ],
    &[
        "image.exclude = ['lib/*.a']",
        "image.exclude = '/lib/*.a'",
        "image.exclude = '{prefix}/lib/*.a'",
    ],
    &[
        "image.replace = [{ file = 'a', old = '1', new = '' }]",
        "image.replace = { file = './a', old = 1, new = '' }",
    ],
    &["env.DATA = '{prefix}/1'", "env.DATA = \"{prefix}/\\u0031\""],
    &[
        "allow.host-leak = { reason = 'ok' }",
        "allow.host-leak = 'ok'",
    ],
    &[
        "allow.file-conflict = { reason = 'ok', subjects = ['a*'] }",
        "allow.file-conflict = { subjects = 'a*', reason = 'ok' }",
    ],
    &[
        "smoke.test = [{ name = 'a', run = ['b', 'c d'] }]",
        "smoke.test = { name = 'a', run = 'b \"c d\"', ranks = 1 }",
    ],
];

/// Some of the settings in a random order, each as its canonical form and a random form.
fn settings() -> impl Strategy<Value = Vec<(&'static str, &'static str)>> {
    let (required, optional) = SETTINGS.split_at(1);
    let rows =
        subsequence(optional, 0..SETTINGS.len()).prop_map(move |rows| [required, &rows].concat());
    let forms = |row: &&'static [&'static str]| (Just(row[0]), select(*row));
    rows.prop_flat_map(move |rows| Vec::from_iter(rows.iter().map(forms)))
        .prop_shuffle()
}

/// A manifest with each setting in its random form.
fn typed(settings: &[(&str, &str)]) -> String {
    settings
        .iter()
        .map(|(_, typed)| format!("{typed}\n"))
        .collect()
}

fn archive() -> impl Strategy<Value = Archive> {
    let parts = ("[a-z][^/\0]{0,20}", any::<[u8; 32]>(), 0..=i64::MAX as u64);
    parts.prop_map(|(file, digest, size)| Archive {
        file,
        sha256: Sha256(digest),
        size,
    })
}

fn source() -> impl Strategy<Value = Source> {
    prop_oneof![
        archive().prop_map(|archive| Source::Conda {
            channel: "conda-forge".into(),
            subdir: "noarch".into(),
            archive
        }),
        (option::of(".*"), archive()).prop_map(|(index, archive)| Source::Pypi { index, archive }),
        (option::of(".*"), archive()).prop_map(|(url, archive)| Source::Url { url, archive }),
        archive().prop_map(|archive| Source::Path { archive }),
        ".*".prop_map(|nar_hash| Source::Tree { nar_hash }),
        (option::of(".*"), "[0-9a-f]{40}").prop_map(|(url, commit)| Source::Git { url, commit }),
    ]
}

/// A Python, and packages that need it.
fn packages() -> impl Strategy<Value = Vec<Package>> {
    let wheel = (".*", ".*", archive()).prop_map(|(name, version, archive)| BuildRequirement {
        name: name.into(),
        version,
        index: None,
        archive,
    });
    let details = (
        ".*",
        source(),
        collection::btree_map(".*".prop_map(PackageName::new), ".*", 0..3),
        collection::vec(wheel, 0..3),
    );
    let package = |(name, (version, source, provides, build_requires))| Package {
        name,
        version,
        source,
        dependencies: vec!["python".into()],
        provides,
        built_against: Vec::new(),
        build_requires,
    };
    // No name can be `python`, since each starts with a letter before `p`.
    let others = collection::btree_map("[a-o][a-z0-9._+-]{0,8}", details, 0..6);
    (others, archive()).prop_map(move |(all, archive)| {
        let source = Source::Conda {
            channel: "conda-forge".into(),
            subdir: "linux-64".into(),
            archive,
        };
        all.into_iter()
            .map(package)
            .chain([Package::new("python", "3.10.8", source)])
            .collect()
    })
}

fn packages_in_two_orders() -> impl Strategy<Value = (Vec<Package>, Vec<Package>)> {
    packages().prop_flat_map(|all| (Just(all.clone()), Just(all).prop_shuffle()))
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn every_way_of_typing_a_manifest_gives_the_same_lock_inputs_and_image(
        settings in settings(),
        start in select(&["", "\u{feff}", "# é\n\n"][..]),
        line_end in select(&["\n", "\r\n", "\t # note\n"][..]),
    ) {
        let mut canonical: Vec<_> = settings.iter().map(|(canonical, _)| *canonical).collect();
        canonical.sort();
        let canonical = manifest(&canonical.join("\n")).unwrap();
        let text = start.to_owned() + &typed(&settings).replace('\n', line_end);
        let typed = manifest(&text).unwrap();

        prop_assert_eq!(inputs(&typed), inputs(&canonical));
        prop_assert_eq!(typed.canonical(), canonical.canonical());
    }

    #[test]
    fn the_manifest_in_an_image_reads_back_as_itself(settings in settings()) {
        let first = manifest(&typed(&settings)).unwrap();
        let second = manifest(&first.canonical()).unwrap();

        prop_assert_eq!(inputs(&first), inputs(&second));
        prop_assert_eq!(first.canonical(), second.canonical());
    }

    #[test]
    fn it_makes_no_difference_which_file_holds_a_setting(
        settings in settings(),
        cut in any::<prop::sample::Index>(),
    ) {
        let (base, own) = settings.split_at(cut.index(settings.len()));
        let merged = fragment(&typed(own)).unwrap().over(fragment(&typed(base)).ok()).unwrap();
        let from_two_files = Manifest::read(&merged, "env").unwrap();
        let from_one_file = manifest(&typed(&settings)).unwrap();

        prop_assert_eq!(from_two_files.canonical(), from_one_file.canonical());
    }

    #[test]
    fn a_typo_gives_a_manifest_or_an_error_with_a_next_step(
        settings in settings(),
        place in any::<prop::sample::Index>(),
        lost in 0..4usize,
        typo in "[ -~é\n]{0,3}",
    ) {
        let mut text = typed(&settings);
        let start = place.index(text.len());
        text.replace_range(start..text.len().min(start + lost), &typo);
        if let Err(error) = manifest(&text) {
            prop_assert!(error.kind == ErrorKind::Usage && error.hint.is_some(), "{error:?}");
            let last_line = text.lines().count() + 1;
            prop_assert!(error.span.is_some_and(|span| span.excerpt().line <= last_line));
        }
    }

    #[test]
    fn a_variable_keeps_any_text(value in "[^{\0:]*") {
        let quoted = toml::Value::from(value.as_str());
        let text = format!("environment.python = '3.11'\nenv.A = {quoted}");
        let again = manifest(&manifest(&text).unwrap().canonical()).unwrap();
        prop_assert_eq!(EnvPart::join(&again.env["A"], ""), value);
    }

    #[test]
    fn a_lock_reads_back_as_itself_whatever_the_order_of_its_packages(
        settings in settings(),
        (packages, shuffled) in packages_in_two_orders(),
    ) {
        let manifest = manifest(&typed(&settings)).unwrap();
        let lock = Lock::new(&manifest, inputs(&manifest), packages);
        let other = Lock::new(&manifest, inputs(&manifest), shuffled);
        let text = lock.render();
        prop_assert_eq!(&other.render(), &text);
        prop_assert_eq!(Lock::parse(&SourceFile::new("env.lock", &text)).unwrap(), lock);
    }

    #[test]
    fn each_key_of_a_lock_is_in_the_book(settings in settings(), packages in packages()) {
        let page = include_str!("../../book/src/locking.md")
            .replace(['[', ']'], "")
            .replace("package.", "");
        let manifest = manifest(&typed(&settings)).unwrap();
        let lock = serde_json::json!(Lock::new(&manifest, inputs(&manifest), packages));

        let lists = ["site", "package"].into_iter().filter_map(|key| lock[key].as_array());
        let tables = lists.flatten().chain([&lock]);
        for (key, value) in tables.flat_map(|table| table.as_object().unwrap()) {
            // For `source`, the book must list each value instead of the key.
            let word = value.as_str().filter(|_| key == "source").unwrap_or(key);
            prop_assert!(page.contains(&format!("`{word}`")), "{word}");
        }
    }
}
