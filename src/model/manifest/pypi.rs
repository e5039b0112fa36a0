//! Reads `[pypi]` and `[substitute]`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pep440_rs::{Operator, Version, VersionSpecifier, VersionSpecifiers};
use pep508_rs::{ExtraName, Requirement, VersionOrUrl};
use url::Url;

use crate::base::text::quoted;
use crate::base::{Error, Result, Sha256, Span};
use crate::model::PackageName;
use crate::model::config::address;
use crate::model::package::requirement;
use crate::model::tree::{Field, Located, Node, Table, Value};
use crate::model::version::is_binding;

pub(super) const SOURCES: [&str; 4] = ["git", "url", "path", "index"];
pub(super) const REFERENCES: [&str; 3] = ["rev", "tag", "branch"];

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

#[derive(Debug)]
pub struct Dependency {
    /// Empty for any version.
    pub version: VersionSpecifiers,
    pub extras: Vec<String>,
    pub source: DependencySource,
    /// The project's folder inside a source tree or archive.
    pub subdirectory: Option<String>,
    /// For a source build, what to lock in place of the project's own build requirements.
    pub build_requires: Option<Vec<String>>,
    pub span: Span,
}

#[derive(Debug)]
pub enum DependencySource {
    Index {
        name: Option<String>,
        sdist: bool,
    },
    Url {
        url: Url,
        sha256: Option<Sha256>,
    },
    Path(PathBuf),
    Git {
        url: String,
        reference: Reference,
        declared: Option<Declared>,
    },
}

#[derive(Clone, Debug)]
pub enum Reference {
    Head,
    Rev(String),
    Tag(String),
    Branch(String),
}

/// What the manifest says of a commit, so that locking needs no clone.
#[derive(Debug)]
pub struct Declared {
    pub commit: String,
    pub version: Version,
    pub requires: Vec<String>,
}

impl Dependency {
    /// The named index that serves this package.
    pub fn index(&self) -> Option<&str> {
        match &self.source {
            DependencySource::Index { name, .. } => name.as_deref(),
            _ => None,
        }
    }

    /// The request as a requirement line, without its source.
    pub fn line(&self, name: &str) -> String {
        let extras = if self.extras.is_empty() {
            String::new()
        } else {
            format!("[{}]", self.extras.join(","))
        };
        format!("{name}{extras}{}", self.version).replace(' ', "")
    }
}

impl DependencySource {
    /// The address, if it means the same on another machine.
    pub fn remote_address(&self) -> Option<&str> {
        match self {
            Self::Url { url, .. } if url.scheme() != "file" => Some(url.as_str()),
            Self::Git { url, .. } if is_remote(url) => Some(url),
            _ => None,
        }
    }
}

/// As git tells `https://host/repo` and `host:repo` from a path.
pub fn is_remote(url: &str) -> bool {
    url.split_once(':')
        .is_some_and(|(start, _)| start != "file" && !start.contains('/'))
}

pub fn is_commit(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether the text could be a commit, whole or shortened as far as git shortens them.
pub fn is_short_commit(text: &str) -> bool {
    text.len() >= 7 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Either may be shortened.
pub fn is_same_commit(one: &str, other: &str) -> bool {
    one.bytes()
        .zip(other.bytes())
        .all(|(one, other)| one.eq_ignore_ascii_case(&other))
}

pub(super) fn requests(root: &Table) -> Result<BTreeMap<PackageName, Dependency>> {
    let mut requests = BTreeMap::new();
    for field in root.entries("pypi")? {
        let name = package_name(&field.key, &field.key_span)?;
        requests.insert(name, request(&field.key, &field.node)?);
    }
    Ok(requests)
}

pub(super) fn substitutes(root: &Table) -> Result<BTreeMap<PackageName, Located<PackageName>>> {
    // A name that stands for itself undoes what an extended file says.
    let is_real = |field: &&Field| {
        field
            .node
            .text()
            .ok()
            .is_none_or(|new| !PackageName::new(new).is(&field.key))
    };
    let fields: Vec<_> = root.entries("substitute")?.iter().filter(is_real).collect();
    let mut substitutes = BTreeMap::new();
    for field in &fields {
        let new = package_name(field.node.text()?, &field.node.span)?;
        if fields.iter().any(|other| new.is(&other.key)) {
            return Err(field
                .node
                .error(format!("`{new}` is itself substituted"))
                .hint("name the final package"));
        }
        substitutes.insert(
            package_name(&field.key, &field.key_span)?,
            field.node.located(new),
        );
    }
    Ok(substitutes)
}

fn package_name(text: &str, span: &Span) -> Result<PackageName> {
    pep508_rs::PackageName::new(text.to_owned())
        .ok()
        .filter(|_| !text.is_empty())
        .map(PackageName::new)
        .ok_or_else(|| {
            Error::usage(format!("`{text}` is not the name of a Python package"))
                .at(span)
                .hint("give the bare name; extras go in `{ extras = [\"…\"] }`")
        })
}

fn request(name: &str, node: &Node) -> Result<Dependency> {
    let mut request = Dependency {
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
        request.version = specifiers(name, node)?;
        return Ok(request);
    }

    let by_source = KEYS_BY_SOURCE.iter().map(|(key, _)| *key);
    let known: Vec<_> = ["version", "extras", "build-requires"]
        .into_iter()
        .chain(SOURCES)
        .chain(by_source)
        .collect();
    let title = format!("`{name}`");
    let table = super::package_table(node, &title, &known)?;
    if let Some(version) = table.get("version") {
        request.version = specifiers(name, version)?;
        request.span = version.span.clone();
    }
    request.source = source(&table, &request.version)?;
    request.extras = table.list("extras", |extra| match ExtraName::new(extra.string()?) {
        Ok(name) => Ok(name.to_string()),
        Err(_) => Err(extra
            .error("this is not the name of an extra")
            .hint("list each extra by itself")),
    })?;
    request.extras.sort();
    request.subdirectory = table.optional("subdirectory", |folder| {
        let inside =
            crate::model::files::ImagePath::new(folder.text()?).map(|path| path.to_string());
        inside.map_err(|_| {
            folder
                .error("this is not a folder inside the source")
                .hint("give a path like `python`")
        })
    })?;
    request.build_requires = table.optional("build-requires", requirements)?;
    Ok(request)
}

/// The one of `keys` that is there, if any.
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

fn source(table: &Table, version: &VersionSpecifiers) -> Result<DependencySource> {
    let given = one_of(table, &SOURCES)?;
    let kind = given.map_or("index", |(key, _)| key);
    for (key, sources) in KEYS_BY_SOURCE {
        if let Some(node) = table.get(key).filter(|_| !sources.contains(&kind)) {
            let sources = quoted(*sources, "or");
            return Err(node
                .error(format!("`{key}` goes only with a package from {sources}"))
                .hint("remove it"));
        }
    }
    match given {
        Some(("path", node)) => Ok(DependencySource::Path(super::path_from(node)?)),
        Some(("url", node)) => {
            let digest = |node: &Node| {
                node.text()?
                    .parse()
                    .map_err(|cause: String| node.error(cause).hint("`sha256sum FILE` prints it"))
            };
            Ok(DependencySource::Url {
                url: address(node)?,
                sha256: table.optional("sha256", digest)?,
            })
        }
        Some(("git", node)) => git(table, node, version),
        _ => {
            let sdist = table.optional("build", |node| match node.text()? {
                "source" => Ok(true),
                other => Err(node
                    .error(format!("unknown value `{other}`"))
                    .hint("use `source`, or remove `build`")),
            })?;
            Ok(DependencySource::Index {
                name: table.optional("index", Node::string)?,
                sdist: sdist.unwrap_or(false),
            })
        }
    }
}

fn git(table: &Table, node: &Node, version: &VersionSpecifiers) -> Result<DependencySource> {
    let text = node.text()?.trim_start_matches("git+");
    let url = if text.contains("://") || is_remote(text) {
        text.to_owned()
    } else {
        super::path_from(node)?.to_string_lossy().into_owned()
    };
    let reference = match one_of(table, &REFERENCES)? {
        Some((_, name)) if name.text()?.is_empty() || name.text()?.starts_with('-') => {
            return Err(name
                .error("this is not a git reference")
                .hint("give a commit, a tag or a branch"));
        }
        Some(("rev", rev)) if is_commit(rev.text()?) => Reference::Rev(rev.text()?.to_lowercase()),
        Some(("rev", rev)) => Reference::Rev(rev.string()?),
        Some(("tag", tag)) => Reference::Tag(tag.string()?),
        Some((_, branch)) => Reference::Branch(branch.string()?),
        None => Reference::Head,
    };
    let declared = table.optional("requires", |requires| match (&reference, &version[..]) {
        (Reference::Rev(commit), [exact])
            if is_commit(commit) && *exact.operator() == Operator::Equal =>
        {
            Ok(Declared {
                commit: commit.clone(),
                version: exact.version().clone(),
                requires: requirements(requires)?,
            })
        }
        _ => Err(requires
            .error(
                "`requires` describes one commit, so it needs a full `rev` and an exact `version`",
            )
            .hint("add those, or remove `requires` and let `envbuild lock` clone the repository")),
    })?;
    Ok(DependencySource::Git {
        url,
        reference,
        declared,
    })
}

fn requirements(list: &Node) -> Result<Vec<String>> {
    let read = |node: &Node| match requirement(node.text()?) {
        Ok(Requirement {
            version_or_url: Some(VersionOrUrl::Url(_)),
            ..
        }) => Err(node
            .error("a requirement cannot be an address")
            .hint("give the package an entry in `[pypi]`")),
        Ok(requirement) => Ok(requirement.to_string()),
        Err(cause) => Err(node
            .error(format!("this is not a requirement: {cause}"))
            .hint("write it like `numba>=0.58`")),
    };
    list.items().iter().map(read).collect()
}

fn specifiers(name: &str, node: &Node) -> Result<VersionSpecifiers> {
    let text = node.text()?.trim();
    if matches!(text, "" | "*") {
        return Ok(VersionSpecifiers::empty());
    }
    let bare = text.starts_with(|c: char| c.is_ascii_digit());
    let parsed: VersionSpecifiers = format!("{}{text}", if bare { "==" } else { "" })
        .parse()
        .map_err(|_| {
            node.error(format!("`{text}` is not a version or a range of versions"))
                .hint("write it like `1.2.3`, `>=1.2,<2` or `*`")
        })?;
    Ok(match &parsed[..] {
        // A binding's version is its ROCm release and two more numbers, which nobody should have to look up.
        [exact]
            if is_binding(name)
                && *exact.operator() == Operator::Equal
                && exact.version().release().len() <= 3 =>
        {
            VersionSpecifier::equals_star_version(exact.version().only_release()).into()
        }
        _ => parsed,
    })
}
