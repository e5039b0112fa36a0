//! A package's metadata and requirements.

use pep508_rs::{ExtraName, MarkerEnvironmentBuilder, MarkerTree, Pep508Error, Requirement};
use serde::{Deserialize, Serialize};

use super::PackageName;
use super::files::ImagePath;
use super::target::{Arch, Platform};
use super::version::Release;

/// What unpacking a package found out about it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UnpackNotes {
    /// Files in which the prefix could not be made relative.
    pub fixed_prefix: Vec<ImagePath>,
    /// The length of a binary's placeholder that stays as it is, because the prefix is longer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix_room: Option<usize>,
    /// The package has a script that conda would run on installing it.
    pub link_script: bool,
    /// As its metadata names them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub licenses: Vec<String>,
}

/// The part of a Python distribution's metadata that matters to a solver.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
        // An empty line separates the headers from the description.
        let headers = text.lines().take_while(|line| !line.is_empty());
        for (key, value) in headers.filter_map(|line| line.split_once(':')) {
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

        let is_complete = !metadata.name.is_empty() && !metadata.version.is_empty();
        is_complete.then_some(metadata)
    }

    /// Formats it as a `METADATA` file.
    pub fn render(&self) -> String {
        let Self { name, version, .. } = self;
        let mut text = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n");
        if let Some(python) = &self.requires_python {
            text += &format!("Requires-Python: {python}\n");
        }
        for requirement in &self.requires {
            text += &format!("Requires-Dist: {requirement}\n");
        }
        for extra in &self.extras {
            text += &format!("Provides-Extra: {extra}\n");
        }
        text
    }
}

/// Parses a line such as `numba[cuda]>=0.58; os_name == "posix"`. The error gives the reason.
pub fn requirement(line: &str) -> Result<Requirement, String> {
    // pep508_rs panics on the lines that these two checks refuse.
    check_name_endings(line)?;
    check_ascii_outside_url(line)?;
    line.parse()
        .map_err(|cause: Pep508Error| cause.message.to_string())
}

/// The package's name and each of its extras must end in a letter or a digit.
fn check_name_endings(line: &str) -> Result<(), String> {
    let end = line.find(['<', '>', '=', '!', '~', '@', ';', '(']);
    let name_and_extras = &line[..end.unwrap_or(line.len())];
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c);
    for name in name_and_extras.split(is_separator) {
        if name.ends_with(['.', '_', '-']) {
            return Err(format!(
                "the name `{name}` does not end in a letter or a digit"
            ));
        }
    }
    Ok(())
}

fn check_ascii_outside_url(line: &str) -> Result<(), String> {
    let before_marker = line.split(';').next().unwrap_or_default();
    let url = before_marker.split_once('@').map_or("", |(_, url)| url);
    let without_url = line.replacen(url, "", 1);
    match without_url.chars().find(|c| !c.is_ascii()) {
        Some(character) => Err(format!("it has `{character}`, which is not ASCII")),
        None => Ok(()),
    }
}

/// Whether a requirement's marker holds on `platform`, with no extra asked for.
pub fn applies(requirement: &Requirement, platform: &Platform) -> bool {
    marker_holds(&requirement.marker, platform.arch, platform.python, &[])
}

/// Evaluates an environment marker for CPython on Linux, with these extras asked for.
pub fn marker_holds(
    marker: &MarkerTree,
    arch: Arch,
    python: Release,
    extras: &[ExtraName],
) -> bool {
    let series = python.series().to_string();
    let full_version = format!("{series}.{}", python.patch.unwrap_or(0));
    let environment = MarkerEnvironmentBuilder {
        implementation_name: "cpython",
        implementation_version: &full_version,
        os_name: "posix",
        platform_machine: &arch.to_string(),
        platform_python_implementation: "CPython",
        platform_release: "",
        platform_system: "Linux",
        platform_version: "",
        python_full_version: &full_version,
        python_version: &series,
        sys_platform: "linux",
    };
    match environment.try_into() {
        Ok(environment) => marker.evaluate(&environment, extras),
        Err(_) => true,
    }
}

/// Whether a requirement holds only when an extra is asked for.
pub fn is_optional(requirement: &str) -> bool {
    requirement
        .split_once(';')
        .is_some_and(|(_, marker)| marker.contains("extra"))
}
