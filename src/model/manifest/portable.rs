//! The manifest as an image holds it. It is written from the checked values, so that every way of typing one manifest
//! gives the same image. What only steers this machine's work is left out, and of a local path all but its last name.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::pypi::{Dependency, DependencySource, Reference};
use super::{EnvPart, Fragment, Manifest, SmokeTest};
use crate::base::span::SourceFile;
use crate::model::finding::Allowance;
use crate::model::image::MANIFEST;

impl Manifest {
    pub fn portable(&self) -> String {
        let image = &self.image;
        let mut document = json!({
            "environment": { "name": self.name, "version": self.version, "python": self.python.value },
            "target": self.target,
            "mpi": self.mpi.as_ref().map(|mpi| &mpi.value),
            "conda": table(&self.conda, |spec| json!(spec.value)),
            "pypi": table(&self.pypi, request),
            "substitute": table(&self.substitute, |new| json!(new.value)),
            "image": {
                "compression": image.compression,
                "prefix": image.prefix,
                "exclude": Vec::from_iter(image.exclude.iter().map(|glob| glob.value.glob().glob())),
                "replace": Vec::from_iter(image.replace.iter().map(|edit| &edit.value)),
                "fixes": image.fixes,
            },
            "env": table(&self.env, |parts| json!(EnvPart::join(parts, "{prefix}"))),
            "allow": table(&self.allow.0, allowance),
            "smoke": {
                "imports": self.smoke.imports,
                "test": Vec::from_iter(self.smoke.tests.iter().map(|test| self.test(test))),
            },
        });
        for (vendor, runtime) in self.runtimes.iter() {
            document[vendor.info().section] = json!(runtime.value);
        }
        toml::to_string(&stated(document)).expect("a manifest is plain data")
    }

    /// An image's manifest as this release would write it, so that it can be compared with another.
    pub fn restate(text: &str, name: &str) -> String {
        let read = Fragment::parse(&SourceFile::new(MANIFEST, text))
            .and_then(|file| Self::read(&file, name));
        read.map_or_else(|_| text.to_owned(), |manifest| manifest.portable())
    }

    fn test(&self, test: &SmokeTest) -> Value {
        let files = self
            .smoke_files
            .iter()
            .filter(|(name, _)| *name == test.name);
        let mut fields = json!(test);
        fields["files"] = files.map(|(_, path)| last_name(&path.value)).collect();
        fields
    }
}

fn table<K: ToString, T>(entries: &BTreeMap<K, T>, value: impl Fn(&T) -> Value) -> Value {
    entries
        .iter()
        .map(|(key, entry)| (key.to_string(), value(entry)))
        .collect()
}

/// Without the keys that have no value, and the lists and tables that are empty.
fn stated(value: Value) -> Option<toml::Value> {
    match value {
        Value::Array(items) if items.is_empty() => None,
        Value::Array(items) => Some(toml::Value::Array(
            items.into_iter().filter_map(stated).collect(),
        )),
        Value::Object(fields) => {
            // These mean something when they are empty.
            let keep = |(key, value): (String, Value)| match key.as_str() {
                "requires" | "build-requires" | "subjects" if value == json!([]) => {
                    Some((key, Vec::<bool>::new().into()))
                }
                _ => Some((key, stated(value)?)),
            };
            Some(fields.into_iter().filter_map(keep).collect::<toml::Table>())
                .filter(|table| !table.is_empty())
                .map(Into::into)
        }
        other => toml::Value::try_from(other).ok(),
    }
}

fn last_name(path: impl AsRef<Path>) -> String {
    path.as_ref()
        .file_name()
        .map_or(".".into(), |name| name.to_string_lossy().into_owned())
}

fn request(request: &Dependency) -> Value {
    let mut fields = match &request.source {
        DependencySource::Index { name, sdist } => {
            json!({ "index": name, "build": sdist.then_some("source") })
        }
        DependencySource::Path(path) => json!({ "path": last_name(path) }),
        DependencySource::Url { url, .. } if url.scheme() == "file" => {
            json!({ "path": last_name(url.path()) })
        }
        DependencySource::Url { url, sha256 } => json!({ "url": url, "sha256": sha256 }),
        DependencySource::Git {
            url,
            reference,
            declared,
        } => {
            let address = request
                .source
                .remote_address()
                .map_or_else(|| last_name(url), str::to_owned);
            let mut fields = json!({ "git": address, "requires": declared.as_ref().map(|commit| &commit.requires) });
            match reference {
                Reference::Head => {}
                Reference::Rev(name) => fields["rev"] = json!(name),
                Reference::Tag(name) => fields["tag"] = json!(name),
                Reference::Branch(name) => fields["branch"] = json!(name),
            }
            fields
        }
    };
    fields["extras"] = json!(request.extras);
    fields["subdirectory"] = json!(request.subdirectory);
    fields["build-requires"] = json!(request.build_requires);
    let version = json!(if request.version.is_empty() {
        "*".to_owned()
    } else {
        request.version.to_string()
    });
    if stated(fields.clone()).is_none() {
        return version;
    }
    fields["version"] = version;
    fields
}

fn allowance(allowance: &Allowance) -> Value {
    let subjects = allowance
        .subjects
        .as_ref()
        .map(|globs| Vec::from_iter(globs.iter().map(|one| one.glob().glob())));
    json!({ "reason": allowance.reason, "subjects": subjects })
}
