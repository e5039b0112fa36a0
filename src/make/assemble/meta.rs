//! The files that envbuild itself puts in an image: activation, isolation, and `meta/`.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::activation::Activation;
use super::assembler::Assembler;
use super::bytecode::CompilingSink;
use crate::base::serialize::json;
use crate::base::{Error, Result, Sha256};
use crate::context::store::{Pack, Unedited};
use crate::formats::squashfs::Placed;
use crate::model::files::{FileSink, FileTable, ImagePath};
use crate::model::image::{self, ImageInfo};
use crate::model::license::Licenses;
use crate::model::lock::Package;
use crate::model::package::UnpackNotes;
use crate::model::setting::Setting;
use crate::model::{Finding, Lock, Manifest};

/// As `pyvenv.cfg` beside `bin/`, this makes Python leave out `~/.local` before it has read any
/// file there.
const NO_USER_SITE: &str = "include-system-site-packages = false\n";

/// The module that sets the image's variables when Python starts without activation.
const STARTUP_MODULE: &str = "_envbuild_startup";

/// A file of the image that comes from no package.
pub struct OwnFile {
    path: String,
    executable: bool,
    bytes: Vec<u8>,
}

impl OwnFile {
    fn text(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            executable: false,
            bytes: text.into().into_bytes(),
        }
    }

    /// A copy of the file at `source`, under the same name in the image's directory `dir`.
    fn copy_of(source: &Path, dir: &str) -> io::Result<Self> {
        let name = source.file_name().unwrap_or_default().to_string_lossy();
        let mode = source.metadata()?.permissions().mode();
        Ok(Self {
            path: format!("{dir}/{name}"),
            executable: mode & 0o100 != 0,
            bytes: std::fs::read(source)?,
        })
    }
}

/// What stands for these files in a key or an id.
fn fingerprint(files: &[OwnFile]) -> Vec<(&str, bool, Sha256)> {
    files
        .iter()
        .map(|file| (file.path.as_str(), file.executable, Sha256::of(&file.bytes)))
        .collect()
}

/// Reads the files that the manifest's smoke tests bring into the image.
pub fn smoke_files(manifest: &Manifest) -> Result<Vec<OwnFile>> {
    let mut files = Vec::new();
    for (test, source) in &manifest.smoke_files {
        let path = &source.value;
        let dir = format!("{}/{test}", image::SMOKE);
        let file = OwnFile::copy_of(path, &dir).map_err(|cause| {
            Error::usage(format!("cannot read `{}`: {cause}", path.display()))
                .at(&source.span)
                .hint("give the path of a file, relative to the manifest")
                .caused_by(cause)
        })?;
        files.push(file);
    }
    Ok(files)
}

/// How the `id` of the image that this manifest and lock give starts. It is the whole id unless a
/// package is built from source.
pub fn image_id(manifest: &Manifest, lock: &Lock) -> Result<String> {
    Ok(image_id_of(manifest, lock, &smoke_files(manifest)?))
}

/// Like [`image_id`], with smoke files that have been read already.
fn image_id_of(manifest: &Manifest, lock: &Lock, smoke_files: &[OwnFile]) -> String {
    Sha256::of_json(&(manifest.canonical(), lock, fingerprint(smoke_files))).short()
}

impl Assembler<'_> {
    /// The image's whole `id`, given the pack of each package.
    ///
    /// One lock gives other code on another site, and the two images must not share their caches.
    /// The files count and not the wheel, so that builds with the same result have the same id.
    pub fn id(&self, packages: &[&Package], packs: &[Unedited], smoke_files: &[OwnFile]) -> String {
        let mut id = image_id_of(self.manifest(), self.lock, smoke_files);
        let built: Vec<_> = packages
            .iter()
            .zip(packs)
            .filter(|(package, _)| package.needs_build())
            .map(|(_, pack)| pack.files())
            .collect();
        if !built.is_empty() {
            id += &Sha256::of_json(&built).short();
        }
        id
    }

    pub fn image_info(
        &self,
        id: String,
        fixed_prefix_files: Vec<ImagePath>,
        commands: BTreeSet<String>,
        licenses: Licenses,
        findings: &[Finding],
    ) -> ImageInfo {
        let manifest = self.manifest();
        ImageInfo {
            format: ImageInfo::format_for(&manifest.smoke, &manifest.libraries),
            name: manifest.name.clone(),
            version: manifest.version.clone(),
            id,
            python: self.target.python,
            target: manifest.target.clone(),
            runtimes: manifest.runtimes.map(|runtime| runtime.value.clone()),
            mpi: manifest.mpi.as_ref().map(|mpi| mpi.value.clone()),
            site: manifest.libraries.clone(),
            smoke: manifest.smoke.clone(),
            prefix: manifest.image.prefix.clone(),
            fixed_prefix_files,
            commands,
            licenses,
            findings: ImageInfo::record(findings),
        }
    }

    /// The pack with envbuild's own files. `package_files` are all the others in the image, and
    /// `variables` are what their packages need.
    pub fn own_pack(
        &self,
        info: &ImageInfo,
        package_files: &FileTable<Placed>,
        variables: &[Setting],
        smoke_files: Vec<OwnFile>,
    ) -> Result<Pack> {
        let manifest = self.manifest();
        let has_file = |path: &str| package_files.contains_key(path);
        let activation = Activation::new(manifest, &info.id, has_file).with(variables);

        // Python runs the `import` lines of each `.pth` file in `site-packages` when it starts.
        let startup = format!("{}/{STARTUP_MODULE}", self.target.site_packages());
        let import_line = format!("import {STARTUP_MODULE}\n");

        let mut files = smoke_files;
        files.extend([
            OwnFile::text(image::ACTIVATE, activation.script()),
            OwnFile::text(image::INFO, json(info)),
            OwnFile::text(image::LOCK, self.lock.render()),
            OwnFile::text(image::MANIFEST, manifest.canonical()),
            OwnFile::text(image::UENV, json(&activation.uenv())),
            OwnFile::text("pyvenv.cfg", NO_USER_SITE),
            OwnFile::text(format!("{startup}.py"), activation.python_module()),
            OwnFile::text(format!("{startup}.pth"), import_line),
        ]);
        self.pack_files(&files)
    }

    fn pack_files(&self, files: &[OwnFile]) -> Result<Pack> {
        let store = &self.tools.context.store;
        let key = self.pack_key(fingerprint(files));
        if let Some(cached) = store.pack(&key) {
            return Ok(cached);
        }
        if let Some(reused) = self.reuse.take(&key, |_| true)? {
            return Ok(reused.into_pack());
        }

        let writer = store.new_pack(&key, self.manifest().image.compression)?;
        let mut sink = CompilingSink::new(writer, self.target);
        for file in files {
            let path = ImagePath::new(&file.path)?;
            sink.file(&path, file.executable, &mut file.bytes.as_slice())?;
        }
        let writer = sink.finish(&|| self.tools.python())?;
        writer.finish(UnpackNotes::default())
    }
}
