//! The architecture in the book is the one in the source.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::support::REPOSITORY;

/// A module's path below the crate, such as `["make", "resolve"]`.
type Module = Vec<String>;

static COMMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new("//.*").unwrap());

/// The tree of a `use`, or a path that starts with `crate` or `super`.
static MENTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^ *(?:pub\S* )?use ([^;]+);|\b((?:crate|super)(?:::\w+)+)").unwrap()
});

/// The source of each module.
fn sources() -> BTreeMap<Module, String> {
    let root = Path::new(REPOSITORY).join("src");
    let mut sources = BTreeMap::new();
    for entry in walkdir::WalkDir::new(&root).min_depth(2) {
        let path = entry.unwrap().into_path();
        let inside = path.strip_prefix(&root).unwrap().to_str().unwrap();
        if let Some(stem) = inside.strip_suffix(".rs") {
            let names = stem.trim_end_matches("/mod").split('/');
            let text = std::fs::read_to_string(&path).unwrap();
            sources.insert(names.map(str::to_owned).collect(), text);
        }
    }
    sources
}

/// The paths in a `use` tree: `a::b` and `a::c` for `a::{b, c}`. No tree in the source is nested.
fn expand(tree: &str) -> Vec<String> {
    let (start, names) = tree.split_once('{').unwrap_or(("", tree));
    assert!(!names.contains('{'), "a nested `use`: {tree}");
    let names = names.split([',', '}']);
    let names = names.filter_map(|name| name.split_whitespace().next());
    names.map(|name| format!("{start}{name}")).collect()
}

/// Each path into the crate that a module names, outside its comments and unit tests.
fn named_paths(module: &Module, sources: &BTreeMap<Module, String>) -> Vec<Module> {
    let text = sources[module].split("#[cfg(test)]\nmod tests {").next();
    let text = COMMENT.replace_all(text.unwrap(), "");

    let mut paths = Vec::new();
    for found in MENTION.captures_iter(&text) {
        let (_, [tree]) = found.extract();
        for written in expand(tree) {
            let mut path = module.clone();
            for name in written.split("::") {
                match name {
                    "crate" => path.clear(),
                    "super" => path.truncate(path.len() - 1),
                    "self" => {}
                    name => path.push(name.to_owned()),
                }
            }
            // Any other first name is that of another crate, unless it is a submodule's.
            let is_anchored = written.starts_with("crate::") || written.starts_with("super::");
            if is_anchored || sources.contains_key(&path[..=module.len()]) {
                paths.push(path);
            }
        }
    }
    paths
}

/// The modules that each module imports from. A re-export counts as the module behind it.
fn imports() -> BTreeMap<Module, BTreeSet<Module>> {
    let sources = sources();
    let named: BTreeMap<_, _> = sources
        .keys()
        .map(|module| (module, named_paths(module, &sources)))
        .collect();
    let owner = |path: &Module| -> Module {
        let mut starts = (1..=path.len()).rev().map(|len| &path[..len]);
        let found = starts.find(|start| sources.contains_key(*start));
        found
            .unwrap_or_else(|| panic!("no module for {path:?}"))
            .to_vec()
    };
    let definer = |path: &Module| {
        let module = owner(path);
        let item = path.get(module.len());
        let mut own_imports = named[&module].iter();
        let behind = own_imports.find(|other| other.last() == item && other.starts_with(&module));
        behind.map_or(module.clone(), owner)
    };
    let imports_of = |(module, paths): (&&Module, &Vec<Module>)| {
        let others = paths.iter().map(definer).filter(|other| other != *module);
        ((*module).clone(), others.collect())
    };
    named.iter().map(imports_of).collect()
}

#[test]
fn a_directory_imports_only_from_the_rows_below_it() {
    let page = Path::new(REPOSITORY).join("book/src/contributing.md");
    let page = std::fs::read_to_string(page).unwrap();
    let table = page.split("## The layout").nth(1).unwrap();
    let rows: Vec<Vec<_>> = table
        .split("```")
        .nth(1)
        .unwrap()
        .lines()
        .map(|line| {
            line.split_whitespace()
                .map_while(|word| word.strip_suffix('/'))
                .collect()
        })
        .collect();
    let row_of = |top: &str| {
        let row = rows.iter().position(|row| row.contains(&top));
        row.unwrap_or_else(|| panic!("the book does not list `{top}/`"))
    };

    let mut crossings = 0;
    for (module, imported) in imports() {
        let own = row_of(&module[0]);
        for other in imported.iter().filter(|other| other[0] != module[0]) {
            assert!(row_of(&other[0]) > own, "{module:?} imports {other:?}");
            crossings += 1;
        }
    }
    assert!(crossings > 500, "only {crossings} imports were found");
}

/// Using an image must not depend on rattler or uv, nor building one on a scheduler or a registry.
#[test]
fn deliver_and_make_never_import_each_other() {
    for (module, imported) in imports() {
        for other in imported {
            let mut wings = [module[0].as_str(), other[0].as_str()];
            wings.sort_unstable();
            assert_ne!(wings, ["deliver", "make"], "{module:?} imports {other:?}");
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut left = imports();
    // A module that imports none of the rest, or that none of them imports, is in no circle.
    loop {
        let before = left.clone();
        left.retain(|module, imported| {
            imported.iter().any(|other| before.contains_key(other))
                && before.values().any(|imported| imported.contains(module))
        });
        if left.len() == before.len() {
            break;
        }
    }
    let tangled: Vec<_> = left.keys().map(|module| module.join("/")).collect();
    assert!(tangled.is_empty(), "there are circles among {tangled:#?}");
}

#[test]
fn only_conda_sees_rattler_and_only_cli_prints() {
    for (module, text) in sources() {
        let path = module.join("/");
        let sees_rattler = text.contains("rattler_");
        assert!(
            !sees_rattler || path.starts_with("make/packages/conda") || path == "formats/conda",
            "{path}"
        );
        let prints = ["println!", "io::stdout", "io::stderr"]
            .iter()
            .any(|call| text.contains(call));
        assert!(!prints || module[0] == "cli", "{path}");
    }
}
