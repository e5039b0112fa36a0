//! Marks a version in a directory, and tells the module system through the version's modulefile
//! and a `.modulerc`.

use std::path::Path;

use super::directory::{create_readable_dir, write_for_all};
use super::modulefile;
use super::standing::{MARKS_FILE, Mark, Marks, Standing};
use crate::base::fs::{lock_if_supported, read_optional};
use crate::base::serialize::json;
use crate::base::{Error, IoContext, Result};
use crate::model::manifest::Name;

/// These lines enclose envbuild's part of a Tcl file, of which the rest may be the site's own.
const BLOCK_START: &str = "# Written by `envbuild mark`, which replaces these lines.\n";
const BLOCK_END: &str = "# End of the lines by `envbuild mark`.\n";

/// Marks a version that is published in `destination`, and returns its standing afterwards.
pub fn mark(destination: &Path, name: &Name, version: &Name, mark: &Mark) -> Result<Standing> {
    let name_dir = destination.join(name.as_str());
    // Two publishers take turns, where the file system lets them.
    let turn = std::fs::File::open(&name_dir).on("read", &name_dir)?;
    lock_if_supported(&turn).ok();

    let mut marks = Marks::read(&name_dir)?;
    if matches!(mark, Mark::Default | Mark::Deprecated(_)) && marks.withdrawn.contains_key(version)
    {
        let message = format!("`{name}` {version} is withdrawn");
        return Err(Error::refused(message).hint("take that back first, with `--clear`"));
    }
    marks.set(version, mark);
    write_for_all(&name_dir.join(MARKS_FILE), &json(&marks))?;

    let standing = marks.of(version);
    let modules = destination.join(modulefile::DIR).join(name.as_str());
    let module = modules.join(version.as_str());
    if let Some(text) = read_optional(&module)? {
        let warning = standing
            .notice()
            .map(|notice| modulefile::warning_on_load(&format!("{name}/{version} is {notice}")));
        write_for_all(&module, &with_block(&text, &warning.unwrap_or_default()))?;
    }
    let rc_path = modules.join(".modulerc");
    let text = read_optional(&rc_path)?.unwrap_or("#%Module1.0\n".to_owned());
    create_readable_dir(&modules)?;
    write_for_all(&rc_path, &with_block(&text, &modulerc(&marks, name)))?;
    Ok(standing)
}

/// The text with `block` at its end, in place of any earlier one.
fn with_block(text: &str, block: &str) -> String {
    let (before, rest) = text.split_once(BLOCK_START).unwrap_or((text, ""));
    let after = rest.split_once(BLOCK_END).map_or(rest, |(_, after)| after);
    let own = [before, after].concat();
    if block.is_empty() {
        return own;
    }
    [own.trim_end(), "\n", BLOCK_START, block, BLOCK_END].concat()
}

/// Lmod and Environment Modules have different commands to hide a version, and old releases
/// have none.
fn modulerc(marks: &Marks, name: &Name) -> String {
    let mut text = String::new();
    if let Some(version) = &marks.default {
        text += &format!("module-version {name}/{version} default\n");
    }
    for version in marks.withdrawn.keys() {
        let module = format!("{name}/{version}");
        text += &format!("if {{[catch {{hide-version {module}}}]}} {{\n");
        text += &format!("    catch {{module-hide {module}}}\n}}\n");
    }
    text
}
