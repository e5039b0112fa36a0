//! The channels' package lists (their repodata), from the cache or through rattler's gateway.

use std::io::ErrorKind::NotFound;
use std::sync::Arc;
use std::time::Duration;

use rattler_conda_types::{Channel, PackageName, Subdir};
use rattler_repodata_gateway::fetch::{CacheAction, FetchRepoDataError};
use rattler_repodata_gateway::sparse::SparseRepoData;
use rattler_repodata_gateway::{
    ChannelConfig, ChannelRelationsMode, Gateway, GatewayError, RepoData, Source, SourceConfig,
};
use serde::{Deserialize, Serialize};

use super::absent::AbsentLists;
use super::channel::url_hint;
use crate::base::error::{disk_full, with_causes};
use crate::base::text::join;
use crate::base::{Error, Result, temp};
use crate::context::Context;
use crate::context::net::{
    Retries, TransientError, TransientKind, display_url, fetch_failed, local_path, not_cached,
};
use crate::context::store::{Bucket, Key};
use crate::make::packages::remote::Remote;
use crate::model::target::Arch;

/// How long a list is used without asking again. Mirrors may send no cache headers.
const LIFETIME: Duration = Duration::from_secs(15 * 60);

const INDEXING_HINT: &str =
    "a directory of packages becomes a channel through `rattler-index` or `conda index`";

/// Noted in place of a fetch that found no channel. That leaves empty lists in the cache, with which
/// the channel's packages would silently come from the next one.
#[derive(Serialize, Deserialize)]
struct Refused {}

pub fn subdir(arch: Arch) -> Subdir {
    match arch {
        Arch::X86_64 => Subdir::Linux64,
        Arch::Aarch64 => Subdir::LinuxAarch64,
        Arch::Ppc64le => Subdir::LinuxPpc64le,
    }
}

/// For each channel, the records of these packages and of all that they may need. Every version is
/// included, so that the solver can explain a conflict.
pub fn records(
    context: &Context,
    channels: &[Remote],
    arch: Arch,
    names: &[&str],
    refresh: bool,
) -> Result<Vec<Vec<RepoData>>> {
    let subdirs = [subdir(arch), Subdir::NoArch];
    let sources = channels.iter().map(|channel| source(channel, subdirs));
    let query = RepodataQuery {
        context,
        channels,
        sources: sources.collect::<Result<_>>()?,
        arch,
        subdirs,
        names,
    };

    let store = &context.store;
    let served: Vec<_> = channels.iter().filter(|one| !one.is_local()).collect();
    let addresses: Vec<_> = served.iter().map(|channel| channel.address()).collect();
    let last_fetches: Vec<_> = addresses
        .iter()
        .map(|address| Key::RepodataFetched {
            channel: address.as_str(),
            arch,
        })
        .collect();

    let lifetime = if context.net.offline {
        Duration::MAX
    } else {
        LIFETIME
    };
    let is_usable = |key| {
        let last = store.recent_memo::<Option<Refused>>(key, lifetime);
        last.map_or(context.net.offline, |refused| refused.is_none())
    };
    let is_cached = last_fetches.iter().all(is_usable);
    if context.net.offline && !is_cached {
        return Err(not_cached(subject(channels)));
    }
    if context.net.offline || (is_cached && !refresh) {
        match query.run(CacheAction::ForceCacheOnly)? {
            Ok(repodata) => return Ok(repodata),
            Err(failure) if context.net.offline && !served.is_empty() => {
                return Err(not_cached(subject(failure.channels)));
            }
            Err(failure) => {
                let failure = TransientError::of_library(&failure.cause);
                tracing::debug!("the cached package list is of no use: {failure}");
            }
        }
    }

    context.report.status("Fetching", &subject(channels));
    let repodata = query.fetch_with_retries()?;
    for key in &last_fetches {
        store.remember(key, &None::<Refused>)?;
    }
    Ok(repodata)
}

fn subject(channels: &[Remote]) -> String {
    let names = channels.iter().map(|channel| &channel.name);
    format!("the package list of {}", join(names, "and"))
}

/// A directory's lists are opened here, since the gateway would insist on a `noarch` one.
fn source(remote: &Remote, subdirs: [Subdir; 2]) -> Result<Source> {
    let channel = Channel::from_url(remote.address());
    if !remote.is_local() {
        return Ok(channel.into());
    }

    let mut lists = Vec::new();
    for subdir in subdirs {
        let path = local_path(&remote.url)?.join(format!("{subdir}/repodata.json"));
        match SparseRepoData::from_file(channel.clone(), subdir.as_str(), &path, None) {
            Ok(list) => lists.push(Arc::new(list)),
            Err(cause) if cause.kind() == NotFound => {}
            Err(cause) => {
                let message = format!("cannot read `{}`: {cause}", path.display());
                return Err(Error::outside(message).hint(INDEXING_HINT).caused_by(cause));
            }
        }
    }
    if lists.is_empty() {
        return Err(no_channel(remote, subdirs));
    }
    Ok(Source::SparseRepoData(lists))
}

fn no_channel(channel: &Remote, [own, noarch]: [Subdir; 2]) -> Error {
    let message = format!(
        "the channel `{}` is not at `{}`: there is no `repodata.json` in `{own}` or `{noarch}`",
        channel.name,
        display_url(&channel.url)
    );
    let hint = if channel.is_local() {
        format!("check the path; {INDEXING_HINT}")
    } else {
        format!("check its name and its URL, or {}", url_hint(&channel.name))
    };
    Error::outside(message).hint(hint)
}

struct RepodataQuery<'a> {
    context: &'a Context,
    channels: &'a [Remote],
    /// One for each channel.
    sources: Vec<Source>,
    arch: Arch,
    subdirs: [Subdir; 2],
    names: &'a [&'a str],
}

/// An error of the gateway, which another attempt may not meet.
struct GatewayFailure<'a> {
    /// The channels of which one is at fault.
    channels: &'a [Remote],
    cause: Box<GatewayError>,
}

impl<'a> RepodataQuery<'a> {
    fn fetch_with_retries(&self) -> Result<Vec<Vec<RepoData>>> {
        let cache_dir = self.context.store.dir(Bucket::Repodata);
        let mut retries = Retries::default();
        let mut cache_action = CacheAction::CacheOrFetch;
        loop {
            let outcome = {
                let _in_use = temp::mark_in_use(&cache_dir)?;
                self.run(cache_action)?
            };
            let GatewayFailure { channels, cause } = match outcome {
                Ok(repodata) => return Ok(repodata),
                Err(failure) => failure,
            };
            if let Some(error) = disk_full(&with_causes(&cause), &cache_dir) {
                return Err(error);
            }
            let give_up = |failure| {
                let urls = channels
                    .iter()
                    .map(|channel| display_url(&channel.address()));
                let urls = join(urls.map(|url| format!("`{url}`")), "or");
                fetch_failed(format!("the package list at {urls}"), failure)
            };

            // After a broken download or a timeout, the gateway has already retried by itself.
            let failure = TransientError::of_library(&cause);
            let is_cut_off = matches!(
                *cause,
                GatewayError::FetchRepoDataError(FetchRepoDataError::FailedToDownload(..))
            );
            if is_cut_off || failure.kind == TransientKind::TimedOut {
                return Err(give_up(failure));
            }
            retries.wait_after(failure).map_err(give_up)?;

            // A corrupt reply may be in the cache by now, and the server would call it current.
            cache_action = CacheAction::NoCache;
        }
    }

    fn run(
        &self,
        cache_action: CacheAction,
    ) -> Result<Result<Vec<Vec<RepoData>>, GatewayFailure<'a>>> {
        let urls = self.channels.iter().map(|channel| channel.url.clone());
        let absent = Arc::new(AbsentLists::default());
        let net = &self.context.net;
        net.with_package_client(urls.collect(), Some(absent.clone()), async |client| {
            let config = ChannelConfig {
                default: SourceConfig {
                    cache_action,
                    ..SourceConfig::default()
                },
                ..ChannelConfig::default()
            };
            let gateway = Gateway::builder()
                .with_client(client)
                .with_cache_dir(self.context.store.dir(Bucket::Repodata))
                .with_channel_config(config)
                .finish();
            let query = |sources: &[Source]| {
                let names = self.names.iter().copied().map(PackageName::new_unchecked);
                // A channel could otherwise bring in others, which the manifest does not name.
                gateway
                    .query(sources.to_vec(), self.subdirs, names)
                    .channel_relations(ChannelRelationsMode::Disabled)
            };

            // Opening one channel at a time shows which is at fault. The gateway keeps them open.
            for (channels, sources) in self.channels.chunks(1).zip(self.sources.chunks(1)) {
                let opened = query(sources).await;
                self.check_exists(&channels[0], &absent)?;
                if let Err(cause) = opened.map_err(Box::new) {
                    return Ok(Err(GatewayFailure { channels, cause }));
                }
            }

            let output = query(&self.sources).recursive(true).await;
            let by_channel = |repodata: Vec<RepoData>| {
                // The gateway gives one part for each source and subdirectory, in their order.
                let parts = repodata.chunks(self.subdirs.len());
                parts.map(<[_]>::to_vec).collect()
            };
            Ok(output
                .map(|output| by_channel(output.repodata))
                .map_err(|cause| GatewayFailure {
                    channels: self.channels,
                    cause: Box::new(cause),
                }))
        })?
    }

    /// One subdirectory may be absent. If both are, the URL or the login is wrong.
    fn check_exists(&self, channel: &Remote, absent: &AbsentLists) -> Result<()> {
        let missing = absent.take();
        let is_empty = missing.len() >= self.subdirs.len();
        let mut refusals = missing.into_iter().flatten();
        let error = match refusals.find(|denied| is_empty || !denied.may_mean_absent()) {
            Some(denied) if denied.may_mean_absent() => {
                let error = channel.name_variables(denied.into_error());
                let login = error.hint.clone().unwrap_or_default();
                let url = display_url(&channel.address());
                error.hint(format!(
                    "check that `{url}` is the channel's URL; or {login}"
                ))
            }
            Some(denied) => channel.name_variables(denied.into_error()),
            None if is_empty => no_channel(channel, self.subdirs),
            None => return Ok(()),
        };
        let address = channel.address();
        let key = Key::RepodataFetched {
            channel: address.as_str(),
            arch: self.arch,
        };
        self.context.store.remember(&key, &Some(Refused {}))?;
        Err(error)
    }
}
