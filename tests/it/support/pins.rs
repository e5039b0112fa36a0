//! Projects that use conda-forge and PyPI, held to the versions in `tests/pins/`.
//!
//! `envbuild lock` keeps the versions of an earlier lock wherever it can. So a test starts from a
//! lock that has all that it may ask for, and what it locks does not depend on today's releases.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::conda::CHANNEL;
use super::mirror::INDEX;
use super::packages::add_to_index;
use super::server::serve;
use super::{CONFIG, Project, REPOSITORY};

fn directory() -> PathBuf {
    Path::new(REPOSITORY).join("tests/pins")
}

fn pins(name: &str) -> String {
    std::fs::read_to_string(directory().join(format!("lockfiles/{name}.lock"))).unwrap()
}

/// The shared cache's archives, once they include the backends and, to build its sdists, uv.
static ARCHIVES: LazyLock<PathBuf> = LazyLock::new(|| {
    let project = Project::new().with_network();
    project.copy_in(&directory(), "");
    project.run("fetch backends").exits(0);
    project.cache().join("archives")
});

/// The bytes of a package in a lock.
fn archive(package: &toml::Value) -> Vec<u8> {
    std::fs::read(ARCHIVES.join(package["sha256"].as_str().unwrap())).unwrap()
}

impl Project {
    /// A project with conda-forge's Python, whose environment `env` starts from the usual pins.
    pub fn online() -> Self {
        let project = Self::new().with_network();
        project.write_base("3.11.8", "");
        project.pin("env", "usual");
        project
    }

    /// Gives the environment `stem` the lock of `tests/pins/NAME.toml` to start from.
    pub fn pin(&self, stem: &str, name: &str) -> &Self {
        self.write(&format!("lockfiles/{stem}.lock"), pins(name))
    }

    /// Replaces PyPI by an index that holds only the files of `tests/pins/backends.toml`.
    pub fn with_backends(self) -> Self {
        let lock: toml::Table = pins("backends").parse().unwrap();
        for package in lock["package"].as_array().unwrap() {
            if package["source"].as_str() == Some("pypi") {
                let name = package["name"].as_str().unwrap();
                let file = package["file"].as_str().unwrap();
                add_to_index(&self, INDEX, name, file, &archive(package));
            }
        }
        let address = serve(self.path(INDEX), None);
        self.write(CONFIG, format!("[mirrors]\npypi = 'http://{address}/'\n"));
        self
    }
}

/// envbuild asks for uv's packages by their file names, so the channel need not list them.
pub fn upload_uv(project: &Project) {
    let pinned = include_str!("../../../src/make/packages/uv.toml");
    let pinned: toml::Table = pinned.parse().unwrap();
    for package in pinned["x86_64"].as_array().unwrap() {
        let subdir = package["subdir"].as_str().unwrap();
        let file = package["file"].as_str().unwrap();
        project.write(&format!("{CHANNEL}/{subdir}/{file}"), archive(package));
    }
}
