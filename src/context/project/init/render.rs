//! Writes a draft as TOML, laid out as a person would.

use std::collections::BTreeSet;
use std::path::Path;

use toml::{Table, Value};

use super::draft::Draft;
use super::imports::{module_of_conda, module_of_pypi};
use crate::base::text::some_of;

const LINE_WIDTH: usize = 100;
/// The keys that come first in a package's entry, in this order.
const FIRST_KEYS: [&str; 6] = ["version", "git", "url", "path", "index", "build"];

pub fn manifest(draft: &Draft, extends: Option<&str>, origin: Option<&Path>) -> String {
    let mut sections = vec![header(draft, origin), top_level_keys(draft, extends)];
    let python = draft.platform.python;
    sections.push(format!(
        "[environment]\nversion = \"1\"\npython = \"{python}\"\n"
    ));
    if let Some(glibc) = draft.glibc {
        sections.push(format!("[target]\nglibc = \"{glibc}\"\n"));
    }
    if let Some(cuda) = draft.cuda {
        sections.push(format!("[cuda]\nversion = \"{cuda}\"\n"));
    }

    for (name, location) in &draft.channels.locations {
        let url = Value::from(location.as_str());
        sections.push(format!("[channel.{}]\nurl = {url}\n", key(name)));
    }
    for (name, index) in &draft.indexes.declared {
        let url = Value::from(index.location.as_str());
        let mut text = format!("[index.{}]\nurl = {url}\n", key(name));
        if index.flat {
            text += "flat = true\n";
        }
        if !index.packages.is_empty() {
            text += &list("packages", &index.packages);
        }
        sections.push(text);
    }

    if !draft.conda.is_empty() {
        let lines = draft.conda.iter().map(|(name, entry)| package(name, entry));
        sections.push(format!("[conda]\n{}", String::from_iter(lines)));
    }
    sections.push(pypi(draft));
    if !draft.env.is_empty() {
        sections.push(format!("[env]\n{}", draft.env));
    }
    sections.push(smoke(draft));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn header(draft: &Draft, origin: Option<&Path>) -> String {
    let Some(file) = origin.and_then(Path::file_name) else {
        return String::new();
    };
    let platform = &draft.platform;
    let mut text = comment(
        &format!(
            "Imported from {} for Python {} on {}.",
            file.display(),
            platform.python,
            platform.arch
        ),
        "",
    );
    for note in draft.notes.sentences() {
        text += &comment(&format!("- {note}"), "  ");
    }
    text
}

fn top_level_keys(draft: &Draft, extends: Option<&str>) -> String {
    let mut text = String::new();
    if let Some(path) = extends {
        text += &list("extends", &[path.to_owned()]);
    }
    if let Some(order) = draft.channels.order() {
        text += &list("channels", &order);
    }
    text
}

fn pypi(draft: &Draft) -> String {
    let mut direct = String::new();
    let mut indirect = String::new();
    for (name, entry) in &draft.pypi {
        if draft.indirect.contains(name) {
            indirect += &package(name, entry);
        } else {
            direct += &package(name, entry);
        }
    }

    if draft.pypi.is_empty() {
        direct += "# numpy = \"*\"\n";
    } else if !indirect.is_empty() {
        direct += "\n# The lock's versions of what those need. Remove a line to let it move.\n";
    }
    format!("[pypi]\n{direct}{indirect}")
}

fn smoke(draft: &Draft) -> String {
    let from_conda = draft.conda.keys();
    let from_conda = from_conda.map(|name| (name.as_str(), module_of_conda(name)));
    let from_pypi = draft.pypi.keys().filter(|it| !draft.indirect.contains(it));
    let from_pypi = from_pypi.map(|name| {
        let own = draft.modules.get(name).cloned();
        (name.as_str(), own.or_else(|| module_of_pypi(name)))
    });

    let mut modules = BTreeSet::new();
    let mut without = Vec::new();
    for (package, module) in from_pypi.chain(from_conda) {
        match module {
            Some(module) => _ = modules.insert(module),
            None => without.push(package),
        }
    }

    let mut advice = "The modules that must import.".to_owned();
    if !without.is_empty() {
        advice += &format!(" None is listed for {}:", some_of(&without));
        advice += " add those that your jobs import.";
    }
    let imports = list("imports", &Vec::from_iter(modules));
    format!("[smoke]\n{}{imports}", comment(&advice, ""))
}

fn package(name: &str, entry: &Table) -> String {
    let value = match (entry.len(), entry.get("version")) {
        (0, _) => "\"*\"".to_owned(),
        (1, Some(version)) => version.to_string(),
        _ => {
            let mut fields = Vec::from_iter(entry);
            let rank = |name: &str| FIRST_KEYS.iter().position(|first| *first == name);
            fields.sort_by_key(|(name, _)| rank(name).unwrap_or(FIRST_KEYS.len()));
            let fields = fields
                .iter()
                .map(|(name, value)| format!("{name} = {value}"));
            format!("{{ {} }}", Vec::from_iter(fields).join(", "))
        }
    };
    format!("{} = {value}\n", key(name))
}

pub fn key(name: &str) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    if !name.is_empty() && name.chars().all(is_bare) {
        name.to_owned()
    } else {
        Value::from(name).to_string()
    }
}

fn list(name: &str, items: &[String]) -> String {
    let one_line = format!("{name} = {}\n", Value::from(items.to_vec()));
    if one_line.len() <= LINE_WIDTH {
        return one_line;
    }
    let words = items
        .iter()
        .map(|it| format!("{},", Value::from(it.as_str())));
    format!("{name} = [\n{}]\n", fill(words, " ", " "))
}

/// `indent` goes before the text of each line but the first.
fn comment(text: &str, indent: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    fill(words.map(str::to_owned), "#", &format!("#{indent}"))
}

/// Lays out words in lines, of which the first starts with `first` and the others with `later`.
fn fill(words: impl Iterator<Item = String>, first: &str, later: &str) -> String {
    let mut text = String::new();
    let mut line = first.to_owned();
    for word in words {
        if line.len() > later.len() && line.len() + word.len() >= LINE_WIDTH {
            text += &std::mem::replace(&mut line, later.to_owned());
            text.push('\n');
        }
        line += &format!(" {word}");
    }
    format!("{text}{line}\n")
}
