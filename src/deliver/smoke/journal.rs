//! The journal, which keeps the gate closed whatever becomes of a run of the smoke tests.
//!
//! The process that runs a test writes an entry before the test starts. It removes the entry if the
//! test passes or is interrupted, and renames it if the test fails. A kill or a full disk therefore
//! leaves an entry behind, and `publish` refuses an image that has one.
//!
//! Each entry is a file of its own, so the processes on any number of nodes need no lock.

use std::ffi::OsString;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::fs::{self, with_suffix};
use crate::base::temp::{create_dir_with_mode, write_json};
use crate::base::{IoContext, Result, Sha256};
use crate::context::Context;
use crate::formats::image::Image;
use crate::model::format_version::parse_versioned_json;
use crate::model::receipt::{Receipt, Status, TestResult};

/// The newest format. An entry is in format 1 unless a reader of that would reject its findings.
const VERSION: u32 = 2;

/// How an entry's name ends. The name decides its state, because a rename needs no free space.
const STARTED: &str = ".started";
const FAILED: &str = ".failed";

/// The entries for one image's bytes, as one run reads and writes them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Journal {
    beside_image: PathBuf,
    /// The user's own directory, for when nothing can be written beside the image.
    in_cache: PathBuf,
    /// The image is in a published directory, which never changes.
    is_read_only: bool,
    image: Sha256,
    /// Distinguishes this run's entries from those of other runs.
    run: String,
}

/// A test that has failed, or that has started and has no result.
pub struct JournalEntry {
    pub path: PathBuf,
    /// Its status is `NotRun` if the test has no result.
    pub test: TestResult,
}

#[derive(Serialize, Deserialize)]
struct EntryFile {
    version: u32,
    test: TestResult,
}

/// A test that is running. If this is just dropped, its entry stays.
pub struct Attempt<'a> {
    journal: &'a Journal,
    path: PathBuf,
}

impl Journal {
    pub fn of(context: &Context, image: &Image, sha256: Sha256) -> Result<Self> {
        // Every symlink to an image leads to the same journal.
        let path = image.absolute_path()?;
        let is_read_only = |file: &Path| file.metadata().is_ok_and(|m| m.permissions().readonly());
        Ok(Self {
            beside_image: with_suffix(&path, ".smoke.d"),
            in_cache: context.store.journal_dir(),
            is_read_only: is_read_only(&path) && is_read_only(&Receipt::path_for(&path)),
            image: sha256,
            run: format!("{:016x}", RandomState::new().hash_one(std::process::id())),
        })
    }

    /// A journal in `dir` that no gate reads, for tests that are no evidence about the image.
    pub fn apart(dir: &Path, sha256: Sha256) -> Self {
        Self {
            beside_image: dir.join("journal"),
            in_cache: dir.join("journal"),
            is_read_only: true,
            image: sha256,
            run: std::process::id().to_string(),
        }
    }

    /// The entries of all runs.
    pub fn entries(&self) -> Result<Vec<JournalEntry>> {
        // An entry that has gone since the listing may have been renamed, so that is made again.
        loop {
            let paths = self.paths(&self.image.short())?;
            let entries = paths.into_iter().map(JournalEntry::read);
            if let Some(entries) = entries.collect::<Result<_>>()? {
                return Ok(entries);
            }
        }
    }

    /// Whether one of this run's processes has recorded a failure.
    pub fn has_own_failure(&self) -> Result<bool> {
        let paths = self.paths(&self.run_prefix())?;
        Ok(paths.iter().any(|path| ends_with(path, FAILED)))
    }

    /// Records that a test is about to start. The test must not run if this fails.
    pub fn begin(&self, test: &TestResult) -> Result<Attempt<'_>> {
        let name = format!("{}-{}{STARTED}", self.test_prefix(test), std::process::id());
        Ok(Attempt {
            journal: self,
            path: self.write(&name, test)?,
        })
    }

    /// Records a failure, in place of any that this run has recorded for that test and host.
    pub fn add_failure(&self, test: &TestResult) -> Result<()> {
        self.write(&self.failure_name(test), test).map(drop)
    }

    /// Removes this run's entries for a test on one host, apart from its failure if it has failed.
    pub fn settle(&self, test: &TestResult) -> Result<()> {
        self.remove(&self.test_prefix(test), |path| {
            !(test.has_failed() && ends_with(path, FAILED))
        })
    }

    /// Removes this run's entries for the tests that have no result.
    pub fn withdraw_unfinished(&self) -> Result<()> {
        self.remove(&self.run_prefix(), |path| ends_with(path, STARTED))
    }

    /// Waits until no other run is writing the receipt, if the file system has locks.
    pub fn lock_receipt(&self) -> Result<File> {
        // The file has to stay, so it is hidden.
        let name = self.beside_image.with_extension("lock");
        let name = OsString::from_iter([".".as_ref(), name.file_name().unwrap_or_default()]);
        let path = self.beside_image.with_file_name(name);
        let opened = File::options().create(true).append(true).open(&path);
        let file = opened.on("create", &path)?;
        // Others need to open it for writing. This fails for them, since only its owner may do it.
        fs::add_mode(&path, self.shared_mode()? & 0o666).ok();
        fs::lock_if_supported(&file).on("lock", &path)?;
        Ok(file)
    }

    /// Removes the directory beside the image if it is empty, since it would stop a script's
    /// `cp images/* DIR`. A run that still needs it creates it again.
    pub fn remove_dir_if_empty(&self) {
        std::fs::remove_dir(&self.beside_image).ok();
    }

    fn run_prefix(&self) -> String {
        format!("{}-{}", self.image.short(), self.run)
    }

    fn test_prefix(&self, test: &TestResult) -> String {
        let id = Sha256::of_json(&(&test.name, &test.host));
        format!("{}-{}", self.run_prefix(), id.short())
    }

    fn failure_name(&self, test: &TestResult) -> String {
        self.test_prefix(test) + FAILED
    }

    /// The permissions of the image's directory. Whoever may replace the receipt may add an entry.
    fn shared_mode(&self) -> Result<u32> {
        let dir = fs::parent(&self.beside_image);
        Ok(dir.metadata().on("read", dir)?.mode() & 0o7777)
    }

    /// Creates the directory that is tried first, and returns it.
    pub fn create_dir(&self) -> Result<&Path> {
        if self.is_read_only {
            fs::create_dir_all(&self.in_cache)?;
            return Ok(&self.in_cache);
        }
        create_dir_with_mode(&self.beside_image, self.shared_mode()?)?;
        Ok(&self.beside_image)
    }

    /// Writes an entry beside the image, or else in the cache, and returns its path.
    fn write(&self, name: &str, test: &TestResult) -> Result<PathBuf> {
        let file = EntryFile {
            version: if test.outcome.format() < 3 { 1 } else { 2 },
            test: test.clone(),
        };
        let write_in = |dir: &Path| {
            let path = dir.join(name);
            write_json(&path, &file)?;
            fs::sync_dir(dir);
            Ok(path)
        };
        self.create_dir()
            .and_then(write_in)
            .or_else(|error| write_in(&self.in_cache).map_err(|_| error))
    }

    /// The entries whose names start with `prefix`, in a fixed order.
    fn paths(&self, prefix: &str) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for dir in [&self.beside_image, &self.in_cache] {
            let listing = match dir.read_dir() {
                Err(error) if fs::is_absent(&error) => continue,
                listing => listing.on("read", dir)?,
            };
            for entry in listing {
                let entry = entry.on("read", dir)?;
                if entry.file_name().to_string_lossy().starts_with(prefix) {
                    paths.push(entry.path());
                }
            }
        }
        paths.sort();
        Ok(paths)
    }

    fn remove(&self, prefix: &str, is_obsolete: impl Fn(&Path) -> bool) -> Result<()> {
        for path in self.paths(prefix)? {
            if is_obsolete(&path) {
                remove_entry(&path)?;
            }
        }
        Ok(())
    }
}

impl Attempt<'_> {
    /// Records that the test has failed.
    pub fn fail(self, test: &TestResult) -> Result<()> {
        let failed = self.path.with_file_name(self.journal.failure_name(test));
        // The rename alone closes the gate, even on a full disk. What follows adds the details.
        let was_renamed = std::fs::rename(&self.path, failed).is_ok();
        match self.journal.add_failure(test) {
            Err(_) if was_renamed => Ok(()),
            Err(error) => Err(error),
            Ok(()) => self.withdraw(),
        }
    }

    /// Removes the entry, because the test has ended without failing.
    pub fn withdraw(self) -> Result<()> {
        remove_entry(&self.path)
    }
}

impl JournalEntry {
    /// Returns `None` if the file has gone.
    fn read(path: PathBuf) -> Result<Option<Self>> {
        let json = match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
                return Ok(None);
            }
            json => json.on("read", &path)?,
        };
        let what = format!("the journal entry `{}`", path.display());
        let remedy = "remove it, and run `envbuild smoke` again on every kind of node";
        let EntryFile { mut test, .. } =
            parse_versioned_json(&what, &json, "version", VERSION, remedy)?;
        if ends_with(&path, FAILED) && !test.has_failed() {
            test.outcome.status = Status::Failed;
            test.outcome.reason = Some("its details could not be saved".to_owned());
        }
        Ok(Some(Self { path, test }))
    }

    /// Whether the result `new`, of a run that began after this entry was made, takes its place.
    pub fn is_replaced_by(&self, new: &TestResult) -> bool {
        if self.test.has_failed() {
            return self.test.is_replaced_by(new);
        }
        // Nothing speaks against the host, so the test may have been completed on any other.
        let is_as_real = self.test.outcome.emulated || !new.outcome.emulated;
        new.has_run() && new.name == self.test.name && is_as_real
    }

    pub fn remove(&self) -> Result<()> {
        remove_entry(&self.path)
    }
}

fn ends_with(path: &Path, state: &str) -> bool {
    path.to_string_lossy().ends_with(state)
}

/// Another run may have removed it first.
fn remove_entry(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if fs::is_absent(&error) => Ok(()),
        removed => removed.on("remove", path),
    }
}
