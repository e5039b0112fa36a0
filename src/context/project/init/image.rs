//! Starts a project from an image: its manifest, its lock, and the files of its tests.

use std::path::Path;

use toml::{Table, Value};

use super::render::key;
use super::request::{InitOptions, NewManifest, manifest_dir, manifest_name, refuse_existing};
use crate::base::fs::set_mode;
use crate::base::span::SourceFile;
use crate::base::temp::write_atomic;
use crate::base::text::quoted;
use crate::base::{Error, Result};
use crate::context::project::environment::Environment;
use crate::formats::image::Image;
use crate::formats::squashfs::Reader;
use crate::model::Lock;
use crate::model::files::{FileNode, ImagePath};
use crate::model::image::{MANIFEST, SMOKE};
use crate::model::lock::Source;
use crate::model::manifest::{DEFAULT_CHANNEL, Fragment, Manifest};
use crate::model::target::site_packages;

/// The sections that a person looks for first, in this order. The packages come last.
const FIRST_SECTIONS: [&str; 6] = ["channels", "environment", "target", "rocm", "cuda", "mpi"];
const PACKAGE_SECTIONS: [&str; 2] = ["conda", "pypi"];

/// A file that the image holds for one of its smoke tests.
pub struct TestFile {
    /// `TEST/FILE`.
    pub path: ImagePath,
    executable: bool,
    bytes: Vec<u8>,
}

impl TestFile {
    pub fn write_below(&self, dir: &Path) -> Result<()> {
        let path = dir.join(self.path.as_str());
        write_atomic(&path, &self.bytes)?;
        if self.executable {
            set_mode(&path, 0o755)?;
        }
        Ok(())
    }
}

/// An image's manifest, whose tests name their files in `test_dir`, and those files.
pub fn manifest_of(image: &Image, test_dir: &str) -> Result<(Table, Vec<TestFile>)> {
    let reader = Reader::open(&image.path)?;
    let text = String::from_utf8_lossy(&reader.read(MANIFEST)?).into_owned();
    let mut document: Table = text.parse().map_err(|_| image.damaged())?;
    restore_site_packages(&mut document, &site_packages(image.info()?.python));

    let mut files = Vec::new();
    for (path, node) in reader.names() {
        if let Some(inside) = path.strip_prefix(&format!("{SMOKE}/"))
            && let FileNode::File { executable, .. } = node
        {
            files.push(TestFile {
                path: ImagePath::new(inside)?,
                executable,
                bytes: reader.read(&path)?,
            });
        }
    }
    let tests = document
        .get_mut("smoke")
        .and_then(|smoke| smoke.get_mut("test"));
    for test in tests.and_then(Value::as_array_mut).into_iter().flatten() {
        let name = test.get("name").and_then(Value::as_str).unwrap_or_default();
        let dir = format!("{test_dir}/{name}");
        let listed = test.get_mut("files").and_then(Value::as_array_mut);
        for file in listed.into_iter().flatten() {
            *file = format!("{dir}/{}", file.as_str().unwrap_or_default()).into();
        }
    }
    Ok((document, files))
}

/// The image's manifest has `{site-packages}` spelled out, which would not follow a change of
/// Python.
fn restore_site_packages(document: &mut Table, spelled_out: &str) {
    let mut pending = Vec::new();
    for (section, value) in document {
        match (section.as_str(), value) {
            ("env", value) => pending.push(value),
            ("image", Value::Table(image)) => {
                let is_listed =
                    |(key, _): &(&String, _)| matches!(key.as_str(), "exclude" | "replace");
                pending.extend(image.iter_mut().filter(is_listed).map(|(_, value)| value));
            }
            _ => {}
        }
    }
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) => *text = text.replace(spelled_out, "{site-packages}"),
            Value::Array(items) => pending.extend(items),
            Value::Table(fields) => pending.extend(fields.iter_mut().map(|(_, value)| value)),
            _ => {}
        }
    }
}

pub fn init(options: &InitOptions, file: &Path) -> Result<NewManifest> {
    if options.python.is_some() || options.site.is_some() || !options.with.is_empty() {
        let message = "`--python`, `--site` and `--with` do not go with an image";
        return Err(Error::usage(message).hint("leave them out, and edit the new manifest"));
    }
    let image = Image::open(file)?;
    let (info, lock) = image.info_and_lock()?;
    let name = manifest_name(options.name, Some(info.name.clone()))?;
    let path = manifest_dir(options.name).join(format!("{name}.toml"));

    let test_dir = format!("{name}-tests");
    let (mut document, test_files) = manifest_of(&image, &test_dir)?;
    if let Some(Value::Table(environment)) = document.get_mut("environment") {
        environment.remove("name");
        if name != info.name {
            environment.insert("version".to_owned(), "1".into());
        }
    }
    let mut notes = missing_sources(&lock);
    if !info.target.gpus.is_empty() {
        notes.push("an image names no scheduler; add `[launcher]` to test through one".to_owned());
    }
    let mut text = format!("# Made from the image of {} {}.\n", info.name, info.version);
    text.extend(notes.iter().map(|note| format!("# Note: {note}\n")));
    text += &render(document);

    // Nothing is written unless envbuild can read the result.
    let manifest = Fragment::parse(&SourceFile::new(&path, &text))
        .and_then(|fragment| Manifest::read(&fragment, name.as_str()))
        .map_err(|error| error.context("no manifest is written"))?;
    let lock_path = Environment::new(manifest, &path).lock_path();
    let test_dir = path.with_file_name(test_dir);
    for new in [&path, &lock_path] {
        refuse_existing(new)?;
    }
    if !test_files.is_empty() {
        refuse_existing(&test_dir)?;
    }

    for file in test_files {
        file.write_below(&test_dir)?;
    }
    write_atomic(&lock_path, lock.render())?;
    write_atomic(&path, text)?;
    Ok(NewManifest {
        path,
        notes,
        has_lock: true,
    })
}

/// An image holds no path of the machine that built it, and no URL of an index or a channel.
fn missing_sources(lock: &Lock) -> Vec<String> {
    let mut notes = Vec::new();
    let mut local = Vec::new();
    for package in &lock.packages {
        let section = match &package.source {
            Source::Conda { channel, .. } if channel != DEFAULT_CHANNEL => {
                format!("channel.{channel}")
            }
            Source::Pypi {
                index: Some(index), ..
            } => format!("index.{index}"),
            _ if package.is_local() => {
                local.push(&package.name);
                continue;
            }
            _ => continue,
        };
        let note = format!("to lock again, give `[{section}]` a `url`, here or in your settings");
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
    let patched = lock
        .inputs
        .lines()
        .filter_map(|(key, _)| key.strip_prefix("patches."));
    let local = Vec::from_iter(local.into_iter().map(String::as_str).chain(patched));
    if !local.is_empty() {
        notes.push(format!(
            "the image was built with local files for {}; get those from its publisher, and \
             correct their paths",
            quoted(local, "and")
        ));
    }
    notes
}

/// Each package gets one line, and `[pypi]` comes last, where a line is easily added.
fn render(mut document: Table) -> String {
    let packages = PACKAGE_SECTIONS.map(|name| (name, document.remove(name)));
    let mut sections = Vec::from_iter(document);
    let rank = |name: &str| FIRST_SECTIONS.iter().position(|first| *first == name);
    sections.sort_by_key(|(name, _)| rank(name).unwrap_or(FIRST_SECTIONS.len()));

    let mut text = String::new();
    for section in sections {
        text += &format!("\n{}", Table::from_iter([section]));
    }
    for (name, entries) in packages {
        text += &format!("\n[{name}]\n");
        for (package, entry) in entries.iter().filter_map(Value::as_table).flatten() {
            text += &format!("{} = {entry}\n", key(package));
        }
    }
    text
}
