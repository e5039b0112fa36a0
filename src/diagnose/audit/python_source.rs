//! What a module's source is sure to do when it is imported. It is read line by line, with no parser.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

/// Calls with which Python code loads a library by path.
const LOADING_CALLS: [&str; 5] = [
    "CDLL(",
    "LoadLibrary(",
    "dlopen(",
    "load_library(",
    "load_nvidia_dynamic_lib(",
];

/// The first words of a block that may be skipped, or whose failure may be caught.
const UNSURE_BLOCKS: [&str; 11] = [
    "if", "elif", "else", "try", "except", "finally", "for", "while", "class", "match", "async",
];

/// A library's name at the end of a string, and before it the bracket of a call that takes it as it is.
static LIBRARY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?:(?<call>(?:CDLL|LoadLibrary)\(\s*["'])|["'/])(?<name>[\w.+-]+\.so(?:\.\d+)*)["']"#,
    )
    .expect("the pattern is valid")
});

/// A library that a module opens.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Opened {
    pub name: String,
    /// The loader gets just the name, and searches for it.
    pub is_sought: bool,
}

pub fn loads_libraries(source: &str) -> bool {
    LOADING_CALLS.iter().any(|call| source.contains(call))
}

/// The lines that do not start inside a string of several lines, without their comments.
fn code_lines(source: &str) -> impl Iterator<Item = &str> {
    let mut open_string = None;
    source.lines().filter_map(move |line| {
        let is_code = open_string.is_none();
        let mut rest = line;
        loop {
            let quotes = ["\"\"\"", "'''"]
                .into_iter()
                .filter(|quote| open_string.is_none_or(|open| open == *quote));
            let Some((at, quote)) = quotes
                .filter_map(|quote| Some((rest.find(quote)?, quote)))
                .min()
            else {
                break;
            };
            if open_string.is_none() && rest[..at].contains('#') {
                break;
            }
            open_string = if open_string.is_some() {
                None
            } else {
                Some(quote)
            };
            rest = &rest[at + quote.len()..];
        }
        is_code.then(|| line.split('#').next().unwrap_or_default().trim_end())
    })
}

/// The top-level statements that start with `import` or `from`, each on one line and without brackets.
pub fn import_statements(source: &str) -> Vec<String> {
    let mut found = Vec::new();
    let mut lines = code_lines(source);
    while let Some(line) = lines.next() {
        if !line.starts_with("import ") && !line.starts_with("from ") {
            continue;
        }
        let mut statement = line.to_owned();
        while (statement.ends_with('\\') || (statement.contains('(') && !statement.contains(')')))
            && let Some(more) = lines.next()
        {
            statement = format!("{} {more}", statement.trim_end_matches('\\'));
        }
        found.extend(
            statement
                .replace(['(', ')'], " ")
                .split(';')
                .map(|part| part.trim().to_owned()),
        );
    }
    found
}

/// The lines that always run: those of the top level under the name "", and those of each top-level function.
fn unconditional_lines(source: &str) -> BTreeMap<&str, Vec<&str>> {
    let mut bodies = BTreeMap::<_, Vec<_>>::new();
    let mut function = "";
    // The lines that are indented more than this are in a block that may not run.
    let mut unsure_beyond = None;
    let mut may_have_returned = false;
    for line in code_lines(source).filter(|line| !line.is_empty()) {
        let code = line.trim_start();
        let indent = line.len() - code.len();
        let words = || code.split(|c: char| !c.is_alphanumeric() && c != '_');
        let first = words().next().unwrap_or_default();
        if indent == 0 && !code.starts_with(')') {
            function = if first == "def" {
                words().nth(1).unwrap_or_default()
            } else {
                ""
            };
            may_have_returned = false;
        }
        unsure_beyond = unsure_beyond.filter(|depth| indent > *depth || code.starts_with(')'));
        if UNSURE_BLOCKS.contains(&first)
            || (first == "def" && indent > 0)
            || code.contains("suppress(")
        {
            unsure_beyond.get_or_insert(indent);
        }
        let has_choice = words().any(|word| matches!(word, "if" | "lambda" | "and" | "def"));
        if unsure_beyond.is_none() && !has_choice && !may_have_returned {
            bodies.entry(function).or_default().push(code);
        }
        may_have_returned |= unsure_beyond.is_some() && words().any(|word| word == "return");
    }
    bodies
}

/// The libraries that importing the module opens, whatever the machine, and with nothing to catch a failure.
pub fn opened_libraries(source: &str) -> BTreeSet<Opened> {
    let mut bodies = unconditional_lines(source);
    let mut lines = bodies.remove("").unwrap_or_default();
    let mut next = 0;
    while let Some(&line) = lines.get(next) {
        let callees = line.split_inclusive(|c: char| !c.is_alphanumeric() && !"_.".contains(c));
        lines.extend(
            callees
                .filter_map(|callee| bodies.remove(callee.strip_suffix('(')?))
                .flatten(),
        );
        next += 1;
    }
    let named_in = |line: &&str| -> Vec<Opened> {
        let found = LIBRARY.captures_iter(line);
        found
            .map(|one| Opened {
                name: one["name"].to_owned(),
                is_sought: one.name("call").is_some(),
            })
            .collect()
    };
    let calls: Vec<_> = lines
        .iter()
        .copied()
        .filter(|line| loads_libraries(line))
        .collect();
    let in_calls: BTreeSet<_> = calls.iter().flat_map(named_in).collect();
    // The path may be put together first. Of several names, any one may be the one that is chosen.
    let anywhere: BTreeSet<_> = lines.iter().flat_map(named_in).collect();
    if !calls.is_empty() && anywhere.len() == 1 {
        anywhere
    } else {
        in_calls
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opened(source: &str) -> Vec<String> {
        let shown = |one: Opened| {
            if one.is_sought {
                format!("?{}", one.name)
            } else {
                one.name
            }
        };
        opened_libraries(source).into_iter().map(shown).collect()
    }

    #[test]
    fn a_library_counts_if_every_import_opens_it() {
        assert_eq!(opened("lib = ctypes.CDLL('libz.so.1')"), ["?libz.so.1"]);
        assert_eq!(
            opened("lib = CDLL(os.path.join(here, \"lib/liba.so\"))"),
            ["liba.so"]
        );
        assert_eq!(
            opened("PATH = here / 'liba.so'\nlib = CDLL(\n    PATH,\n)"),
            ["liba.so"]
        );
        assert_eq!(
            opened("def load(\n):\n    return CDLL(here + '/liba.so')\nlib = load()"),
            ["liba.so"]
        );
        assert_eq!(
            opened("try:\n    pass\nexcept OSError:\n    pass\nCDLL('liba.so')"),
            ["?liba.so"]
        );
    }

    #[test]
    fn one_that_may_be_skipped_or_whose_failure_is_caught_does_not() {
        for source in [
            "try:\n    CDLL('liba.so')\nexcept OSError:\n    pass",
            "with suppress(OSError):\n    CDLL('liba.so')",
            "if wanted: CDLL('liba.so')",
            "if (\n    wanted\n):\n    CDLL('liba.so')",
            "lib = CDLL('liba.so') if wanted else None",
            "def load():\n    return CDLL('liba.so')",
            "def load():\n    return CDLL('liba.so')\nother.load()",
            "def load():\n    if done:\n        return\n    CDLL('liba.so')\nload()",
            "NAMES = {1: 'liba.so', 2: 'libb.so'}\nCDLL(NAMES[kind])",
            "'''Use:\nCDLL('liba.so')\n'''\n# CDLL('libb.so')",
            "NAME = 'liba.so'",
        ] {
            assert_eq!(opened(source), [""; 0], "{source}");
        }
    }
}
