//! The `integrity` test: every page can be read, there is room to write, and the site is still the
//! one that the image was built for. The tests `site:NAME` add that each declared library is there.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::node::{MPI_LIBRARY, TestNode};
use super::pages::{self, UnreadableFile};
use crate::base::text::count;
use crate::base::wildcard::{matches_any_wildcard, matches_wildcard};
use crate::base::{Result, Sha256};
use crate::context::host::installations::rocm_version;
use crate::context::store::LocalBucket;
use crate::diagnose::audit::{self, Audit};
use crate::diagnose::check::library_version;
use crate::model::finding::Allow;
use crate::model::receipt::{Status, TestOutcome};
use crate::model::runtime::{CRAY_MPICH, MpiKind};
use crate::model::{Code, Finding, Severity};

/// With less free space than this, compiling a large kernel fills the disk.
const MIN_FREE_BYTES: u64 = 256 << 20;

/// The files below ROCm's prefix that a link through `hipcc` maps into memory.
const LINK_INPUTS: [&str; 7] = [
    "lib/libamdhip64*",
    "lib/libhsa-runtime64*",
    "lib/libamd_comgr*",
    "*amdgcn/bitcode/*.bc",
    "*/libclang_rt.builtins*",
    "*llvm/bin/lld",
    "*llvm/bin/clang-??",
];

/// A link may name any of the site's libraries, so all up to this size are read. The larger ones
/// add up to many gigabytes, and are read only if the image loads them.
const SMALL_LIBRARY_BYTES: u64 = 64 << 20;

const REBUILD_HINT: &str = "correct the site file if need be, and run `envbuild up` again";

impl TestNode<'_> {
    /// Runs the checks in turn, and stops at the first that fails.
    pub fn check_integrity(&self) -> Result<TestOutcome> {
        let scratch = self.context.local.scratch()?;
        let audit = audit::audit(self.tree, &self.deployment, &Allow::default());
        let site_files = self.site_files(&audit);
        let image_files = &self.files_to_read;
        for files in [&site_files, image_files] {
            if let Some(file) = pages::first_unreadable(files, scratch.path())? {
                return Ok(failed_with(self.unreadable_finding(&file)));
            }
        }

        let cache_dir = self.context.local.dir(LocalBucket::Caches)?;
        for dir in [std::env::temp_dir(), cache_dir] {
            if let Some(reason) = lack_of_space(&dir) {
                return Ok(TestOutcome::because(Status::Failed, reason));
            }
        }

        let site_change = self
            .rocm_mismatch()
            .or_else(|| self.cray_mpich_mismatch())
            .or_else(|| self.changed_site_file(&audit.site_files));
        if let Some(finding) = site_change {
            return Ok(failed_with(finding));
        }

        let output = format!(
            "the seal matches; every page of {} of the image, and of {} outside it, can be read",
            count(image_files.len(), "file"),
            site_files.len()
        );
        Ok(TestOutcome {
            output,
            ..TestOutcome::passed()
        })
    }

    /// The test `site:NAME`. Nothing else would miss a plugin, since its users do without it.
    pub fn check_library(&self, name: &str) -> TestOutcome {
        let all = self.deployment.site.declarations();
        let declared = all.iter().rfind(|declared| declared.name == name);
        let declared = declared.expect("a test is planned only for a declared library");
        let Some(found) = declared.find_in(&self.deployment.installed) else {
            return TestOutcome::because(Status::NotRun, declared.absence());
        };

        let finding = library_version(declared, found).map(|it| self.allow.apply(it));
        if let Some(finding) = finding.filter(|it| it.severity == Severity::Error) {
            return failed_with(finding);
        }
        let version = found.version.as_deref().unwrap_or("of an unknown version");
        TestOutcome {
            output: format!("{name} {version} is in `{}`", found.prefix),
            ..TestOutcome::passed()
        }
    }

    /// The files outside the image that a job will load or link, in sorted order.
    fn site_files(&self, audit: &Audit) -> Vec<PathBuf> {
        let loaded = audit.site_files.iter().chain(&audit.host_files);
        let mut files: BTreeSet<_> = loaded.map(PathBuf::from).collect();

        for dir in self.deployment.library_path.iter().map(Path::new) {
            if !dir.starts_with(self.root) {
                files.extend(files_below(dir, 1).filter(|path| is_small_library(path)));
            }
        }
        if let Some(rocm) = self.rocm_prefix()
            && rocm != self.root
        {
            for dir in ["lib", "llvm", "amdgcn"].map(|name| rocm.join(name)) {
                files.extend(files_below(&dir, 8).filter(|path| is_link_input(rocm, path)));
            }
        }
        files.into_iter().collect()
    }

    fn unreadable_finding(&self, file: &UnreadableFile) -> Finding {
        let path = file.path.strip_prefix(self.root).unwrap_or(&file.path);
        let name = path.to_string_lossy();
        let message = format!("`{name}` cannot be read to its end: {}", file.reason);
        error_finding(Code::FileDamaged, &name, &message).hint(
            "copy that file again, or tell the site; a linker that maps it dies of a bus error",
        )
    }

    /// Only the major and minor versions have to match.
    fn rocm_mismatch(&self) -> Option<Finding> {
        let declared = self.stack.runtimes.rocm()?.version;
        let found = rocm_version(self.rocm_prefix()?)?;
        if found.series() == declared.series() {
            return None;
        }
        let message = format!("the image is locked for ROCm {declared}, and this node has {found}");
        Some(error_finding(Code::RocmBindingMismatch, "rocm", &message).hint(REBUILD_HINT))
    }

    fn cray_mpich_mismatch(&self) -> Option<Finding> {
        let mpi = self.stack.mpi.as_ref()?;
        if mpi.name != MpiKind::CrayMpich {
            return None;
        }
        let declared = mpi.version.as_deref()?;
        let found = self
            .cray_mpich_version_by_path()
            .or_else(|| self.variables.get("CRAY_MPICH_VERSION").cloned())?;
        // With the dots, a declared 8.1 matches 8.1.31, but a declared 8.1.3 does not.
        if format!("{found}.").starts_with(&format!("{declared}.")) {
            return None;
        }

        let message = format!(
            "the image declares cray-mpich {declared}, and this node's modules give {found}"
        );
        let hint = "set `version` in `[mpi]` to one that `module avail cray-mpich-abi` lists";
        Some(error_finding(Code::HostLeak, "mpi", &message).hint(hint))
    }

    /// The version of the library that will load. Cray installs each in a directory of that name.
    fn cray_mpich_version_by_path(&self) -> Option<String> {
        let library = self.library(MPI_LIBRARY)?.canonicalize().ok()?;
        let all_versions = Path::new(CRAY_MPICH).canonicalize().ok()?;
        let version = library.strip_prefix(all_versions).ok()?.iter().next()?;
        Some(version.display().to_string())
    }

    /// `loaded` are the site's files that the image loads on this node.
    fn changed_site_file(&self, loaded: &BTreeSet<String>) -> Option<Finding> {
        let recorded = &self.task.image()?.site_files;
        // A module may now give another installation, and leave the recorded one as it was.
        let libraries = self
            .deployment
            .installed
            .iter()
            .flat_map(|it| &it.libraries);
        let real_paths = libraries.filter_map(|path| Path::new(path).canonicalize().ok());
        let mut new_files = Vec::from_iter(real_paths.map(|path| path.display().to_string()));
        new_files.retain(|path| loaded.contains(path) && !recorded.contains_key(path));

        recorded.iter().find_map(|(path, at_build)| {
            let is_loaded = loaded.contains(path);
            let mut successors = new_files.iter().filter(|_| !is_loaded);
            let now = match successors.find(|new| base_name(new) == base_name(path)) {
                Some(new) => new,
                None if is_loaded || self.has_runtime_of(path) => path,
                None => return None,
            };
            if Sha256::of_file(Path::new(now)).is_ok_and(|(found, _)| found == *at_build) {
                return None;
            }
            let message = if now == path {
                format!("the site's `{path}` has changed since the image was built")
            } else {
                format!("the image was built against the site's `{path}`, and now gets `{now}`")
            };
            Some(error_finding(Code::FileDamaged, path, &message).hint(REBUILD_HINT))
        })
    }

    /// Whether the runtime that a site's file belongs to is on this machine at all.
    fn has_runtime_of(&self, file: &str) -> bool {
        let runtimes = self.deployment.site_runtimes();
        let prefixes = runtimes
            .iter()
            .filter_map(|runtime| runtime.prefix.as_ref());
        prefixes
            .filter_map(|prefix| Path::new(prefix).canonicalize().ok())
            .any(|prefix| Path::new(file).starts_with(prefix))
    }
}

fn base_name(path: &str) -> &str {
    audit::base_name(path.rsplit('/').next().unwrap_or(path))
}

/// The regular files down to `depth`. Symlinks are left out, so no file is listed twice.
fn files_below(dir: &Path, depth: usize) -> impl Iterator<Item = PathBuf> {
    let walk = walkdir::WalkDir::new(dir).max_depth(depth);
    let entries = walk.sort_by_file_name().into_iter().flatten();
    entries
        .filter(|entry| entry.file_type().is_file())
        .map(walkdir::DirEntry::into_path)
}

fn is_small_library(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    matches_wildcard("lib*.so*", &name)
        && path
            .metadata()
            .is_ok_and(|file| file.len() <= SMALL_LIBRARY_BYTES)
}

fn is_link_input(rocm: &Path, path: &Path) -> bool {
    let relative = path.strip_prefix(rocm).unwrap_or(path).to_string_lossy();
    matches_any_wildcard(&LINK_INPUTS, &relative)
}

/// The reason to fail, if the directory's file system is nearly full, or cannot be reached.
fn lack_of_space(dir: &Path) -> Option<String> {
    let free = match rustix::fs::statvfs(dir) {
        Ok(space) => space.f_bavail.saturating_mul(space.f_frsize),
        Err(error) => {
            return Some(format!(
                "cannot find the free space in `{}`: {error}; set `TMPDIR` to a directory on a \
                 local disk",
                dir.display()
            ));
        }
    };
    if free >= MIN_FREE_BYTES {
        return None;
    }
    Some(format!(
        "`{}` has room for only {} MB; free some, or set `TMPDIR` to another local disk",
        dir.display(),
        free >> 20
    ))
}

fn error_finding(code: Code, subject: &str, message: &str) -> Finding {
    Finding::new(code, Severity::Error, [subject], message)
}

fn failed_with(finding: Finding) -> TestOutcome {
    let mut outcome = TestOutcome::because(Status::Failed, &finding.message);
    outcome.findings.push(finding);
    outcome
}
