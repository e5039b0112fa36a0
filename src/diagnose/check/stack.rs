//! The versions that the rules look at: a lock's, or before there is one, what a manifest's pins leave possible.

use std::collections::BTreeMap;

use pep440_rs::{Operator, Version, VersionSpecifiers};

use super::facts;
use super::rules::Rule;
use crate::base::Span;
use crate::base::wildcard::matches_any_wildcard;
use crate::model::Manifest;
use crate::model::PackageName;
use crate::model::lock::{self, Lock};
use crate::model::manifest::pypi::{DependencySource, Reference, is_short_commit};
use crate::model::package::requirement;
use crate::model::runtime::Provider;
use crate::model::version::{Range, Release, is_binding, range};

pub const PYTHON: &str = "python";

#[derive(Clone)]
pub struct Part {
    pub range: Range,
    /// The version as messages show it. Empty if it is left open.
    pub shown: String,
    /// Its line in the manifest.
    pub span: Option<Span>,
    /// The manifest limits its version, or gives a source that has only one.
    pub pinned: bool,
    /// For a package from git. A manifest may give it shortened.
    pub commit: Option<String>,
}

#[derive(Clone)]
pub struct Rocm {
    pub release: Release,
    pub span: Option<Span>,
    /// The site's, so its prefix or modules change with its version.
    pub from_site: bool,
}

#[derive(Clone)]
pub struct Stack<'r> {
    /// Python itself, packages by their normal names, and [`facts`].
    pub parts: BTreeMap<String, Part>,
    pub rocm: Option<Rocm>,
    pub rules: &'r [Rule],
    /// The names of the conda packages as they must be typed, by their normal names.
    spellings: BTreeMap<String, String>,
}

impl Part {
    pub fn open() -> Self {
        Self {
            range: Range::full(),
            shown: String::new(),
            span: None,
            pinned: false,
            commit: None,
        }
    }

    fn requested(version: &VersionSpecifiers, span: &Span) -> Self {
        let shown = match &version[..] {
            [only] if matches!(only.operator(), Operator::Equal | Operator::EqualStar) => {
                only.version().to_string()
            }
            _ => version.to_string(),
        };
        Self {
            range: range(version),
            shown,
            span: Some(span.clone()),
            pinned: !version.is_empty(),
            commit: None,
        }
    }

    /// The ROCm release that a binding is sure to be for: with its patch if that is known too.
    pub fn release(&self) -> Option<Release> {
        let (std::ops::Bound::Included(lowest) | std::ops::Bound::Excluded(lowest), _) =
            self.range.bounding_range()?
        else {
            return None;
        };
        let lowest = Release::of(lowest);
        let exact = Release {
            patch: Some(lowest.patch.unwrap_or(0)),
            ..lowest
        };
        [exact, lowest.series()]
            .into_iter()
            .find(|release| self.range.subset_of(&release.range()))
    }
}

impl<'r> Stack<'r> {
    pub fn new(manifest: &Manifest, lock: Option<&Lock>, rules: &'r [Rule]) -> Self {
        let packages = lock.map_or(&[][..], |lock| &lock.packages);
        let mut parts = lock.map_or_else(
            || Self::requested(manifest),
            |lock| Self::locked(manifest, lock),
        );
        parts.extend(facts::of(manifest, packages));
        let in_lock = packages
            .iter()
            .filter(|package| package.is_conda())
            .map(|package| &package.name);
        let spellings = in_lock
            .chain(manifest.conda.keys())
            .map(|name| (PackageName::new(name).to_string(), name.clone()))
            .collect();
        let mut stack = Self {
            parts,
            rocm: None,
            rules,
            spellings,
        };
        stack.set_rocm(rocm(manifest, packages));
        stack
    }

    pub fn set_rocm(&mut self, rocm: Option<Rocm>) {
        if let Some(Rocm { release, span, .. }) = rocm.clone() {
            let part = Part {
                range: release.range(),
                shown: release.to_string(),
                span,
                pinned: true,
                commit: None,
            };
            self.parts.insert(facts::ROCM.to_owned(), part);
        }
        self.rocm = rocm;
    }

    /// A part's name as a manifest must have it.
    pub fn spelled<'a>(&'a self, name: &'a str) -> &'a str {
        self.spellings.get(name).map_or(name, String::as_str)
    }

    /// A part's name as a finding's subject: `gfx942` for `gpu.gfx942`.
    pub fn subject<'a>(&'a self, name: &'a str) -> &'a str {
        facts::without_kind(name).unwrap_or(self.spelled(name))
    }

    /// How messages name a part.
    pub fn title(&self, name: &str) -> String {
        if name == PYTHON {
            return "Python".to_owned();
        }
        facts::title(name).unwrap_or_else(|| format!("`{}`", self.spelled(name)))
    }

    /// The names of the parts that fit one of the patterns.
    pub fn matching(&self, patterns: &[String]) -> impl Iterator<Item = &str> {
        self.parts
            .keys()
            .map(String::as_str)
            .filter(|name| matches_any_wildcard(patterns, name))
    }

    /// The parts to which the rule applies.
    pub fn subjects(&self, rule: &Rule) -> Vec<&str> {
        let has = |pattern: &String| {
            self.matching(std::slice::from_ref(pattern))
                .next()
                .is_some()
        };
        let applies = rule.with.iter().chain(&rule.needs).all(has) && !rule.without.iter().any(has);
        let is_at_commit = |name: &&str| rule.covers_commit(self.parts[*name].commit.as_deref());
        self.matching(&rule.packages)
            .filter(|_| applies)
            .filter(is_at_commit)
            .collect()
    }

    fn requested(manifest: &Manifest) -> BTreeMap<String, Part> {
        let mut parts = BTreeMap::new();
        for (name, request) in &manifest.pypi {
            if let DependencySource::Git {
                declared: Some(declared),
                ..
            } = &request.source
            {
                let needs = declared
                    .requires
                    .iter()
                    .filter_map(|line| requirement(line).ok());
                for needed in needs
                    .filter(|needed| needed.marker.is_true())
                    .map(|needed| PackageName::new(&needed.name))
                {
                    let served_as = manifest
                        .substitute
                        .get(&needed)
                        .map_or(needed, |new| new.value.clone());
                    parts
                        .entry(served_as.to_string())
                        .or_insert_with(Part::open);
                }
            }
            let mut part = Part::requested(&request.version, &request.span);
            if let DependencySource::Git {
                reference: Reference::Rev(rev),
                ..
            } = &request.source
            {
                part.commit = is_short_commit(rev).then(|| rev.clone());
                part.span = manifest.span(&["pypi", name, "rev"]).cloned();
            }
            parts.insert(name.to_string(), part);
        }
        for (name, spec) in &manifest.conda {
            // The simple forms of a conda version mean what they do for Python; the others wait for the lock.
            let version = spec.value.split(' ').next().unwrap_or_default();
            let prefixed = if version.starts_with(|c: char| c.is_ascii_digit()) {
                format!("=={version}")
            } else {
                version.to_owned()
            };
            let version = prefixed
                .parse()
                .unwrap_or_else(|_| VersionSpecifiers::empty());
            let name = PackageName::new(name).to_string();
            if !parts.get(&name).is_some_and(|part: &Part| part.pinned) {
                parts.insert(name, Part::requested(&version, &spec.span));
            }
        }
        parts.insert(
            PYTHON.to_owned(),
            Part::requested(&manifest.python.value.specifier(), &manifest.python.span),
        );
        parts
    }

    fn locked(manifest: &Manifest, lock: &Lock) -> BTreeMap<String, Part> {
        let requested = Self::requested(manifest);
        let mut parts = BTreeMap::new();
        // Where a native conda package and a Python one share a name, the latter comes last and counts.
        let (native, python): (Vec<_>, Vec<_>) = lock
            .packages
            .iter()
            .partition(|package| package.is_conda() && package.provides.is_empty());
        for package in native.into_iter().chain(python) {
            for (name, shown) in [(&package.normal_name(), &package.version)]
                .into_iter()
                .chain(&package.provides)
            {
                let Ok(version) = shown.parse::<Version>() else {
                    continue;
                };
                let mut part = requested
                    .get(name.as_str())
                    .cloned()
                    .unwrap_or_else(Part::open);
                part.commit = package.commit().map(str::to_owned);
                part.pinned |= !matches!(
                    package.source,
                    lock::Source::Conda { .. } | lock::Source::Pypi { .. }
                );
                parts.insert(
                    name.to_string(),
                    Part {
                        range: Range::singleton(version.only_release()),
                        shown: shown.clone(),
                        ..part
                    },
                );
            }
        }
        parts
    }

    pub fn bindings(&self) -> impl Iterator<Item = (&str, &Part)> {
        // Below 1.0 there are only placeholders, which a rule reports.
        let is_real = |part: &Part| part.release().is_none_or(|release| release.major > 0);
        self.parts
            .iter()
            .filter(move |(name, part)| is_binding(name) && is_real(part))
            .map(|(name, part)| (name.as_str(), part))
    }

    /// The versions that `name` can have. A binding follows ROCm as far as its pin lets it.
    pub fn possible(&self, name: &str) -> Option<Range> {
        let own = &self.parts.get(name)?.range;
        let following = self
            .rocm
            .as_ref()
            .filter(|_| is_binding(name))
            .map(|rocm| own.intersection(&rocm.release.series().range()));
        Some(
            following
                .filter(|range| !range.is_empty())
                .unwrap_or_else(|| own.clone()),
        )
        .filter(|range| !range.is_empty())
    }

    /// "Python 3.12", "`numba` 0.60.0", or for a binding left open "`hip-python` for ROCm 6.4.1".
    pub fn show(&self, name: &str) -> String {
        match (
            self.parts.get(name).map_or("", |part| &part.shown),
            &self.rocm,
        ) {
            ("", Some(rocm)) if is_binding(name) => {
                format!("{} for ROCm {}", self.title(name), rocm.release)
            }
            (shown, _) => format!("{} {shown}", self.title(name))
                .trim_end()
                .to_owned(),
        }
    }

    /// "`harmonize` at 5482bc6a", since all the commits of a project may have one version.
    pub fn show_commit(&self, name: &str) -> String {
        format!(
            "{} at {:.8}",
            self.title(name),
            self.parts[name].commit.as_deref().unwrap_or_default()
        )
    }

    pub fn spans<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a Span> {
        names.iter().filter_map(|name| {
            let part = self.parts.get(*name)?;
            if is_binding(name) && !part.pinned {
                self.rocm.as_ref()?.span.as_ref()
            } else {
                part.span.as_ref()
            }
        })
    }
}

fn rocm(manifest: &Manifest, packages: &[lock::Package]) -> Option<Rocm> {
    let declared = manifest.runtimes.rocm();
    Some(Rocm {
        release: lock::rocm_release(manifest, packages)?,
        span: declared.map(|rocm| rocm.span.clone()),
        from_site: declared.is_some_and(|rocm| rocm.value.supply.from == Provider::Site),
    })
}
