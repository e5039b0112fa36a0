//! A project in a temporary folder, and assertions on what envbuild does there.

pub mod binaries;
pub mod channel;
pub mod disk;
pub mod mirror;
pub mod packages;
pub mod proxy;
pub mod registry;
pub mod server;
pub mod slurm;
pub mod tracer;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// The start of a manifest.
pub const PYTHON: &str = "[environment]\npython = \"3.11.8\"\n";

pub const CONFIG: &str = "home/.config/envbuild/config.toml";

/// The program under test: cargo's, unless `ENVBUILD_TEST_PROGRAM` names another build, such as a release's.
pub fn envbuild() -> String {
    std::env::var("ENVBUILD_TEST_PROGRAM")
        .unwrap_or_else(|_| env!("CARGO_BIN_EXE_envbuild").to_owned())
}

pub struct Project {
    dir: tempfile::TempDir,
    /// Holds `cache` and `local`. Shared between tests unless one asks for its own.
    state: PathBuf,
}

impl Project {
    pub fn new() -> Self {
        Self {
            dir: tempfile::tempdir().unwrap(),
            state: Path::new(env!("CARGO_TARGET_TMPDIR")).join("state"),
        }
    }

    pub fn with_own_cache() -> Self {
        let mut project = Self::new();
        project.state = project.path("state");
        project
    }

    /// With the small channel in place of conda-forge.
    pub fn small(self) -> Self {
        let mirror = url::Url::from_directory_path(&*channel::FOLDER).unwrap();
        self.write(CONFIG, format!("[mirrors]\nconda-forge = '{mirror}'\n"));
        self
    }

    /// With the environments and locks that the repository ships.
    pub fn shipped() -> Self {
        let project = Self::new();
        for folder in ["environments", "lockfiles"] {
            project.copy_in(&Path::new(REPOSITORY).join(folder), folder);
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

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `None` if there is no such file.
    pub fn digest(&self, name: &str) -> Option<String> {
        fs::read(self.path(name)).ok().map(sha256)
    }

    /// What envbuild or its tools have left half-made, seven levels deep and outside the largest folders.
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

    /// Any program, in the project's folder, with nothing of the user's in its environment but the way to the network.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let for_network =
            |name: &str| name.starts_with("SSL_CERT_") || name.to_lowercase().ends_with("_proxy");
        command
            .env_clear()
            .envs(std::env::vars().filter(|(name, _)| for_network(name)));
        command
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", self.path("home"))
            .current_dir(self.dir.path());
        command
            .env("ENVBUILD_CACHE_DIR", self.cache())
            .env("ENVBUILD_LOCAL_DIR", self.state.join("local"));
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
        let path = format!(
            "{REPOSITORY}/target/ci/python/bin:/usr/bin:/bin:/usr/sbin:/sbin:{REPOSITORY}/target/ci/tools/bin"
        );
        run(self.program("sh").env("PATH", path).args(["-ec", script]))
    }

    pub fn run(&self, line: &str) -> Ran {
        run(&mut self.command(line))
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

    /// Commits all in the folder `name`, making it a repository if need be. Returns the commit.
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

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Ran {
    command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"))
        .into()
}

impl From<Output> for Ran {
    fn from(
        Output {
            status,
            stdout,
            stderr,
        }: Output,
    ) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: status.code(),
            stdout: text(stdout),
            stderr: text(stderr),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            Some(code),
            "\n{}{:.4000}",
            self.stderr,
            self.stdout
        );
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text) || self.stdout.contains(text),
            "no `{text}` in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(
            !self.stderr.contains(text) && !self.stdout.contains(text),
            "`{text}` in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}:\n{}", self.stdout))
    }

    /// `name status` for each test in the JSON.
    pub fn tests(&self) -> Vec<String> {
        let line = |test: &Value| {
            format!(
                "{} {}",
                test["name"].as_str().unwrap(),
                test["status"].as_str().unwrap()
            )
        };
        self.json()["tests"]
            .as_array()
            .unwrap()
            .iter()
            .map(line)
            .collect()
    }
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(aws_lc_rs::digest::digest(
        &aws_lc_rs::digest::SHA256,
        bytes.as_ref(),
    ))
}

pub fn wait_until(what: &str, is_so: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(
            start.elapsed() < Duration::from_secs(120),
            "waited in vain until {what}"
        );
        std::thread::sleep(Duration::from_millis(100));
    }
}
