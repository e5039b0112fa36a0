//! Makes `module load NAME/VERSION` work for a version that is published to a directory.
//!
//! The modulefile only adds the version's `bin/` to `PATH`. Each command there is a link to the
//! version's [wrapper](crate::deliver::wrappers) script.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::version::Publication;
use crate::base::process::running_exe;
use crate::base::{IoContext, Result, fs};
use crate::context::host::processor;
use crate::deliver::wrappers::{self, PUBLISHED_DIR, PUBLISHED_ENVBUILD, SCRIPT};
use crate::formats::squashfs::Reader;
use crate::model::files::FileNode;
use crate::model::image::{IMAGE_NAME, ImageInfo};

/// The directory of a destination that users pass to `module use`.
pub const DIR: &str = "modulefiles";

/// How much of a script is searched for the name of its interpreter.
const SHEBANG_BYTES: u64 = 300;

/// The envbuild that starts the module's programs, which must suit the image's processor.
pub fn envbuild_for(info: &ImageInfo) -> Result<PathBuf> {
    let arch = info.target.arch;
    if processor::is_native(arch) {
        return running_exe();
    }
    let alternative = format!("publish from an {arch} machine");
    processor::envbuild_for(arch, "the module", &alternative)
}

/// Fills `bin/` and `libexec/` in a version's directory. The latter gets a copy of the envbuild at
/// `program`, so that the module's users need not install it.
pub fn write_commands(version_dir: &Path, program: &Path, info: &ImageInfo) -> Result<()> {
    let reader = Reader::open(&version_dir.join(IMAGE_NAME))?;
    let mut offered: BTreeSet<_> = wrappers::stand_ins(info).collect();
    let mut all = offered.clone();
    for (name, node) in wrappers::programs(&reader) {
        let is_python_or_mpi = name.starts_with("python") || name.starts_with("mpi");
        if is_python_or_mpi || info.commands.contains(&name) || is_python_script(&reader, node) {
            offered.insert(name.clone());
        }
        all.insert(name);
    }
    wrappers::write_published(version_dir, info.target.arch, all)?;

    let envbuild = version_dir.join(PUBLISHED_ENVBUILD);
    let libexec = fs::parent(&envbuild);
    std::fs::copy(program, &envbuild)
        .and_then(|_| File::open(&envbuild)?.sync_all())
        .on("write in", libexec)?;
    fs::set_mode(&envbuild, 0o555)?;

    let bin = version_dir.join("bin");
    fs::create_dir_all(&bin)?;
    let script = format!("../{PUBLISHED_DIR}/{SCRIPT}");
    for name in offered {
        std::os::unix::fs::symlink(&script, bin.join(name)).on("write in", &bin)?;
    }
    Ok(())
}

fn is_python_script(reader: &Reader, node: FileNode<usize>) -> bool {
    let mut start = Vec::new();
    if let FileNode::File { executable, data } = node
        && executable
        && let Some(file) = reader.file(data)
    {
        file.take(SHEBANG_BYTES).read_to_end(&mut start).ok();
    }
    start.starts_with(b"#!") && memchr::memmem::find(&start, b"/python3").is_some()
}

/// The modulefile, in Tcl, which both Environment Modules and Lmod read. It finds the image
/// relative to its own path, so the destination can be moved as a whole. Tcl resolves a link only
/// above a path's last component, so one more is added, for a link to the modulefile itself.
pub fn render(publication: &Publication) -> String {
    let name = &publication.info.name;
    let version = &publication.info.version;
    let python = publication.info.python;
    let mut text = format!(
        "#%Module1.0\n\
         module-whatis \"{name} {version}: Python {python}, built by envbuild\"\n\
         conflict {name}\n\
         set here [file dirname [file dirname [file normalize $ModulesCurrentModulefile/x]]]\n\
         set bin [file normalize \"$here/../../{name}/{version}/bin\"]\n\
         if {{[module-info mode load] && ![file isdirectory $bin]}} {{\n    \
             error \"there is no $bin; link to the published modulefile, and do not copy it\"\n\
         }}\n\
         prepend-path PATH $bin\n"
    );
    if let Some(waiver) = &publication.receipt.waiver {
        text += &warning_on_load(&format!("{name}/{version} was {waiver}"));
    }
    text
}

/// The Tcl that prints `text` when the module is loaded.
pub fn warning_on_load(text: &str) -> String {
    let text = tcl_quote(text);
    format!("if {{[module-info mode load]}} {{\n    puts stderr {text}\n}}\n")
}

/// Quotes text so that Tcl does not evaluate any of it. Square brackets are replaced rather than
/// escaped, because Lmod passes the text on inside Lua's `[[…]]`.
fn tcl_quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '[' => quoted.push('('),
            ']' => quoted.push(')'),
            '\\' | '"' | '$' | '{' | '}' => quoted.extend(['\\', c]),
            _ if c.is_control() => quoted.push(' '),
            _ if c.is_ascii() => quoted.push(c),
            // Tcl reads the file in an encoding of its own choice.
            _ => quoted.extend(
                c.encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|it| format!("\\u{it:04x}")),
            ),
        }
    }
    quoted + "\""
}
