//! The book's reference says what the program does.
//!
//! `INSTA_UPDATE=always` regenerates the page of flags.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::support::{PYTHON, Project, REPOSITORY};

fn page(name: &str) -> String {
    std::fs::read_to_string(Path::new(REPOSITORY).join("book/src").join(name)).expect(name)
}

/// The README and every page of the book, each with its text.
fn documents() -> Vec<(PathBuf, String)> {
    walkdir::WalkDir::new(Path::new(REPOSITORY).join("book/src"))
        .into_iter()
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.is_file())
        .chain([Path::new(REPOSITORY).join("README.md")])
        .map(|path| {
            let text = std::fs::read_to_string(&path).unwrap();
            (path, text)
        })
        .collect()
}

/// The pieces of `text` that are in backticks.
fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// The page from this heading to the next.
fn section<'a>(page: &'a str, heading: &str) -> &'a str {
    let mut sections = page.split("\n## ");
    sections
        .find(|text| text.lines().next().unwrap().contains(heading))
        .unwrap_or_else(|| panic!("no `{heading}`"))
}

fn commands(help: &str) -> impl Iterator<Item = &str> {
    let lines = help
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .lines()
        .take_while(|line| !line.is_empty());
    lines
        .map(|line| line.split_whitespace().next().unwrap())
        .filter(|name| *name != "help")
}

#[test]
fn the_page_of_flags_is_the_program_s_help() {
    let project = Project::new();
    let help = |name: &str| project.run(&format!("{name} --help")).exits(0).stdout;
    let top = help("");
    let global = top
        .split("\n\n")
        .find(|part| part.starts_with("Global options"))
        .unwrap();
    let mut text = format!(
        "# Commands and flags\n\nThis page is generated from `--help`.\n\n```text\n{top}```\n"
    );
    for name in commands(&top).chain(["cache prune"]) {
        let own = help(name);
        let parts: Vec<_> = own
            .trim_end()
            .split("\n\n")
            .filter(|part| *part != global)
            .collect();
        text += &format!("\n## {name}\n\n```text\n{}\n```\n", parts.join("\n\n"));
    }
    if std::env::var("INSTA_UPDATE").is_ok_and(|value| value == "always") {
        std::fs::write(Path::new(REPOSITORY).join("book/src/flags.md"), &text).unwrap();
    }
    assert!(
        page("flags.md") == text,
        "run `INSTA_UPDATE=always cargo test`"
    );

    let commands_page = page("commands.md");
    for name in commands(&top) {
        assert!(
            quoted(section(&commands_page, "JSON")).any(|word| word == name),
            "the JSON of `{name}` is not documented"
        );
    }
}

#[test]
fn the_manifest_s_page_has_each_key_and_no_other() {
    let project = Project::new();
    let page = page("manifest.md");
    // The hint for an unknown key lists all the known ones, unless it resembles one of them.
    let keys = |table: &str| -> BTreeSet<String> {
        let refusal = project
            .write("env.toml", format!("{table}\nqqq = 1\n"))
            .run("check env --json")
            .exits(2)
            .json();
        quoted(refusal["error"]["hint"].as_str().unwrap())
            .map(str::to_owned)
            .collect()
    };
    let headings = page
        .lines()
        .filter(|line| line.starts_with("## "))
        .flat_map(quoted);
    assert_eq!(
        keys(""),
        headings
            .map(|name| name.trim_matches(['[', ']']).replace(".NAME", ""))
            .collect()
    );
    assert!(
        keys("[environment]")
            .iter()
            .all(|key| section(&page, "[environment]").contains(&format!("| `{key}`")))
    );

    for (table, text) in [
        ("[target]", section(&page, "[target]")),
        ("[mpi]", section(&page, "[mpi]")),
        ("[image]", section(&page, "[image]")),
        ("[pypi.any]", section(&page, "[pypi]")),
        ("[conda.any]", section(&page, "[conda]")),
        ("[[smoke.test]]", section(&page, "[smoke]")),
        ("[launcher]", section(&page, "[launcher]")),
    ] {
        let known = keys(&format!("{PYTHON}{table}"));
        let is_documented = |key: &&String| {
            text.contains(&format!("`{key}`")) || text.contains(&format!("{key} = "))
        };
        assert_eq!(
            known.iter().find(|key| !is_documented(key)),
            None,
            "{table}"
        );
        let rows = text
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.split(['|', ':']).next());
        for key in rows
            .flat_map(|cell| cell.split('`').step_by(2))
            .filter(|key| !key.starts_with("--"))
        {
            assert!(known.contains(key), "{table} has no `{key}`");
        }
    }
}

#[test]
fn the_manifest_s_examples_pass_the_checks() {
    let project = Project::shipped();
    project.write(
        "environments/base.toml",
        format!("{PYTHON}[rocm]\nversion = '6.4.1'\nprefix = '/absent'\n"),
    );
    let page = page("manifest.md") + &page("first-image.md") + &page("launchers.md");
    let examples: Vec<_> = page
        .split("```toml\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap())
        .collect();
    assert!(examples.len() > 5);
    for example in examples {
        project.write("environments/example.toml", example);
        project
            .write(
                "environments/both.toml",
                "extends = ['base.toml', 'example.toml']",
            )
            .run("check both")
            .exits(0);
    }
}

#[test]
fn the_variables_in_the_source_are_in_the_book() {
    let book = page("commands.md");
    let mut variables = BTreeSet::new();
    for entry in walkdir::WalkDir::new(Path::new(REPOSITORY).join("src"))
        .into_iter()
        .flatten()
    {
        let text = std::fs::read_to_string(entry.path()).unwrap_or_default();
        let names = text
            .split("\"ENVBUILD_")
            .skip(1)
            .filter_map(|rest| rest.split_once('"'))
            .map(|(name, _)| name);
        variables.extend(
            names
                .filter(|name| name.chars().all(|c| c.is_ascii_uppercase() || c == '_'))
                .map(str::to_owned),
        );
    }
    // Only a venv's own scripts set and read this one.
    assert!(variables.remove("VENV"));
    assert_eq!(
        variables
            .iter()
            .find(|name| !book.contains(&format!("`ENVBUILD_{name}`"))),
        None
    );
}

#[test]
fn each_finding_has_a_page() {
    let source =
        std::fs::read_to_string(Path::new(REPOSITORY).join("src/model/finding.rs")).unwrap();
    let codes: Vec<_> = source
        .split("Code {")
        .nth(1)
        .unwrap()
        .split('}')
        .next()
        .unwrap()
        .split('"')
        .skip(1)
        .step_by(2)
        .collect();
    assert_eq!(
        codes.len(),
        Path::new(REPOSITORY)
            .join("book/src/findings")
            .read_dir()
            .unwrap()
            .count()
    );
    for name in codes.iter().map(|code| format!("findings/{code}.md")) {
        assert!(page(&name).contains("## How to fix it"), "{name}");
        assert!(
            page("SUMMARY.md").contains(&name) && page("findings.md").contains(&name),
            "{name}"
        );
    }
}

#[test]
fn each_path_that_the_book_names_in_the_repository_exists() {
    const DIRECTORIES: [&str; 5] = ["src/", "tests/", "scripts/", "bench/", ".ci/"];
    for (path, text) in documents() {
        let named = quoted(&text)
            .filter_map(|code| code.split_whitespace().next())
            .filter(|word| DIRECTORIES.iter().any(|top| word.starts_with(top)))
            .filter(|word| !word.contains(['*', '…']));
        for name in named {
            assert!(
                Path::new(REPOSITORY).join(name).exists(),
                "{name} in {path:?}"
            );
        }
    }
}

#[test]
fn each_link_in_the_book_leads_somewhere() {
    for (path, text) in documents() {
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = std::fs::read_to_string(if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            });
            let is_the_heading = |line: &str| {
                let words = line.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
                line.starts_with('#') && words.trim().to_lowercase().replace(' ', "-") == anchor
            };
            assert!(
                target.is_ok_and(|page| anchor.is_empty() || page.lines().any(is_the_heading)),
                "{link} in {path:?}"
            );
        }
    }
}
