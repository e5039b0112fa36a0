//! Tells a conflict in a few lines. The solver's own account has one for each build of each package.

use super::catalog::Catalog;
use super::spec::{Spec, name_in};
use crate::base::Error;
use crate::base::text::{join, quoted};

const LINES: usize = 6;
const LINES_PER_PACKAGE: usize = 2;

/// The packages that stand for the machine, and what decides each.
const VIRTUAL_PACKAGES: [(&str, &str); 2] = [
    ("__glibc", "`glibc` in `[target]`"),
    (
        "__cuda",
        "`version` in `[cuda]`, or else the newest CUDA for NVIDIA's `gpus` and `driver` in \
         `[target]`",
    ),
];

/// `tree` is the solver's explanation.
pub fn error(specs: &[Spec], tree: &str, catalog: &Catalog) -> Error {
    tracing::debug!("the solver's whole explanation:\n{tree}");
    let rows = rows(tree);
    let is_root = |spec: &&Spec| {
        let mut roots = rows.iter().filter(|(depth, _)| *depth <= 1);
        roots.any(|(_, text)| requirement_in(text).is_some_and(|own| name_in(own) == spec.name()))
    };
    let roots: Vec<_> = specs.iter().filter(is_root).collect();
    let needs = shortlist(needs(&rows));

    let mut message = "the conda requirements cannot all be met".to_owned();
    if !roots.is_empty() {
        message += &format!(": {}", quoted(roots.iter().map(|spec| &spec.text), "with"));
    }
    for line in &needs {
        message += &format!("\n{line}");
    }
    if needs.is_empty() {
        let lines: Vec<_> = tree.lines().take(LINES).collect();
        message += &format!("\n{}", lines.join("\n"));
    }

    let mut hints = vec!["change one of these versions; `-v` shows all that was tried".to_owned()];
    for (name, meaning) in VIRTUAL_PACKAGES {
        if message.contains(name) {
            hints.push(format!("`{name}` stands for {meaning}"));
        }
    }
    hints.extend(catalog.conflict_hints(&message));
    let error = Error::refused(message).hint(hints.join("; "));
    match roots.last() {
        Some(spec) => error.at(&spec.span),
        None => error,
    }
}

/// Each line of the tree without its branches, and its depth.
fn rows(tree: &str) -> Vec<(usize, &str)> {
    let mut rows = Vec::new();
    for line in tree.lines() {
        let text = line.trim_start_matches(['│', '├', '└', '─', ' ']);
        let indent = line.chars().count() - text.chars().count();
        rows.push((indent / 3, text));
    }
    rows
}

/// The requirement that a line of the tree is about, if it is about one and not about a release.
fn requirement_in(text: &str) -> Option<&str> {
    if let Some(rest) = text.strip_prefix("No candidates were found for ") {
        return Some(rest.trim_end_matches('.'));
    }
    let endings = [", for which", ", which", " can be", " cannot be"];
    let end = endings.iter().find_map(|ending| text.find(ending))?;
    let is_release = text.ends_with("reported above.");
    (!is_release).then(|| &text[..end])
}

/// Pairs of some releases of a package, such as `jaxlib 0.5.0 | 0.6.0`, and what they need.
fn needs<'t>(rows: &[(usize, &'t str)]) -> Vec<(&'t str, &'t str)> {
    let mut pairs = Vec::new();
    let mut parents: Vec<&str> = Vec::new();
    for (depth, text) in rows {
        parents.truncate(*depth);
        let parent = parents.last().copied().unwrap_or_default();
        let releases = parent
            .strip_suffix(" would require")
            .or(parent.strip_suffix(" would constrain"));
        if let Some(pair) = releases.zip(requirement_in(text))
            && !pairs.contains(&pair)
        {
            pairs.push(pair);
        }
        parents.resize(*depth, "");
        parents.push(text);
    }
    pairs
}

/// A line for the newest releases of each package, which are the ones that a user has in mind.
fn shortlist(mut needs: Vec<(&str, &str)>) -> Vec<String> {
    let mut packages: Vec<_> = Vec::new();
    for (releases, _) in &needs {
        // That package only repeats which Python a build is for.
        let name = name_in(releases);
        if name != "python_abi" && !packages.contains(&name) {
            packages.push(name);
        }
    }
    let newest = |releases: &str| {
        let last = releases.rsplit(' ').next().unwrap_or_default();
        last.parse::<rattler_conda_types::Version>().ok()
    };
    needs.sort_by_cached_key(|(releases, _)| std::cmp::Reverse(newest(releases)));

    let mut lines = Vec::new();
    for package in packages {
        let own = needs.iter().filter(|need| name_in(need.0) == package);
        for (releases, needed) in own.take(LINES_PER_PACKAGE) {
            let versions: Vec<_> = releases[package.len()..]
                .split('|')
                .map(str::trim)
                .collect();
            let versions = match versions[..] {
                [first, _, .., last] => format!("{first} to {last}"),
                _ => join(versions, "or"),
            };
            lines.push(format!("{package} {versions} needs `{needed}`"));
        }
    }
    lines.truncate(LINES);
    lines
}
