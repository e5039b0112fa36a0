//! Says how to get a package's build for another toolkit, in terms of what the manifest asks for.

use super::build::{Build, series_of};
use super::inventory::{Member, Origin};
use super::knowledge;
use super::limits;
use super::survey::{Fault, Remedy, Survey};
use super::tag::Tag;
use crate::base::text::{join, quoted};
use crate::model::Finding;
use crate::model::frameworks::Framework;
use crate::model::frameworks::metadata::{Backend, Wheels};
use crate::model::releases::Releases;
use crate::model::vendor::Vendor;

/// Gives the finding a hint towards a build that runs on the target's GPUs of this vendor.
pub fn for_target(survey: &Survey, finding: Finding, build: &Build, vendor: Vendor) -> Fault {
    let Some(allowed) = limits::allowed(survey, build, vendor) else {
        let title = vendor.info().title;
        let hint = format!(
            "no release of {title} suits all of `gpus` and `driver` in `[target]`; make an \
             environment for each kind of GPU"
        );
        return finding.hint(hint).into();
    };

    // The best build is one for a toolkit that the stack has anyway. A build that brings its own
    // CUDA has no use for the declared one.
    let mut beside = Vec::new();
    if vendor == Vendor::Amd || !build.has(|metadata| metadata.brings_toolkit) {
        beside.extend(survey.declared(vendor).map(|declared| declared.tag.toolkit));
    }
    for other in survey
        .all_cores()
        .filter(|other| other.vendor() == Some(vendor))
    {
        if other.brings_toolkit && !other.framework.is_some_and(|own| build.belongs_to(own)) {
            beside.insert(0, other.loadable());
        }
    }
    let mut narrowed = beside
        .iter()
        .filter_map(|other| other.intersection(&allowed));
    let has_build = |toolkit: &Releases| {
        let wanted = Tag::new(vendor, toolkit.clone());
        build.framework.is_none() || framework_hint(survey, build, &wanted).is_some()
    };
    let wanted = narrowed.find(has_build).unwrap_or(allowed);
    towards(survey, finding, build, &Tag::new(vendor, wanted))
}

/// Gives the finding a hint towards a build for `wanted`.
pub fn towards(survey: &Survey, finding: Finding, build: &Build, wanted: &Tag) -> Fault {
    let member = build.member;
    if member.origin == Origin::Conda && wanted.backend == Backend::Cuda {
        return towards_conda_build(finding, build, wanted);
    }

    let family = family(survey, build);
    let pins: Vec<_> = (family.iter())
        .filter_map(|member| Some((member, releases_for(survey, member, wanted)?)))
        .collect();
    let has_own_pin = pins.iter().any(|(pinned, _)| pinned.name == member.name);
    // Plain TensorFlow needs an extra and not another release, and only its framework's hint knows.
    let by_release = has_own_pin && !build.has(|metadata| metadata.cpu_without_toolkit);

    let hint = if by_release {
        let entries = pins.iter().map(|(member, releases)| {
            format!("`{} = \"{}\"`", member.name, releases.requirement())
        });
        let source = match member.origin {
            Origin::DefaultIndex => "",
            _ => ", with no other source",
        };
        let mut hint = format!("set {} in `[pypi]`{source}", join(entries, "and"));
        for (title, index) in &survey.manifest.indexes {
            if let Some(item) = index.claim(&member.name) {
                hint += &format!(", and {}", item.edit_to_release(title, &member.name));
            }
        }
        hint
    } else {
        hint_by_source(survey, build, wanted)
    };

    let can_move = member.origin == Origin::DefaultIndex
        && wanted.backend == Backend::Cuda
        && (by_release || (build.framework.is_none() && !build.is_explicit));
    let remedy = can_move.then(|| {
        let runtimes = knowledge::toolkit(Vendor::Nvidia).runtimes.iter();
        let toolkit = wanted.toolkit.requirement();
        let mut constraints: Vec<_> = runtimes.map(|name| format!("{name}{toolkit}")).collect();
        for (member, releases) in &pins {
            // The table's range is only its nearest row, and the solver may know better.
            let all = all_releases_for(survey, member, wanted).unwrap_or(releases.clone());
            constraints.push(format!("{}{}", member.name, all.requirement()));
        }
        let ancestors = survey.inventory.ancestors(member);
        let requested = ancestors.iter().filter(|ancestor| ancestor.is_requested());
        Remedy::Releases {
            packages: family.iter().map(|member| member.name.clone()).collect(),
            dependents: requested.map(|ancestor| ancestor.name.clone()).collect(),
            constraints,
        }
    });
    Fault {
        finding: finding.hint(hint),
        fallback: Some(format!(
            "no release on the default index both suits the target and locks with the other \
             packages; {}",
            hint_by_source(survey, build, wanted)
        )),
        remedy,
    }
}

/// A hint that names another package, extra or index, and no release.
fn hint_by_source(survey: &Survey, build: &Build, wanted: &Tag) -> String {
    let by_framework = framework_hint(survey, build, wanted).filter(|_| !build.is_companion());
    by_framework.unwrap_or_else(|| {
        let roots = survey.inventory.roots(build.member);
        let names = quoted(roots.iter().take(3).map(|root| root.spelling), "and");
        format!("ask for a release or a variant of {names} that is built for {wanted}")
    })
}

/// How to say that a framework is meant to run on the CPU.
pub fn cpu_hint(framework: &Framework, build: &Build) -> Option<String> {
    if build.member.origin == Origin::Conda {
        return Some("ask for it with `build = \"cpu*\"`".to_owned());
    }
    let mut hints = framework.metadata.hints.iter();
    let hint = hints.find(|hint| hint.backend == Backend::Cpu)?;
    Some(hint.text.clone())
}

fn towards_conda_build(finding: Finding, build: &Build, wanted: &Tag) -> Fault {
    if build.tag.backend == Backend::Cuda {
        let versions = wanted.toolkit.requirement();
        let hint = format!("set `cuda-version = \"{versions}\"` in `[conda]`");
        return finding.hint(hint).into();
    }
    let spelling = build.member.spelling;
    let package = spelling.trim_end_matches("-cpu");
    let mut hint = format!("set `{package} = {{ build = \"cuda*\" }}` in `[conda]`");
    if package != spelling {
        hint += &format!(", in place of `{spelling}`");
    }
    let remedy = (package == spelling).then(|| Remedy::CondaBuild {
        package: package.to_owned(),
        vendor: Vendor::Nvidia,
    });
    Fault {
        finding: finding.hint(hint),
        fallback: Some(format!(
            "conda-forge has no GPU build of `{package}` that locks for this target; take it, and \
             what needs it, from `[pypi]`"
        )),
        remedy,
    }
}

/// The package and, unless it is a companion itself, the companions that have to move with it.
fn family<'s>(survey: &'s Survey, build: &'s Build) -> Vec<&'s Member<'s>> {
    let mut family = vec![build.member];
    if build.framework.is_some() && !build.is_companion() {
        family.extend(survey.inventory.members.iter().filter(|member| {
            member.framework().is_some_and(|(framework, entry)| {
                build.belongs_to(framework) && entry.companion && !entry.wheels.is_empty()
            })
        }));
    }
    family
}

/// The rows of the default index's wheels that are built for `wanted`.
fn rows_for(survey: &Survey, member: &Member, wanted: &Tag) -> Vec<&'static Wheels> {
    let Some((_, entry)) = member.framework() else {
        return Vec::new();
    };
    let toolkit = wanted.toolkit.range();
    (entry.wheels_for(survey.manifest.target.arch))
        .filter(|row| row.backend == wanted.backend && row.toolkit.overlaps(&toolkit))
        .collect()
}

fn all_releases_for(survey: &Survey, member: &Member, wanted: &Tag) -> Option<Releases> {
    let rows = rows_for(survey, member, wanted);
    Some(rows.first()?.when.up_to(&rows.last()?.when))
}

/// The releases to suggest. That is the package's own series if it will do. Of releases that have
/// an end, only the newest are of interest.
fn releases_for(survey: &Survey, member: &Member, wanted: &Tag) -> Option<Releases> {
    let all = all_releases_for(survey, member, wanted)?;
    let own = series_of(&member.versions).filter(|own| own.range().subset_of(&all.range()));
    let newest = &rows_for(survey, member, wanted).pop()?.when;
    Some(match own {
        Some(own) if member.origin != Origin::DefaultIndex => own,
        _ if newest.last.is_some() => newest.clone(),
        _ => all,
    })
}

fn framework_hint(survey: &Survey, build: &Build, wanted: &Tag) -> Option<String> {
    let toolkit = wanted.toolkit.range();
    let mut hints = build.framework?.metadata.hints.iter();
    let hint =
        hints.find(|hint| hint.backend == wanted.backend && hint.toolkit.overlaps(&toolkit))?;
    let shown = Tag {
        toolkit: hint.toolkit.intersection(&wanted.toolkit)?,
        ..wanted.clone()
    };
    let mut text = hint.text.replace("{toolkit}", &shown.to_string());

    let companions = &family(survey, build)[1..];
    if !companions.is_empty() {
        let names = quoted(companions.iter().map(|member| member.spelling), "and");
        text += &format!("; take {names} from there too");
    }
    if build.member.origin == Origin::Conda {
        let roots = survey.inventory.roots(build.member);
        let names = quoted(roots.iter().map(|root| root.spelling), "and");
        text = format!("take {names} out of `[conda]`; then {text}");
    } else if build.member.is_requested() && build.entry?.follows.is_some() {
        text = format!("remove `{}`; then {text}", build.member.spelling);
    }
    Some(text)
}
