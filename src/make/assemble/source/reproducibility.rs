//! Compares two builds of a wheel, and reports what keeps it from being reproducible.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::base::text::some_of;
use crate::base::{IoContext, Result, Sha256};
use crate::formats::elf;
use crate::make::packages::pypi::Wheel;
use crate::model::lock::Archive;
use crate::model::{Code, Finding, Severity};

/// What one build put in its wheel.
#[derive(Default)]
pub struct WheelContents {
    digests: BTreeMap<String, Sha256>,
    /// The files that hold the path of the build prefix.
    with_prefix: BTreeSet<String>,
    has_machine_code: bool,
}

impl WheelContents {
    /// `prefix` is where the conda packages were installed during the build.
    pub fn read(path: &Path, prefix: &Path) -> Result<Self> {
        let prefix = prefix.as_os_str().as_encoded_bytes();
        let mut contents = Self::default();

        let mut wheel = Wheel::open(path, &path.to_string_lossy())?;
        wheel.walk(|name, _, reader| {
            let mut bytes = Vec::new();
            reader.read_to_end(&mut bytes).on("read", path)?;
            contents.digests.insert(name.to_owned(), Sha256::of(&bytes));
            contents.has_machine_code |= elf::is_elf(&bytes);
            if memmem::find(&bytes, prefix).is_some() {
                contents.with_prefix.insert(name.to_owned());
            }
            Ok(())
        })?;
        Ok(contents)
    }
}

/// The cache's record of a wheel that was built on this machine.
#[derive(Clone, Serialize, Deserialize)]
pub struct BuiltWheel {
    pub archive: Archive,
    /// The build prefix, if some file holds its path. Installing treats it as a placeholder.
    pub recorded_prefix: Option<String>,
    /// Files that differed between the two builds, or that hold the path of the build prefix.
    unstable: Vec<String>,
    /// Whether it holds machine code from a compiler that is not in the lock.
    host_compiled: bool,
}

impl BuiltWheel {
    /// `archive` is the wheel of the first build.
    pub fn new(
        archive: Archive,
        first: &WheelContents,
        second: &WheelContents,
        prefix: &Path,
        has_locked_compiler: bool,
    ) -> Self {
        // Both builds had the same prefix, but a build on another machine may not.
        let is_unstable = |name: &&String| {
            first.digests.get(*name) != second.digests.get(*name)
                || first.with_prefix.contains(*name)
        };
        let names: BTreeSet<_> = first.digests.keys().chain(second.digests.keys()).collect();
        let holds_prefix = !first.with_prefix.is_empty();

        Self {
            archive,
            recorded_prefix: holds_prefix.then(|| prefix.to_string_lossy().into_owned()),
            unstable: names.into_iter().filter(is_unstable).cloned().collect(),
            host_compiled: first.has_machine_code && !has_locked_compiler,
        }
    }

    /// Why another build of the package `name` may give other bytes, if there is a reason.
    pub fn reproducibility_finding(&self, name: &str) -> Option<Finding> {
        let finding =
            |severity, message| Finding::new(Code::BuildNotReproducible, severity, [name], message);

        if !self.unstable.is_empty() {
            let files = some_of(&self.unstable);
            let message = format!("`{name}` does not build the same bytes every time: {files}");
            let hint = "build its wheel once and give that as its `path`, \
                        or have its build honour `SOURCE_DATE_EPOCH`";
            Some(finding(Severity::Warning, message).hint(hint))
        } else if self.host_compiled {
            let message =
                format!("`{name}` was compiled with this machine's compiler and C library");
            let hint = "for the same bytes on every machine, \
                        add `c-compiler` or `cxx-compiler` to `[conda]`";
            Some(finding(Severity::Note, message).hint(hint))
        } else {
            None
        }
    }
}
