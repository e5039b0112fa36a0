//! Git sources, through the machine's own `git`, so that the user's credentials and rewrites of addresses apply.

use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::base::process::check;
use crate::base::{Error, IoContext, Result, Sha256, fs};
use crate::context::Context;
use crate::context::net::not_cached;
use crate::context::store::Key;
use crate::model::manifest::pypi::{Reference, is_commit, is_remote};

/// The name to unpack a `snapshot` under.
pub const SNAPSHOT_NAME: &str = "snapshot.tar";

struct Repository<'a> {
    url: &'a str,
    dir: &'a Path,
}

impl<'a> Repository<'a> {
    fn new(context: &Context, url: &'a str, dir: &'a Path) -> Result<Self> {
        if context.net.offline && is_remote(url) {
            return Err(not_cached(format!("`{url}`")));
        }
        context.report.status("Cloning", url);
        fs::create_dir_all(dir)?;
        // git runs in the clone, where a relative path would mean something else.
        let is_path = !is_remote(url) && !url.starts_with("file:");
        let origin = if is_path {
            std::path::absolute(url).on("find", url)?
        } else {
            url.into()
        };
        let repository = Self { url, dir };
        repository.git(&["init", "--quiet"])?;
        repository.git(&["remote", "add", "--", "origin", &origin.to_string_lossy()])?;
        Ok(repository)
    }

    fn git(&self, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new("git");
        for inherited in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
            command.env_remove(inherited);
        }
        command
            .current_dir(self.dir)
            .env("GIT_TERMINAL_PROMPT", "0")
            .args(["-c", "core.autocrlf=false"]);
        check(command.args(arguments), |complaint| {
            Error::outside(format!("cannot fetch `{}`:\n{complaint}", self.url))
                .hint("check that `git ls-remote` reaches that address from here")
        })
    }

    fn fetch(&self, what: &[&str]) -> Result<()> {
        self.git(&[&["fetch", "--quiet", "origin"], what].concat())
            .map(drop)
    }

    /// Checks out `revision` with its submodules, and returns its commit.
    fn check_out(&self, revision: &str, as_written: &str) -> Result<String> {
        let commit = self.git(&["rev-parse", "--verify", &format!("{revision}^{{commit}}")]).map_err(|_| {
            Error::refused(format!("`{}` has no `{as_written}`", self.url))
                .hint("check the `rev`, `tag` or `branch`; if it was rewritten, run `envbuild lock --update`")
        })?;
        self.git(&["checkout", "--quiet", "--detach", commit.trim()])?;
        if self.dir.join(".gitmodules").exists() {
            self.git(&["submodule", "update", "--quiet", "--init", "--recursive"])?;
        }
        Ok(commit.trim().to_owned())
    }
}

/// Clones into the new folder `dir`, with the history from which a project may take its version.
/// Returns the commit.
pub fn clone(context: &Context, url: &str, reference: &Reference, dir: &Path) -> Result<String> {
    let repository = Repository::new(context, url, dir)?;
    repository.fetch(&["--tags"])?;
    match reference {
        Reference::Tag(tag) => repository.check_out(&format!("refs/tags/{tag}"), tag),
        Reference::Branch(branch) => {
            repository.check_out(&format!("refs/remotes/origin/{branch}"), branch)
        }
        Reference::Head => repository
            .fetch(&["HEAD"])
            .and_then(|()| repository.check_out("FETCH_HEAD", "HEAD")),
        // A server gives a full commit or any of its references by name, but not a shortened commit.
        Reference::Rev(rev) => match repository.fetch(&[rev]) {
            Ok(()) if !is_commit(rev) => repository.check_out("FETCH_HEAD", rev),
            _ => repository.check_out(rev, rev),
        },
    }
}

/// Takes the archive with this digest as the commit's [`snapshot`].
pub fn adopt(context: &Context, commit: &str, archive: &Sha256) -> Result<()> {
    context
        .store
        .remember(&Key::GitSnapshot { commit }, archive)
}

/// The files of a commit as a tar archive in the store.
pub fn snapshot(context: &Context, url: &str, commit: &str) -> Result<PathBuf> {
    if let Some(path) = context
        .store
        .memo(&Key::GitSnapshot { commit })
        .and_then(|sha256| context.store.blob(&sha256))
    {
        return Ok(path);
    }
    let scratch = context.local.scratch()?;
    let repository = Repository::new(context, url, scratch.path())?;
    repository
        .fetch(&["--depth=1", commit])
        .or_else(|_| repository.fetch(&["--tags"]))?;
    repository.check_out(commit, commit)?;

    let mut tar = tar::Builder::new(BufWriter::new(context.store.new_blob()?));
    tar.mode(tar::HeaderMode::Deterministic);
    tar.follow_symlinks(false);
    let walk = walkdir::WalkDir::new(scratch.path())
        .min_depth(1)
        .sort_by_file_name()
        .into_iter();
    for entry in walk.filter_entry(|entry| entry.file_name() != ".git") {
        let path = entry.on("read", scratch.path())?.into_path();
        let name = Path::new("source").join(path.strip_prefix(scratch.path()).unwrap_or(&path));
        tar.append_path_with_name(&path, name)
            .on("archive", &path)?;
    }
    let blob = tar
        .into_inner()
        .and_then(|out| Ok(out.into_inner()?))
        .on("archive", scratch.path())?;
    adopt(context, commit, &blob.content().sha256)?;
    context.store.keep_blob(blob)
}

/// Makes a folder a repository with one commit, which is the same for the same files.
pub fn commit_all(dir: &Path) -> Result<()> {
    for arguments in [
        &["init", "--quiet"][..],
        &["add", "--all", "--force"],
        &["commit", "--quiet", "--message=source"],
    ] {
        let mut git = Command::new("git");
        crate::base::process::scrub(&mut git, |name| name == "PATH")
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .current_dir(dir);
        git.envs(
            ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "1980-01-02T00:00:00Z")),
        );
        git.args([
            "-c",
            "user.name=envbuild",
            "-c",
            "user.email=envbuild@localhost",
        ])
        .args(arguments);
        check(&mut git, |complaint| {
            Error::outside(format!("git failed:\n{complaint}")).hint("check that `git` works here")
        })?;
    }
    Ok(())
}
