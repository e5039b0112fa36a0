//! A project in a temporary directory, and the commands that run there.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{BASE, REPOSITORY, Ran, envbuild, run, sha256};

pub struct Project {
    dir: tempfile::TempDir,
    /// Holds the directories `cache` and `local`.
    state: PathBuf,
    has_network: bool,
    /// The program that takes the place of the pinned uv.
    pub(super) uv: Option<PathBuf>,
}

impl Project {
    /// An empty project, which leaves nothing behind outside its own directory.
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self {
            state: dir.path().join("state"),
            dir,
            has_network: false,
            uv: None,
        }
    }

    /// Passes on the user's proxies and certificates, and shares one cache with all such projects.
    pub fn with_network(mut self) -> Self {
        // Each user has their own, since envbuild could not write to what another has left.
        let name = format!("state-{}", rustix::process::geteuid().as_raw());
        self.state = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        self.has_network = true;
        self
    }

    /// Goes back from the shared cache to an empty one.
    pub fn with_own_cache(mut self) -> Self {
        self.state = self.path("state");
        self
    }

    /// Writes the file that `BASE` extends. `target` holds more lines for its `[target]`.
    pub fn write_base(&self, python: &str, target: &str) {
        // zstd is several times faster than the default, gzip, both to write and to read.
        let target = format!("[target]\ncompressors = 'zstd'\n{target}\n");
        self.write(
            "site/base.toml",
            format!("environment.python = '{python}'\n{target}"),
        );
    }

    /// With the environments and locks that the repository ships.
    pub fn shipped() -> Self {
        let project = Self::new();
        for directory in ["environments", "lockfiles"] {
            project.copy_in(&Path::new(REPOSITORY).join(directory), directory);
        }
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn cache(&self) -> PathBuf {
        self.state.join("cache")
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn write_program(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        self.write(name, content);
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    pub fn append(&self, name: &str, text: &str) -> &Self {
        self.write(name, self.read(name) + text)
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `None` if there is no such file.
    pub fn digest(&self, name: &str) -> Option<String> {
        fs::read(self.path(name)).ok().map(sha256)
    }

    /// What envbuild or its tools have left half-made. To be quick, it looks only seven levels
    /// deep, and not into the largest directories.
    pub fn temporary_files(&self) -> Vec<String> {
        let entries = walkdir::WalkDir::new(self.dir.path())
            .min_depth(1)
            .max_depth(7)
            .into_iter();
        let entries = entries.filter_entry(|entry| {
            !["lib", "share", "registry"]
                .iter()
                .any(|large| entry.file_name() == *large)
        });
        let is_temporary = |name: &str| {
            name.starts_with(".envbuild-") || name.starts_with(".tmp") || name.ends_with(".partial")
        };
        let found = entries
            .flatten()
            .filter(|entry| is_temporary(&entry.file_name().to_string_lossy()));
        found
            .map(|entry| entry.path().display().to_string())
            .collect()
    }

    pub fn edit(&self, name: &str, old: &str, new: &str) {
        let text = self.read(name);
        assert!(text.contains(old), "`{name}` lacks `{old}`");
        self.write(name, text.replace(old, new));
    }

    pub fn copy_in(&self, from: &Path, to: &str) {
        for entry in walkdir::WalkDir::new(from).into_iter().map(Result::unwrap) {
            if entry.file_type().is_file() {
                let name = Path::new(to).join(entry.path().strip_prefix(from).unwrap());
                self.write(name.to_str().unwrap(), fs::read(entry.path()).unwrap());
            }
        }
    }

    /// Any program, in the project's directory, with none of the user's variables.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.dir.path())
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", self.path("home"))
            .env("ENVBUILD_CACHE_DIR", self.cache())
            .env("ENVBUILD_LOCAL_DIR", self.state.join("local"));
        if let Some(uv) = &self.uv {
            command.env("ENVBUILD_UV", uv);
        }
        if self.has_network {
            let is_for_network = |name: &str| {
                name.starts_with("SSL_CERT_") || name.to_lowercase().ends_with("_proxy")
            };
            command.envs(std::env::vars().filter(|(name, _)| is_for_network(name)));
        }
        command
    }

    /// envbuild, with the words of `line`.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(envbuild());
        command.args(shlex::split(line).unwrap());
        command
    }

    /// A script that also finds the programs that `.ci/run` installs.
    pub fn shell(&self, script: &str) -> Ran {
        let tools = format!("{REPOSITORY}/target/ci");
        let path = format!("{tools}/python/bin:/usr/bin:/bin:/usr/sbin:/sbin:{tools}/tools/bin");
        run(self.program("sh").env("PATH", path).args(["-ec", script]))
    }

    pub fn run(&self, line: &str) -> Ran {
        run(&mut self.command(line))
    }

    /// Locks and builds `env.toml`, which is [`BASE`] followed by `more`.
    pub fn built(self, more: &str) -> Self {
        self.write("env.toml", format!("{BASE}{more}"));
        self.run("lock").exits(0);
        self.run("build").exits(0);
        self
    }

    /// What Python prints for `code` in the image of the environment `name`.
    pub fn python(&self, name: &str, code: &str) -> String {
        run(self.command(&format!("run {name} -- python -c")).arg(code))
            .exits(0)
            .stdout
            .trim()
            .to_owned()
    }

    pub fn lock(&self, stem: &str) -> toml::Table {
        self.read(&format!("lockfiles/{stem}.lock"))
            .parse()
            .unwrap()
    }

    pub fn locked(&self, stem: &str, name: &str) -> Option<toml::Value> {
        self.lock(stem)["package"]
            .as_array()
            .unwrap()
            .iter()
            .find(|package| package["name"].as_str() == Some(name))
            .cloned()
    }

    pub fn version(&self, stem: &str, name: &str) -> String {
        let package = self
            .locked(stem, name)
            .unwrap_or_else(|| panic!("`{name}` is not locked"));
        package["version"].as_str().unwrap().to_owned()
    }

    /// Commits all in the directory `name`, making it a repository if need be. Returns the commit.
    pub fn commit(&self, name: &str) -> String {
        for line in ["init -q -b main", "add -A", "commit -qm change"] {
            self.git(name, line);
        }
        self.git(name, "rev-parse HEAD")
    }

    pub fn git(&self, name: &str, line: &str) -> String {
        let mut git = self.program("git");
        git.args([
            "-C",
            name,
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.org",
        ])
        .args(line.split(' '));
        run(&mut git).exits(0).stdout.trim().to_owned()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        // Unpacked images are read-only.
        Command::new("chmod")
            .args(["-R", "u+w"])
            .arg(self.dir.path())
            .output()
            .ok();
    }
}
