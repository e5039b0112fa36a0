//! Solves conda requirements for a declared target.

use std::collections::BTreeSet;

use rattler_conda_types::{
    GenericVirtualPackage, MatchSpec, PackageName, ParseStrictness, RepoDataRecord,
};
use rattler_solve::{ChannelPriority, SolveError, SolverImpl, SolverTask, resolvo};

use super::catalog::{Catalog, name_of};
use super::conflict;
use super::spec::{Spec, name_in};
use super::split::after_split;
use crate::base::{Result, Sha256};
use crate::context::Context;
use crate::model::Manifest;
use crate::model::lock::{Archive, Package, Source};
use crate::model::target::Arch;
use crate::model::version::Release;

/// RHEL 8's kernel, the oldest that envbuild's users run.
const LINUX_VERSION: &str = "4.18";

#[derive(Clone)]
pub struct SolveRequest<'a> {
    /// It gives the channels, and the packages that have a source of their own.
    pub manifest: &'a Manifest,
    pub arch: Arch,
    pub glibc: Release,
    pub cuda: Option<Release>,
    pub specs: Vec<Spec>,
    /// These limit a package's version without asking for the package.
    pub constraints: Vec<Spec>,
    /// Earlier choices, which stay if they can.
    pub keep: Vec<&'a Package>,
    /// Whether to fetch the package list even if the cached one is recent.
    pub refresh: bool,
}

/// The requested packages and all that they need.
pub fn solve(context: &Context, request: &SolveRequest) -> Result<Vec<Package>> {
    let specs = parse_all(&request.specs)?;
    let mut constraints = parse_all(&request.constraints)?;

    let catalog = Catalog::load(
        context,
        request.manifest,
        &request.specs,
        request.arch,
        request.refresh,
    )?;
    let records: Vec<_> = catalog
        .records()
        .filter(|record| is_usable(record))
        .collect();
    // The solver would refuse an unknown name too, but could not point at the manifest's line.
    let is_known = |spec: &&Spec| records.iter().any(|record| name_of(record) == spec.name());
    if let Some(unknown) = request.specs.iter().find(|spec| !is_known(spec)) {
        return Err(catalog.no_such_package(unknown));
    }

    let kept = records_to_keep(request, &records);
    let attempt = |kept, constraints| {
        let task = SolverTask {
            specs: specs.clone(),
            constraints,
            virtual_packages: virtual_packages(request),
            locked_packages: kept,
            // The catalog has already chosen one channel for each name.
            channel_priority: ChannelPriority::Disabled,
            ..SolverTask::from_iter([records.iter().copied()])
        };
        resolvo::Solver.solve(task).map(|solution| solution.records)
    };
    let mut chosen = attempt(kept.clone(), constraints.clone())
        .map_err(|cause| conflict::error(&request.specs, &explanation(&cause), &catalog))?;

    let new = chosen.iter().filter(|record| !kept.contains(record));
    let splits = Vec::from_iter(new.filter_map(|record| after_split(record, &chosen, &records)));
    if !splits.is_empty() {
        let stricter = [constraints.clone(), splits].concat();
        if let Ok(again) = attempt(kept.clone(), stricter.clone()) {
            chosen = again;
            constraints = stricter;
        }
    }

    // An earlier lock may hold builds for the CPU from before the target had a GPU. They keep their
    // versions, but make way if the solver then finds builds for the GPU.
    let (for_cpu, others): (Vec<_>, Vec<_>) = kept
        .into_iter()
        .partition(|record| request.cuda.is_some() && has_gpu_twin(record, &records));
    if !for_cpu.is_empty() {
        constraints.extend(for_cpu.into_iter().filter_map(same_version));
        let count =
            |records: &[RepoDataRecord]| records.iter().filter(|one| needs_gpu(one)).count();
        if let Ok(again) = attempt(others, constraints)
            && count(&again) > count(&chosen)
        {
            chosen = again;
        }
    }

    let chosen_names: BTreeSet<_> = chosen.iter().map(name_of).collect();
    Ok(chosen
        .iter()
        .filter_map(|record| to_package(record, &catalog, &chosen_names))
        .collect())
}

fn parse_all(specs: &[Spec]) -> Result<Vec<MatchSpec>> {
    specs.iter().map(Spec::parse).collect()
}

fn records_to_keep<'r>(
    request: &SolveRequest,
    records: &[&'r RepoDataRecord],
) -> Vec<&'r RepoDataRecord> {
    let archives = request.keep.iter().filter_map(|package| package.archive());
    let digests: BTreeSet<_> = archives.map(|archive| archive.sha256).collect();
    records
        .iter()
        .copied()
        .filter(|record| sha256_of(record).is_some_and(|digest| digests.contains(&digest)))
        .collect()
}

fn needs_gpu(record: &RepoDataRecord) -> bool {
    let mut needs = record.package_record.depends.iter();
    needs.any(|spec| name_in(spec) == "__cuda")
}

/// Whether this is a build for the CPU of a release that also has one for the GPU.
fn has_gpu_twin(record: &RepoDataRecord, records: &[&RepoDataRecord]) -> bool {
    let is_twin = |other: &&RepoDataRecord| {
        name_of(other) == name_of(record)
            && other.package_record.version == record.package_record.version
            && needs_gpu(other)
    };
    !needs_gpu(record) && records.iter().any(is_twin)
}

fn same_version(record: &RepoDataRecord) -> Option<MatchSpec> {
    let text = format!("{} =={}", name_of(record), record.package_record.version);
    MatchSpec::from_str(&text, ParseStrictness::Lenient).ok()
}

fn explanation(cause: &SolveError) -> String {
    match cause {
        SolveError::Unsolvable(reasons) => reasons.join("\n"),
        other => other.to_string(),
    }
}

fn sha256_of(record: &RepoDataRecord) -> Option<Sha256> {
    let digest = record.package_record.sha256?;
    Some(Sha256(digest.into()))
}

/// A file can be locked only with its hash. `python` must be plain CPython: GraalPy, PyPy and
/// free-threaded builds go by that name too.
fn is_usable(record: &RepoDataRecord) -> bool {
    sha256_of(record).is_some() && (name_of(record) != "python" || is_cpython(record))
}

/// The build string of plain CPython ends in `_cpython`, or in a tag such as `_cp313`.
fn is_cpython(record: &RepoDataRecord) -> bool {
    let build = record.package_record.build.to_string();
    build
        .rsplit_once("_cp")
        .is_some_and(|(_, end)| end == "ython" || end.parse::<u32>().is_ok())
}

fn to_package(
    record: &RepoDataRecord,
    catalog: &Catalog,
    chosen_names: &BTreeSet<&str>,
) -> Option<Package> {
    let details = &record.package_record;
    let archive = Archive {
        file: record.identifier.to_string(),
        sha256: sha256_of(record)?,
        size: details.size.unwrap_or(0),
    };
    let source = match catalog.channel_for(name_of(record)) {
        Some(channel) => Source::Conda {
            channel: channel.to_owned(),
            // The URL says where the file is, whatever the record's own `subdir` says.
            subdir: record.url.path_segments()?.nth_back(1)?.to_owned(),
            archive,
        },
        None => Source::CondaPath { archive },
    };

    // The intersection drops virtual packages such as `__glibc`, which are not in the lock.
    let needed: BTreeSet<_> = details.depends.iter().map(|spec| name_in(spec)).collect();
    let dependencies = needed.intersection(chosen_names);
    Some(Package {
        dependencies: dependencies.map(ToString::to_string).collect(),
        ..Package::new(name_of(record), details.version.to_string(), source)
    })
}

/// The target as conda describes a machine. Nothing here is read from this machine.
fn virtual_packages(request: &SolveRequest) -> Vec<GenericVirtualPackage> {
    let package = |name: &str, version: &str, build: &str| GenericVirtualPackage {
        name: PackageName::new_unchecked(name),
        version: version.parse().expect("a release is a conda version"),
        build_string: build.parse().expect("an architecture is a build string"),
    };
    let mut packages = vec![
        package("__unix", "0", "0"),
        package("__linux", LINUX_VERSION, "0"),
        package("__glibc", &request.glibc.to_string(), "0"),
        package("__archspec", "1", &request.arch.to_string()),
    ];
    if let Some(cuda) = request.cuda {
        packages.push(package("__cuda", &cuda.series().to_string(), "0"));
    }
    packages
}
