//! Takes a program through its GPU compile with no GPU, up to its first kernel launch, and verifies what it made.
//!
//! The scripts do the stopping, from inside the program's Python. Only their adapters know of particular compilers.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::base::temp::Scratch;
use crate::base::text::join;
use crate::base::{Result, fs};
use crate::context::Context;
use crate::formats::elf::{self, CodeObject, Scan};
use crate::model::gpu::GpuArch;

const SCRIPTS: [(&str, &str); 4] = [
    ("sitecustomize.py", include_str!("scripts/sitecustomize.py")),
    (
        "envbuild_rehearsal/__init__.py",
        include_str!("scripts/envbuild_rehearsal/__init__.py"),
    ),
    (
        "envbuild_rehearsal/harmonize.py",
        include_str!("scripts/envbuild_rehearsal/harmonize.py"),
    ),
    (
        "envbuild_rehearsal/numba_hip.py",
        include_str!("scripts/envbuild_rehearsal/numba_hip.py"),
    ),
];

/// This runs after activation, which clears `PYTHONPATH`. Any real GPU is hidden, so that every machine does the same.
const START: &str =
    r#"export PYTHONPATH="$1${PYTHONPATH:+:$PYTHONPATH}" HIP_VISIBLE_DEVICES=-1; shift; exec "$@""#;

const NOTHING_MADE: &str = "it ended without compiling GPU code through numba-hip or harmonize";

/// The folder of one rehearsal, which goes when this is dropped.
pub struct Rehearsal<'a> {
    folder: Scratch,
    gpu: &'a GpuArch,
}

impl<'a> Rehearsal<'a> {
    pub fn new(context: &Context, gpu: &'a GpuArch) -> Result<Self> {
        let folder = context.local.scratch()?;
        for (name, text) in SCRIPTS {
            fs::write(&folder.join("scripts").join(name), text)?;
        }
        fs::write(&folder.join("gpu"), gpu.as_str())?;
        fs::create_dir_all(&folder.join("made"))?;
        Ok(Self { folder, gpu })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The words that rehearse `line` in an activated image.
    pub fn wrap(&self, line: &[impl AsRef<OsStr>]) -> Vec<OsString> {
        let start = ["/bin/sh", "-c", START, "envbuild"].map(OsString::from);
        let line = line.iter().map(|word| word.as_ref().to_owned());
        start
            .into_iter()
            .chain([self.folder.join("scripts").into()])
            .chain(line)
            .collect()
    }

    /// Whether the program got as far as a launch. Its exit status then says nothing.
    pub fn has_stopped(&self) -> bool {
        self.folder.join("stopped").exists()
    }

    /// What the program made, or what is wrong with that.
    pub fn verify(&self) -> Result<String, String> {
        let entries = walkdir::WalkDir::new(self.folder.join("made"))
            .min_depth(2)
            .into_iter()
            .flatten();
        let made: Vec<PathBuf> = entries
            .filter(|entry| entry.file_name() != ".partial")
            .map(walkdir::DirEntry::into_path)
            .collect();
        let mut names = std::collections::BTreeSet::new();
        for path in &made {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if let Some(fault) = fault_in(path, self.gpu) {
                return Err(format!("{name} {fault}"));
            }
            names.insert(name);
        }
        if names.is_empty() {
            Err(NOTHING_MADE.to_owned())
        } else {
            Ok(join(names, "and"))
        }
    }
}

/// What is wrong with a code object or a library that should hold code for `gpu`, as the end of a sentence about it.
pub fn fault_in(path: &Path, gpu: &GpuArch) -> Option<String> {
    let bytes = match std::fs::read(path) {
        Ok(bytes) => bytes,
        Err(cause) => return Some(format!("cannot be read: {cause}")),
    };
    let (targets, has_code) = match elf::scan(&mut std::io::Cursor::new(&bytes), &|_| None) {
        Scan::Loadable(_, linkage) => (
            Vec::from_iter(linkage.gpu_code.clone()),
            !linkage.gpu_code.is_empty(),
        ),
        _ => match CodeObject::parse(&bytes) {
            Ok(object) => (vec![object.processor], !object.kernels.is_empty()),
            Err(fault) => return Some(fault),
        },
    };
    if !has_code {
        return Some("holds no kernel".to_owned());
    }
    let is_for_it = targets.iter().any(|target| target == gpu.as_str());
    (!is_for_it).then(|| format!("is for {}, not {gpu}", join(targets, "and")))
}
