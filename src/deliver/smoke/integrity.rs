//! The `integrity` test: every page can be read, there is room to write, and the site is as it was at the build.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::node::{MPI_LIBRARY, Node};
use super::pages;
use crate::base::text::count;
use crate::base::wildcard::matches_wildcard;
use crate::base::{Result, Sha256};
use crate::context::host::installations::rocm_version;
use crate::context::store::LocalBucket;
use crate::model::finding::Allow;
use crate::model::receipt::{Outcome, Status};
use crate::model::runtime::{CRAY_MPICH, MpiKind};
use crate::model::{Code, Finding, Severity};

/// Less than this, and compiling a large kernel fills the disk.
const ROOM: u64 = 256 << 20;

/// What a link through `hipcc` maps, below ROCm's prefix.
const LINK_INPUTS: [&str; 7] = [
    "lib/libamdhip64*",
    "lib/libhsa-runtime64*",
    "lib/libamd_comgr*",
    "*amdgcn/bitcode/*.bc",
    "*/libclang_rt.builtins*",
    "*llvm/bin/lld",
    "*llvm/bin/clang-??",
];
/// A link may name any of the site's libraries. The larger ones run to many gigabytes, and are read only if they load.
const SMALL_LIBRARY: u64 = 64 << 20;

fn files_below(folder: &Path, depth: usize) -> impl Iterator<Item = walkdir::DirEntry> {
    let entries = walkdir::WalkDir::new(folder)
        .max_depth(depth)
        .sort_by_file_name()
        .into_iter()
        .flatten();
    entries.filter(|entry| entry.file_type().is_file())
}

impl Node<'_> {
    /// The site's files that will be loaded or linked.
    fn site_files(&self) -> BTreeSet<PathBuf> {
        let audit = crate::diagnose::audit::audit(self.tree, self.deployment, &Allow::default());
        let mut files: BTreeSet<_> = audit
            .site_files
            .into_iter()
            .chain(audit.host_files)
            .map(PathBuf::from)
            .collect();
        for folder in self
            .deployment
            .library_path
            .iter()
            .map(Path::new)
            .filter(|folder| !folder.starts_with(self.root))
        {
            let is_small = |entry: &walkdir::DirEntry| {
                entry
                    .metadata()
                    .is_ok_and(|status| status.len() <= SMALL_LIBRARY)
            };
            let is_library = |entry: &walkdir::DirEntry| {
                matches_wildcard("lib*.so*", &entry.file_name().to_string_lossy())
            };
            files.extend(
                files_below(folder, 1)
                    .filter(is_library)
                    .filter(is_small)
                    .map(walkdir::DirEntry::into_path),
            );
        }
        if let Some(rocm) = self.rocm().filter(|rocm| *rocm != self.root) {
            let is_input = |path: &PathBuf| {
                let inside = path.strip_prefix(rocm).unwrap_or(path).to_string_lossy();
                LINK_INPUTS
                    .iter()
                    .any(|pattern| matches_wildcard(pattern, &inside))
            };
            let folders = ["lib", "llvm", "amdgcn"].map(|name| rocm.join(name));
            files.extend(
                folders
                    .iter()
                    .flat_map(|folder| files_below(folder, 8))
                    .map(walkdir::DirEntry::into_path)
                    .filter(is_input),
            );
        }
        files
    }

    pub(super) fn integrity(&self) -> Result<Outcome> {
        let fail = |code, subject: &str, message: String, hint: &str| {
            let finding = Finding::new(code, Severity::Error, [subject], &message).hint(hint);
            Ok(Outcome {
                findings: vec![finding],
                ..Outcome::because(Status::Failed, message)
            })
        };
        let scratch = self.context.local.scratch()?;
        let site = self.site_files();
        let own: Vec<_> = files_below(self.root, usize::MAX)
            .map(walkdir::DirEntry::into_path)
            .collect();
        for files in [&Vec::from_iter(site.iter().cloned()), &own] {
            if let Some((path, why)) = pages::first_unreadable(files, scratch.path())? {
                let name = path
                    .strip_prefix(self.root)
                    .unwrap_or(&path)
                    .to_string_lossy();
                let hint = "copy that file again, or tell the site; a linker that maps it dies of a bus error";
                return fail(
                    Code::FileDamaged,
                    &name,
                    format!("`{name}` cannot be read to its end: {why}"),
                    hint,
                );
            }
        }

        let temporary = std::env::temp_dir();
        for folder in [
            temporary.as_path(),
            &self.context.local.dir(LocalBucket::Caches)?,
        ] {
            let room = rustix::fs::statvfs(folder)
                .map_or(0, |space| space.f_bavail.saturating_mul(space.f_frsize));
            if room < ROOM {
                let message = format!("`{}` has room for only {} MB", folder.display(), room >> 20);
                return Ok(Outcome::because(
                    Status::Failed,
                    message + "; free some, or set `TMPDIR` to another local disk",
                ));
            }
        }

        const REBUILD: &str = "correct the site file if need be, and run `envbuild up` again";
        let declared = self.info.runtimes.rocm().map(|rocm| rocm.version);
        if let (Some(declared), Some(found)) = (declared, self.rocm().and_then(rocm_version))
            && found.series() != declared.series()
        {
            let message =
                format!("the image is locked for ROCm {declared}, and this node has {found}");
            return fail(Code::RocmBindingMismatch, "rocm", message, REBUILD);
        }
        if let Some((declared, found)) = self.other_cray_mpich() {
            let message = format!(
                "the image declares cray-mpich {declared}, and this node's modules give {found}"
            );
            return fail(
                Code::HostLeak,
                "mpi",
                message,
                "set `version` in `[mpi]` to one that `module avail cray-mpich-abi` lists",
            );
        }
        for (path, built_with) in self
            .task
            .site_files
            .iter()
            .filter(|(path, _)| self.has_site_of(path))
        {
            if !Sha256::of_file(path.as_ref()).is_ok_and(|(found, _)| found == *built_with) {
                return fail(
                    Code::FileDamaged,
                    path,
                    format!("the site's `{path}` has changed since the image was built"),
                    REBUILD,
                );
            }
        }
        let (own, site) = (count(own.len(), "file"), site.len());
        let output = format!(
            "the seal matches; every page of {own} of the image, and of {site} outside it, can be read"
        );
        Ok(Outcome {
            output,
            ..Outcome::passed()
        })
    }

    /// The declared version of cray-mpich and the one that will load, if they differ.
    fn other_cray_mpich(&self) -> Option<(&str, String)> {
        let declared = self
            .info
            .mpi
            .as_ref()
            .filter(|mpi| mpi.name == MpiKind::CrayMpich)?
            .version
            .as_deref()?;
        let by_path = || {
            let real = self.library(MPI_LIBRARY)?.canonicalize().ok()?;
            let inside = real
                .strip_prefix(Path::new(CRAY_MPICH).canonicalize().ok()?)
                .ok()?;
            Some(inside.iter().next()?.to_string_lossy().into_owned())
        };
        let found = by_path().or_else(|| self.variables.get("CRAY_MPICH_VERSION").cloned())?;
        (!format!("{found}.").starts_with(&format!("{declared}."))).then_some((declared, found))
    }

    /// Whether the runtime that this file belongs to is on this machine at all.
    fn has_site_of(&self, path: &str) -> bool {
        let is_above = |prefix: &String| {
            Path::new(prefix)
                .canonicalize()
                .is_ok_and(|real| Path::new(path).starts_with(real))
        };
        self.deployment
            .site_runtimes()
            .iter()
            .filter_map(|provided| provided.prefix.as_ref())
            .any(is_above)
    }
}
