//! Source packages whose backend is `tests/doubles/setup_backend.py`, and needs no index.

use super::mirror::INDEX;
use super::packages::add_to_index;
use super::{BASE, Project, Ran};

impl Project {
    /// Writes the source tree `name`, which declares the build requirements `requires`. `setup` is
    /// its `setup.py`, after a line that gives the name.
    pub fn setup_tree(&self, name: &str, requires: &[&str], setup: &str) -> &Self {
        let pyproject = format!(
            "[build-system]\nrequires = {requires:?}\nbuild-backend = 'backend'\n\
             backend-path = ['.']\n"
        );
        let backend = include_str!("../../doubles/setup_backend.py");
        self.write(&format!("{name}/pyproject.toml"), pyproject)
            .write(&format!("{name}/backend.py"), backend)
            .write(
                &format!("{name}/setup.py"),
                format!("name = {name:?}\n{setup}\n"),
            )
    }

    /// Puts the tree `name` on the index as the sdist of `version`, and returns its path.
    pub fn upload_sdist(&self, name: &str, version: &str) -> String {
        let file = format!("{name}-{version}.tar.gz");
        self.shell(&format!("tar czf {file} {name}")).exits(0);
        add_to_index(self, INDEX, name, &file, &self.bytes(&file))
    }

    /// Writes `env.toml`, and locks it. In `more`, `@` stands for the project's directory.
    pub fn lock_with(&self, more: &str) -> Ran {
        let more = more.replace('@', self.path("").to_str().unwrap());
        self.write("env.toml", format!("{BASE}{more}")).run("lock")
    }

    /// Builds the image, and returns the packages that were built from source for it.
    pub fn rebuilt(&self) -> Vec<String> {
        let printed = self.run("build").exits(0).stderr;
        let lines = printed.lines().filter(|line| line.ends_with("from source"));
        let names = lines.filter_map(|line| line.split('`').nth(1));
        names.map(str::to_owned).collect()
    }

    /// What the `setup.py` of the package `name` left in `seen`.
    pub fn seen(&self, name: &str) -> String {
        self.python("env", &format!("import {name}; print({name}.SEEN)"))
    }
}
