//! Makes AMD's Python bindings follow the environment's ROCm: the same series, and the nearest patch.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use pep440_rs::Version;

use super::python::mentions;
use super::resolver::Resolver;
use crate::base::text::{join, quoted};
use crate::base::{Error, Result};
use crate::make::packages::pypi::{Pins, Problem, SolveOutcome};
use crate::model::PackageName;
use crate::model::version::{LLVM_BINDINGS, PLACEHOLDERS, ROCM_BINDINGS, Range, Release, range};
use crate::model::{Code, Finding, Severity};

impl Resolver<'_> {
    fn requested_range(&self, name: &PackageName) -> Range {
        self.environment
            .manifest
            .pypi
            .get(name)
            .map_or(Range::full(), |request| range(&request.version))
    }

    /// The bindings that follow `rocm`. One that is pinned to another series has got past the checks only through
    /// `[allow]`, and takes along the packages that are released with it.
    fn followers(&self, rocm: Release) -> impl Iterator<Item = PackageName> {
        let strays = move |name: &str| {
            self.requested_range(&PackageName::new(name))
                .is_disjoint(&rocm.series().range())
        };
        let goes_with = |one: &str, other: &str| (one == LLVM_BINDINGS) == (other == LLVM_BINDINGS);
        let follows = move |name: &&str| {
            !ROCM_BINDINGS
                .iter()
                .any(|other| goes_with(name, other) && strays(other))
        };
        ROCM_BINDINGS
            .into_iter()
            .filter(follows)
            .map(PackageName::new)
    }

    pub fn hold_bindings(&self, rocm: Option<Release>, problem: &mut Problem) {
        let is_from_index =
            |name: &PackageName| !problem.stubs.iter().any(|stub| stub.name == *name);
        let held: Vec<_> = rocm
            .into_iter()
            .flat_map(|rocm| self.followers(rocm))
            .collect();
        if let Some(rocm) = rocm {
            let holds = held.iter().cloned().filter(is_from_index);
            problem
                .constraints
                .extend(holds.map(|name| format!("{name}{}", rocm.series().specifier())));
        }
        // A placeholder requires nothing, so the solver would fall back on it in any clash.
        let (names, placeholder) = PLACEHOLDERS;
        let only_it = Range::singleton(placeholder.parse::<Version>().expect("it is a version"));
        let is_open = |name: &PackageName| {
            !held.contains(name) && !self.requested_range(name).subset_of(&only_it)
        };
        let open = names
            .into_iter()
            .map(PackageName::new)
            .filter(is_from_index)
            .filter(is_open);
        problem
            .constraints
            .extend(open.map(|name| format!("{name}!={placeholder}")));
    }

    /// Solves again if a binding has a release nearer to `rocm` than the one that uv took, which is the newest.
    pub fn nearest_bindings(
        &self,
        rocm: Option<Release>,
        mut problem: Problem,
        pins: Pins,
    ) -> Result<Pins> {
        let Some(
            rocm @ Release {
                patch: Some(patch), ..
            },
        ) = rocm
        else {
            return Ok(pins);
        };
        let mut moved = false;
        problem.preferences = pins
            .iter()
            .filter_map(|(name, pin)| Some((name.clone(), pin.version.clone()?)))
            .collect();
        for name in self
            .followers(rocm)
            .filter(|name| !self.environment.manifest.substitute.contains_key(name))
        {
            let name = &name;
            let Some(taken) = problem.preferences.get_mut(name) else {
                continue;
            };
            let is_kept = self
                .previous
                .unchanged(name)
                .is_some_and(|old| old.version == *taken);
            if is_kept && self.previous.same(&["rocm"]) {
                continue;
            }
            let allowed = self
                .requested_range(name)
                .intersection(&rocm.series().range());
            let distance = |version: &Version| {
                let own = Release::of(version).patch.unwrap_or(0);
                (
                    own.abs_diff(patch),
                    own,
                    version.to_string() != *taken,
                    Reverse(version.clone()),
                )
            };
            let files = self.listing(name)?;
            let usable = files
                .iter()
                .filter(|file| !file.yanked && file.fit(&self.target).is_some());
            let versions = usable
                .filter_map(|file| file.version(name))
                .filter(|version| allowed.contains(version));
            if let Some(nearest) = versions
                .min_by_key(distance)
                .map(|version| version.to_string())
            {
                moved |= nearest != *taken;
                *taken = nearest;
            }
        }
        problem.refresh = false;
        Ok(match moved.then(|| self.solve(&problem)).transpose()? {
            Some(SolveOutcome::Solved(nearer)) => nearer,
            _ => pins,
        })
    }

    /// Explains a failed solve in which the hold on the bindings has a part. uv tells that as the user's own wish.
    pub fn explain_bindings(&self, rocm: Option<Release>, why: &str) -> Option<Error> {
        let rocm = rocm?;
        let held: Vec<_> = self
            .followers(rocm)
            .filter(|name| mentions(why, name))
            .collect();
        if let Some(finding) = held.iter().find_map(|name| self.lacking(name, rocm)) {
            // `[allow]` cannot conjure up a release.
            return self
                .tools
                .context
                .report_findings(&Default::default(), vec![finding])
                .err();
        }
        let series = rocm.series();
        let held: Vec<_> = held
            .iter()
            .filter(|name| why.contains(&format!("{name}=={series}.*")))
            .collect();
        if held.is_empty() {
            return None;
        }
        let hold = format!("`[rocm]` holds {} to ROCm {series}", quoted(held, "and"));
        let error = Error::refused(format!("the Python requirements cannot all be met, since {hold}:\n{why}"))
            .hint("change `version` in `[rocm]`, or take a release of the package above that accepts those bindings");
        Some(
            self.environment
                .manifest
                .runtimes
                .rocm()
                .into_iter()
                .fold(error, |error, rocm| error.at(&rocm.span)),
        )
    }

    fn lacking(&self, name: &PackageName, rocm: Release) -> Option<Finding> {
        let manifest = &self.environment.manifest;
        let served_as = manifest.substitute.get(name).map_or(name, |new| &new.value);
        let files = self.listing(served_as).ok()?;
        // Below 1.0 there are only placeholders.
        let series_of = |file: &crate::make::packages::pypi::index::IndexFile| {
            Some(Release::of(&file.version(served_as)?).series()).filter(|series| series.major > 0)
        };
        let all: BTreeSet<_> = files.iter().filter_map(series_of).collect();
        let fitting: BTreeSet<_> = files
            .iter()
            .filter(|file| file.fit(&self.target).is_some())
            .filter_map(series_of)
            .collect();
        if all.is_empty() || fitting.contains(&rocm.series()) {
            return None;
        }
        let (series, python) = (rocm.series(), self.target.python.series());
        let others = match fitting.is_empty() {
            true => "none for any ROCm".to_owned(),
            false => format!("releases for ROCm {}", join(&fitting, "and")),
        };
        let finding = if all.contains(&series) {
            let message = format!(
                "`{name}` for ROCm {series} has no wheel for Python {python}, which has {others}"
            );
            Finding::new(Code::PythonUnsupported, Severity::Error, [name], message)
                .hint("use an older Python, or one of those ROCm releases")
                .at([&manifest.python.span])
        } else {
            let message = format!(
                "`[rocm]` holds `{name}` to ROCm {series}, and the index has no such release; for Python {python} it has {others}"
            );
            Finding::new(Code::RocmBindingMismatch, Severity::Error, [name], message).hint(format!(
                "set `[rocm]` to one of those, or use an index that has it: `{name} = {{ index = \"NAME\" }}`"
            ))
        };
        Some(finding.at(manifest.runtimes.rocm().into_iter().map(|rocm| &rocm.span)))
    }
}
