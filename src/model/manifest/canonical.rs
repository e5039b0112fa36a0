//! Writes the canonical form of a manifest, which an image holds.
//!
//! It is written from the validated values, so every way of spelling one manifest gives the same
//! image. Settings that only affect this machine are left out, and a local path is reduced to its
//! last component.

use std::collections::BTreeMap;
use std::path::Path;

use globset::GlobMatcher;
use serde_json::{Value, json};

use super::pypi::{BuildSettings, Dependency, DependencySource};
use super::{CondaSource, EnvPart, Fragment, Manifest, SmokeTest};
use crate::base::span::SourceFile;
use crate::model::finding::Allowance;
use crate::model::image::MANIFEST;
use crate::model::tree::Located;

impl Manifest {
    /// The manifest in canonical form, as TOML.
    pub fn canonical(&self) -> String {
        let image = &self.image;
        let patterns = |globs: &[Located<GlobMatcher>]| {
            json!(Vec::from_iter(
                globs.iter().map(|glob| glob.value.glob().glob())
            ))
        };
        let replace: Vec<_> = image.replace.iter().map(|edit| &edit.value).collect();
        let tests: Vec<_> = self
            .smoke
            .tests
            .iter()
            .map(|test| self.test_json(test))
            .collect();

        let mut document = json!({
            "environment": {
                "name": self.name,
                "version": self.version,
                "python": self.python.value,
            },
            "target": self.target,
            "mpi": self.mpi.as_ref().map(|mpi| &mpi.value),
            "site": self.libraries,
            "channels": self.channels.custom_order(),
            "index": table(&self.indexes, |index| json!({ "packages": index.patterns() })),
            "conda": self.conda_json(),
            "pypi": self.pypi_json(),
            "substitute": table(&self.substitute, |new| json!(new.value)),
            "image": {
                "compression": image.compression,
                "prefix": image.prefix,
                "exclude": patterns(&image.exclude),
                "replace": replace,
                "fixes": image.fixes,
                "commands": patterns(&image.commands),
            },
            "env": variables_json(&self.env),
            "allow": table(&self.allow.0, allowance_json),
            "smoke": { "imports": self.smoke.imports, "test": tests },
        });
        for (vendor, runtime) in self.runtimes.iter() {
            document[vendor.info().section] = json!(runtime.value);
        }
        toml::to_string(&without_empty_values(document)).expect("a manifest is plain data")
    }

    /// Rewrites an image's manifest as this release would write it, so that it can be compared
    /// with another. A manifest that this release cannot read is returned unchanged.
    pub fn canonicalize(text: &str, name: &str) -> String {
        let fragment = Fragment::parse(&SourceFile::new(MANIFEST, text));
        match fragment.and_then(|fragment| Self::read(&fragment, name)) {
            Ok(manifest) => manifest.canonical(),
            Err(_) => text.to_owned(),
        }
    }

    fn pypi_json(&self) -> Value {
        let entries = self.pypi.iter().map(|(name, dependency)| {
            let settings = self.build_settings.get(name);
            (name.to_string(), dependency_json(dependency, settings))
        });
        entries.collect()
    }

    fn conda_json(&self) -> Value {
        let mut entries = table(&self.conda, |spec| json!(spec.value));
        for (name, source) in &self.conda_sources {
            let version = entries[name].take();
            entries[name] = match &source.value {
                CondaSource::Channel(channel) => json!({ "version": version, "channel": channel }),
                CondaSource::Path(path) => {
                    json!({ "version": version, "path": last_component(path) })
                }
            };
        }
        entries
    }

    fn test_json(&self, test: &SmokeTest) -> Value {
        let files = self
            .smoke_files
            .iter()
            .filter(|(name, _)| *name == test.name);
        let mut fields = json!(test);
        fields["files"] = files.map(|(_, path)| last_component(&path.value)).collect();
        fields
    }
}

fn table<K: ToString, T>(entries: &BTreeMap<K, T>, value: impl Fn(&T) -> Value) -> Value {
    entries
        .iter()
        .map(|(key, entry)| (key.to_string(), value(entry)))
        .collect()
}

fn variables_json(env: &BTreeMap<String, Vec<EnvPart>>) -> Value {
    table(env, |parts| json!(EnvPart::join(parts, "{prefix}")))
}

/// Converts JSON to TOML, dropping nulls and empty lists and tables. `None` if nothing is left.
fn without_empty_values(value: Value) -> Option<toml::Value> {
    match value {
        Value::Array(items) if items.is_empty() => None,
        Value::Array(items) => {
            let items = items.into_iter().filter_map(without_empty_values);
            Some(toml::Value::Array(items.collect()))
        }
        Value::Object(fields) => {
            let mut table = toml::Table::new();
            for (key, value) in fields {
                // For these keys, an empty list means something other than no list.
                let keep_empty = matches!(key.as_str(), "requires" | "build-requires" | "subjects");
                if keep_empty && value == json!([]) {
                    table.insert(key, toml::Value::Array(Vec::new()));
                } else if let Some(value) = without_empty_values(value) {
                    table.insert(key, value);
                }
            }
            (!table.is_empty()).then_some(toml::Value::Table(table))
        }
        // TOML has no null, so this drops one.
        other => toml::Value::try_from(other).ok(),
    }
}

fn last_component(path: impl AsRef<Path>) -> String {
    path.as_ref()
        .file_name()
        .map_or(".".into(), |name| name.to_string_lossy().into_owned())
}

fn dependency_json(dependency: &Dependency, settings: Option<&BuildSettings>) -> Value {
    let mut fields = source_json(&dependency.source);
    fields["extras"] = json!(dependency.extras);
    fields["subdirectory"] = json!(dependency.subdirectory);
    fields["build-requires"] = json!(dependency.build_requires);
    if let Some(settings) = settings {
        let patches = settings.patches.iter();
        fields["env"] = variables_json(&settings.env);
        fields["config-settings"] = settings.config_json("{prefix}");
        fields["patches"] = patches.map(|path| last_component(&path.value)).collect();
    }

    let version = if dependency.version.is_empty() {
        json!("*")
    } else {
        json!(dependency.version.to_string())
    };
    // An entry with nothing but a version is written as a plain string.
    if without_empty_values(fields.clone()).is_none() {
        return version;
    }
    fields["version"] = version;
    fields
}

fn source_json(source: &DependencySource) -> Value {
    match source {
        DependencySource::Index { name, sdist } => {
            json!({ "index": name, "build": sdist.then_some("source") })
        }
        DependencySource::Path(path) => json!({ "path": last_component(path) }),
        DependencySource::Url { url, .. } if url.scheme() == "file" => {
            json!({ "path": last_component(url.path()) })
        }
        DependencySource::Url { url, sha256 } => json!({ "url": url, "sha256": sha256 }),
        DependencySource::Git {
            url,
            reference,
            declared,
        } => {
            let repository = match source.remote_url() {
                Some(remote) => remote.to_owned(),
                None => last_component(url),
            };
            let requires = declared.as_ref().map(|commit| &commit.requires);
            let mut fields = json!({ "git": repository, "requires": requires });
            if let Some((key, name)) = reference.entry() {
                fields[key] = json!(name);
            }
            fields
        }
    }
}

fn allowance_json(allowance: &Allowance) -> Value {
    let subjects = allowance
        .subjects
        .as_ref()
        .map(|globs| Vec::from_iter(globs.iter().map(|glob| glob.as_written.glob().glob())));
    json!({ "reason": allowance.reason, "subjects": subjects })
}
