//! Finds the tables of a pixi workspace that make up one environment on the target.

use super::document::{fields, find, flag, items, text, texts};
use crate::base::Result;
use crate::context::project::init::draft::Draft;
use crate::context::project::init::selection::Part;
use crate::model::tree::{Field, Node};

pub struct Workspace<'a> {
    pub root: &'a Node,
    /// `[workspace]`, which was once called `[project]`.
    pub settings: Option<&'a Node>,
    /// The chosen features, from the strongest to the default one.
    pub features: Vec<&'a Node>,
    /// The target's entry in `platforms`.
    pub platform: Option<&'a Node>,
    /// The keys of `[target]` that apply, from the general to the particular.
    targets: Vec<String>,
}

impl<'a> Workspace<'a> {
    pub fn select(draft: &mut Draft, root: &'a Node) -> Result<Self> {
        let mut workspace = Self {
            root,
            settings: root.get("workspace").or(root.get("project")),
            features: select_features(draft, root)?,
            platform: None,
            targets: vec!["unix".into(), "linux".into(), draft.platform.subdir()],
        };
        workspace.select_platform(draft)?;
        Ok(workspace)
    }

    fn select_platform(&mut self, draft: &mut Draft) -> Result<()> {
        let subdir = draft.platform.subdir();
        let declared = self.settings.map_or(&[][..], |it| items(it, "platforms"));
        for platform in declared {
            let name = text(platform, "name")?.or(platform.text().ok());
            if text(platform, "platform")?.or(name) != Some(&subdir) {
                continue;
            }
            // pixi makes up a name for a table that has none.
            let cuda = text(platform, "cuda")?.map(|cuda| cuda.replace('.', "-"));
            let made_up = cuda.map(|cuda| format!("{subdir}-cuda-{cuda}"));
            let name = name.or(made_up.as_deref());

            let mut is_allowed = true;
            for feature in &self.features {
                let allowed = texts(feature, "platforms")?;
                let names_it = |it: &&str| *it == subdir || Some(*it) == name;
                is_allowed &= allowed.is_empty() || allowed.iter().any(names_it);
            }
            if is_allowed {
                self.platform = Some(platform);
                self.targets.extend(name.map(str::to_owned));
                return Ok(());
            }
        }
        if !declared.is_empty() {
            draft.notes.say(format!(
                "the file's `platforms` do not include `{subdir}` for this environment; check that \
                 its packages exist there"
            ));
        }
        Ok(())
    }

    /// A feature's own table, and then those for the target.
    pub fn layers(&self, feature: &'a Node) -> Vec<&'a Node> {
        let for_target = |name: &String| feature.get("target")?.get(name);
        let mut layers = vec![feature];
        layers.extend(self.targets.iter().filter_map(for_target));
        layers
    }

    /// The fields of each feature's tables under `keys`. Within a feature, a table for the target
    /// overrides a more general one. The strongest feature comes last.
    pub fn entries(&self, keys: &[&str]) -> Result<Vec<&'a Field>> {
        let mut all = Vec::new();
        for feature in self.features.iter().rev() {
            let mut own = std::collections::BTreeMap::new();
            for layer in self.layers(feature) {
                for key in keys {
                    own.extend(fields(layer, key)?.iter().map(|it| (&it.key, it)));
                }
            }
            all.extend(own.into_values());
        }
        Ok(all)
    }

    /// The channels from the highest priority to the lowest.
    pub fn channels(&self) -> Result<Vec<&'a str>> {
        let mut channels = Vec::new();
        for table in self.features.iter().chain(&self.settings) {
            for channel in items(table, "channels") {
                let priority = text(channel, "priority")?.and_then(|it| it.parse::<i64>().ok());
                let name = channel.get("channel").unwrap_or(channel).text()?;
                channels.push((priority.unwrap_or(0), name));
            }
        }
        channels.sort_by_key(|(priority, _)| std::cmp::Reverse(*priority));
        Ok(channels.into_iter().map(|(_, name)| name).collect())
    }
}

/// The features of the environments that the user names, or else of the default environment, with
/// any that the user names by themselves.
fn select_features<'a>(draft: &mut Draft, root: &'a Node) -> Result<Vec<&'a Node>> {
    let selection = &mut draft.selection;
    let all = fields(root, "environments")?;
    let mut chosen = Vec::from_iter(all.iter().filter(|it| selection.has(&it.key)));
    if chosen.is_empty() {
        selection.imply("default");
        chosen.extend(all.iter().filter(|it| it.key == "default"));
    }
    for environment in all {
        selection.takes(Part::Environment, &environment.key);
    }

    let mut features = Vec::new();
    let mut names = Vec::new();
    let mut has_default = true;
    for Field { node, .. } in chosen {
        has_default &= flag(node, "no-default-feature")? != Some(true);
        if node.fields().is_ok() {
            // An environment's table may hold packages, as a feature's does.
            features.push(node);
            names.extend(texts(node, "features")?);
        } else {
            for name in node.items() {
                names.push(name.text()?);
            }
        }
    }

    let is_environment = |name: &str| all.iter().any(|it| it.key == name);
    for feature in fields(root, "feature")? {
        let name = feature.key.as_str();
        // Where environments are defined, they are the choice that the note should offer.
        let is_offered = all.is_empty() || selection.has(name) && !is_environment(name);
        if is_offered && selection.takes(Part::Feature, name) && !names.contains(&name) {
            names.push(name);
        }
    }
    for name in names {
        // In a `pyproject.toml`, an extra or a group of that name is part of the feature.
        selection.imply(name);
        features.extend(find(root, "feature").and_then(|it| it.get(name)));
    }
    features.extend(has_default.then_some(root));
    Ok(features)
}
