//! `diff`: compares the settings and the packages of two images, locks or environments.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::changes::{Change, package_changes, setting_changes};
use super::contents::{Contents, Prefer};
use crate::base::Result;
use crate::context::Context;
use crate::model::Lock;

#[derive(Serialize)]
pub struct Difference {
    pub settings: Vec<Change>,
    /// The changes to packages.
    pub changes: Vec<Change>,
}

pub fn diff(context: &Context, old: &Path, new: &Path) -> Result<Difference> {
    let old = Contents::find(context, Some(old), Prefer::LockOrManifest)?;
    let new = Contents::find(context, Some(new), Prefer::LockOrManifest)?;

    // A lock file has no manifest. Both sides are then compared by what they were solved for.
    let manifests = old.manifest_text()?.zip(new.manifest_text()?);
    let (old_manifest, new_manifest) = manifests.unzip();
    let old_settings = settings(old_manifest, &old.lock);
    let new_settings = settings(new_manifest, &new.lock);

    let is_unlocked = old.lock.packages.is_empty() || new.lock.packages.is_empty();
    let changes = if is_unlocked {
        Vec::new()
    } else {
        package_changes(&old.lock, &new.lock)
    };
    Ok(Difference {
        settings: setting_changes(&old_settings, &new_settings),
        changes,
    })
}

/// Each setting's value under its dotted key, such as `rocm.version`.
fn settings(manifest: Option<String>, lock: &Lock) -> BTreeMap<String, String> {
    let mut settings = BTreeMap::new();
    match manifest.and_then(|text| text.parse().ok()) {
        Some(table) => flatten("", &table, &mut settings),
        None => {
            for (key, value) in lock.inputs.lines() {
                settings.insert(key.to_owned(), value.to_owned());
            }
        }
    }
    settings
}

fn flatten(prefix: &str, table: &toml::Table, settings: &mut BTreeMap<String, String>) {
    for (name, value) in table {
        let key = format!("{prefix}{name}");
        if let Some(inner) = value.as_table() {
            flatten(&format!("{key}."), inner, settings);
        } else {
            let text = value.as_str().map_or(value.to_string(), str::to_owned);
            settings.insert(key, text);
        }
    }
}
