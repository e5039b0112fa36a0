//! The surroundings of one run: the user's project, the cache, the network and this machine.
//!
//! [`Context`] bundles the cache (`store`), the network (`net`) and the user's configuration
//! (`settings`). `download` and `findings` add the methods that need several of those at once.
//! `project` reads manifests from disk and `host` inspects this machine; neither needs a `Context`.

mod download;
mod findings;
pub mod host;
pub mod net;
mod notices;
pub mod project;
mod settings;
pub mod store;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

pub use settings::CONFIG_FILE;

use crate::base::Result;
use crate::model::config::Config;
use crate::model::report::Reporter;
use net::Net;
use store::{LocalDir, Store};

/// What every command needs. It is created once, and passed down by reference.
pub struct Context {
    /// The cache, which may be on a shared file system.
    pub store: Store,
    /// The user's private directory on this machine's own disk.
    pub local: LocalDir,
    pub net: Net,
    config: OnceLock<Result<Config>>,
    /// Receives progress, warnings and findings, since only `cli` may print.
    pub report: Arc<dyn Reporter>,
}

impl Context {
    /// Reads no settings. A published version runs its commands through a copy of envbuild that is
    /// never upgraded, so no setting, however new or wrong, may stop `run`.
    pub fn new(
        cache_dir: Option<PathBuf>,
        offline: bool,
        report: Arc<dyn Reporter>,
    ) -> Result<Self> {
        let local = LocalDir::from_environment()?;
        Ok(Self {
            store: Store::new(settings::cache_dir(cache_dir, &local)?),
            local,
            net: Net::new(offline),
            config: OnceLock::new(),
            report,
        })
    }

    /// The same surroundings, for work that reports to someone else.
    pub fn with_reporter(&self, report: Arc<dyn Reporter>) -> Result<Self> {
        Ok(Self {
            store: self.store.clone(),
            local: LocalDir::from_environment()?,
            net: Net::new(self.net.offline),
            config: OnceLock::from(self.config().cloned()),
            report,
        })
    }

    /// The settings of the site and the user, which are read when they are first needed.
    pub fn config(&self) -> Result<&Config> {
        let config = self.config.get_or_init(|| settings::config(&*self.report));
        config.as_ref().map_err(Clone::clone)
    }
}
