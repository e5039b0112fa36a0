//! The version rules, which are data: those built in, and those of the files that a manifest names.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::str::FromStr;

use pep440_rs::Version;
use serde::Deserialize;

use super::facts;
use crate::base::fs::read_user_file;
use crate::base::span::SourceFile;
use crate::base::wildcard::matches_any_wildcard;
use crate::base::{Error, Result, Span, serde_as_text};
use crate::model::PackageName;
use crate::model::manifest::pypi::{is_same_commit, is_short_commit};
use crate::model::vendor::Vendor;
use crate::model::version::Range;
use crate::model::{Code, Manifest, Severity};

/// For each package, its commits from the oldest to the newest.
type Histories = BTreeMap<String, Vec<String>>;

#[derive(Default)]
pub struct Rules {
    pub rules: Vec<Rule>,
    pub histories: Histories,
}

pub fn built_in() -> Rules {
    let mut rules = Rules::default();
    rules
        .add("rules.toml".as_ref(), include_str!("rules.toml"))
        .expect("the built-in rules are valid");
    rules
}

pub fn load(manifest: &Manifest) -> Result<Rules> {
    let mut rules = built_in();
    let mut seen = std::collections::BTreeSet::new();
    for file in manifest
        .rule_files
        .iter()
        .filter(|file| seen.insert(&file.value))
    {
        let text = read_user_file(&file.value)?.ok_or_else(|| {
            Error::usage(format!("there is no file `{}`", file.value.display()))
                .at(&file.span)
                .hint("a path in `rules` is relative to the file that holds it")
        })?;
        rules.add(&file.value, &text)?;
    }
    Ok(rules)
}

impl Rules {
    fn add(&mut self, path: &std::path::Path, text: &str) -> Result<()> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            #[serde(default)]
            history: BTreeMap<String, toml::Spanned<String>>,
            #[serde(default)]
            rule: Vec<toml::Spanned<Rule>>,
        }
        let file = SourceFile::new(path, text);
        let bad = |message: &str, range| {
            Error::usage(format!("this is not a rule: {message}"))
                .at(&Span::new(&file, range))
                .hint("the book's page on rules gives the format")
        };
        let parsed: File = toml::from_str(&file.text)
            .map_err(|cause| bad(cause.message(), cause.span().unwrap_or_default()))?;
        for (package, list) in parsed.history {
            let commits: Vec<_> = list
                .get_ref()
                .split_whitespace()
                .map(str::to_owned)
                .collect();
            refuse_other_than_commits(&commits).map_err(|cause| bad(&cause, list.span()))?;
            self.histories
                .entry(PackageName::new(package).to_string())
                .or_default()
                .extend(commits);
        }
        for rule in parsed.rule {
            let span = rule.span();
            self.rules.push(
                rule.into_inner()
                    .checked(&self.histories)
                    .map_err(|cause| bad(&cause, span))?,
            );
        }
        Ok(())
    }
}

fn refuse_other_than_commits<'a>(
    words: impl IntoIterator<Item = &'a String>,
) -> Result<(), String> {
    match words.into_iter().find(|word| !is_short_commit(word)) {
        Some(word) => Err(format!(
            "`{word}` is no commit, which takes at least 7 hexadecimal digits"
        )),
        None => Ok(()),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub code: Code,
    #[serde(deserialize_with = "one_or_more")]
    pub packages: Vec<String>,
    /// Without this, having the package in a version that a row covers is the fault.
    pub needs: Option<String>,
    #[serde(default, deserialize_with = "one_or_more")]
    pub with: Vec<String>,
    #[serde(default, deserialize_with = "one_or_more")]
    pub without: Vec<String>,
    /// The rule applies only to a package at one of these commits.
    commits: Option<Vec<String>>,
    /// These give `commits` as a stretch of the package's history.
    since: Option<String>,
    before: Option<String>,
    /// What the site's ROCm must have, below its prefix. Lacking one of them is the fault.
    #[serde(default, deserialize_with = "one_or_more")]
    pub files: Vec<String>,
    /// The rows are meant to cover every version, so one that they lack gets a note.
    #[serde(default)]
    pub table: bool,
    /// The last release of `needs` that the rows know of.
    known: Option<Releases>,
    pub message: Option<String>,
    pub hint: Option<String>,
    pub source: String,
    #[serde(default)]
    rows: Vec<Row>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Row {
    /// Those of the rule's packages that it is for; by default, all.
    packages: Vec<String>,
    pub when: Releases,
    pub then: Releases,
    pub because: Option<String>,
    known: Option<Releases>,
    severity: Option<Severity>,
}

fn one_or_more<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    match toml::Value::deserialize(from)? {
        toml::Value::String(one) => Ok(vec![one]),
        other => other.try_into().map_err(serde::de::Error::custom),
    }
}

impl Rule {
    /// The error completes "this is not a rule: …".
    fn checked(self, histories: &Histories) -> Result<Self, String> {
        match &self.needs {
            None if self.message.is_none() => {
                return Err("it has neither `needs` nor a `message`".to_owned());
            }
            Some(_) if !self.files.is_empty() => {
                return Err("it has both `needs` and `files`".to_owned());
            }
            Some(_) if self.rows.is_empty() => {
                return Err("it has `needs` and no `rows`".to_owned());
            }
            Some(needs)
                if needs
                    .strip_prefix("runtime.")
                    .is_some_and(|section| Vendor::of_section(section).is_none()) =>
            {
                return Err(format!("there is no part `{needs}`"));
            }
            _ => {}
        }
        refuse_other_than_commits(
            self.commits
                .iter()
                .flatten()
                .chain(&self.since)
                .chain(&self.before),
        )?;
        let mut rule = self.normalized();
        if rule.since.is_some() || rule.before.is_some() {
            let package = rule.packages.join(", ");
            let history = histories.get(&package).map_or(&[][..], Vec::as_slice);
            let place = |commit: &String| {
                let place = history
                    .iter()
                    .position(|known| is_same_commit(known, commit));
                place.ok_or_else(|| format!("`[history]` does not list `{commit}` for `{package}`"))
            };
            let first = rule.since.as_ref().map_or(Ok(0), place)?;
            let end = rule.before.as_ref().map_or(Ok(history.len()), place)?;
            let stretch = history
                .get(first..end)
                .ok_or("`since` comes after `before`")?;
            rule.commits
                .get_or_insert_default()
                .extend_from_slice(stretch);
        }
        Ok(rule)
    }

    pub fn is_about_commits(&self) -> bool {
        self.commits.is_some()
    }

    pub fn covers_commit(&self, commit: Option<&str>) -> bool {
        let Some(listed) = &self.commits else {
            return true;
        };
        commit.is_some_and(|commit| listed.iter().any(|known| is_same_commit(known, commit)))
    }

    fn normalized(mut self) -> Self {
        if self.rows.is_empty() {
            self.rows.push(Row::default());
        }
        self.rows
            .iter_mut()
            .for_each(|row| row.known = row.known.take().or(self.known.clone()));
        let of_rows = self.rows.iter_mut().flat_map(|row| &mut row.packages);
        let lists = [&mut self.packages, &mut self.with, &mut self.without];
        for name in lists
            .into_iter()
            .flatten()
            .chain(&mut self.needs)
            .chain(of_rows)
        {
            *name = facts::part_name(name);
        }
        self
    }

    pub fn rows(&self, package: &str) -> impl DoubleEndedIterator<Item = &Row> + Clone {
        self.rows.iter().filter(move |row| {
            row.packages.is_empty() || matches_any_wildcard(&row.packages, package)
        })
    }
}

impl Row {
    pub fn severity(&self) -> Severity {
        self.severity.unwrap_or(Severity::Error)
    }

    /// Whether all these versions of `needs` are newer than the table.
    pub fn is_outdated_by(&self, needed: &Range) -> bool {
        let end = self.known.as_ref().and_then(Releases::end);
        end.is_some_and(|end| needed.subset_of(&Range::higher_than(end)))
    }
}

/// The releases from `first` to `last`, with all that start with `last`.
#[derive(Clone, Default)]
pub struct Releases {
    pub first: Option<Version>,
    pub last: Option<Version>,
}

impl Releases {
    /// The first release after these.
    fn end(&self) -> Option<Version> {
        let (last, leading) = self.last.as_ref()?.release().split_last()?;
        Some(Version::new(
            leading.iter().copied().chain([last.saturating_add(1)]),
        ))
    }

    pub fn range(&self) -> Range {
        let from = self.first.clone().map_or(Range::full(), Range::higher_than);
        from.intersection(&self.end().map_or(Range::full(), Range::strictly_lower_than))
    }

    /// As a manifest would ask for them.
    pub fn requirement(&self) -> String {
        let bounds = [
            self.first.as_ref().map(|first| format!(">={first}")),
            self.end().map(|end| format!("<{end}")),
        ];
        bounds.into_iter().flatten().collect::<Vec<_>>().join(",")
    }

    /// Joins runs that follow one another without a gap.
    pub fn joined<'a>(all: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let mut joined: Vec<Self> = Vec::new();
        for next in all {
            match joined.last_mut() {
                Some(run) if run.end() == next.first => run.last.clone_from(&next.last),
                _ => joined.push(next.clone()),
            }
        }
        joined
    }
}

impl Display for Releases {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.first, &self.last) {
            (Some(first), Some(last)) if first.release() == last.release() => write!(f, "{first}"),
            (Some(first), Some(last)) => write!(f, "{first} to {last}"),
            (Some(first), None) => write!(f, "{first} or later"),
            (None, Some(last)) => write!(f, "{last} or earlier"),
            (None, None) => f.write_str("in any version"),
        }
    }
}

impl FromStr for Releases {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let end = |text: &str| {
            let parsed = (!text.is_empty()).then(|| text.parse()).transpose();
            parsed.map_err(|_| {
                format!("`{text}` is no release; write `6.2`, `6.2-6.4.1`, `6.2-` or `-6.2`")
            })
        };
        let releases = Self {
            first: end(first)?,
            last: end(last)?,
        };
        if releases.range().is_empty() {
            Err(format!("`{text}` ends before it starts"))
        } else {
            Ok(releases)
        }
    }
}

serde_as_text!(Releases);
