//! Fetches git sources with the machine's own `git`, so that the user's credentials and URL
//! rewrites apply.

use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::base::process::{check, scrub};
use crate::base::{Error, IoContext, Result, Sha256, fs};
use crate::context::Context;
use crate::context::net::not_cached;
use crate::context::store::{Key, NewBlob};
use crate::model::manifest::pypi::{GitReference, is_commit, is_remote};

/// The file name to unpack a [`snapshot`] under, which gives its format.
pub const SNAPSHOT_NAME: &str = "snapshot.tar";

/// A new local repository in `dir`, whose remote `origin` is `url`.
struct Repository<'a> {
    url: &'a str,
    dir: &'a Path,
}

impl<'a> Repository<'a> {
    fn init(context: &Context, url: &'a str, dir: &'a Path) -> Result<Self> {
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

    /// Runs git in the repository, and returns what it prints.
    fn git(&self, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new("git");
        // These would point git at another repository, for example if envbuild runs in a hook.
        for inherited in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
            command.env_remove(inherited);
        }
        command
            .current_dir(self.dir)
            .env("GIT_TERMINAL_PROMPT", "0")
            .args(["-c", "core.autocrlf=false"])
            .args(arguments);
        check(&mut command, |output| {
            Error::outside(format!("cannot fetch `{}`:\n{output}", self.url))
                .hint("check that `git ls-remote` reaches that URL from here")
        })
    }

    fn fetch(&self, arguments: &[&str]) -> Result<()> {
        self.git(&[&["fetch", "--quiet", "origin"], arguments].concat())?;
        Ok(())
    }

    /// Checks out `revision` with its submodules, and returns its commit. An error calls the
    /// revision `as_written`, which is the manifest's name for it.
    fn check_out(&self, revision: &str, as_written: &str) -> Result<String> {
        let unknown = |_| {
            let hint = "check the `rev`, `tag` or `branch`; if it was rewritten, \
                        run `envbuild lock --update`";
            Error::refused(format!("`{}` has no `{as_written}`", self.url)).hint(hint)
        };
        let printed = self
            .git(&["rev-parse", "--verify", &format!("{revision}^{{commit}}")])
            .map_err(unknown)?;
        let commit = printed.trim();

        self.git(&["checkout", "--quiet", "--detach", commit])?;
        if self.dir.join(".gitmodules").exists() {
            self.git(&["submodule", "update", "--quiet", "--init", "--recursive"])?;
        }
        Ok(commit.to_owned())
    }
}

/// Clones into the new directory `dir`, with the history from which a project may take its
/// version. Returns the commit.
pub fn clone(context: &Context, url: &str, reference: &GitReference, dir: &Path) -> Result<String> {
    let repository = Repository::init(context, url, dir)?;
    repository.fetch(&["--tags"])?;
    match reference {
        GitReference::Tag(tag) => repository.check_out(&format!("refs/tags/{tag}"), tag),
        GitReference::Branch(branch) => {
            repository.check_out(&format!("refs/remotes/origin/{branch}"), branch)
        }
        GitReference::Head => {
            repository.fetch(&["HEAD"])?;
            repository.check_out("FETCH_HEAD", "HEAD")
        }
        // A server can be asked for a full commit or for a reference. A shortened commit can only
        // be looked up in the history that was fetched above.
        GitReference::Rev(rev) => match repository.fetch(&[rev]) {
            Ok(()) if !is_commit(rev) => repository.check_out("FETCH_HEAD", rev),
            _ => repository.check_out(rev, rev),
        },
    }
}

/// Records the archive with this digest as the commit's [`snapshot`].
pub fn record_snapshot(context: &Context, commit: &str, archive: &Sha256) -> Result<()> {
    let key = Key::GitSnapshot { commit };
    context.store.remember(&key, archive)
}

/// The files of a commit as a tar archive in the store.
pub fn snapshot(context: &Context, url: &str, commit: &str) -> Result<PathBuf> {
    let store = &context.store;
    if let Some(sha256) = store.memo(&Key::GitSnapshot { commit })
        && let Some(path) = store.blob(&sha256)
    {
        return Ok(path);
    }

    let scratch = context.local.scratch()?;
    let repository = Repository::init(context, url, scratch.path())?;
    // Not every server gives out a single commit.
    if repository.fetch(&["--depth=1", commit]).is_err() {
        repository.fetch(&["--tags"])?;
    }
    repository.check_out(commit, commit)?;

    let blob = archive_work_tree(scratch.path(), store.new_blob()?)?;
    record_snapshot(context, commit, &blob.content().sha256)?;
    store.keep_blob(blob)
}

/// The same files always give the same archive. Like an sdist, it has one top-level directory.
fn archive_work_tree(root: &Path, blob: NewBlob) -> Result<NewBlob> {
    let mut tar = tar::Builder::new(BufWriter::new(blob));
    tar.mode(tar::HeaderMode::Deterministic);
    tar.follow_symlinks(false);

    let entries = walkdir::WalkDir::new(root)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| entry.file_name() != ".git");
    for entry in entries {
        let path = entry.on("read", root)?.into_path();
        let name = Path::new("source").join(path.strip_prefix(root).unwrap_or(&path));
        tar.append_path_with_name(&path, name)
            .on("archive", &path)?;
    }

    let buffered = tar.into_inner().on("archive", root)?;
    buffered.into_inner().on("archive", root)
}

/// Makes a directory a repository with one commit, which is the same for the same files.
pub fn commit_all(dir: &Path) -> Result<()> {
    local_git(dir, &["init", "--quiet"])?;
    local_git(dir, &["add", "--all", "--force"])?;
    local_git(dir, &["commit", "--quiet", "--message=source"])?;
    Ok(())
}

/// Has git overlook the patches in a clone. A backend would otherwise take a release for work in
/// progress, and give it the next version.
pub fn hide_changes(clone: &Path) -> Result<()> {
    let changed = local_git(clone, &["ls-files", "--modified", "-z"])?;
    let mut arguments = vec!["update-index", "--assume-unchanged", "--"];
    arguments.extend(changed.split_terminator('\0'));
    local_git(clone, &arguments)?;
    Ok(())
}

/// Runs git with none of the user's settings, and returns what it prints.
fn local_git(dir: &Path, arguments: &[&str]) -> Result<String> {
    const DATE: &str = "1980-01-02T00:00:00Z";

    let mut command = Command::new("git");
    scrub(&mut command, |name| name == "PATH")
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .env("GIT_AUTHOR_DATE", DATE)
        .env("GIT_COMMITTER_DATE", DATE)
        .current_dir(dir)
        .args(["-c", "user.name=envbuild"])
        .args(["-c", "user.email=envbuild@localhost"])
        .args(arguments);
    check(&mut command, |output| {
        Error::outside(format!("git failed:\n{output}")).hint("check that `git` works here")
    })
}
