//! Decides where each build requirement comes from: the image, or a wheel for that build alone.

use std::collections::{BTreeMap, BTreeSet};

use pep440_rs::{Operator, Version, VersionSpecifier};
use pep508_rs::{Requirement, VersionOrUrl};

use super::conflict::mentions;
use super::files::{ChosenRelease, pinned_version};
use super::resolver::Resolver;
use crate::base::{Error, Result};
use crate::make::assemble::source::KNOWLEDGE;
use crate::make::packages::pypi::conflict::summary;
use crate::make::packages::pypi::{Pins, Problem, SolveOutcome};
use crate::model::lock::BuildRequirement;
use crate::model::package::{Metadata, applies, requirement};
use crate::model::target::Platform;
use crate::model::{Code, Finding, PackageName, Severity};

/// The image's copy of a distribution.
#[derive(Clone)]
pub struct Held {
    pub metadata: Metadata,
    /// Whether an extension has to be built against this very copy.
    pub is_linked: bool,
}

pub type HeldPackages = BTreeMap<PackageName, Held>;

/// One package's build requirements, as a question for the solver.
pub struct BuildRequest<'r> {
    pub name: &'r PackageName,
    pub requirements: &'r [String],
    pub platform: Platform,
    /// The image's packages that the build may use.
    pub held: HeldPackages,
    /// Versions for the build's own wheels, where the requirements leave a choice.
    pub preferences: BTreeMap<PackageName, String>,
}

#[derive(Default)]
pub struct BuildPlan {
    pub own: Vec<BuildRequirement>,
    pub from_image: BTreeSet<PackageName>,
    /// These say which requirements were overruled in favour of the image's copy.
    pub findings: Vec<Finding>,
}

impl Resolver<'_> {
    pub fn plan_build(&self, mut request: BuildRequest) -> Result<BuildPlan> {
        let mut plan = BuildPlan::default();
        let mut lines = Vec::new();
        for line in request.requirements {
            lines.extend(self.reconcile(line, &mut request, &mut plan.findings));
        }
        if lines.is_empty() {
            return Ok(plan);
        }

        let kept = self.previous.build_requires(request.name);
        let mut problem = Problem::new(request.platform, self.tools.index(None)?, lines);
        problem.wheels_only = true;
        problem.preferences = request.preferences.clone();
        let kept_versions = kept
            .iter()
            .map(|one| (one.name.clone(), one.version.clone()));
        problem.preferences.extend(kept_versions);

        let mut pins = self.solve_beside_image(problem, &mut request, &mut plan.findings)?;
        let from_image = pins.extract_if(.., |name, _| request.held.contains_key(name));
        plan.from_image = from_image.map(|(name, _)| name).collect();
        plan.own = self.choose_build_wheels(&pins, &kept, request.platform)?;
        Ok(plan)
    }

    /// What to require in place of `line`. If that excludes the image's copy, one has to give way:
    /// the line for a package that extensions link to, and the image's copy for a mere tool.
    fn reconcile(
        &self,
        line: &str,
        request: &mut BuildRequest,
        findings: &mut Vec<Finding>,
    ) -> Option<String> {
        let Ok(parsed) = requirement(line) else {
            return Some(line.to_owned());
        };
        if !applies(&parsed, &request.platform) {
            return None;
        }
        let written = PackageName::new(&parsed.name);
        let needed = KNOWLEDGE.stands_for.get(&written).unwrap_or(&written);
        let needed = self.substituted(needed);
        let Some(copy) = request.held.get(needed) else {
            return Some(line.to_owned());
        };

        let Ok(version) = copy.metadata.version.parse::<Version>() else {
            return Some(line.to_owned());
        };
        let is_allowed = allows(&parsed, &version) && !KNOWLEDGE.stands_for.contains_key(&written);
        if is_allowed {
            // Only the index knows what a tool's extras require. The image's release is preferred.
            if !parsed.extras.is_empty() && !copy.is_linked && copy.metadata.extras.is_empty() {
                request.held.remove(needed);
            }
            let is_renamed = *needed != written;
            return Some(if is_renamed { needed.as_str() } else { line }.to_owned());
        }

        let entry = self.manifest().pypi.get(request.name);
        let is_users_wish = entry.is_some_and(|entry| entry.build_requires.is_some());
        if is_users_wish || !copy.is_linked || wants_newer_numpy(&parsed, &version) {
            request.held.remove(needed);
            return Some(line.to_owned());
        }
        let bare = line.split(';').next().unwrap_or_default().trim();
        let is_low_pin =
            KNOWLEDGE.stands_for.contains_key(&written) || pins_older(&parsed, &version);
        let asked = format!("`{bare}`");
        findings.push(self.overruled(request.name, &asked, is_low_pin, copy));
        Some(needed.to_string())
    }

    /// The build's own wheels have requirements too, which may conflict with the image in turn.
    fn solve_beside_image(
        &self,
        mut problem: Problem,
        request: &mut BuildRequest,
        findings: &mut Vec<Finding>,
    ) -> Result<Pins> {
        loop {
            let stubs = request.held.values().map(|copy| copy.metadata.clone());
            problem.stubs = stubs.collect();
            let explanation = match self.run_uv(&problem)? {
                SolveOutcome::Solved(pins) => return Ok(pins),
                SolveOutcome::Unsatisfiable(explanation) => explanation,
            };

            let is_in_conflict = |name: &PackageName| {
                mentions(&explanation, name) && !problem.unbounded.contains(name)
            };
            let conflict = request.held.iter().filter(|(name, _)| is_in_conflict(name));
            let Some((name, copy)) = conflict.min_by_key(|(_, copy)| copy.is_linked) else {
                let error = self
                    .index_error(&explanation)
                    .unwrap_or_else(|| unsatisfiable(&explanation));
                return Err(match self.hint_about_indexes(&problem, &explanation) {
                    Some(hint) => error.hint(hint),
                    None => error,
                });
            };
            let name = name.clone();
            if copy.is_linked {
                let asked = "another through one of its build requirements";
                findings.push(self.overruled(request.name, asked, false, copy));
                problem.unbounded.push(name);
            } else {
                request.held.remove(&name);
            }
        }
    }

    /// `is_low_pin` says that the requirement is for one release that is older than the image's.
    fn overruled(&self, name: &PackageName, asked: &str, is_low_pin: bool, copy: &Held) -> Finding {
        let Metadata {
            name: needed,
            version,
            ..
        } = &copy.metadata;
        let message = format!(
            "`{name}` is built against the image's `{needed}` {version}, though it asks for {asked}"
        );
        let finding = |severity| {
            let entry = self.manifest().pypi.get(name);
            Finding::new(
                Code::BuildRequirementMismatch,
                severity,
                [name, needed],
                message,
            )
            .at(entry.map(|entry| &entry.span))
        };
        if is_low_pin && KNOWLEDGE.pinned_low.contains(needed) {
            return finding(Severity::Note);
        }
        finding(Severity::Warning).hint(format!(
            "if it does not build or work, choose releases of `{name}` and `{needed}` that go together"
        ))
    }

    fn choose_build_wheels(
        &self,
        pins: &Pins,
        kept: &[&BuildRequirement],
        platform: Platform,
    ) -> Result<Vec<BuildRequirement>> {
        let mut releases = Vec::new();
        for (name, pin) in pins {
            let version = pinned_version(name, pin)?;
            let index = self.manifest().index_of(name)?;
            let same_release = kept.iter().find(|wheel| {
                wheel.name == *name && wheel.version == version && wheel.index.as_deref() == index
            });
            releases.push(ChosenRelease {
                name,
                version,
                index,
                sdist_only: false,
                previous_file: same_release.map(|wheel| &wheel.archive),
            });
        }

        let archives = self.choose_files(&releases, platform)?;
        let mut wheels = Vec::new();
        for (release, archive) in releases.iter().zip(archives) {
            wheels.push(BuildRequirement {
                name: release.name.clone(),
                version: release.version.to_owned(),
                index: release.index.map(str::to_owned),
                archive,
            });
        }
        Ok(wheels)
    }
}

fn bounds(requirement: &Requirement) -> &[VersionSpecifier] {
    match &requirement.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(bounds)) => bounds,
        _ => &[],
    }
}

/// A requirement by URL allows no other copy.
fn allows(requirement: &Requirement, held: &Version) -> bool {
    let is_url = matches!(requirement.version_or_url, Some(VersionOrUrl::Url(_)));
    !is_url && bounds(requirement).iter().all(|bound| bound.contains(held))
}

fn pins_older(requirement: &Requirement, held: &Version) -> bool {
    let is_pin = |bound: &VersionSpecifier| {
        matches!(bound.operator(), Operator::Equal | Operator::EqualStar)
    };
    matches!(bounds(requirement), [only] if is_pin(only) && only.version() < held)
}

/// Projects need NumPy 2's headers, and what is built with those runs on older releases too.
fn wants_newer_numpy(requirement: &Requirement, held: &Version) -> bool {
    let is_newer = |version: &Version| version > held && version.release()[0] == 2;
    let mut unmet = bounds(requirement)
        .iter()
        .filter(|bound| !bound.contains(held));
    requirement.name.as_ref() == "numpy" && unmet.any(|bound| is_newer(bound.version()))
}

fn unsatisfiable(explanation: &str) -> Error {
    let explanation = summary(explanation);
    let message = format!("its build requirements cannot be met with wheels:\n{explanation}");
    Error::refused(message).hint(
        "list ones that can in its `build-requires`; one that has no wheel can be built first, \
         if it has an entry in `[pypi]`",
    )
}
