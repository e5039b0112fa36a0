//! Imports `uv.lock`.
//!
//! That lock holds every platform's packages, as a graph whose edges have markers. Those for the
//! target are the ones that can be reached from the project.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use pep508_rs::ExtraName;
use toml::Table;
use url::Url;

use super::document::{fields, find, items, read_pyproject, required, text, texts};
use super::requirement::{check_name, git_entry, location_entry, parse_marker, requires_python};
use super::{locks, uv};
use crate::base::Result;
use crate::context::project::init::draft::{Draft, entry_of};
use crate::context::project::init::indexes::IndexRef;
use crate::context::project::init::selection::Part;
use crate::model::PackageName;
use crate::model::tree::{Field, Node};

const EXTRAS: &str = "optional-dependencies";
const GROUPS: &str = "dev-dependencies";

pub fn import(draft: &mut Draft, root: &Node, dir: &Path) -> Result<()> {
    locks::check_version(root, "version")?;
    let ranges = Vec::from_iter(requires_python(root)?);
    let preferred = locks::pinned_python(dir);
    locks::choose_python(draft, root, "supported-markers", ranges, preferred)?;
    let pyproject = read_pyproject(dir)?;
    let settings = pyproject.as_ref().and_then(|it| find(it, "tool.uv"));

    let mut graph = Graph::new(root)?;
    graph.start(draft, root)?;
    uv::check_conflicts(draft, root)?;
    graph.walk(draft)?;
    for (name, reached) in &graph.reached {
        import_package(draft, name, reached, dir, settings)?;
    }

    for overridden in items(root, "manifest.overrides") {
        let name = required(overridden, "name")?;
        if graph.reached.contains_key(name) {
            uv::note_override(draft, name);
        }
    }
    settings.map_or(Ok(()), |it| uv::import_build_settings(draft, it))
}

/// A package that the target needs.
struct Reached<'a> {
    package: &'a Node,
    extras: BTreeSet<&'a str>,
    /// Whether it is a project of the user's, or one of them requires it.
    is_direct: bool,
}

struct Graph<'a> {
    /// A name has several entries where the resolution forks.
    packages: BTreeMap<&'a str, Vec<&'a Node>>,
    reached: BTreeMap<&'a str, Reached<'a>>,
    /// The edges still to follow, and whether each starts at a project of the user's.
    pending: VecDeque<(&'a Node, bool)>,
    /// Where extras or groups conflict, markers name the chosen ones as extras of a special form.
    chosen: Vec<ExtraName>,
}

impl<'a> Graph<'a> {
    fn new(root: &'a Node) -> Result<Self> {
        let mut packages = BTreeMap::<_, Vec<_>>::new();
        for package in items(root, "package") {
            let entries = packages.entry(required(package, "name")?).or_default();
            entries.push(package);
        }
        Ok(Self {
            packages,
            reached: BTreeMap::new(),
            pending: VecDeque::new(),
            chosen: Vec::new(),
        })
    }

    /// Starts from the project in the lock's directory, or else from every member of the workspace.
    fn start(&mut self, draft: &mut Draft, root: &'a Node) -> Result<()> {
        let all = items(root, "package").iter();
        let mut projects = Vec::from_iter(all.filter(|it| project_dir(it) == Some(".")));
        if let [only] = projects[..] {
            draft.name = required(only, "name")?.parse().ok();
        } else {
            for member in texts(root, "manifest.members")? {
                projects.extend(self.packages.get(member).into_iter().flatten());
            }
        }

        for project in projects {
            let name = required(project, "name")?;
            self.choose("project", name, None);
            self.reach(project, true)?;
            // An extra with no requirements is listed nowhere else.
            for extra in texts(project, "metadata.provides-extras")? {
                draft.selection.takes(Part::Extra, extra);
            }
            for (part, kind, key) in [
                (Part::Extra, "extra", EXTRAS),
                (Part::Group, "group", GROUPS),
            ] {
                for Field { key, node, .. } in fields(project, key)? {
                    if draft.selection.takes(part, key) {
                        self.choose(kind, name, Some(key));
                        self.push_edges(node.items(), true);
                    }
                }
            }
        }

        // A script, or a workspace with no project at its root, has its requirements here.
        self.push_edges(items(root, "manifest.requirements"), true);
        for Field { key, node, .. } in fields(root, "manifest.dependency-groups")? {
            if draft.selection.takes(Part::Group, key) {
                self.push_edges(node.items(), true);
            }
        }
        Ok(())
    }

    fn choose(&mut self, kind: &str, package: &str, part: Option<&str>) {
        let mut name = format!("{kind}-{}-{package}", package.len());
        name.extend(part.into_iter().flat_map(|part| ["-", part]));
        self.chosen.extend(ExtraName::new(name));
    }

    fn push_edges(&mut self, edges: &'a [Node], is_direct: bool) {
        let edges = edges.iter().map(|edge| (edge, is_direct));
        self.pending.extend(edges);
    }

    fn walk(&mut self, draft: &Draft) -> Result<()> {
        while let Some((edge, is_direct)) = self.pending.pop_front() {
            if let Some(marker) = edge.get("marker") {
                let marker = parse_marker(marker.text()?, marker)?;
                if !draft.platform.holds(&marker, &self.chosen) {
                    continue;
                }
            }
            let package = self.end_of(edge, draft)?;
            let name = required(package, "name")?;
            self.reach(package, is_direct)?;

            for extra in [texts(edge, "extra")?, texts(edge, "extras")?].concat() {
                let reached = self.reached.get_mut(name);
                if reached.is_some_and(|it| it.extras.insert(extra)) {
                    self.choose("extra", name, Some(extra));
                    let edges = package.get(EXTRAS).and_then(|all| all.get(extra));
                    let edges = edges.map(Node::items).unwrap_or_default();
                    self.push_edges(edges, project_dir(package).is_some());
                }
            }
        }
        Ok(())
    }

    fn reach(&mut self, package: &'a Node, is_direct: bool) -> Result<()> {
        let name = required(package, "name")?;
        if let Some(earlier) = self.reached.get_mut(name) {
            earlier.is_direct |= is_direct;
            if std::ptr::eq(earlier.package, package) {
                return Ok(());
            }
            return Err(package
                .error(format!("two releases of `{name}` apply"))
                .hint("give `--with` only extras and groups that go together"));
        }
        let reached = Reached {
            package,
            extras: BTreeSet::new(),
            is_direct,
        };
        self.reached.insert(name, reached);
        let is_project = project_dir(package).is_some();
        self.push_edges(items(package, "dependencies"), is_project);
        Ok(())
    }

    /// An edge gives the version and the source only where the name alone would not do.
    fn end_of(&self, edge: &Node, draft: &Draft) -> Result<&'a Node> {
        let name = required(edge, "name")?;
        let mut entries = self.packages.get(name).cloned().unwrap_or_default();
        for key in ["version", "source"] {
            if let Some(wanted) = edge.get(key).map(Node::to_toml) {
                entries.retain(|it| it.get(key).is_some_and(|own| own.to_toml() == wanted));
            }
        }
        for entry in &entries {
            let forks = locks::read_markers(items(entry, "resolution-markers"))?;
            if entries.len() == 1 || locks::any_holds(&forks, &draft.platform, &self.chosen) {
                return Ok(entry);
            }
        }
        Err(edge
            .error(format!(
                "the lock has no entry for this release of `{name}`"
            ))
            .hint("it is damaged, perhaps by a merge; have uv write it again"))
    }
}

/// The directory of a package that is a project on this machine.
fn project_dir(package: &Node) -> Option<&str> {
    let source = package.get("source")?;
    let mut keys = ["editable", "virtual", "directory"].into_iter();
    keys.find_map(|key| source.get(key)?.text().ok())
}

fn import_package(
    draft: &mut Draft,
    name: &str,
    reached: &Reached,
    dir: &Path,
    settings: Option<&Node>,
) -> Result<()> {
    let package = reached.package;
    check_name(name, &package.get("name").unwrap_or(package).span)?;
    let mut entry = Table::new();
    if !reached.extras.is_empty() {
        let extras = Vec::from_iter(reached.extras.iter().copied());
        entry.insert("extras".into(), extras.into());
    }
    if let Some(path) = project_dir(package) {
        // A virtual project only lists requirements.
        if find(package, "source.virtual").is_none() {
            draft.add_project(name, &dir.join(path), entry);
        }
        return Ok(());
    }

    let source = if let Some(registry) = text(package, "source.registry")? {
        locks::note_if_without_file(draft, name, package);
        let mut pinned = entry_of("version", format!("=={}", required(package, "version")?));
        let index = known_index(IndexRef::new(registry, dir), settings)?;
        if let Some(index) = draft.indexes.declare(index, &mut draft.notes) {
            pinned.insert("index".into(), index.into());
        }
        Some(pinned)
    } else if let Some(url) = text(package, "source.git")? {
        commit_entry(draft, url)
    } else {
        file_entry(draft, package, dir)?
    };

    if let Some(source) = source {
        entry.extend(source);
        draft.add_pypi(name, entry);
        if !reached.is_direct {
            draft.indirect.insert(PackageName::new(name));
        }
    }
    Ok(())
}

/// The lock has only an index's address. The project's settings may have its name and its kind.
fn known_index<'a>(mut index: IndexRef<'a>, settings: Option<&'a Node>) -> Result<IndexRef<'a>> {
    let Some(settings) = settings else {
        return Ok(index);
    };
    let location = index.location.trim_end_matches('/');
    let is_it = |other: &str| other.trim_end_matches('/') == location;
    for table in items(settings, "index") {
        let declared = uv::read_index(table, index.dir)?;
        if is_it(declared.location) {
            return Ok(declared);
        }
    }
    index.flat = texts(settings, "find-links")?.into_iter().any(is_it);
    Ok(index)
}

/// Reads `REPOSITORY?subdirectory=DIR&branch=NAME#COMMIT`.
fn commit_entry(draft: &mut Draft, url: &str) -> Option<Table> {
    let mut entry = git_entry(draft, url.split(['?', '#']).next()?)?;
    if let Some((_, commit)) = url.split_once('#') {
        entry.insert("rev".into(), commit.into());
    }
    if let Ok(url) = Url::parse(url)
        && let Some((key, value)) = url.query_pairs().find(|(key, _)| key == "subdirectory")
    {
        entry.insert(key.into(), value.as_ref().into());
    }
    Some(entry)
}

fn file_entry(draft: &mut Draft, package: &Node, dir: &Path) -> Result<Option<Table>> {
    let location = match text(package, "source.path")? {
        Some(path) => path,
        None => required(package, "source.url")?,
    };
    let Some(mut entry) = location_entry(draft, location, dir) else {
        return Ok(None);
    };
    if let Some(subdirectory) = text(package, "source.subdirectory")? {
        entry.insert("subdirectory".into(), subdirectory.into());
    }
    if let Some(file) = package.get("sdist").or(items(package, "wheels").first())
        && let Some(digest) = text(file, "hash")?.and_then(|it| it.strip_prefix("sha256:"))
        && entry.contains_key("url")
    {
        entry.insert("sha256".into(), digest.into());
    }
    Ok(Some(entry))
}
