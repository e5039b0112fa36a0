//! Starts the `uv` program with nothing of the user's that could change its answers.

use std::path::{Path, PathBuf};
use std::process::Command;

use url::Url;

use crate::base::process::{check, scrub};
use crate::base::{Error, Result};
use crate::context::Context;
use crate::context::store::Bucket;
use crate::model::config::as_folder;

/// Flags for every call. Each also passes `--no-config` or a configuration of its own.
pub(super) const QUIET: [&str; 3] = ["--no-python-downloads", "--no-progress", "--color=never"];
/// Flags for work on local files, which uv would otherwise unpack into the user's file quota.
pub(super) const LOCAL: [&str; 3] = ["--no-config", "--no-cache", "--offline"];

pub struct Uv {
    pub program: PathBuf,
    /// uv needs an interpreter even to solve, since it may run a `setup.py`.
    pub python: PathBuf,
}

/// Variables that say how to reach the network. uv would obey `UV_*` even under `--no-config`.
fn is_about_network(name: &str) -> bool {
    matches!(name, "SSL_CERT_FILE" | "SSL_CERT_DIR") || name.to_lowercase().ends_with("_proxy")
}

impl Uv {
    /// A command whose home and working folder is `scratch`.
    pub(super) fn isolated(&self, scratch: &Path) -> Command {
        let mut command = Command::new(&self.program);
        scrub(&mut command, is_about_network)
            .envs([
                ("HOME", scratch),
                ("TMPDIR", scratch),
                ("PATH", Path::new("/usr/bin:/bin")),
            ])
            .current_dir(scratch)
            .args(QUIET);
        command
    }

    /// For work with indexes.
    pub(super) fn online(&self, context: &Context, scratch: &Path) -> Command {
        let mut command = self.isolated(scratch);
        command
            .args(["--system-certs", "--cache-dir"])
            .arg(context.store.dir(Bucket::Uv));
        command.env("UV_HTTP_TIMEOUT", context.net.timeout.as_secs().to_string());
        command.args(context.net.offline.then_some("--offline"));
        command
    }

    /// The address of the index that uv uses when it is told of none.
    pub fn default_index(&self, context: &Context) -> Result<Url> {
        let scratch = context.local.scratch()?;
        let mut command = self.isolated(scratch.path());
        command.args(LOCAL).args([
            "pip",
            "compile",
            "-",
            "--emit-index-url",
            "--no-header",
            "--python",
        ]);
        let printed = check(command.arg(&self.python), broken)?;
        let address = printed
            .split_whitespace()
            .find_map(|word| Url::parse(word).ok());
        address
            .map(as_folder)
            .ok_or_else(|| broken(format!("it names no index in `{printed}`")))
    }
}

pub(super) fn broken(complaint: String) -> Error {
    Error::outside(format!("uv failed:\n{complaint}"))
        .hint("check the network, any proxy or mirror, and the room in the cache; then run the command again")
}
