//! Small real wheels and source trees.

use std::io::{Cursor, Write};

use super::{Project, sha256};

pub struct Wheel {
    name: String,
    version: String,
    tag: String,
    fields: String,
    files: Vec<(String, Vec<u8>)>,
}

/// A wheel with one module, named as the package, that holds `VERSION`.
pub fn wheel(name: &str, version: &str) -> Wheel {
    let name = name.replace('-', "_");
    let files = vec![(
        format!("{name}/__init__.py"),
        format!("VERSION = {version:?}\n").into_bytes(),
    )];
    Wheel {
        name,
        version: version.to_owned(),
        tag: "py3-none-any".to_owned(),
        fields: String::new(),
        files,
    }
}

impl Wheel {
    /// Sets the Python, ABI and platform that its name says it is for.
    pub fn tag(mut self, tag: &str) -> Self {
        self.tag = tag.to_owned();
        self
    }

    pub fn requires(self, requirement: &str) -> Self {
        self.field(&format!("Requires-Dist: {requirement}"))
    }

    /// Adds a line to its `METADATA`.
    pub fn field(mut self, line: &str) -> Self {
        self.fields += &format!("{line}\n");
        self
    }

    /// `{stem}` in the name is `NAME-VERSION`.
    pub fn file(mut self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.files.push((
            name.replace("{stem}", &format!("{}-{}", self.name, self.version)),
            content.as_ref().to_vec(),
        ));
        self
    }

    pub fn file_name(&self) -> String {
        format!("{}-{}-{}.whl", self.name, self.version, self.tag)
    }

    /// Writes it into `directory` of the project, and returns its path there.
    pub fn save(self, project: &Project, directory: &str) -> String {
        let path = format!("{directory}/{}", self.file_name());
        project.write(&path, self.pack());
        path
    }

    pub fn pack(self) -> Vec<u8> {
        let about = format!(
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {}\n",
            self.tag
        );
        let metadata = format!(
            "Metadata-Version: 2.1\nName: {}\nVersion: {}\n{}",
            self.name, self.version, self.fields
        );
        let complete = self
            .file("{stem}.dist-info/METADATA", &metadata)
            .file("{stem}.dist-info/WHEEL", about)
            .file("{stem}.dist-info/RECORD", "");
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let options =
            zip::write::SimpleFileOptions::default().last_modified_time(zip::DateTime::default());
        for (name, content) in &complete.files {
            zip.start_file(name, options).unwrap();
            zip.write_all(content).unwrap();
        }
        zip.finish().unwrap().into_inner()
    }

    /// Adds it to the simple index in the directory `index` of the project.
    pub fn upload(self, project: &Project, index: &str) -> String {
        let name = self.name.replace('_', "-");
        let file = self.file_name();
        add_to_index(project, index, &name, &file, &self.pack())
    }
}

/// Lists a file of the package `name` on a simple index, and returns its path in the project.
pub fn add_to_index(
    project: &Project,
    index: &str,
    name: &str,
    file: &str,
    bytes: &[u8],
) -> String {
    let page = format!("{index}/{name}/index.html");
    let links = std::fs::read_to_string(project.path(&page)).unwrap_or_default();
    let digest = sha256(bytes);
    let link = format!("<a href=\"{file}#sha256={digest}\">{file}</a>\n");
    let path = format!("{index}/{name}/{file}");
    project.write(&page, links + &link).write(&path, bytes);
    path
}

/// A flit project with one module in the directory `name`. `more` goes into its `[project]` table.
pub fn source_tree(project: &Project, name: &str, version: &str, more: &str) {
    let pyproject = format!(
        "[build-system]\nrequires = ['flit-core']\nbuild-backend = 'flit_core.buildapi'\n\
         [project]\nname = '{name}'\nversion = '{version}'\ndescription = 'A test'\n{more}\n"
    );
    project
        .write(&format!("{name}/pyproject.toml"), pyproject)
        .write(
            &format!("{name}/{name}.py"),
            format!("VERSION = '{version}'\n"),
        );
}

/// A tar archive whose members may have any name, mode and stated size.
#[derive(Default)]
pub struct Tar(pub Vec<u8>);

impl Tar {
    /// `detail` is a link's target, or else the content.
    pub fn member(self, kind: tar::EntryType, name: &str, mode: u32, detail: &str) -> Self {
        let is_link = kind.is_symlink() || kind.is_hard_link();
        let target = if is_link { detail } else { "" };
        let content = if is_link { "" } else { detail };
        let mut tar = self.header(kind, [name, target], mode, content.len() as u64);
        tar.0.extend(content.as_bytes());
        tar.0.resize(tar.0.len().next_multiple_of(512), 0);
        tar
    }

    pub fn file(self, name: &str, content: &str) -> Self {
        self.member(tar::EntryType::Regular, name, 0o644, content)
    }

    /// The start of a file of 2 TiB.
    pub fn huge(self, name: &str) -> Self {
        self.header(tar::EntryType::Regular, [name, ""], 0o644, 2 << 40)
    }

    fn header(
        mut self,
        kind: tar::EntryType,
        [name, target]: [&str; 2],
        mode: u32,
        size: u64,
    ) -> Self {
        let mut header = tar::Header::new_gnu();
        // The names are copied in by hand, since the setters refuse one that leads outside.
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_cksum();
        self.0.extend(header.as_bytes());
        self
    }
}
