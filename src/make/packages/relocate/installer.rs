//! Decides how each file of a package is relocated, and passes it on to a sink.

use std::io::{BufRead, BufReader, Read};

use super::binary::PaddingReader;
use super::replace::{contains, replace};
use super::script;
use super::text::{make_relative, strip_rpath_flags};
use crate::base::limits::read_whole;
use crate::base::{IoContext, Result};
use crate::model::files::{Content, FileSink, ImagePath};
use crate::model::package::UnpackNotes;
use crate::model::target::Platform;

/// Appended to the standard library's `venv`, so that a virtual environment keeps working when the
/// image is mounted elsewhere.
const VENV_HOOK: &str = concat!(
    "\n\n",
    include_str!("venv_hook.py"),
    "\n\n_follow_the_image(EnvBuilder)\n"
);

/// The path that stands for the prefix in one file.
#[derive(Clone, Copy)]
pub enum Placeholder<'a> {
    Text(&'a str),
    /// Its length must be kept.
    Binary(&'a str),
}

/// Where packages are being installed.
#[derive(Clone, Copy)]
pub struct Relocation<'a> {
    pub platform: Platform,
    /// What replaces a placeholder that cannot be made relative.
    pub prefix: &'a str,
    /// The prefix is not an image's but one for tools and source builds. Its path must not get
    /// into what is built there.
    pub disposable: bool,
}

/// Passes one package's files on to a sink, relocated.
pub struct Installer<'a> {
    pub sink: &'a mut dyn FileSink,
    pub notes: UnpackNotes,
    relocation: Relocation<'a>,
}

impl<'a> Installer<'a> {
    pub fn new(relocation: Relocation<'a>, sink: &'a mut dyn FileSink) -> Self {
        Self {
            sink,
            notes: UnpackNotes::default(),
            relocation,
        }
    }

    pub fn platform(&self) -> Platform {
        self.relocation.platform
    }

    /// Installs a regular file. Only a script or a text file that may change is held in memory.
    pub fn file(
        &mut self,
        path: &ImagePath,
        executable: bool,
        placeholder: Option<Placeholder>,
        bytes: &mut dyn Read,
    ) -> Result<Content> {
        let appended = if self.is_venv_module(path) {
            VENV_HOOK
        } else {
            ""
        };
        let mut bytes = BufReader::new(bytes.chain(appended.as_bytes()));

        let (dir, _) = path.split();
        let is_script = dir == "bin" && {
            let start = bytes.fill_buf().on("unpack", path.as_str())?;
            start.starts_with(b"#!")
        };
        let may_export_rpath = self.relocation.disposable && dir == "etc/conda/activate.d";

        let placeholder = match placeholder {
            // A wheel that was built here has a binary placeholder for every file, scripts too.
            Some(Placeholder::Binary(placeholder)) if !is_script => {
                return self.binary_file(path, executable, placeholder, bytes);
            }
            Some(Placeholder::Text(placeholder) | Placeholder::Binary(placeholder)) => {
                Some(placeholder)
            }
            None if is_script || may_export_rpath => None,
            None => return self.sink.file(path, executable, &mut bytes),
        };

        let text = read_whole(bytes).on("unpack", path.as_str())?;
        let strip_rpath = may_export_rpath || (self.relocation.disposable && placeholder.is_some());
        let text = self.relocate_text(text, path, placeholder, strip_rpath);
        self.sink.file(path, executable, &mut text.as_slice())
    }

    /// Writes the command `name`, which calls `function` in `module`.
    pub fn entry_point(
        &mut self,
        name: &str,
        module: &str,
        function: &str,
    ) -> Result<(ImagePath, Content)> {
        let path = ImagePath::new(&format!("bin/{name}"))?;
        let script = script::entry_point(module, function);
        let content = self.file(&path, true, None, &mut script.as_bytes())?;
        Ok((path, content))
    }

    fn is_venv_module(&self, path: &ImagePath) -> bool {
        let library = path.as_str().strip_suffix("/venv/__init__.py");
        !self.relocation.disposable && library == Some(&self.platform().stdlib())
    }

    fn binary_file(
        &mut self,
        path: &ImagePath,
        executable: bool,
        placeholder: &str,
        bytes: impl Read,
    ) -> Result<Content> {
        let mut reader = PaddingReader::new(bytes, placeholder, self.relocation.prefix);
        let content = self.sink.file(path, executable, &mut reader)?;
        if reader.found && reader.prefix_fits() {
            self.notes.fixed_prefix.push(path.clone());
        } else if reader.found {
            self.notes.prefix_room = Some(placeholder.len());
        }
        Ok(content)
    }

    fn relocate_text(
        &mut self,
        text: Vec<u8>,
        path: &ImagePath,
        placeholder: Option<&str>,
        strip_rpath: bool,
    ) -> Vec<u8> {
        // This comes first, since a Python script starts with `#!/bin/sh` once it is relocated.
        let is_shell = script::is_shell(&text);
        let mut text = script::relocate_interpreter(text, path, placeholder, &self.platform());
        if strip_rpath {
            text = strip_rpath_flags(&text, placeholder);
        }

        let Some(placeholder) = placeholder.filter(|found| contains(&text, found)) else {
            return text;
        };
        if let Some(relative) = make_relative(&text, path, placeholder, is_shell) {
            return relative;
        }
        self.notes.fixed_prefix.push(path.clone());
        replace(&text, placeholder, self.relocation.prefix)
    }
}
