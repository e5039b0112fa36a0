//! What is known of a package beside its files.

use pep508_rs::{Pep508Error, Requirement};
use serde::{Deserialize, Serialize};

use super::PackageName;
use super::files::ImagePath;

/// What came to light while a package was unpacked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UnpackNotes {
    /// Files in which the prefix could not be made relative.
    pub fixed_prefix: Vec<ImagePath>,
    /// The package has a script that conda would run on installing it.
    pub link_script: bool,
}

/// The part of a Python distribution's metadata that matters to a solver.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Metadata {
    pub name: PackageName,
    pub version: String,
    pub requires_python: Option<String>,
    pub requires: Vec<String>,
    pub extras: Vec<String>,
}

impl Metadata {
    /// Reads `METADATA` or `PKG-INFO`. `None` if it lacks a name or a version.
    pub fn parse(text: &str) -> Option<Self> {
        let mut metadata = Self::default();
        for (key, value) in text
            .lines()
            .take_while(|line| !line.is_empty())
            .filter_map(|line| line.split_once(':'))
        {
            let value = value.trim().to_owned();
            match key.to_lowercase().as_str() {
                "name" => metadata.name = PackageName::new(value),
                "version" => metadata.version = value,
                "requires-python" => metadata.requires_python = Some(value),
                "requires-dist" => metadata.requires.push(value),
                "provides-extra" => metadata.extras.push(value),
                _ => {}
            }
        }
        (!metadata.name.is_empty() && !metadata.version.is_empty()).then_some(metadata)
    }

    pub fn render(&self) -> String {
        let mut text = format!(
            "Metadata-Version: 2.1\nName: {}\nVersion: {}\n",
            self.name, self.version
        );
        text.extend(
            self.requires_python
                .iter()
                .map(|python| format!("Requires-Python: {python}\n")),
        );
        text.extend(
            self.requires
                .iter()
                .map(|requirement| format!("Requires-Dist: {requirement}\n")),
        );
        text.extend(
            self.extras
                .iter()
                .map(|extra| format!("Provides-Extra: {extra}\n")),
        );
        text
    }
}

/// Parses a line such as `numba[cuda]>=0.58; os_name == "posix"`. The error is the cause.
pub fn requirement(line: &str) -> Result<Requirement, String> {
    // The library panics on these.
    let names = line
        .split(['<', '>', '=', '!', '~', '@', ';', '('])
        .next()
        .unwrap_or_default();
    let mut names = names.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c));
    if let Some(name) = names.find(|name| name.ends_with(['.', '_', '-'])) {
        return Err(format!(
            "the name `{name}` does not end in a letter or a digit"
        ));
    }
    let address = line
        .split(';')
        .next()
        .and_then(|start| start.split_once('@'))
        .map_or("", |(_, address)| address);
    if let Some(foreign) = line
        .replacen(address, "", 1)
        .chars()
        .find(|c| !c.is_ascii())
    {
        return Err(format!("it has `{foreign}`, which is not ASCII"));
    }
    line.parse()
        .map_err(|cause: Pep508Error| cause.message.to_string())
}

/// Whether a requirement holds only when an extra is asked for.
pub fn is_optional(requirement: &str) -> bool {
    requirement
        .split_once(';')
        .is_some_and(|(_, marker)| marker.contains("extra"))
}
