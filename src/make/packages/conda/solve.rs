//! Solves conda requirements for a declared target.

use std::collections::BTreeSet;

use rattler_conda_types::{
    GenericVirtualPackage, MatchSpec, PackageName, ParseStrictness, RepoDataRecord,
};
use rattler_repodata_gateway::RepoData;
use rattler_solve::{SolveError, SolverImpl, SolverTask, resolvo};

use crate::base::{Error, Result, Sha256, Span};
use crate::context::Context;
use crate::model::lock::{Archive, CHANNEL, Package, Source};
use crate::model::target::Arch;
use crate::model::version::Release;

/// RHEL 8's kernel, the oldest that envbuild's users run.
const LINUX: &str = "4.18";

/// A requirement as conda writes it, and the line of the manifest that led to it.
#[derive(Clone)]
pub struct Spec {
    pub text: String,
    pub span: Span,
}

#[derive(Clone)]
pub struct SolveRequest<'a> {
    pub arch: Arch,
    pub glibc: Release,
    pub cuda: Option<Release>,
    pub specs: Vec<Spec>,
    /// They hold for a package if it is needed at all.
    pub constraints: Vec<Spec>,
    /// Earlier choices, which stay if they can.
    pub keep: Vec<&'a Package>,
    pub refresh: bool,
}

fn parse(specs: &[Spec]) -> Result<Vec<MatchSpec>> {
    let parse = |spec: &Spec| {
        MatchSpec::from_str(&spec.text, ParseStrictness::Lenient).map_err(|cause| {
            Error::usage(format!(
                "`{}` is not a conda requirement: {cause}",
                spec.text
            ))
            .at(&spec.span)
            .hint("write the version like `1.2`, `>=1.2,<2` or `*`")
        })
    };
    specs.iter().map(parse).collect()
}

/// The name at the start of a requirement.
fn name_in(requirement: &str) -> &str {
    requirement
        .split(|c: char| c.is_whitespace() || "=<>!~[;".contains(c))
        .next()
        .unwrap_or_default()
}

pub fn solve(context: &Context, request: &SolveRequest) -> Result<Vec<Package>> {
    let specs = parse(&request.specs)?;
    let constraints = parse(&request.constraints)?;
    let names: Vec<_> = request
        .specs
        .iter()
        .map(|spec| name_in(&spec.text))
        .collect();
    let repodata = super::repodata::records(context, request.arch, &names, request.refresh)?;
    let records: Vec<&RepoDataRecord> = repodata
        .iter()
        .flat_map(RepoData::iter)
        .filter(|r| is_usable(r))
        .collect();
    if let Some(spec) = request
        .specs
        .iter()
        .find(|spec| !records.iter().any(|r| name_of(r) == name_in(&spec.text)))
    {
        return Err(Error::refused(format!(
            "{CHANNEL} has no package `{}` for {}",
            name_in(&spec.text),
            request.arch
        ))
        .at(&spec.span)
        .hint("check the name; a Python package may belong in `[pypi]`"));
    }

    let kept: BTreeSet<_> = request
        .keep
        .iter()
        .filter_map(|package| Some(package.archive()?.sha256))
        .collect();
    let task = SolverTask {
        specs,
        constraints,
        virtual_packages: virtual_packages(request),
        locked_packages: records
            .iter()
            .copied()
            .filter(|r| sha256(r).is_some_and(|sum| kept.contains(&sum)))
            .collect(),
        ..SolverTask::from_iter([records.iter().copied()])
    };
    let solution = resolvo::Solver.solve(task).map_err(|cause| {
        let explanation = match cause {
            SolveError::Unsolvable(reasons) => reasons.join("\n"),
            other => other.to_string(),
        };
        Error::refused(format!(
            "the conda requirements cannot all be met:\n{}",
            explanation.trim_end()
        ))
        .hint("loosen one of the versions named above; `__glibc` stands for `glibc` in `[target]`")
    })?;
    let names: BTreeSet<_> = solution.records.iter().map(name_of).collect();
    Ok(solution
        .records
        .iter()
        .filter_map(|record| package(record, &names))
        .collect())
}

fn name_of(record: &RepoDataRecord) -> &str {
    record.package_record.name.as_normalized()
}

fn sha256(record: &RepoDataRecord) -> Option<Sha256> {
    record
        .package_record
        .sha256
        .map(|digest| Sha256(digest.into()))
}

/// A file can be locked only with its hash. `python` must be plain CPython: GraalPy, PyPy and free-threaded builds
/// go by that name too.
fn is_usable(record: &RepoDataRecord) -> bool {
    let build = record.package_record.build.to_string();
    let is_cpython = build
        .rsplit_once("_cp")
        .is_some_and(|(_, end)| end == "ython" || end.parse::<u32>().is_ok());
    record.package_record.sha256.is_some() && (name_of(record) != "python" || is_cpython)
}

fn package(record: &RepoDataRecord, solution: &BTreeSet<&str>) -> Option<Package> {
    let details = &record.package_record;
    let archive = Archive {
        file: record.identifier.to_string(),
        sha256: sha256(record)?,
        size: details.size.unwrap_or(0),
    };
    // The address says where the file is, whatever the record's own `subdir` says.
    let subdir = record.url.path_segments()?.nth_back(1)?.to_owned();
    let needs: BTreeSet<_> = details
        .depends
        .iter()
        .map(|requirement| name_in(requirement))
        .collect();
    Some(Package {
        dependencies: needs
            .intersection(solution)
            .map(|name| (*name).to_owned())
            .collect(),
        ..Package::new(
            name_of(record),
            details.version.to_string(),
            Source::Conda {
                channel: CHANNEL.to_owned(),
                subdir,
                archive,
            },
        )
    })
}

/// The target as conda describes a machine. Nothing here is read from this one.
fn virtual_packages(request: &SolveRequest) -> Vec<GenericVirtualPackage> {
    let mut facts = vec![
        ("__unix", "0".to_owned(), "0".to_owned()),
        ("__linux", LINUX.to_owned(), "0".to_owned()),
        ("__glibc", request.glibc.to_string(), "0".to_owned()),
        ("__archspec", "1".to_owned(), request.arch.to_string()),
    ];
    facts.extend(
        request
            .cuda
            .map(|cuda| ("__cuda", cuda.series().to_string(), "0".to_owned())),
    );
    (facts.into_iter())
        .map(|(name, version, build)| GenericVirtualPackage {
            name: PackageName::new_unchecked(name),
            version: version.parse().expect("a release is a conda version"),
            build_string: build.parse().expect("an architecture is a build string"),
        })
        .collect()
}
