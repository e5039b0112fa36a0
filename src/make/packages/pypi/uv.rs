//! Starts the `uv` program with none of the user's settings, which could change its answers.

use std::path::{Path, PathBuf};
use std::process::Command;

use url::Url;

use crate::base::process::{check, scrub};
use crate::base::text::join;
use crate::base::threads::limit_for_tools;
use crate::base::{Error, Result};
use crate::context::store::Bucket;
use crate::context::{Context, net};
use crate::model::config::with_trailing_slash;

/// Flags for every call. Each also passes `--no-config` or a configuration of its own.
const COMMON_FLAGS: [&str; 3] = ["--no-python-downloads", "--no-progress", "--color=never"];

/// Flags for work on local files. uv would otherwise unpack those into its cache, where they count
/// against the user's file quota.
const LOCAL_FLAGS: [&str; 3] = ["--no-config", "--no-cache", "--offline"];

pub struct Uv {
    pub program: PathBuf,
    /// uv needs an interpreter even to solve.
    pub python: PathBuf,
}

impl Uv {
    /// A command whose home and working directory is `scratch`.
    fn isolated(&self, scratch: &Path) -> Command {
        let mut command = Command::new(&self.program);
        // uv would obey `UV_*` variables even under `--no-config`.
        scrub(&mut command, is_network_variable)
            .env("HOME", scratch)
            .env("TMPDIR", scratch)
            .env("PATH", "/usr/bin:/bin")
            // Its messages are matched line by line.
            .env("UV_NO_WRAP", "1")
            .current_dir(scratch)
            .args(COMMON_FLAGS);
        command
    }

    /// An isolated command for work with indexes, which uses envbuild's cache and timeout.
    pub(super) fn online(&self, context: &Context, scratch: &Path) -> Result<Command> {
        let mut command = self.isolated(scratch);
        command
            .args(["--system-certs", "--cache-dir"])
            .arg(context.store.dir(Bucket::Uv))
            .env("UV_HTTP_TIMEOUT", net::timeout()?.as_secs().to_string());
        if context.net.offline {
            command.arg("--offline");
        }
        Ok(command)
    }

    /// The URL of the index that uv uses when it is given none.
    pub fn default_index(&self, context: &Context) -> Result<Url> {
        let scratch = context.local.scratch()?;
        // With no requirements to compile, uv prints only the index.
        let mut command = self.isolated(scratch.path());
        command
            .args(LOCAL_FLAGS)
            .args(["pip", "compile", "-", "--emit-index-url", "--no-header"])
            .arg("--python")
            .arg(&self.python);
        let printed = check(&mut command, uv_failed)?;

        let mut words = printed.split_whitespace();
        match words.find_map(|word| Url::parse(word).ok()) {
            Some(url) => Ok(with_trailing_slash(url)),
            None => Err(uv_failed(format!("it names no index in `{printed}`"))),
        }
    }
}

fn is_network_variable(name: &str) -> bool {
    matches!(name, "SSL_CERT_FILE" | "SSL_CERT_DIR") || name.to_lowercase().ends_with("_proxy")
}

pub(super) fn uv_failed(output: String) -> Error {
    let mut suspects = vec![
        "the network",
        "any proxy or mirror",
        "the room in the cache",
    ];
    // uv panics if it cannot start a thread, and its message may not say so.
    if limit_for_tools().is_some() {
        suspects.push("how near you are to `ulimit -u`");
    }
    let suspects = join(suspects, "and");
    Error::outside(format!("uv failed:\n{output}"))
        .hint(format!("check {suspects}; then run the command again"))
}
