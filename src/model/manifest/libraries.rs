//! Reads `[site.NAME]`: the site's libraries beyond its GPU runtimes and its MPI.

use super::machine::read_supply;
use crate::base::{Error, Result};
use crate::model::runtime::Provider;
use crate::model::site_library::{self, SiteLibraries, SiteLibrary};
use crate::model::tree::{Field, Node, Table, Value};

const KEYS: [&str; 4] = ["version", "from", "prefix", "modules"];

pub fn read(root: &Table) -> Result<SiteLibraries> {
    let mut libraries = SiteLibraries::new();
    for field in root.entries("site")? {
        let name = &field.key;
        site_library::check_name(name).map_err(|error| error.at(&field.key_span))?;
        match field.node.value {
            // This is how a manifest does without a library that its site file declares.
            Value::Bool(false) => {}
            Value::Table(_) => {
                libraries.insert(name.clone(), read_library(field)?);
            }
            _ => return Err(not_a_table(field)),
        }
    }
    Ok(libraries)
}

fn not_a_table(Field { key, key_span, .. }: &Field) -> Error {
    let error = if KEYS.contains(&key.as_str()) {
        Error::usage(format!(
            "`[site]` does not say which library has this `{key}`"
        ))
        .hint("name the library in the header, as in `[site.hdf5]`")
    } else {
        Error::usage(format!("`site.{key}` must be a table")).hint(format!(
            "write `[site.{key}]`, and below it `version`, and `modules` or `prefix`"
        ))
    };
    error.at(key_span)
}

fn read_library(field: &Field) -> Result<SiteLibrary> {
    let name = &field.key;
    let title = format!("`[{}]`", site_library::section(name));
    let table = field.node.table(&title, &KEYS)?;
    let supply = read_supply(&table)?;

    if supply.from != Provider::Site {
        let hint = format!(
            "put `{name}` in `[conda]`, and remove this table; `site.{name} = false` drops an \
             inherited one"
        );
        let from = table.require("from", "\"site\"")?;
        return Err(from
            .error(format!("{title} can only come from the site"))
            .hint(hint));
    }
    if supply.prefix.is_none() && supply.modules.is_empty() {
        let hint = format!(
            "add `modules = [\"{name}\"]`, or its `prefix`, which is `/usr` for a package of \
             the system"
        );
        let message = format!("{title} does not say where the site has it");
        return Err(Error::usage(message).at(&field.key_span).hint(hint));
    }
    table.list("modules", check_module)?;

    let version = table.optional("version", read_version)?;
    Ok(SiteLibrary { version, supply })
}

fn check_module(node: &Node) -> Result<()> {
    let module = node.text()?;
    if module.is_empty() || module.starts_with('-') || module.contains(char::is_whitespace) {
        let message = format!("`{}` is not the name of a module", module.escape_debug());
        let hint = "give each name by itself, as in `modules = [\"gcc/13\", \"hdf5\"]`";
        return Err(node.error(message).hint(hint));
    }
    Ok(())
}

fn read_version(node: &Node) -> Result<String> {
    let version = node.text()?;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-+".contains(c);
    if version.is_empty() || !version.chars().all(is_allowed) {
        let message = format!("`{}` is not one version", version.escape_debug());
        let hint = "give the one that the site has, such as `\"1.14.3\"`, or `\"1.14\"` for any of \
                    that series; leave `version` out to take any";
        return Err(node.error(message).hint(hint));
    }
    Ok(version.to_owned())
}
