//! The architecture in the book is the one in the source.

use std::path::Path;

use crate::support::REPOSITORY;

fn sources() -> impl Iterator<Item = (String, String, String)> {
    let root = Path::new(REPOSITORY).join("src");
    walkdir::WalkDir::new(&root)
        .min_depth(2)
        .into_iter()
        .map(Result::unwrap)
        .filter_map(move |entry| {
            let path = entry
                .path()
                .strip_prefix(&root)
                .unwrap()
                .to_str()
                .unwrap()
                .to_owned();
            let folder = path.split('/').next().unwrap().to_owned();
            path.ends_with(".rs")
                .then(|| (folder, path, std::fs::read_to_string(entry.path()).unwrap()))
        })
}

#[test]
fn a_folder_imports_only_from_the_rows_below_it() {
    let page =
        std::fs::read_to_string(Path::new(REPOSITORY).join("book/src/architecture.md")).unwrap();
    let rows: Vec<Vec<_>> = (page.split("```").nth(1).unwrap().lines())
        .map(|line| {
            line.split_whitespace()
                .map_while(|word| word.strip_suffix('/'))
                .collect()
        })
        .collect();
    let row_of = |folder: &str| rows.iter().position(|row| row.contains(&folder));
    for (folder, path, text) in sources() {
        let own = row_of(&folder).unwrap_or_else(|| panic!("the book does not list `{folder}/`"));
        for after in text.split("crate::").skip(1) {
            let names = after
                .strip_prefix('{')
                .map_or(after.split(|c: char| !c.is_alphanumeric()).next(), |list| {
                    list.split('}').next()
                });
            for used in names.unwrap().split(", ").filter(|used| *used != folder) {
                assert!(row_of(used) > Some(own), "`{path}` imports `{used}`");
            }
        }
    }
}

#[test]
fn only_conda_sees_rattler_and_only_cli_prints() {
    for (folder, path, text) in sources() {
        assert!(folder == "conda" || !text.contains("rattler_"), "{path}");
        assert!(
            folder == "cli"
                || !["println!", "io::stdout", "io::stderr"]
                    .iter()
                    .any(|call| text.contains(call)),
            "{path}"
        );
    }
}
