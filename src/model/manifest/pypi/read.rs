//! Reads `[pypi]` and `[substitute]`.

use std::collections::BTreeMap;

use pep440_rs::{Operator, Version, VersionSpecifier, VersionSpecifiers};
use pep508_rs::{ExtraName, VersionOrUrl};

use super::dependency::{DeclaredMetadata, Dependency, DependencySource, GitReference};
use super::git::{is_commit, is_remote};
use super::settings::BUILD_KEYS;
use crate::base::text::quoted;
use crate::base::{Error, Result, Sha256, Span};
use crate::model::PackageName;
use crate::model::config::read_url;
use crate::model::files::ImagePath;
use crate::model::manifest::values::{local_path, package_table};
use crate::model::package::requirement;
use crate::model::tree::{Field, Located, Node, Table, Value};
use crate::model::version::is_binding;

/// The keys that name a package's source. An entry has at most one.
pub const SOURCES: [&str; 4] = ["git", "url", "path", "index"];
/// The keys that name a git reference. An entry has at most one.
pub const REFERENCES: [&str; 3] = ["rev", "tag", "branch"];

/// Keys that go with some sources only. An entry that names no source comes from an index.
const KEYS_BY_SOURCE: &[(&str, &[&str])] = &[
    ("build", &["index"]),
    ("sha256", &["url"]),
    ("rev", &["git"]),
    ("tag", &["git"]),
    ("branch", &["git"]),
    ("requires", &["git"]),
    ("subdirectory", &["git", "url", "path"]),
];

pub fn read_dependencies(root: &Table) -> Result<BTreeMap<PackageName, Dependency>> {
    let mut dependencies = BTreeMap::new();
    for field in root.entries("pypi")? {
        let name = package_name(&field.key, &field.key_span)?;
        dependencies.insert(name, read_dependency(&field.key, &field.node)?);
    }
    Ok(dependencies)
}

pub fn read_substitutes(root: &Table) -> Result<BTreeMap<PackageName, Located<PackageName>>> {
    // Substituting a name for itself cancels an entry that was inherited through `extends`.
    let is_cancelled = |field: &Field| {
        let new = field.node.text();
        new.is_ok_and(|new| PackageName::new(new).is(&field.key))
    };
    let entries = root.entries("substitute")?;
    let fields: Vec<_> = entries
        .iter()
        .filter(|field| !is_cancelled(field))
        .collect();

    let mut substitutes = BTreeMap::new();
    for field in &fields {
        let node = &field.node;
        let new = package_name(node.text()?, &node.span)?;
        if fields.iter().any(|other| new.is(&other.key)) {
            return Err(node
                .error(format!("`{new}` is itself substituted"))
                .hint("name the final package"));
        }
        let old = package_name(&field.key, &field.key_span)?;
        substitutes.insert(old, node.located(new));
    }
    Ok(substitutes)
}

fn package_name(text: &str, span: &Span) -> Result<PackageName> {
    let invalid = || {
        Error::usage(format!("`{text}` is not the name of a Python package"))
            .at(span)
            .hint("give the bare name; extras go in `{ extras = [\"…\"] }`")
    };
    if text.is_empty() {
        return Err(invalid());
    }
    let name =
        pep508_rs::PackageName::new(text.to_owned()).map_err(|cause| invalid().caused_by(cause))?;
    Ok(PackageName::new(name))
}

/// An entry is either a version, or a table.
fn read_dependency(name: &str, node: &Node) -> Result<Dependency> {
    let mut dependency = Dependency {
        version: VersionSpecifiers::empty(),
        extras: Vec::new(),
        source: DependencySource::Index {
            name: None,
            sdist: false,
        },
        subdirectory: None,
        build_requires: None,
        span: node.span.clone(),
    };
    if !matches!(node.value, Value::Table(_)) {
        dependency.version = read_specifiers(name, node)?;
        return Ok(dependency);
    }

    let mut known = vec!["version", "extras", "build-requires"];
    known.extend(SOURCES);
    known.extend(BUILD_KEYS);
    known.extend(KEYS_BY_SOURCE.iter().map(|(key, _)| *key));
    let title = format!("`{name}`");
    let table = package_table(node, &title, &known)?;

    if let Some(version) = table.get("version") {
        dependency.version = read_specifiers(name, version)?;
        dependency.span = version.span.clone();
    }
    dependency.source = read_source(&table, &dependency.version)?;
    dependency.extras = table.list("extras", read_extra)?;
    dependency.extras.sort();
    dependency.subdirectory = table.optional("subdirectory", read_subdirectory)?;
    dependency.build_requires = table.optional("build-requires", read_requirements)?;
    Ok(dependency)
}

fn read_extra(node: &Node) -> Result<String> {
    let extra = ExtraName::new(node.string()?).map_err(|cause| {
        node.error("this is not the name of an extra")
            .hint("list each extra by itself")
            .caused_by(cause)
    })?;
    Ok(extra.to_string())
}

fn read_subdirectory(node: &Node) -> Result<String> {
    // An `ImagePath` cannot lead outside its root, which is the rule here too.
    let path = ImagePath::new(node.text()?).map_err(|_| {
        node.error("this is not a directory inside the source")
            .hint("give a path like `python`")
    })?;
    Ok(path.to_string())
}

/// Which one of `keys` the table has, with its value. Having two is an error.
fn one_of<'a>(
    table: &Table<'a>,
    keys: &[&'static str],
) -> Result<Option<(&'static str, &'a Node)>> {
    let mut given = keys.iter().filter_map(|key| Some((*key, table.get(key)?)));
    match (given.next(), given.next()) {
        (Some((first, _)), Some((second, node))) => Err(node
            .error(format!("`{first}` and `{second}` cannot both be given"))
            .hint("remove one of them")),
        (first, _) => Ok(first),
    }
}

fn read_source(table: &Table, version: &VersionSpecifiers) -> Result<DependencySource> {
    let given = one_of(table, &SOURCES)?;
    let kind = given.map_or("index", |(key, _)| key);
    for (key, sources) in KEYS_BY_SOURCE {
        if let Some(node) = table.get(key)
            && !sources.contains(&kind)
        {
            let sources = quoted(*sources, "or");
            return Err(node
                .error(format!("`{key}` goes only with a package from {sources}"))
                .hint("remove it"));
        }
    }

    match given {
        Some(("path", node)) => Ok(DependencySource::Path(local_path(node)?)),
        Some(("url", node)) => Ok(DependencySource::Url {
            url: read_url(node)?,
            sha256: table.optional("sha256", read_sha256)?,
        }),
        Some(("git", node)) => read_git(table, node, version),
        _ => Ok(DependencySource::Index {
            sdist: table.optional("build", read_build)?.unwrap_or(false),
            name: table.optional("index", Node::string)?,
        }),
    }
}

fn read_sha256(node: &Node) -> Result<Sha256> {
    let parsed = node.text()?.parse::<Sha256>();
    parsed.map_err(|message| node.error(message).hint("`sha256sum FILE` prints it"))
}

/// Whether to build from the sdist, which is the only thing that `build` can ask for.
fn read_build(node: &Node) -> Result<bool> {
    match node.text()? {
        "source" => Ok(true),
        other => Err(node
            .error(format!("unknown value `{other}`"))
            .hint("use `source`, or remove `build`")),
    }
}

fn read_git(table: &Table, node: &Node, version: &VersionSpecifiers) -> Result<DependencySource> {
    let text = node.text()?.trim_start_matches("git+");
    let url = if text.contains("://") || is_remote(text) {
        text.to_owned()
    } else {
        local_path(node)?.to_string_lossy().into_owned()
    };
    let reference = read_reference(table)?;
    let declared = table.optional("requires", |requires| {
        read_declared(requires, &reference, version)
    })?;
    Ok(DependencySource::Git {
        url,
        reference,
        declared,
    })
}

fn read_reference(table: &Table) -> Result<GitReference> {
    let Some((key, node)) = one_of(table, &REFERENCES)? else {
        return Ok(GitReference::Head);
    };
    let name = node.string()?;
    // git would take a name that starts with `-` for an option.
    if name.is_empty() || name.starts_with('-') {
        return Err(node
            .error("this is not a git reference")
            .hint("give a commit, a tag or a branch"));
    }
    Ok(match key {
        "rev" if is_commit(&name) => GitReference::Rev(name.to_lowercase()),
        "rev" => GitReference::Rev(name),
        "tag" => GitReference::Tag(name),
        _ => GitReference::Branch(name),
    })
}

fn read_declared(
    requires: &Node,
    reference: &GitReference,
    version: &VersionSpecifiers,
) -> Result<DeclaredMetadata> {
    if let GitReference::Rev(commit) = reference
        && is_commit(commit)
        && let Some(version) = exact_version(version)
    {
        return Ok(DeclaredMetadata {
            version: version.clone(),
            requires: read_requirements(requires)?,
        });
    }
    Err(requires
        .error("`requires` describes one commit, so it needs a full `rev` and an exact `version`")
        .hint("add those, or remove `requires` and let `envbuild lock` clone the repository"))
}

/// The version in `==VERSION`, if that is the only specifier.
fn exact_version(specifiers: &VersionSpecifiers) -> Option<&Version> {
    match &specifiers[..] {
        [only] if *only.operator() == Operator::Equal => Some(only.version()),
        _ => None,
    }
}

fn read_requirements(list: &Node) -> Result<Vec<String>> {
    list.items().iter().map(read_requirement).collect()
}

fn read_requirement(node: &Node) -> Result<String> {
    let requirement = requirement(node.text()?).map_err(|reason| {
        node.error(format!("this is not a requirement: {reason}"))
            .hint("write it like `numba>=0.58`")
    })?;
    if matches!(requirement.version_or_url, Some(VersionOrUrl::Url(_))) {
        return Err(node
            .error("a requirement cannot be a URL")
            .hint("give the package an entry in `[pypi]`"));
    }
    Ok(requirement.to_string())
}

fn read_specifiers(name: &str, node: &Node) -> Result<VersionSpecifiers> {
    let text = node.text()?.trim();
    if matches!(text, "" | "*") {
        return Ok(VersionSpecifiers::empty());
    }

    let is_bare = text.starts_with(|c: char| c.is_ascii_digit());
    let operator = if is_bare { "==" } else { "" };
    let parsed = format!("{operator}{text}").parse::<VersionSpecifiers>();
    let specifiers = parsed.map_err(|cause| {
        node.error(format!("`{text}` is not a version or a range of versions"))
            .hint("write it like `1.2.3`, `>=1.2,<2` or `*`")
            .caused_by(cause)
    })?;

    // A binding's version is its ROCm release and two more numbers. Nobody should have to look
    // those up, so `6.4.1` means `6.4.1.*`.
    if is_binding(name)
        && let Some(version) = exact_version(&specifiers)
        && version.release().len() <= 3
    {
        return Ok(VersionSpecifier::equals_star_version(version.only_release()).into());
    }
    Ok(specifiers)
}
