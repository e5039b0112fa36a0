//! Rehearses a program: takes it through its GPU compile with no GPU, stops it at its first kernel
//! launch, and verifies the code that it compiled.
//!
//! The Python in `scripts/` does the stopping, from inside the program. It has an adapter for each
//! run-time compiler, and nothing else here depends on a particular compiler. The two sides
//! communicate through a directory: envbuild writes the architecture to `gpu`, and the scripts put
//! compiled code below `made/` and create `stopped` at the first launch.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::Cursor;
use std::path::Path;

use crate::base::temp::ScratchDir;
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

/// Puts the scripts in `$1` on `PYTHONPATH`, and runs the other arguments. This has to follow
/// activation, which clears that variable. Real GPUs are hidden, so that all machines behave alike.
const WRAPPER: &str =
    r#"export PYTHONPATH="$1${PYTHONPATH:+:$PYTHONPATH}" HIP_VISIBLE_DEVICES=-1; shift; exec "$@""#;

const NOTHING_COMPILED: &str = "it ended without compiling GPU code through numba-hip or harmonize";

/// One rehearsal. Its directory is removed when this is dropped.
pub struct Rehearsal<'a> {
    dir: ScratchDir,
    gpu: &'a GpuArch,
}

impl<'a> Rehearsal<'a> {
    pub fn new(context: &Context, gpu: &'a GpuArch) -> Result<Self> {
        let dir = context.local.scratch()?;
        for (name, text) in SCRIPTS {
            fs::write(&dir.join("scripts").join(name), text)?;
        }
        fs::write(&dir.join("gpu"), gpu.as_str())?;
        fs::create_dir_all(&dir.join("made"))?;
        Ok(Self { dir, gpu })
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The command line that rehearses `line` in an activated image.
    pub fn wrap(&self, line: &[impl AsRef<OsStr>]) -> Vec<OsString> {
        let mut words = Vec::from(["/bin/sh", "-c", WRAPPER, "envbuild"].map(OsString::from));
        words.push(self.dir.join("scripts").into());
        words.extend(line.iter().map(|word| word.as_ref().to_owned()));
        words
    }

    /// Whether the program was stopped at a kernel launch. Its exit status then means nothing.
    pub fn has_stopped(&self) -> bool {
        self.dir.join("stopped").exists()
    }

    /// Checks all that the program compiled. Returns a list of it in words, or what is wrong.
    pub fn verify(&self) -> Result<String, String> {
        let mut names = BTreeSet::new();
        // Each file is in a subdirectory of its own, since several ranks may use the same name.
        let walk = walkdir::WalkDir::new(self.dir.join("made")).min_depth(2);
        for entry in walk.into_iter().flatten() {
            let name = entry.file_name().display().to_string();
            // A rank may have been killed while it was writing.
            if name == ".partial" {
                continue;
            }
            if let Err(problem) = check_gpu_code(entry.path(), self.gpu) {
                return Err(format!("{name} {problem}"));
            }
            names.insert(name);
        }

        if names.is_empty() {
            return Err(NOTHING_COMPILED.to_owned());
        }
        Ok(join(names, "and"))
    }
}

/// Checks that a code object or a library holds a kernel for `gpu`. The error completes a sentence
/// whose subject is the file.
pub fn check_gpu_code(path: &Path, gpu: &GpuArch) -> Result<(), String> {
    let bytes = std::fs::read(path).map_err(|cause| format!("cannot be read: {cause}"))?;

    let scan = elf::scan(&mut Cursor::new(&bytes), &|_| None);
    let architectures: Vec<String> = if let Scan::Loadable(_, linkage) = scan {
        linkage.gpu_code.iter().cloned().collect()
    } else {
        let object = CodeObject::parse(&bytes)?;
        if object.kernels.is_empty() {
            Vec::new()
        } else {
            vec![object.processor]
        }
    };

    if architectures.is_empty() {
        return Err("holds no kernel".to_owned());
    }
    if !architectures.iter().any(|found| found == gpu.as_str()) {
        return Err(format!("is for {}, not {gpu}", join(architectures, "and")));
    }
    Ok(())
}
