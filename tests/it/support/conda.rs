//! Small real conda packages, and the channel in a project's `mirror/channel` that lists them.

use std::io::{Cursor, Write};

use serde_json::{Value, json};
use tar::EntryType;

use super::packages::Tar;
use super::{Project, sha256};

pub const CHANNEL: &str = "mirror/channel";

/// The directory that a package was built in, which an installer has to replace.
pub const PLACEHOLDER: &str = "/opt/placeholder_placeholder_placeholder";

pub struct CondaPackage {
    /// Its entry in `repodata.json`, as yet without a hash and a size.
    record: Value,
    content: tar::Builder<Vec<u8>>,
    /// The lines of `info/has_prefix`, which names the files that hold the placeholder.
    has_prefix: String,
}

/// An empty package for any processor.
pub fn conda_package(name: &str, version: &str) -> CondaPackage {
    CondaPackage {
        record: json!({
            "name": name,
            "version": version,
            "build": "0",
            "build_number": 0,
            "subdir": "noarch",
            "depends": [],
        }),
        content: tar::Builder::new(Vec::new()),
        has_prefix: String::new(),
    }
}

impl CondaPackage {
    pub fn build(mut self, build: &str) -> Self {
        self.record["build"] = build.into();
        self
    }

    pub fn build_number(mut self, number: u32) -> Self {
        self.record["build_number"] = number.into();
        self
    }

    pub fn subdir(mut self, subdir: &str) -> Self {
        self.record["subdir"] = subdir.into();
        self
    }

    pub fn license(mut self, license: &str) -> Self {
        self.record["license"] = license.into();
        self
    }

    pub fn depends(mut self, requirement: &str) -> Self {
        let depends = self.record["depends"].as_array_mut().unwrap();
        depends.push(requirement.into());
        self
    }

    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.add(path, 0o644, content.as_ref())
    }

    pub fn program(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.add(path, 0o755, content.as_ref())
    }

    pub fn link(mut self, path: &str, target: &str) -> Self {
        let mut header = header(EntryType::Symlink, 0o777, 0);
        self.content.append_link(&mut header, path, target).unwrap();
        self
    }

    /// Makes it a Python package, whose one module has its name and holds `VERSION`.
    pub fn with_module(mut self) -> Self {
        let name = self.record["name"].as_str().unwrap().to_owned();
        let version = self.record["version"].as_str().unwrap().to_owned();
        self.record["noarch"] = "python".into();
        self.depends("python")
            .file(
                &format!("site-packages/{name}.py"),
                format!("VERSION = {version:?}\n"),
            )
            .file(
                &format!("site-packages/{name}-{version}.dist-info/METADATA"),
                format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"),
            )
    }

    fn add(mut self, path: &str, mode: u32, content: &[u8]) -> Self {
        if memchr::memmem::find(content, PLACEHOLDER.as_bytes()).is_some() {
            let mode = if content.contains(&0) {
                "binary"
            } else {
                "text"
            };
            self.has_prefix += &format!("{PLACEHOLDER} {mode} {path}\n");
        }
        let mut header = header(EntryType::Regular, mode, content.len());
        self.content
            .append_data(&mut header, path, content)
            .unwrap();
        self
    }

    /// In the `.conda` format: a zip file that holds two compressed tar archives.
    pub fn pack(self) -> CondaArchive {
        let stem = stem(&self.record);
        let info = Tar::default()
            .file("info/index.json", &self.record.to_string())
            .file("info/has_prefix", &self.has_prefix);
        let content = self.content.into_inner().unwrap();
        let stored = zip::write::SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Stored)
            .last_modified_time(zip::DateTime::default());
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (half, tar) in [("info", info.0), ("pkg", content)] {
            let compressed = zstd::encode_all(&*tar, 1).unwrap();
            zip.start_file(format!("{half}-{stem}.tar.zst"), stored)
                .unwrap();
            zip.write_all(&compressed).unwrap();
        }
        CondaArchive {
            file_name: format!("{stem}.conda"),
            record: self.record,
            bytes: zip.finish().unwrap().into_inner(),
        }
    }

    /// In the older `.tar.bz2` format, with these members and no others. It needs `bzip2`.
    pub fn pack_members(self, project: &Project, members: &Tar) -> CondaArchive {
        project.write("package.tar", &members.0);
        project.shell("bzip2 --force package.tar").exits(0);
        CondaArchive {
            file_name: format!("{}.tar.bz2", stem(&self.record)),
            record: self.record,
            bytes: project.bytes("package.tar.bz2"),
        }
    }

    pub fn upload(self, project: &Project) {
        self.pack().upload(project);
    }
}

pub struct CondaArchive {
    file_name: String,
    record: Value,
    bytes: Vec<u8>,
}

impl CondaArchive {
    /// Adds it to the project's channel. A lock that has read the channel sees it after `--update`.
    pub fn upload(&self, project: &Project) {
        self.upload_to(project, CHANNEL);
    }

    /// Adds it to the channel in the directory `channel` of the project.
    pub fn upload_to(&self, project: &Project, channel: &str) {
        let directory = format!("{channel}/{}", self.record["subdir"].as_str().unwrap());
        project.write(&format!("{directory}/{}", self.file_name), &self.bytes);

        let mut record = self.record.clone();
        record["sha256"] = sha256(&self.bytes).into();
        record["size"] = self.bytes.len().into();
        let table = if self.file_name.ends_with(".conda") {
            "packages.conda"
        } else {
            "packages"
        };
        let list = format!("{directory}/repodata.json");
        let mut repodata = json!({});
        if project.path(&list).exists() {
            repodata = serde_json::from_str(&project.read(&list)).unwrap();
        }
        repodata[table][&self.file_name] = record;
        project.write(&list, repodata.to_string());
    }
}

/// `NAME-VERSION-BUILD`.
fn stem(record: &Value) -> String {
    let parts = ["name", "version", "build"].map(|key| record[key].as_str().unwrap());
    parts.join("-")
}

fn header(kind: EntryType, mode: u32, size: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header
}
