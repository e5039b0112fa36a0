//! The files that envbuild itself puts in an image: activation, isolation, and `meta/`.

use std::os::unix::fs::PermissionsExt;

use super::activation::Activation;
use super::assembler::Assembler;
use super::bytecode::Compiling;
use crate::base::serialize::json;
use crate::base::{Error, Result, Sha256};
use crate::context::store::Pack;
use crate::formats::squashfs::Placed;
use crate::model::files::{FileTable, ImagePath, Sink};
use crate::model::image::{self, ImageInfo};
use crate::model::package::UnpackNotes;
use crate::model::{Finding, Lock, Manifest};

/// Beside `bin/`, this makes Python leave out `~/.local` before any file there has been read.
const NO_USER_SITE: (&str, &str) = ("pyvenv.cfg", "include-system-site-packages = false\n");

const STARTUP_MODULE: &str = "_envbuild_startup";

pub struct OwnFile {
    path: String,
    executable: bool,
    bytes: Vec<u8>,
}

fn fingerprint(files: &[OwnFile]) -> Vec<(&str, bool, Sha256)> {
    files
        .iter()
        .map(|file| (file.path.as_str(), file.executable, Sha256::of(&file.bytes)))
        .collect()
}

pub fn smoke_files(manifest: &Manifest) -> Result<Vec<OwnFile>> {
    let mut files = Vec::new();
    for (test, located) in &manifest.smoke_files {
        let path = &located.value;
        let (status, bytes) = path
            .metadata()
            .and_then(|status| Ok((status, std::fs::read(path)?)))
            .map_err(|cause| {
                Error::usage(format!("cannot read `{}`: {cause}", path.display()))
                    .at(&located.span)
                    .hint("give the path of a file, relative to the manifest")
            })?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let executable = status.permissions().mode() & 0o100 != 0;
        files.push(OwnFile {
            path: format!("{}/{test}/{name}", image::SMOKE),
            executable,
            bytes,
        });
    }
    Ok(files)
}

pub fn identity_of(manifest: &Manifest, lock: &Lock, smoke: &[OwnFile]) -> String {
    Sha256::of_json(&(manifest.portable(), lock, fingerprint(smoke))).short()
}

/// The `id` of the image that this manifest and lock give.
pub fn identity(manifest: &Manifest, lock: &Lock) -> Result<String> {
    Ok(identity_of(manifest, lock, &smoke_files(manifest)?))
}

impl Assembler<'_> {
    pub fn own_files(
        &self,
        table: &FileTable<Placed>,
        mut files: Vec<OwnFile>,
        fixed_prefix_files: Vec<ImagePath>,
        findings: &[Finding],
    ) -> Result<Pack> {
        let (manifest, platform) = (&self.environment.manifest, self.target);
        let info = ImageInfo {
            format: ImageInfo::format_for(&manifest.smoke),
            name: manifest.name.clone(),
            version: manifest.version.clone(),
            id: identity_of(manifest, self.lock, &files),
            python: platform.python,
            target: manifest.target.clone(),
            runtimes: manifest.runtimes.map(|runtime| runtime.value.clone()),
            mpi: manifest.mpi.as_ref().map(|mpi| mpi.value.clone()),
            smoke: manifest.smoke.clone(),
            prefix: manifest.image.prefix.clone(),
            fixed_prefix_files,
            findings: ImageInfo::record(findings),
        };
        let activation = Activation::new(manifest, &info.id, |path| table.contains_key(path));
        let startup = format!("{}/{STARTUP_MODULE}", platform.site_packages());
        let texts = [
            (image::ACTIVATE.to_owned(), activation.script()),
            (image::INFO.to_owned(), json(&info)),
            (image::LOCK.to_owned(), self.lock.render()),
            (image::MANIFEST.to_owned(), manifest.portable()),
            (image::UENV.to_owned(), json(&activation.uenv())),
            (NO_USER_SITE.0.to_owned(), NO_USER_SITE.1.to_owned()),
            (format!("{startup}.py"), activation.python_module()),
            (
                format!("{startup}.pth"),
                format!("import {STARTUP_MODULE}\n"),
            ),
        ];
        files.extend(texts.map(|(path, text)| OwnFile {
            path,
            executable: false,
            bytes: text.into_bytes(),
        }));

        let store = &self.tools.context.store;
        let key = self.key(fingerprint(&files));
        if let Some(pack) = store.pack(&key) {
            return Ok(pack);
        }
        let mut sink = Compiling::new(store.new_pack(&key, manifest.image.compression)?, platform);
        for file in &files {
            sink.file(
                &ImagePath::new(&file.path)?,
                file.executable,
                &mut file.bytes.as_slice(),
            )?;
        }
        sink.finish(&|| self.tools.python())?
            .finish(UnpackNotes::default())
    }
}
