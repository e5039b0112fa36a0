//! Makes `module load NAME/VERSION` work for a version that is published to a directory.
//!
//! The modulefile only adds the version's `bin/` to `PATH`. Each command there is a symlink to one
//! wrapper script, which has `envbuild run` start the image's command of the same name.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::version::{IMAGE_NAME, Publication};
use crate::base::temp::write_atomic;
use crate::base::{IoContext, Result, fs};
use crate::formats::squashfs::Reader;
use crate::model::files::FileNode;

/// The directory of a destination that users pass to `module use`.
pub const DIR: &str = "modulefiles";

/// How much of a script is searched for the name of its interpreter.
const SHEBANG_BYTES: u64 = 300;

/// Fills `bin/` and `libexec/` in a version's directory. The latter gets a copy of envbuild, so
/// that the module's users need not install it.
pub fn write_commands(version_dir: &Path, image: &Path) -> Result<()> {
    let libexec = version_dir.join("libexec");
    let wrapper = libexec.join("command");
    write_atomic(&wrapper, wrapper_script())?;

    let envbuild = libexec.join("envbuild");
    std::fs::copy("/proc/self/exe", &envbuild)
        .and_then(|_| File::open(&envbuild)?.sync_all())
        .on("write in", &libexec)?;
    fs::set_mode(&wrapper, 0o555)?;
    fs::set_mode(&envbuild, 0o555)?;

    let bin = version_dir.join("bin");
    fs::create_dir_all(&bin)?;
    for name in exported_commands(image)? {
        std::os::unix::fs::symlink("../libexec/command", bin.join(name)).on("write in", &bin)?;
    }
    fs::add_mode(&bin, 0o755)?;
    fs::add_mode(&libexec, 0o755)
}

fn wrapper_script() -> String {
    format!(
        "#!/bin/sh\n\
         # Runs the image's command of this name.\n\
         here=$(command -p realpath -- \"$0\"); here=${{here%/*}}\n\
         exec \"$here/envbuild\" -q run \"${{here%/*}}/{IMAGE_NAME}\" -- \"${{0##*/}}\" \"$@\"\n"
    )
}

/// Python, MPI, and the Python packages' scripts. The rest of the image's `bin/`, such as `xz` or
/// `clear`, is left out so that it does not hide the system's programs.
fn exported_commands(image: &Path) -> Result<Vec<String>> {
    let reader = Reader::open(image)?;
    let mut commands = Vec::new();
    for (path, node) in reader.names() {
        let Some(name) = path.strip_prefix("bin/").filter(|name| !name.contains('/')) else {
            continue;
        };
        if is_python_script(&reader, node) || name.starts_with("python") || name.starts_with("mpi")
        {
            commands.push(name.to_owned());
        }
    }
    Ok(commands)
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
/// relative to its own path, so the destination can be moved as a whole.
pub fn render(publication: &Publication) -> String {
    let name = &publication.info.name;
    let version = &publication.info.version;
    let python = publication.info.python;
    let mut text = format!(
        "#%Module1.0\n\
         module-whatis \"{name} {version}: Python {python}, built by envbuild\"\n\
         conflict {name}\n\
         set here [file dirname [file normalize $ModulesCurrentModulefile]]\n\
         prepend-path PATH [file normalize \"$here/../../{name}/{version}/bin\"]\n"
    );
    if let Some(waiver) = &publication.receipt.waiver {
        let warning = tcl_quote(&format!("{name}/{version} was {waiver}"));
        text += &format!("if {{[module-info mode load]}} {{\n    puts stderr {warning}\n}}\n");
    }
    text
}

/// Quotes text so that Tcl does not evaluate any of it. Square brackets are replaced rather than
/// escaped, because Lmod passes the text on inside Lua's `[[…]]`.
fn tcl_quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '[' | ']' => quoted.push('_'),
            '\\' | '"' | '$' | '{' | '}' => quoted.extend(['\\', c]),
            _ if c.is_control() => quoted.push(' '),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}
