//! Makes a package's files work from wherever the image is mounted.
//!
//! A package that was built in one place marks it with a placeholder. In scripts and in the formats that can name
//! their own folder, the placeholder becomes a relative path. Anywhere else it becomes the image's fixed prefix,
//! and the file is listed.

mod binary;
mod script;
mod shell;

use std::io::{BufRead, BufReader, Read};

use memchr::memmem;

use crate::base::limits::read_whole;
use crate::base::{IoContext, Result};
use crate::model::files::{Content, ImagePath, Sink};
use crate::model::package::UnpackNotes;
use crate::model::target::Platform;

/// Stands for the prefix in `_sysconfigdata` until Python has imported it.
const SYSCONFIG_MARK: &str = "@ENVBUILD_PREFIX@";

const HOOK_RPATH: &str = "-Wl,-rpath,${CONDA_PREFIX}/lib";

/// Ends the standard library's `venv`.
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

#[derive(Clone, Copy)]
pub struct Relocation<'a> {
    pub platform: Platform,
    /// What replaces a placeholder that cannot be made relative.
    pub prefix: &'a str,
    /// The files go to a disposable prefix, whose path must not get into what is built there.
    pub disposable: bool,
}

/// Passes one package's files on to a sink, relocated.
pub struct Installer<'a> {
    pub sink: &'a mut dyn Sink,
    pub remarks: UnpackNotes,
    relocation: Relocation<'a>,
}

impl<'a> Installer<'a> {
    pub fn new(relocation: Relocation<'a>, sink: &'a mut dyn Sink) -> Self {
        Self {
            sink,
            remarks: UnpackNotes::default(),
            relocation,
        }
    }

    pub fn platform(&self) -> Platform {
        self.relocation.platform
    }

    pub fn file(
        &mut self,
        path: &ImagePath,
        executable: bool,
        placeholder: Option<Placeholder>,
        bytes: &mut dyn Read,
    ) -> Result<Content> {
        let is_venv = !self.relocation.disposable
            && path.as_str().strip_suffix("/venv/__init__.py") == Some(&self.platform().stdlib());
        let mut bytes =
            BufReader::new(bytes.chain(if is_venv { VENV_HOOK.as_bytes() } else { &[] }));
        let is_command = path.split().0 == "bin"
            && bytes
                .fill_buf()
                .on("unpack", path.as_str())?
                .starts_with(b"#!");
        let placeholder = match placeholder {
            Some(Placeholder::Binary(placeholder)) if !is_command => {
                let mut padded = binary::Padded::new(bytes, placeholder, self.relocation.prefix);
                let content = self.sink.file(path, executable, &mut padded)?;
                self.remarks
                    .fixed_prefix
                    .extend(padded.found.then(|| path.clone()));
                return Ok(content);
            }
            Some(Placeholder::Text(placeholder) | Placeholder::Binary(placeholder)) => {
                Some(placeholder)
            }
            None if is_command => None,
            None if self.relocation.disposable && path.split().0 == "etc/conda/activate.d" => {
                Some(SYSCONFIG_MARK)
            }
            None => return self.sink.file(path, executable, &mut bytes),
        };
        let text = read_whole(bytes).on("unpack", path.as_str())?;
        let is_shell = script::is_shell(&text);
        let mut text =
            script::relocate_interpreter(text, path, placeholder, &self.relocation.platform);
        if let Some(placeholder) = placeholder {
            text = self.relocate_text(text, path, placeholder, is_shell);
        }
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
        let content = self.file(
            &path,
            true,
            None,
            &mut script::entry_point(module, function).as_bytes(),
        )?;
        Ok((path, content))
    }

    fn relocate_text(
        &mut self,
        mut text: Vec<u8>,
        path: &ImagePath,
        placeholder: &str,
        is_shell: bool,
    ) -> Vec<u8> {
        if self.relocation.disposable {
            // Python's own RPATH finds the image's libraries for every extension that it loads.
            text = replace(&text, &format!("-Wl,-rpath,{placeholder}/lib"), "");
            // The same in the specs of conda's gcc, and in the flags that its hook exports.
            text = replace(
                &replace(&text, &format!("-rpath {placeholder}/lib"), ""),
                HOOK_RPATH,
                "",
            );
        }
        if memmem::find(&text, placeholder.as_bytes()).is_none() {
            return text;
        }
        let (folder, name) = path.split();
        let up = path.way_to_root();
        let relative = match name.rsplit_once('.').map(|(_, extension)| extension) {
            Some("pc") => Some(replace(&text, placeholder, &format!("${{pcfiledir}}/{up}"))),
            Some("cmake") => Some(replace(
                &text,
                placeholder,
                &format!("${{CMAKE_CURRENT_LIST_DIR}}/{up}"),
            )),
            Some("py") if name.starts_with("_sysconfigdata") => Some(sysconfig(&text, placeholder)),
            Some("sh") if folder.starts_with("etc/conda/") => {
                shell::substitute(&text, placeholder, "CONDA_PREFIX")
            }
            _ if is_shell => shell::relocate(&text, placeholder, &up),
            _ => None,
        };
        relative.unwrap_or_else(|| {
            self.remarks.fixed_prefix.push(path.clone());
            replace(&text, placeholder, self.relocation.prefix)
        })
    }
}

/// `text` with every `old` replaced. `old` is not empty.
pub fn replace(text: &[u8], old: &str, new: &str) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    let mut done = 0;
    for at in memmem::find_iter(text, old) {
        out.extend([&text[done..at], new.as_bytes()].concat());
        done = at + old.len();
    }
    out.extend(&text[done..]);
    out
}

/// Makes Python's build configuration work out its prefix when it is imported.
fn sysconfig(text: &[u8], placeholder: &str) -> Vec<u8> {
    let ending = format!(
        "\n\nimport os.path as _path\n\
         _prefix = _path.dirname(_path.dirname(_path.dirname(_path.abspath(__file__))))\n\
         for _name, _value in build_time_vars.items():\n    \
             if isinstance(_value, str):\n        \
                 build_time_vars[_name] = _value.replace({SYSCONFIG_MARK:?}, _prefix)\n"
    );
    [
        replace(text, placeholder, SYSCONFIG_MARK),
        ending.into_bytes(),
    ]
    .concat()
}
