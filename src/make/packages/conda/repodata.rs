//! The channel's package list, from the cache or through rattler's gateway.

use std::time::Duration;

use rattler_conda_types::{PackageName, Subdir};
use rattler_repodata_gateway::fetch::{CacheAction, FetchRepoDataError};
use rattler_repodata_gateway::{ChannelConfig, Gateway, GatewayError, RepoData, SourceConfig};

use super::channel::channel;
use crate::base::error::{disk_full, with_causes};
use crate::base::{Result, temp};
use crate::context::Context;
use crate::context::net::TransientKind;
use crate::context::net::{Retries, Transient, display_url, fetch_failed, not_cached};
use crate::context::store::Bucket;
use crate::context::store::Key;
use crate::model::lock::CHANNEL;
use crate::model::target::Arch;

/// How long the list is used without asking again. Mirrors may send no cache headers.
const LIFETIME: Duration = Duration::from_secs(15 * 60);

/// The records of these packages and of all that they may need, in every version, so that a clash can be explained.
pub fn records(
    context: &Context,
    arch: Arch,
    names: &[&str],
    refresh: bool,
) -> Result<Vec<RepoData>> {
    let subdir = match arch {
        Arch::X86_64 => Subdir::Linux64,
        Arch::Aarch64 => Subdir::LinuxAarch64,
        Arch::Ppc64le => Subdir::LinuxPpc64le,
    };
    let (channel, folder) = (channel(context), context.store.dir(Bucket::Repodata));
    let query = |cache_action| {
        context.net.with_client(async |client| {
            let default = SourceConfig {
                cache_action,
                ..SourceConfig::default()
            };
            let gateway = Gateway::builder()
                .with_client(client)
                .with_cache_dir(&folder)
                .with_channel_config(ChannelConfig {
                    default,
                    ..ChannelConfig::default()
                })
                .finish();
            let names = names.iter().map(|name| PackageName::new_unchecked(*name));
            let query = gateway
                .query([channel.clone()], [subdir, Subdir::NoArch], names)
                .recursive(true);
            query.await.map(|output| output.repodata).map_err(Box::new)
        })
    };

    let stamp = Key::RepodataFetched {
        channel: channel.base_url.as_str(),
        arch,
    };
    let is_recent = !refresh && context.store.recent_memo::<()>(&stamp, LIFETIME).is_some();
    if is_recent || context.net.offline {
        match query(CacheAction::ForceCacheOnly)? {
            Ok(repodata) => return Ok(repodata),
            Err(_) if context.net.offline => {
                return Err(not_cached(format!("the package list of {CHANNEL}")));
            }
            Err(cause) => tracing::debug!(
                "the cached package list is of no use: {}",
                Transient::of_library(&cause)
            ),
        }
    }
    context
        .report
        .status("Fetching", &format!("the package list of {CHANNEL}"));
    let give_up = |cause| {
        fetch_failed(
            format!(
                "the package list at `{}`",
                display_url(channel.base_url.url())
            ),
            cause,
        )
    };
    let (mut tries, mut action) = (Retries::default(), CacheAction::CacheOrFetch);
    loop {
        let cause = match temp::mark_in_use(&folder).and_then(|_in_use| query(action))? {
            Ok(repodata) => return context.store.remember(&stamp, &()).map(|()| repodata),
            Err(cause) => cause,
        };
        if let Some(error) = disk_full(&with_causes(&cause), &folder) {
            return Err(error);
        }
        let failure = Transient::of_library(&cause);
        // In these cases the gateway has tried several times already.
        let is_cut_off = matches!(
            *cause,
            GatewayError::FetchRepoDataError(FetchRepoDataError::FailedToDownload(..))
        );
        if is_cut_off || failure.kind == TransientKind::TimedOut {
            return Err(give_up(failure));
        }
        tries.wait_after(failure).map_err(give_up)?;
        // A corrupt reply may be in the cache by now, and the server would call it current.
        action = CacheAction::NoCache;
    }
}
