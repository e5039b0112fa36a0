//! Imports conda's `environment.yml`, and the lists that `conda list` exports.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use yaml_rust2::{Yaml, YamlLoader};

use super::conda_spec::CondaSpec;
use super::requirements::Reader;
use super::yaml_size::is_within_limits;
use crate::base::limits::WRITTEN_BYTES;
use crate::base::secrets::redact_with_conda_tokens;
use crate::base::span::SourceFile;
use crate::base::{Error, Result, Span};
use crate::context::project::init::draft::{Draft, entry_of, has_source, text};
use crate::context::project::init::platform::Platform;
use crate::model::PackageName;
use crate::model::target::Arch;

const TOO_LARGE: &str = "is larger or deeper than envbuild's limit allows";

fn invalid(file: &SourceFile, problem: &str) -> Error {
    Error::usage(format!("`{}` {problem}", file.path.display()))
        .hint("give a file like those of `conda env export`")
}

pub fn import_environment(draft: &mut Draft, file: &SourceFile) -> Result<()> {
    if !is_within_limits(&file.text) {
        return Err(invalid(file, TOO_LARGE));
    }
    let selected = apply_selectors(&file.text, &draft.platform);
    let documents = YamlLoader::load_from_str(&selected).map_err(|cause| {
        invalid(file, &format!("is not valid YAML: {cause}"))
            .hint("fix that line; indent with spaces and no tabs, and remove any Markdown fence")
            .caused_by(cause)
    })?;
    let document = documents.first().unwrap_or(&Yaml::Null);
    let Some(dependencies) = document["dependencies"].as_vec() else {
        return Err(invalid(file, "has no list of `dependencies`"));
    };

    let dir = file.path.with_file_name("");
    draft.name = document["name"].as_str().and_then(|name| name.parse().ok());
    for channel in strings_in(&document["channels"]) {
        draft.channels.append(channel, &dir, &mut draft.notes);
    }
    draft.channels.has_defaults |= document["channels"].is_badvalue();

    let in_line = |line: &str| format!("`{}`", redact_with_conda_tokens(line));
    let mut specs = Vec::new();
    let mut pip_lines = Vec::new();
    for item in dependencies {
        for line in conda_lines(item, draft) {
            specs.push(CondaSpec::parse(line).map_err(|error| error.context(in_line(line)))?);
        }
        pip_lines.extend(strings_in(&item["pip"]));
    }

    // The conda specs come first, because they set the Python that pip's markers are tested on.
    add_specs(draft, specs, &dir);
    let mut reader = Reader::new(draft);
    for line in pip_lines {
        let imported = reader.import_line(line, &dir, false);
        imported.map_err(|error| error.context(in_line(line)))?;
    }
    drop_overwritten(draft);

    for (name, value) in document["variables"].as_hash().into_iter().flatten() {
        if let (Some(name), Some(value)) = (name.as_str(), scalar_text(value)) {
            draft.set_variable(name, &value);
        }
    }
    Ok(())
}

/// The conda specs in an item of `dependencies`. mamba also takes `sel(linux): SPEC`.
fn conda_lines<'a>(item: &'a Yaml, draft: &mut Draft) -> Vec<&'a str> {
    let mut lines = Vec::from_iter(item.as_str());
    for (key, value) in item.as_hash().into_iter().flatten() {
        match key.as_str().unwrap_or_default() {
            "sel(linux)" | "sel(unix)" => lines.extend(value.as_str()),
            "pip" | "sel(osx)" | "sel(win)" => {}
            other => {
                let reason = "the only table in `dependencies` that conda reads is `pip`";
                draft.notes.left_out(other, reason);
            }
        }
    }
    lines
}

/// Blanks the lines that conda-lock's comments, such as `# [osx]`, give to other platforms.
fn apply_selectors(text: &str, platform: &Platform) -> String {
    static SELECTOR: LazyLock<Regex> = LazyLock::new(|| {
        let word = "linux|unix|win|osx|linux64|win64|x86_64|aarch64|ppc64le|arm64";
        Regex::new(&format!(r"(?mR)^ *- .*# *\[(not )?({word})\] *$")).expect("it is valid")
    });
    let selected = SELECTOR.replace_all(text, |line: &regex::Captures| {
        let holds = match &line[2] {
            "linux" | "unix" => true,
            "linux64" => platform.arch == Arch::X86_64,
            word => word == platform.arch.to_string(),
        };
        let is_kept = holds != line.get(1).is_some();
        if is_kept { &line[0] } else { "" }.to_owned()
    });
    selected.into_owned()
}

/// Whether it is from `conda list --export` or `--explicit`, which is often saved under pip's name.
pub fn is_package_list(text: &str) -> bool {
    static SIGN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?mR)^(@EXPLICIT|# \$ conda create.*|\w[\w.-]*=[\w.]+=\w+) *$")
            .expect("the pattern is valid")
    });
    SIGN.is_match(text)
}

pub fn import_package_list(draft: &mut Draft, file: &Arc<SourceFile>) -> Result<()> {
    if file.text.len() > WRITTEN_BYTES {
        return Err(invalid(file, TOO_LARGE));
    }
    let dir = file.path.with_file_name("");
    let mut specs = Vec::new();
    let mut start = 0;
    for line in file.text.split_inclusive('\n') {
        let span = Span::new(file, start..start + line.len());
        start += line.len();
        if !line.trim().is_empty() && !line.trim_start().starts_with(['#', '@']) {
            specs.push(CondaSpec::parse(line).map_err(|error| error.at(&span))?);
        }
    }

    for spec in specs.extract_if(.., |spec| spec.build == "pypi_0") {
        draft.add_pypi(
            &spec.name,
            entry_of("version", format!("=={}", spec.version)),
        );
    }
    draft.channels.has_defaults = specs.iter().all(|spec| spec.channel.is_empty());
    add_specs(draft, specs, &dir);
    Ok(())
}

fn add_specs(draft: &mut Draft, mut specs: Vec<CondaSpec>, dir: &Path) {
    let pythons = specs.iter().filter(|spec| spec.is_python());
    let ranges = Vec::from_iter(pythons.map(CondaSpec::python_range));
    let notes = &mut draft.notes;
    draft.platform.choose_python_or_note(&ranges, None, notes);
    let has_other_python = ranges.iter().any(|it| !it.admits(draft.platform.python));
    if ranges.is_empty() && specs.iter().any(|spec| !spec.version.is_empty()) {
        draft.notes.say(format!(
            "the file names no Python, and the manifest has {}; its versions may need another",
            draft.platform.python
        ));
    }
    drop(ranges);

    // An export names builds that exist only in its own channel, for its own processor and Python.
    let is_exported = specs.iter().any(|spec| is_one_build(&spec.build));
    let has_moved =
        draft.channels.has_defaults || draft.platform.arch != Arch::X86_64 || has_other_python;
    if is_exported && has_moved {
        // The names with `_` are each channel's own switches, which the solver adds as needed.
        specs.retain(|spec| !spec.name.starts_with('_'));
        for spec in specs.iter_mut().filter(|spec| is_one_build(&spec.build)) {
            spec.build = variant_of(&spec.build);
        }
        draft.notes.say(
            "left out the exact builds of the conda packages: they may be for another channel, \
             processor or Python. If a version is not to be had either, remove it",
        );
    }
    for spec in specs {
        spec.add_to(draft, dir);
    }
}

/// Whether a build string has a Python or a build's number, and so chooses more than a variant.
fn is_one_build(build: &str) -> bool {
    static ONE_BUILD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^([^*]*_)?\d+(_cpython|_cp\d+)?$|^py\d[^*]*$").expect("the pattern is valid")
    });
    ONE_BUILD.is_match(build)
}

/// The glob for the builds with the same MPI, or for a GPU. It is empty for any other build.
fn variant_of(build: &str) -> String {
    static VARIANT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?<mpi>nompi_|mpi_[a-z]+_)|(?<gpu>cuda|cu1\d\d)").expect("it is valid")
    });
    match VARIANT.captures(build) {
        Some(found) if found.name("mpi").is_some() => format!("{}*", &found[0]),
        Some(found) => format!("*{}*", &found[0]),
        None => String::new(),
    }
}

/// conda runs pip last, which replaces a conda package that does not satisfy it.
fn drop_overwritten(draft: &mut Draft) {
    draft.conda.retain(|name, conda| {
        let package = PackageName::new(name);
        let Some(pypi) = draft.pypi.get(&package) else {
            return true;
        };
        let spec = CondaSpec {
            version: text(conda, "version").unwrap_or_default().to_owned(),
            ..CondaSpec::default()
        };
        let pin = text(pypi, "version").and_then(|version| version.strip_prefix("=="));
        let is_replaced = has_source(pypi)
            || draft.no_binary.contains(&package)
            || pin.is_some_and(|pin| !spec.admits(pin));
        if is_replaced {
            let reason = "the `pip` list replaces it";
            draft.notes.group("left out conda's", name, reason);
        }
        !is_replaced
    });
}

/// The strings in a YAML list. A single string is a list of one.
fn strings_in(list: &Yaml) -> impl Iterator<Item = &str> {
    let items = list.as_vec().into_iter().flatten();
    items.chain([list]).filter_map(Yaml::as_str)
}

fn scalar_text(value: &Yaml) -> Option<String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => Some(text.clone()),
        Yaml::Integer(number) => Some(number.to_string()),
        Yaml::Boolean(flag) => Some(flag.to_string()),
        Yaml::Null => Some(String::new()),
        _ => None,
    }
}
