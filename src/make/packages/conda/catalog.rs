//! The records that the solver may choose from. Each package has them from one channel or file.
//!
//! That is the source which its entry names, or else the first of `channels` that has any release of
//! it. A channel that only entries name also serves what their packages need and no other has.

use std::collections::{BTreeMap, BTreeSet};

use rattler_conda_types::RepoDataRecord;
use rattler_repodata_gateway::RepoData;

use super::channel::channel;
use super::spec::{Spec, name_in};
use super::{local, repodata};
use crate::base::text::{join, quoted};
use crate::base::{Error, Result};
use crate::context::Context;
use crate::model::Manifest;
use crate::model::manifest::{CondaSource, DEFAULT_CHANNEL, Located};
use crate::model::target::Arch;

static NO_SOURCES: BTreeMap<String, Located<CondaSource>> = BTreeMap::new();

pub struct Catalog<'a> {
    manifest: &'a Manifest,
    arch: Arch,
    /// The manifest's `channels`, and then those that only entries name.
    channels: Vec<&'a str>,
    /// One item for each channel.
    repodata: Vec<Vec<RepoData>>,
    sources: &'a BTreeMap<String, Located<CondaSource>>,
    files: Vec<RepoDataRecord>,
    /// For each name, the positions of the channels that have it, in rising order.
    holders: BTreeMap<String, Vec<usize>>,
}

impl<'a> Catalog<'a> {
    pub fn load(
        context: &Context,
        manifest: &'a Manifest,
        specs: &[Spec],
        arch: Arch,
        refresh: bool,
    ) -> Result<Self> {
        let mut channels = manifest.channels.names();
        // A solve for another processor is for a Python that only runs tools. A site's channel and
        // files may have nothing for that processor.
        let is_for_target = arch == manifest.target.arch;
        if !is_for_target && channels.contains(&DEFAULT_CHANNEL) {
            channels = vec![DEFAULT_CHANNEL];
        }
        let sources = if is_for_target {
            &manifest.conda_sources
        } else {
            &NO_SOURCES
        };

        let mut files = Vec::new();
        let mut names = BTreeSet::from_iter(specs.iter().map(Spec::name));
        for (name, source) in sources {
            match &source.value {
                CondaSource::Channel(own) if channels.contains(&own.as_str()) => {}
                CondaSource::Channel(own) => channels.push(own),
                CondaSource::Path(path) => {
                    let record = local::record(name, path, arch);
                    files.push(record.map_err(|error| error.at(&source.span))?);
                }
            }
        }
        for file in &files {
            names.remove(name_of(file));
        }
        let needs = files.iter().flat_map(|file| &file.package_record.depends);
        names.extend(needs.map(|spec| name_in(spec)));

        let remotes = channels.iter().map(|name| channel(context, manifest, name));
        let remotes = remotes.collect::<Result<Vec<_>>>()?;
        let repodata = repodata::records(context, &remotes, arch, &Vec::from_iter(names), refresh)?;

        let mut holders = BTreeMap::<_, Vec<_>>::new();
        for (position, parts) in repodata.iter().enumerate() {
            let records = parts.iter().flat_map(RepoData::iter);
            for name in BTreeSet::from_iter(records.map(name_of)) {
                holders.entry(name.to_owned()).or_default().push(position);
            }
        }
        Ok(Self {
            manifest,
            arch,
            channels,
            repodata,
            sources,
            files,
            holders,
        })
    }

    pub fn records(&self) -> impl Iterator<Item = &RepoDataRecord> {
        let by_channel = self.repodata.iter().enumerate();
        let from_channels = by_channel.flat_map(move |(position, parts)| {
            let records = parts.iter().flat_map(RepoData::iter);
            records.filter(move |record| self.position_for(name_of(record)) == Some(position))
        });
        from_channels.chain(&self.files)
    }

    /// The channel that serves a package. It is `None` for a file, and for a name that none serves.
    pub fn channel_for(&self, name: &str) -> Option<&'a str> {
        Some(self.channels[self.position_for(name)?])
    }

    fn position_for(&self, name: &str) -> Option<usize> {
        if self.files.iter().any(|file| name_of(file) == name) {
            return None;
        }
        if let Some(own) = self.own_channel(name) {
            return self.channels.iter().position(|channel| *channel == own);
        }
        let first = *self.holders.get(name)?.first()?;
        let is_listed = first < self.manifest.channels.order.len();
        (is_listed || !self.manifest.conda.contains_key(name)).then_some(first)
    }

    fn own_channel(&self, name: &str) -> Option<&'a str> {
        match &self.sources.get(name)?.value {
            CondaSource::Channel(channel) => Some(channel),
            CondaSource::Path(_) => None,
        }
    }

    /// The channels that have the package, and are passed over.
    fn other_holders(&self, name: &str) -> impl Iterator<Item = &'a str> {
        let serving = self.position_for(name);
        let positions = self.holders.get(name).into_iter().flatten();
        positions
            .filter(move |position| Some(**position) != serving)
            .map(|position| self.channels[*position])
    }

    /// The error for a requirement on a name of which the solver has no record.
    pub fn no_such_package(&self, spec: &Spec) -> Error {
        let name = spec.name();
        let unhashed = |record: &RepoDataRecord| {
            name_of(record) == name && record.package_record.sha256.is_none()
        };
        if let Some(channel) = self.channel_for(name)
            && self.records().any(unhashed)
        {
            let message = format!("{channel} gives no SHA-256 for `{name}`, which a lock needs");
            let hint = "have the channel indexed again, or give the package's file as `path`";
            return Error::refused(message).at(&spec.span).hint(hint);
        }

        let searched = match self.own_channel(name) {
            Some(own) => vec![own],
            None => self.manifest.channels.names(),
        };
        let verb = if searched.len() == 1 { "has" } else { "have" };
        let message = format!(
            "{} {verb} no package `{name}` for {}",
            join(&searched, "and"),
            self.arch
        );
        let hint = if let Some(other) = self.other_holders(name).next() {
            format!("{other} has it: {}", own_channel_edit(name, other))
        } else if !self.channels.contains(&DEFAULT_CHANNEL) {
            format!("check the name, or add `\"{DEFAULT_CHANNEL}\"` to `channels`")
        } else {
            let hint = "check the name; a Python package may belong in `[pypi]`".to_owned();
            let hints: Vec<_> = [hint].into_iter().chain(self.unused_channels()).collect();
            hints.join("; ")
        };
        Error::refused(message).at(&spec.span).hint(hint)
    }

    /// What the choice of channels may have to do with a conflict that `explanation` describes.
    pub fn conflict_hints(&self, explanation: &str) -> Vec<String> {
        let is_in_name = |c: char| c.is_alphanumeric() || "-_.+".contains(c);
        let words = BTreeSet::from_iter(explanation.split(|c| !is_in_name(c)));
        let shadowed = words.into_iter().filter_map(|name| {
            let serving = self.channel_for(name)?;
            let other = self.other_holders(name).next()?;
            let edit = own_channel_edit(name, other);
            Some(format!(
                "`{name}` comes only from {serving}: for the releases of {other}, {edit}"
            ))
        });
        shadowed.take(2).chain(self.unused_channels()).collect()
    }

    fn unused_channels(&self) -> Option<String> {
        let declared = self.manifest.channels.declared.keys();
        let unused = declared.filter(|name| !self.channels.contains(&name.as_str()));
        let unused = quoted(unused, "and");
        (!unused.is_empty()).then(|| {
            format!("a channel is searched only if `channels` lists it, and it lacks {unused}")
        })
    }
}

fn own_channel_edit(name: &str, channel: &str) -> String {
    format!("give `{name}` the key `channel = \"{channel}\"` in `[conda]`")
}

pub fn name_of(record: &RepoDataRecord) -> &str {
    record.package_record.name.as_normalized()
}
