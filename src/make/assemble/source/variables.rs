//! Works out which variables of `[env]` a build depends on.
//!
//! All of them reach every build, but most are for programs as they run. A wheel's key covers only
//! those that its build may have read, so that changing another builds nothing again.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::knowledge::KNOWLEDGE;
use crate::base::wildcard::matches_any_wildcard;
use crate::base::{IoContext, Result, fs};

/// A longer file is taken for data.
const SCRIPT_BYTES: u64 = 8 << 20;

/// The words that are searched for. A variable with another kind of name always counts.
static NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)\b[A-Z][A-Z0-9_]\w*").expect("a valid pattern"));

/// Python code that copies the environment or hands it to a shell, which hides what is looked up.
static HIDDEN_LOOKUP: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)environ(\.(copy|items|keys)|[):,}])|shell=True|os\.(system|popen)")
        .expect("a valid pattern")
});

/// The names of the variables that a build may have read. One that ends in `_` stands for all that
/// start with it.
#[derive(Default, Serialize, Deserialize)]
pub struct ReadVariables(BTreeSet<String>);

impl ReadVariables {
    /// Whether the build may depend on the variable `name`.
    pub fn include(&self, name: &str) -> bool {
        let is_for_tools = matches_any_wildcard(&KNOWLEDGE.build_variables, name);
        let mut starts = name.match_indices('_').map(|(end, _)| &name[..=end]);
        !NAME.is_match(name.as_bytes())
            || (is_for_tools && !is_for_running(name))
            || self.0.contains(name)
            || starts.any(|start| self.0.contains(start))
    }

    /// Adds names from the file that `record_lookups.py` writes.
    pub fn add_lookups(&mut self, record: &Path) -> Result<()> {
        let bytes = fs::read_optional_bytes(record)?.unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        self.0.extend(text.lines().map(str::to_owned));
        Ok(())
    }

    /// Adds the names in a source's build files, since what make or CMake looks up is not recorded.
    /// `project` is the directory in it that holds `setup.py`.
    pub fn add_source(&mut self, root: &Path, project: &Path) -> Result<()> {
        let entries = WalkDir::new(root).min_depth(1).into_iter();
        let entries = entries.filter_entry(|entry| {
            !matches_any_wildcard(&KNOWLEDGE.inert_files, &entry.file_name().to_string_lossy())
        });
        for entry in entries {
            let path = entry.on("read", root)?.into_path();
            let Some(text) = read_text(&path) else {
                continue;
            };
            // Most modules are the package's own code, which reads its variables when it runs.
            let is_module = path.extension().is_some_and(|extension| extension == "py")
                && path != project.join("setup.py");
            if !is_module || HIDDEN_LOOKUP.is_match(&text) {
                self.0.extend(names_in(&text));
            }
        }
        Ok(())
    }

    /// Adds the names in a program that is a script, as compiler wrappers are.
    pub fn add_program(&mut self, path: &Path) {
        if is_script(path)
            && let Some(text) = read_text(path)
        {
            // Beside its compilers, an installation has launchers and profilers.
            let names = names_in(&text);
            self.0
                .extend(names.filter(|name| !is_for_running(name) && !name.ends_with('_')));
        }
    }
}

fn is_for_running(name: &str) -> bool {
    matches_any_wildcard(&KNOWLEDGE.run_variables, name)
}

fn is_script(path: &Path) -> bool {
    let mut start = [0; 2];
    let mut read = || File::open(path)?.read_exact(&mut start);
    path.is_file() && read().is_ok() && start == *b"#!"
}

fn read_text(path: &Path) -> Option<Vec<u8>> {
    let bytes = path.is_file().then(|| fs::read_up_to(path, SCRIPT_BYTES));
    bytes?.ok().filter(|bytes| !bytes.contains(&0))
}

fn names_in(text: &[u8]) -> impl Iterator<Item = String> {
    let found = NAME.find_iter(text);
    found.map(|name| String::from_utf8_lossy(name.as_bytes()).into_owned())
}

#[test]
fn the_variables_of_tools_count_and_those_of_programs_do_not() {
    let read = ReadVariables(["HDF5_MPI", "DS_OPS_"].map(str::to_owned).into());
    for name in "CFLAGS CMAKE_ARGS HDF5_ROOT MPICH_CC HDF5_MPI DS_OPS_ADAM with_mpi".split(' ') {
        assert!(read.include(name), "{name}");
    }
    for name in "OMP_NUM_THREADS TRITON_CACHE_DIR XLA_FLAGS APP_DATA_DIR APP_MODE DS_X".split(' ') {
        assert!(!read.include(name), "{name}");
    }
}
