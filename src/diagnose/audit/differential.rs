//! The model against the real loader, on seeded random graphs of libraries.
//!
//! The libraries and the program are written here, with no code in them. One compiled library, the reporter, opens some
//! more from its constructor, prints what is loaded, and exits.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use fastrand::Rng;

use super::loader::{Outcome, Process};
use super::world::World;
use super::{Deployment, Tree, Visibility};
use crate::model::manifest::Site;

const REPORTER: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <unistd.h>
static int show(struct dl_phdr_info *info, size_t size, void *data) { return puts(info->dlpi_name) < 0; }
__attribute__((constructor)) static void report(int count, char **words) {
    for (int i = 1; i < count; i++)
        if (!dlopen(words[i], RTLD_NOW)) { fprintf(stderr, "%s\n", dlerror()); _exit(1); }
    dl_iterate_phdr(show, 0);
    fflush(stdout);
    _exit(0);
}
"#;

const FOLDERS: [&str; 5] = ["a", "b", "a/c", "d", "alias"];
const NAMES: [&str; 6] = [
    "libt0.so", "libt1.so", "libt2.so", "libt3.so", "libt4.so", "libt5.so",
];

#[derive(Default)]
struct Elf {
    is_program: bool,
    is_foreign: bool,
    /// Entries of the dynamic section whose value is a string.
    texts: Vec<(u64, String)>,
    flags: u64,
    defines: Option<&'static str>,
    /// A library and a version.
    wants: Option<(String, &'static str)>,
}

fn hash(name: &str) -> u64 {
    name.bytes()
        .fold(0, |hash, byte| (hash << 4) + u64::from(byte))
}

impl Elf {
    /// One writable segment that holds it all: headers, dynamic section, tables and strings, at fixed offsets.
    fn bytes(&self) -> Vec<u8> {
        let (dynamic, zeros, needs, defs, strings) = (0x200, 0x400, 0x440, 0x480, 0x500);
        let mut names = b"\0/lib64/ld-linux-x86-64.so.2\0".to_vec();
        let mut name = |text: &str| {
            names.extend(text.bytes().chain([0]));
            (names.len() - text.len() - 1) as u64
        };
        let mut file = vec![0; strings as usize];
        let mut put = |at: u64, fields: &[(usize, u64)]| {
            let bytes: Vec<_> = fields
                .iter()
                .flat_map(|(size, value)| value.to_le_bytes()[..*size].to_vec())
                .collect();
            file[at as usize..][..bytes.len()].copy_from_slice(&bytes);
        };
        let mut entries: Vec<_> = self
            .texts
            .iter()
            .map(|(tag, text)| (*tag, name(text)))
            .collect();
        if let Some((library, version)) = &self.wants {
            put(
                needs,
                &[(2, 1), (2, 1), (4, name(library)), (4, 16), (4, 0)],
            );
            put(
                needs + 16,
                &[(4, hash(version)), (2, 0), (2, 3), (4, name(version))],
            );
            entries.extend([(0x6fff_fffe, needs), (0x6fff_ffff, 1)]);
        }
        if let Some(version) = self.defines {
            put(
                defs,
                &[
                    (2, 1),
                    (2, 0),
                    (2, 2),
                    (2, 1),
                    (4, hash(version)),
                    (4, 20),
                    (4, 0),
                    (4, name(version)),
                ],
            );
            entries.extend([(0x6fff_fffc, defs), (0x6fff_fffd, 1)]);
        }
        entries.extend(
            (self.wants.is_some() || self.defines.is_some()).then_some((0x6fff_fff0, zeros)),
        );
        entries.extend([
            (4, zeros),
            (5, strings),
            (6, zeros),
            (10, names.len() as u64),
            (11, 24),
            (0x6fff_fffb, self.flags),
        ]);
        put(
            dynamic,
            &entries
                .iter()
                .flat_map(|(tag, value)| [(8, *tag), (8, *value)])
                .collect::<Vec<_>>(),
        );

        let mut segments = vec![
            (1, 0, strings + names.len() as u64),
            (2, dynamic, 0x200),
            (0x6474_e551, 0, 0),
        ];
        if self.is_program {
            segments.splice(..0, [(6, 64, 5 * 56), (3, strings + 1, 28)]);
        }
        for (index, (kind, at, size)) in segments.iter().enumerate() {
            put(
                64 + 56 * index as u64,
                &[
                    (4, *kind),
                    (4, 6),
                    (8, *at),
                    (8, *at),
                    (8, *at),
                    (8, *size),
                    (8, *size),
                    (8, 0x1000),
                ],
            );
        }
        put(
            0,
            &[
                (8, 0x0001_0102_464c_457f),
                (8, 0),
                (2, 3),
                (2, if self.is_foreign { 183 } else { 62 }),
                (4, 1),
                (8, 0),
                (8, 64),
            ],
        );
        put(52, &[(2, 64), (2, 56), (2, segments.len() as u64)]);
        [file, names].concat()
    }

    fn random(rng: &mut Rng, root: &str, own_folder: &str) -> Self {
        let mut elf = Self::default();
        for _ in 0..rng.usize(..3) {
            let name = match rng.u8(..30) {
                0 => "libm.so.6".to_owned(),
                1 => format!("$ORIGIN/{}", pick(rng, &NAMES)),
                _ => pick(rng, &NAMES).to_owned(),
            };
            if name.starts_with("libt") && rng.u8(..8) == 0 {
                elf.wants = Some((name.clone(), pick(rng, &["V1", "V2"])));
            }
            elf.texts.push((1, name));
        }
        // RPATH, RUNPATH, both or neither.
        for (tag, chance) in [(15, 6), (29, 3)] {
            let up = "/..".repeat(own_folder.split('/').count());
            let entry = |rng: &mut Rng| match rng.u8(..6) {
                0 => "$ORIGIN".to_owned(),
                1 => format!("${{ORIGIN}}{up}/{}", pick(rng, &FOLDERS)),
                2 => format!("$ORIGIN/../{}", pick(rng, &FOLDERS)),
                _ => format!("{root}/{}", pick(rng, &FOLDERS)),
            };
            if rng.u8(..10) < chance {
                elf.texts.push((
                    tag,
                    (0..rng.usize(1..5))
                        .map(|_| entry(rng))
                        .collect::<Vec<_>>()
                        .join(":"),
                ));
            }
        }
        elf.flags = if rng.u8(..8) == 0 { 0x800 } else { 0 };
        elf.defines = rng.bool().then(|| pick(rng, &["V1", "V1", "V2"]));
        elf
    }
}

fn pick(rng: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[rng.usize(..choices.len())]
}

/// Fills `root`, and returns the search path, the preloads, and what the reporter opens.
fn make_graph(rng: &mut Rng, root: &Path, reporter: &str) -> [Vec<String>; 3] {
    let text = root.to_str().unwrap();
    ["bin", "a/c", "b", "d"]
        .iter()
        .for_each(|folder| std::fs::create_dir_all(root.join(folder)).unwrap());
    symlink("a/c", root.join("alias")).unwrap();
    for (folder, name) in FOLDERS[..4]
        .iter()
        .flat_map(|folder| NAMES.map(|name| (folder, name)))
    {
        let path = root.join(folder).join(name);
        match rng.u8(..100) {
            0..25 => {}
            25..33 => symlink(root.join(pick(rng, &FOLDERS[..2])).join(name), path).unwrap(),
            33 => std::fs::write(
                path,
                "INPUT(a linker script, which is longer than an ELF header and no library)",
            )
            .unwrap(),
            roll => {
                let mut elf = Elf {
                    is_foreign: roll < 38,
                    ..Elf::random(rng, text, folder)
                };
                let soname = if rng.u8(..8) == 0 {
                    pick(rng, &NAMES)
                } else {
                    name
                };
                elf.texts
                    .extend((rng.u8(..5) > 0).then(|| (14, soname.to_owned())));
                std::fs::write(path, elf.bytes()).unwrap();
            }
        }
    }
    // A link to itself ends the real search with ELOOP, which the model does not follow.
    for path in FOLDERS[..4]
        .iter()
        .flat_map(|folder| NAMES.map(|name| root.join(folder).join(name)))
    {
        if path.is_symlink() && !path.exists() {
            std::fs::remove_file(path).unwrap();
        }
    }
    let mut program = Elf {
        is_program: true,
        flags: 0,
        ..Elf::random(rng, text, "bin")
    };
    program
        .texts
        .retain(|(_, text)| !text.starts_with("$ORIGIN/lib"));
    program.texts.push((1, reporter.to_owned()));
    std::fs::write(root.join("bin/program"), program.bytes()).unwrap();
    std::fs::set_permissions(
        root.join("bin/program"),
        std::fs::Permissions::from_mode(0o755),
    )
    .unwrap();

    let library_path = (0..rng.usize(..4))
        .map(|_| format!("{text}/{}", pick(rng, &FOLDERS)))
        .collect();
    let some_file = |rng: &mut Rng| format!("{text}/{}/{}", pick(rng, &FOLDERS), pick(rng, &NAMES));
    let is_sound = |path: &String| {
        std::fs::read(path).is_ok_and(|bytes| bytes.starts_with(b"\x7fELF") && bytes[18] == 62)
    };
    let preload = (rng.u8(..5) == 0)
        .then(|| some_file(rng))
        .filter(is_sound)
        .into_iter()
        .collect();
    let opened = (0..rng.usize(..3)).map(|_| {
        if rng.bool() {
            some_file(rng)
        } else {
            pick(rng, &NAMES).to_owned()
        }
    });
    [library_path, preload, opened.collect()]
}

/// The files in the order of loading, or what the loader's complaint must hold.
fn predict(
    root: &Path,
    reporter: &str,
    [library_path, preload, opened]: &[Vec<String>; 3],
) -> Result<Vec<String>, String> {
    let site = Site::bare(crate::context::host::machine::bare_target().unwrap());
    let deployment = Deployment {
        library_path: library_path.clone(),
        ..Deployment::new(root.to_str().unwrap(), site, Visibility::ThisMachine)
    };
    let tree = Tree::of_folder(root, false).unwrap();
    let world = World::new(&tree, &deployment);
    let mut process = Process::start(
        &world,
        world.file(&world.absolute("bin/program")).unwrap(),
        preload,
    );
    let complaint = |process: &Process| {
        let of_search = process
            .searches
            .iter()
            .find_map(|search| match &search.outcome {
                Outcome::Found(_) => None,
                Outcome::Missing(_) => {
                    Some(format!("{}: cannot open shared object file", search.name))
                }
                Outcome::Unusable(_) => Some(format!("{}: invalid ELF header", search.name)),
            });
        of_search.or(process
            .shortfalls
            .first()
            .map(|lack| format!("version `{}' not found", lack.versions[0])))
    };
    for name in opened {
        if complaint(&process).is_none() {
            let caller = process
                .objects
                .iter()
                .position(|object| object.file.path == reporter)
                .unwrap();
            process.open(name, caller, &|_| None);
        }
    }
    let loaded = process.objects[1..]
        .iter()
        .map(|object| object.opened_as.clone());
    complaint(&process).map_or_else(
        || {
            Ok(loaded
                .filter(|path| path.contains("/libt") || path.contains("/libm."))
                .collect())
        },
        Err,
    )
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "writes x86-64 files")]
fn the_model_agrees_with_the_real_loader() {
    let dir = tempfile::tempdir().unwrap();
    let base = dir.path().canonicalize().unwrap();
    let reporter = base.join("reporter.so").to_str().unwrap().to_owned();
    std::fs::write(base.join("reporter.c"), REPORTER).unwrap();
    let built = Command::new("cc")
        .args(["-shared", "-fPIC", "reporter.c", "-ldl", "-o", &reporter])
        .current_dir(&base)
        .status();
    assert!(built.unwrap().success());

    let (mut loaded, mut refused) = (0, 0);
    for seed in 0..1000 {
        let root = base.join(seed.to_string());
        let case = make_graph(&mut Rng::with_seed(seed), &root, &reporter);
        let [library_path, preload, opened] = &case;
        let mut program = Command::new(root.join("bin/program"));
        program
            .args(opened)
            .env_clear()
            .env("LD_LIBRARY_PATH", library_path.join(":"))
            .env("LD_PRELOAD", preload.join(":"));
        // Another test's child may hold the new file open for a moment, between its fork and its exec.
        let real = std::iter::repeat_with(|| program.output())
            .take(1000)
            .find_map(Result::ok)
            .unwrap();
        let (printed, complaint) = (
            String::from_utf8_lossy(&real.stdout),
            String::from_utf8_lossy(&real.stderr),
        );
        match predict(&root, &reporter, &case) {
            Ok(files) => {
                let theirs: Vec<_> = printed
                    .lines()
                    .filter(|path| path.contains("/libt") || path.contains("/libm."))
                    .collect();
                assert!(real.status.success(), "seed {seed}: {complaint}");
                assert_eq!(files, theirs, "seed {seed}");
                loaded += usize::from(files.len() > 1);
            }
            Err(expected) => {
                assert!(
                    !real.status.success() && complaint.contains(&expected),
                    "seed {seed}: {expected}\n{complaint}"
                );
                refused += 1;
            }
        }
        std::fs::remove_dir_all(root).unwrap();
    }
    assert!(
        loaded > 250 && refused > 250,
        "{loaded} graphs loaded several files, and {refused} failed"
    );
}
