//! This machine's own Python, cut down and packaged as the conda package `python`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde::Deserialize;

use super::Ran;
use super::conda::{CondaArchive, conda_package};

/// Names the interpreter to package, in place of the first that works.
const VARIABLE: &str = "ENVBUILD_TEST_PYTHON";

/// What `describe_python.py` prints.
#[derive(Deserialize)]
pub struct MachinePython {
    pub version: String,
    pub glibc: String,
    pub program: PathBuf,
    stdlib: PathBuf,
    /// The modules to package, relative to `stdlib`.
    files: Vec<String>,
}

pub static MACHINE_PYTHON: LazyLock<MachinePython> = LazyLock::new(|| {
    // The system's comes first: one from a conda environment finds its libraries only where it is.
    let candidates = match std::env::var(VARIABLE) {
        Ok(chosen) => vec![chosen],
        Err(_) => vec!["/usr/bin/python3".to_owned(), "python3".to_owned()],
    };
    let mut reasons = String::new();
    for candidate in candidates {
        match describe(&candidate) {
            Ok(python) => return python,
            Err(reason) => reasons += &format!("`{candidate}`: {}\n", reason.trim()),
        }
    }
    panic!(
        "the tests package this machine's Python, and found none that they can use:\n{reasons}\
         Install CPython 3.8 or later with its `ctypes`, or name one in `{VARIABLE}`."
    )
});

pub static PYTHON_PACKAGE: LazyLock<CondaArchive> =
    LazyLock::new(|| MACHINE_PYTHON.package(&MACHINE_PYTHON.version));

fn describe(program: &str) -> Result<MachinePython, String> {
    let output = Command::new(program)
        .args(["-I", "-S", "-c", include_str!("describe_python.py")])
        .output()
        .map_err(|error| error.to_string())?;
    let ran = Ran::from(output);
    serde_json::from_str(&ran.stdout).map_err(|_| ran.stderr)
}

impl MachinePython {
    /// The version without its patch number, such as `3.11`.
    pub fn series(&self) -> &str {
        self.version.rsplit_once('.').unwrap().0
    }

    /// Where an image has the standard library, such as `lib/python3.11`.
    pub fn library(&self) -> String {
        format!("lib/python{}", self.series())
    }

    /// The package, under a version of the same series. It still loads this machine's libraries.
    pub fn package(&self, version: &str) -> CondaArchive {
        let name = format!("python{}", self.series());
        let library = self.library();
        let mut package = conda_package("python", version)
            .build("0_cpython")
            .subdir("linux-64")
            .program(
                &format!("bin/{name}"),
                std::fs::read(&self.program).unwrap(),
            )
            .link("bin/python", &name)
            .link("bin/python3", &name)
            .file(&format!("{library}/site-packages/README.txt"), "")
            // Debian's Python looks for installed packages under another name.
            .link(&format!("{library}/dist-packages"), "site-packages");
        // Red Hat's and SUSE's Pythons look for their standard library in `lib64`.
        if self.stdlib.parent().unwrap().ends_with("lib64") {
            package = package.link("lib64", "lib");
        }
        for file in &self.files {
            let content = std::fs::read(self.stdlib.join(file)).unwrap();
            package = package.file(&format!("{library}/{file}"), content);
        }
        // A Python without this directory warns whenever it starts.
        package
            .file(&format!("{library}/lib-dynload/README.txt"), "")
            .pack()
    }
}
