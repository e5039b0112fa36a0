//! `init --from`, on small files of each tool. `pypi.example` stands for the default index.

mod conda;
mod locks;
mod pip;
mod projects;

use toml::Table;

use crate::support::conda::conda_package;
use crate::support::mirror::INDEX;
use crate::support::packages::wheel;
use crate::support::python::MACHINE_PYTHON;
use crate::support::{Project, Ran};

/// A manifest that `init` has written, and that passes `check`.
struct Imported {
    manifest: Table,
    text: String,
    notes: Vec<String>,
}

fn init(project: &Project, arguments: &str) -> Ran {
    std::fs::remove_file(project.path("env.toml")).ok();
    project.run(&format!("init env --from {arguments}"))
}

fn import(project: &Project, arguments: &str) -> Imported {
    let ran = init(project, &format!("{arguments} --json")).exits(0);
    let notes = serde_json::from_value(ran.json()["notes"].clone()).unwrap();
    project.run("check env").exits(0);
    let text = project.read("env.toml");
    Imported {
        manifest: text.parse().unwrap(),
        text,
        notes,
    }
}

impl Imported {
    /// Each top-level key of `expected` has exactly that value.
    #[track_caller]
    fn has(self, expected: &str) -> Self {
        for (key, value) in expected.parse::<Table>().unwrap() {
            assert_eq!(self.manifest.get(&key), Some(&value), "{}", self.text);
        }
        self
    }

    #[track_caller]
    fn has_python(self, python: &str) -> Self {
        assert_eq!(self.manifest["environment"]["python"], python.into());
        self
    }

    #[track_caller]
    fn lacks(self, text: &str) -> Self {
        assert!(!self.text.contains(text), "{}", self.text);
        assert!(!self.notes.concat().contains(text), "{:?}", self.notes);
        self
    }

    /// Both the user and the manifest's reader are told.
    #[track_caller]
    fn notes(self, text: &str) -> Self {
        let is_told = self.notes.iter().any(|note| note.contains(text));
        assert!(is_told, "{:#?}", self.notes);
        assert!(
            self.text.replace("\n#  ", "").contains(text),
            "{}",
            self.text
        );
        self
    }
}

fn with_arm_site() -> Project {
    let project = Project::new();
    project.write("site/arm.toml", "target.arch = 'aarch64'");
    project
}

#[test]
fn an_imported_file_locks_from_its_own_channel_and_index() {
    let project = Project::local();
    conda_package("tool", "1").upload(&project);
    conda_package("tool", "2").upload(&project);
    wheel("six", "1.16").upload(&project, INDEX);
    wheel("ours", "9").upload(&project, INDEX);
    wheel("ours", "1")
        .requires("six")
        .upload(&project, "vendor");
    let python = MACHINE_PYTHON.series();
    project.write(
        "environment.yml",
        format!(
            "channels: [./mirror/channel, nodefaults]\ndependencies:\n- python={python}\n\
             - tool=1\n- pip:\n  - --extra-index-url ./vendor\n  - ours\n"
        ),
    );

    init(&project, "environment.yml --site site/base.toml")
        .exits(0)
        .says("warning: `[index.vendor]` alone serves");
    project.run("lock env").exits(0);
    let versions = ["tool", "ours", "six"].map(|name| project.version("env", name));
    assert_eq!(versions, ["1", "1", "1.16"]);
}

#[test]
fn only_modules_that_are_sure_to_import_are_listed() {
    let project = Project::new();
    project.write(
        "environment.yml",
        "dependencies: [pytables, graphviz, hdf5, matplotlib-base, cf_xarray, \
         {pip: [Scikit_Learn, PyYAML, graphviz, opencv-python, pycuda, unheard-of]}]",
    );
    let imports = "['cf_xarray', 'graphviz', 'matplotlib', 'sklearn', 'tables', 'yaml']";
    let imported = import(&project, "environment.yml").has(&format!("smoke.imports = {imports}"));
    assert!(imported.text.contains("None is listed for `opencv-python`"));

    project.write("environment.yml", "dependencies: [graphviz]");
    import(&project, "environment.yml").has("smoke.imports = []");
}

#[test]
fn a_file_of_another_kind_gets_a_next_step_and_no_manifest() {
    let project = Project::new();
    for (file, text, expected) in [
        ("poetry.lock", "[[package]]", "`poetry export`"),
        ("pixi.lock", "version: 6", "`pixi.toml`"),
        ("Cargo.toml", "[package]", "a TOML file of another kind"),
        ("wheel.whl", "PK\0\0", "is not text"),
        ("pixi.toml", "[dependencies]\nnumpy = '>>1'", "pixi.toml:2"),
        ("pyproject.toml", "[project]\ndependencies = [true]", ":2:"),
        ("uv.lock", "version = 2\npackage = []", "only version 1"),
        ("pylock.toml", "lock-version = '2.0'", "only version 1"),
        ("bad.txt", "numpy\nscipy = 1.11\n", "bad.txt:2"),
        ("bad.txt", "--extra-index-ulr x", "`--extra-index-url`?"),
    ] {
        project.write(file, text);
        init(&project, file).exits(2).says(expected);
        assert!(!project.path("env.toml").exists());
    }
}
