//! Reads conda's `environment.yml`.

use std::path::Path;

use toml::Table;
use yaml_rust2::{Yaml, YamlLoader};

use super::{Import, read_text};
use crate::base::{Error, Result};
use crate::model::lock::CHANNEL;

impl Import<'_> {
    /// With `keep_python`, the file's Python does not count.
    pub(super) fn environment_file(&mut self, path: &Path, keep_python: bool) -> Result<()> {
        let bad = |why: String| {
            Error::usage(format!("`{}` {why}", path.display()))
                .hint("give a file like those of `conda env export`")
        };
        let documents = YamlLoader::load_from_str(&read_text(path)?)
            .map_err(|cause| bad(format!("is not valid YAML: {cause}")))?;
        let document = documents.first().unwrap_or(&Yaml::Null);
        let dependencies = document["dependencies"]
            .as_vec()
            .ok_or_else(|| bad("has no list of `dependencies`".to_owned()))?;
        self.name = document["name"].as_str().and_then(|name| name.parse().ok());
        let channels = document["channels"]
            .as_vec()
            .into_iter()
            .flatten()
            .filter_map(Yaml::as_str);
        if channels
            .into_iter()
            .any(|channel| ![CHANNEL, "nodefaults"].contains(&channel))
        {
            self.report.warn("every conda package will come from conda-forge; the file's other channels are left out");
        }
        for spec in dependencies.iter().filter_map(Yaml::as_str) {
            self.conda_spec(spec, keep_python);
        }
        for line in dependencies
            .iter()
            .flat_map(|item| item["pip"].as_vec())
            .flatten()
            .filter_map(Yaml::as_str)
        {
            self.requirement(line, &path.with_file_name(""), false)
                .map_err(|error| error.context(crate::base::secrets::redact(line)))?;
        }
        for (name, value) in document["variables"].as_hash().into_iter().flatten() {
            let text = match value {
                Yaml::String(text) | Yaml::Real(text) => Some(text.clone()),
                other => other
                    .as_i64()
                    .map(|number| number.to_string())
                    .or(other.as_bool().map(|flag| flag.to_string())),
            };
            self.env
                .extend(name.as_str().map(str::to_owned).zip(text.map(Into::into)));
        }
        Ok(())
    }

    /// `numpy`, `numpy=1.26=py311_0`, `numpy >=1.2,<2` or `conda-forge::numpy 1.26 py311*`.
    fn conda_spec(&mut self, spec: &str, keep_python: bool) {
        let spec = spec.rsplit("::").next().unwrap_or(spec).trim();
        let (name, rest) = spec.split_at(
            spec.find([' ', '=', '<', '>', '!', '~'])
                .unwrap_or(spec.len()),
        );
        let rest = [", ", "> ", "< ", "= "]
            .iter()
            .fold(rest.trim().to_owned(), |rest, gap| {
                rest.replace(gap, gap.trim())
            });
        let (version, build) = match rest
            .strip_prefix('=')
            .filter(|pinned| !pinned.starts_with('='))
        {
            Some(pinned) => pinned.split_once('=').unwrap_or((pinned, "")),
            None => rest.split_once(' ').unwrap_or((&rest, "")),
        };
        match name {
            "python" if keep_python || version.is_empty() => {}
            "python" => match version.parse() {
                Ok(python) => self.python = python,
                Err(_) => self.report.warn(&format!(
                    "`{spec}` is not one release, so the manifest has Python {}",
                    self.python
                )),
            },
            // It is there to install the `pip` list.
            "pip" if version.is_empty() => {}
            _ => {
                let fields = [("version", version), ("build", build)]
                    .into_iter()
                    .filter(|(_, value)| !value.is_empty());
                self.conda.insert(
                    name.to_lowercase(),
                    fields
                        .map(|(key, value)| (key.to_owned(), value.into()))
                        .collect::<Table>(),
                );
            }
        }
    }
}
