//! What uv is asked to solve, and the input files that put the question to it.
//!
//! What is already decided (by conda, a path, a URL or a commit) reaches uv as stubs: wheels that
//! hold only metadata. uv checks every requirement against them, and names them in a conflict.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Write};
use std::path::{Path, PathBuf};

use serde_json::json;
use url::Url;
use zip::write::SimpleFileOptions;

use crate::base::{IoContext, Result, fs};
use crate::make::packages::remote::Remote;
use crate::model::PackageName;
use crate::model::package::Metadata;
use crate::model::target::Platform;

/// The made-up project that holds the requirements, as uv's messages name it.
pub(super) const PROJECT: &str = "the-manifest";

#[derive(Clone)]
pub struct Problem {
    pub platform: Platform,
    pub default_index: Remote,
    pub requirements: Vec<String>,
    /// These limit a package's version without asking for the package.
    pub constraints: Vec<String>,
    /// Versions that stay if they can.
    pub preferences: BTreeMap<PackageName, String>,
    /// Packages to take from these named indexes, whatever the manifest says.
    pub rerouted: BTreeMap<PackageName, String>,
    /// Packages that exist in this one version.
    pub stubs: Vec<Metadata>,
    /// Made-up releases that hide any real package of their name.
    pub aliases: Vec<Metadata>,
    /// Packages on which every bound is ignored.
    pub unbounded: Vec<PackageName>,
    /// What releases on an index require, where uv is not to find that out itself.
    pub sdists: Vec<Metadata>,
    pub sdist_only: Vec<PackageName>,
    pub wheels_only: bool,
    /// Whether uv must ask the indexes again, whatever it has cached.
    pub refresh: bool,
}

impl Problem {
    pub fn new(platform: Platform, default_index: Remote, requirements: Vec<String>) -> Self {
        Self {
            platform,
            default_index,
            requirements,
            constraints: Vec::new(),
            preferences: BTreeMap::new(),
            rerouted: BTreeMap::new(),
            stubs: Vec::new(),
            aliases: Vec::new(),
            unbounded: Vec::new(),
            sdists: Vec::new(),
            sdist_only: Vec::new(),
            wheels_only: false,
            refresh: false,
        }
    }

    /// Writes uv's input files into `dir`. uv looks in the indexes at `first` before the default
    /// one. Of `servers` it only learns the addresses, each under its position as a name, so that
    /// variables can give it their logins.
    pub(super) fn write(&self, dir: &Path, first: &[String], servers: &[&Remote]) -> Result<()> {
        let mut constraints = self.constraints.clone();
        for stub in &self.stubs {
            let wheel = write_stub(&dir.join("stubs"), stub)?;
            constraints.push(format!("{} @ {}", stub.name, file_url(&wheel)));
        }

        // uv takes a package from the first index that has it, so the aliases come first.
        let mut indexes = Vec::new();
        if !self.aliases.is_empty() {
            let alias_index = dir.join("aliases");
            self.write_alias_index(&alias_index)?;
            indexes.push(json!({ "url": file_url(&alias_index) }));
        }
        indexes.extend(first.iter().map(|url| json!({ "url": url })));
        let default = self.default_index.address();
        indexes.push(json!({ "name": "default", "url": default, "default": true }));
        for (position, server) in servers.iter().enumerate() {
            let name = position.to_string();
            indexes.push(json!({ "name": name, "url": server.address(), "explicit": true }));
        }

        let project = json!({ "name": PROJECT, "version": "0", "dependencies": self.requirements });
        write_toml(
            &dir.join("project/pyproject.toml"),
            &json!({ "project": project }),
        )?;
        let settings = json!({
            "index": indexes,
            "override-dependencies": self.unbounded,
            "dependency-metadata": Vec::from_iter(self.sdists.iter().map(metadata_json)),
        });
        write_toml(&dir.join("settings.toml"), &settings)?;
        fs::write(&dir.join("constraints.txt"), constraints.join("\n"))?;

        // This is uv's output file, and uv prefers the versions that it finds there.
        let pins: String = self
            .preferences
            .iter()
            .map(|(name, version)| format!("{name}=={version}\n"))
            .collect();
        fs::write(&dir.join("pins.txt"), pins)
    }

    /// Writes a simple index that has a stub for each alias.
    fn write_alias_index(&self, root: &Path) -> Result<()> {
        let mut pages = BTreeMap::<PathBuf, String>::new();
        for alias in &self.aliases {
            let dir = root.join(alias.name.as_str());
            let wheel = write_stub(&dir, alias)?;
            let page = pages.entry(dir.join("index.html")).or_default();
            page.push_str(&format!("<a href=\"{}\"></a>\n", file_url(&wheel)));
        }
        for (path, page) in &pages {
            fs::write(path, page)?;
        }
        Ok(())
    }
}

fn metadata_json(metadata: &Metadata) -> serde_json::Value {
    let mut fields = json!({
        "name": metadata.name,
        "version": metadata.version,
        "requires-dist": metadata.requires,
        "provides-extra": metadata.extras,
    });
    if let Some(python) = &metadata.requires_python {
        fields["requires-python"] = json!(python);
    }
    fields
}

fn write_toml(path: &Path, value: &serde_json::Value) -> Result<()> {
    let text = toml::to_string(value).expect("settings are plain data");
    fs::write(path, text)
}

fn file_url(path: &Path) -> String {
    Url::from_file_path(path)
        .map(String::from)
        .unwrap_or_default()
}

/// Writes a wheel that holds only this metadata into `dir`, and returns its path.
fn write_stub(dir: &Path, metadata: &Metadata) -> Result<PathBuf> {
    let stem = format!("{}-{}", metadata.name.replace('-', "_"), metadata.version);
    let path = dir.join(format!("{stem}-py3-none-any.whl"));
    let member = format!("{stem}.dist-info/METADATA");
    let wheel = zip_one_file(&member, &metadata.render()).on("write", &path)?;
    fs::write(&path, wheel)?;
    Ok(path)
}

fn zip_one_file(name: &str, text: &str) -> io::Result<Vec<u8>> {
    let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file(name, options)?;
    zip.write_all(text.as_bytes())?;
    Ok(zip.finish()?.into_inner())
}
