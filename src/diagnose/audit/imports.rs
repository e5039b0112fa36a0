//! Which extension modules an `import` is sure to load.
//!
//! Only statements at the top level of a module count. One inside a function, an `if` or a `try` may never run.

use std::collections::BTreeSet;

use super::knowledge::KNOWN;
use super::python_source::{Opened, import_statements, loads_libraries, opened_libraries};
use super::tree::{Tree, file_name, folder};
use crate::base::wildcard::matches_wildcard;

const STDLIB: &str = "*lib*/python3.*";

/// What importing some modules comes to.
#[derive(Default)]
pub struct Walk {
    seen: BTreeSet<String>,
    /// The paths of extension modules, without their suffixes.
    pub extensions: BTreeSet<String>,
    /// The libraries that Python code opens, each with the path of that code.
    pub opened: Vec<(Opened, String)>,
    /// The top-level package and the source of each module that loads libraries by itself.
    loaders: Vec<(String, String)>,
}

pub struct Imports<'a> {
    tree: &'a Tree<'a>,
    /// The folders of `sys.path`.
    roots: Vec<&'a str>,
}

/// The path of an extension module without its suffix. Files that share it are builds of one module.
pub fn stem(path: &str) -> &str {
    let name = file_name(path);
    &path[..path.len() - name.len() + name.find('.').unwrap_or(name.len())]
}

/// As `_core.cpython-310-x86_64-linux-gnu.so` is, below `python3.11/`.
pub fn is_for_another_python(path: &str) -> bool {
    let digits = |text: &str| {
        text.chars()
            .take_while(char::is_ascii_digit)
            .collect::<String>()
    };
    let tag = file_name(path)
        .split_once(".cpython-3")
        .map(|(_, rest)| digits(rest));
    tag.zip(path.split_once("/python3.").map(|(_, rest)| digits(rest)))
        .is_some_and(|(tag, own)| tag != own)
}

impl Walk {
    pub fn reaches(&self, module: &str) -> bool {
        self.seen.contains(module)
    }

    /// Whether Python code on the way may load the library `name` for an extension of `package`.
    pub fn may_preload(&self, package: &str, name: &str) -> bool {
        let word = name
            .trim_start_matches("lib")
            .split('.')
            .next()
            .unwrap_or(name);
        self.loaders
            .iter()
            .any(|(own, source)| own == package || source.contains(word))
    }
}

impl<'a> Imports<'a> {
    pub fn new(tree: &'a Tree<'a>) -> Self {
        let mut roots = BTreeSet::new();
        for path in tree.names.keys() {
            let found = ["/lib-dynload/", "/site-packages/", "/dist-packages/"]
                .iter()
                .find_map(|name| {
                    path.find(name)
                        .filter(|at| matches_wildcard("python3*", file_name(&path[..*at])))
                        .map(|at| at + name.len() - 1)
                });
            roots.extend(
                found
                    .into_iter()
                    .flat_map(|end| [folder(&path[..end]), &path[..end]]),
            );
        }
        // A folder of packages on its own, as `pip install --target` makes.
        Self {
            tree,
            roots: if roots.is_empty() {
                vec![""]
            } else {
                roots.into_iter().collect()
            },
        }
    }

    /// The dotted name of the module in this file.
    pub fn module_at(&self, path: &str) -> Option<String> {
        let inside = |root: &&str| {
            if root.is_empty() {
                Some(stem(path))
            } else {
                super::world::below(stem(path), root)
            }
        };
        Some(self.roots.iter().rev().find_map(inside)?.replace('/', "."))
    }

    /// Where the tree has this file, which is given from a folder of `sys.path`.
    pub fn find(&self, file: &str) -> Option<String> {
        let mut paths = self
            .roots
            .iter()
            .map(|root| format!("{root}/{file}").trim_start_matches('/').to_owned());
        paths.find(|path| self.tree.get(path).is_some())
    }

    /// Whether the tree has a file or a folder for this module.
    pub fn has(&self, module: &str) -> bool {
        self.roots.iter().any(|root| {
            let base = format!("{root}/{}", module.replace('.', "/"));
            let base = base.trim_start_matches('/');
            self.tree.get(base).is_some()
                || self
                    .tree
                    .starting_with(&format!("{base}."))
                    .any(|path| !is_for_another_python(path))
        })
    }

    pub fn walk<'m>(&self, modules: impl IntoIterator<Item = &'m String>) -> Walk {
        let mut walk = Walk::default();
        let mut todo: Vec<String> = modules.into_iter().cloned().collect();
        while let Some(module) = todo.pop() {
            if walk.seen.insert(module.clone()) {
                todo.extend(module.rsplit_once('.').map(|(parent, _)| parent.to_owned()));
                let hidden = KNOWN
                    .hidden_imports
                    .get(&module)
                    .filter(|_| self.has(&module));
                todo.extend(
                    hidden
                        .into_iter()
                        .flatten()
                        .filter(|hidden| self.has(hidden))
                        .cloned(),
                );
                self.visit(&module, &mut walk, &mut todo);
            }
        }
        walk
    }

    fn visit(&self, module: &str, walk: &mut Walk, todo: &mut Vec<String>) {
        let parent = module.rsplit_once('.').map_or("", |(parent, _)| parent);
        for root in &self.roots {
            let base = format!("{root}/{}", module.replace('.', "/"))
                .trim_start_matches('/')
                .to_owned();
            let init = format!("{base}/__init__");
            for (stem, package) in [(init, module), (base, parent)] {
                if self
                    .tree
                    .starting_with(&format!("{stem}."))
                    .any(|path| path.ends_with(".so") && self::stem(path) == stem)
                {
                    walk.extensions.insert(stem);
                    return;
                }
                let Some(source) = self.tree.text(&format!("{stem}.py")) else {
                    continue;
                };
                todo.extend(
                    import_statements(&source)
                        .iter()
                        .flat_map(|statement| imported(statement, package)),
                );
                let is_standard = matches_wildcard(STDLIB, root) && !root.ends_with("-packages");
                if !is_standard && loads_libraries(&source) {
                    walk.opened.extend(
                        opened_libraries(&source)
                            .into_iter()
                            .map(|one| (one, format!("{stem}.py"))),
                    );
                    walk.loaders.push((
                        module.split('.').next().unwrap_or(module).to_owned(),
                        source,
                    ));
                }
                return;
            }
        }
    }
}

/// The modules that a statement in `package` may name. What follows `from X import` can be a module too.
fn imported(statement: &str, package: &str) -> Vec<String> {
    let names = |list: &str| -> Vec<String> {
        list.split(',')
            .filter_map(|item| item.split_whitespace().next())
            .map(str::to_owned)
            .collect()
    };
    if let Some(list) = statement.strip_prefix("import ") {
        return names(list);
    }
    let Some((from, list)) = statement
        .strip_prefix("from ")
        .and_then(|rest| rest.split_once(" import"))
    else {
        return Vec::new();
    };
    let name = from.trim().trim_start_matches('.');
    let base = match from.trim().len() - name.len() {
        0 => name.to_owned(),
        dots => {
            let parents: Vec<_> = package.split('.').collect();
            let kept = &parents[..parents.len().saturating_sub(dots - 1)];
            [kept, &[name]]
                .concat()
                .join(".")
                .trim_end_matches('.')
                .to_owned()
        }
    };
    names(list)
        .iter()
        .map(|name| format!("{base}.{name}"))
        .chain([base.clone()])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_imports_that_always_run_count() {
        let source = "'''Use:\nimport docs\n'''\nimport a.b as c, d  # import e\nfrom . import (f,  # note\n    g as h)\n\
                      try:\n    import optional\nexcept ImportError: pass\nfrom ..i import \\\n  j\nx = 1  # '''\nimport k; import l\n";
        let found: Vec<_> = import_statements(source)
            .iter()
            .flat_map(|statement| imported(statement, "p.q"))
            .collect();
        assert_eq!(
            found,
            [
                "a.b", "d", "p.q.f", "p.q.g", "p.q", "p.i.j", "p.i", "k", "l"
            ]
        );
    }
}
