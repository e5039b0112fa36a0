//! The variables that conda packages declare, as JSON objects in `etc/conda/env_vars.d`.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Map, Value};

use super::activation::PREFIX;
use crate::base::limits::read_whole;
use crate::base::{IoContext, Result};
use crate::context::store::Pack;
use crate::model::files::ImagePath;
use crate::model::manifest::is_variable_name;
use crate::model::report::Reporter;
use crate::model::setting::{Operation, Setting};

const DIRECTORY: &str = "etc/conda/env_vars.d";

/// The variables of all packs. As in conda, a file whose name sorts later wins.
pub fn of_packs(packs: &[Pack], prefix: &str, report: &dyn Reporter) -> Result<Vec<Setting>> {
    let is_declaration = |path: &ImagePath| path.split().0 == DIRECTORY;
    let mut files = Vec::new();
    for pack in packs {
        if !pack.index.files.keys().any(is_declaration) {
            continue;
        }
        pack.read_files(is_declaration, |path, _, bytes| {
            let json = read_whole(bytes).on("read", path.as_str())?;
            let prefix = pack
                .index
                .notes
                .fixed_prefix
                .contains(path)
                .then_some(prefix);
            files.push((path.clone(), json, prefix));
            Ok(())
        })?;
    }
    // Of two packages with the same file, the earlier keeps it.
    files.sort_by(|a, b| a.0.cmp(&b.0));
    files.dedup_by(|later, earlier| later.0 == earlier.0);

    let read = |(path, json, prefix): (ImagePath, Vec<u8>, _)| {
        of_file(path.as_str(), &json, prefix, |text| report.warn(text))
    };
    Ok(files.into_iter().flat_map(read).collect())
}

/// The variables of the packages that are installed at `prefix`, for a source build. Assembling the
/// image warns of faulty files, so this does not.
pub fn of_prefix(prefix: &Path) -> Result<Vec<Setting>> {
    let entries = prefix.join(DIRECTORY).read_dir().into_iter().flatten();
    let paths: BTreeSet<_> = entries.flatten().map(|entry| entry.path()).collect();
    let mut settings = Vec::new();
    for path in paths.iter().filter(|path| path.is_file()) {
        let json = std::fs::read(path).on("read", path)?;
        settings.extend(of_file("", &json, None, |_| ()));
    }
    Ok(settings)
}

/// `prefix` is the text that stands for the mount point, if the file has any. A faulty file gives
/// only a warning, since the rest of its package may well work.
fn of_file(name: &str, json: &[u8], prefix: Option<&str>, warn: impl Fn(&str)) -> Vec<Setting> {
    let ignore = |what: &str| {
        warn(&format!(
            "a package's `{name}` {what}; set what its programs need in `[env]`"
        ));
    };
    let variables: Map<String, Value> = serde_json::from_slice(json).unwrap_or_else(|cause| {
        ignore(&format!("is ignored, since it is no JSON object ({cause})"));
        Map::new()
    });

    let mut settings = Vec::new();
    for (variable, value) in variables {
        let text = match value {
            Value::String(text) if !text.contains('\0') => Some(text),
            Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
            _ => None,
        };
        // Replacing `PATH` would hide the image's own programs.
        let Some(mut text) = text.filter(|_| is_variable_name(&variable) && variable != "PATH")
        else {
            ignore(&format!("has `{variable}`, which cannot be set like that"));
            continue;
        };
        if let Some(prefix) = prefix {
            text = text.replace(prefix, PREFIX);
        }
        settings.push(Setting::new(Operation::Set, &variable, text).also_in_python());
    }
    settings
}
