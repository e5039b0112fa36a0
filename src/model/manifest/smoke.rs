//! Reads `[smoke]`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Name;
use super::values::local_path;
use crate::base::Result;
use crate::model::target::Target;
use crate::model::tree::{Located, Node, Table, Value};

const DEFAULT_TIMEOUT: u32 = 600;

/// Names that envbuild's own tests have. Those with a `:` are not listed, because a manifest's
/// names cannot contain one.
const BUILT_IN: [&str; 2] = ["integrity", "interpreter"];

const TEST_KEYS: &[&str] = &[
    "name", "files", "run", "gpu", "rehearse", "ranks", "timeout",
];

/// The modules that must import, and the manifest's own tests.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Smoke {
    pub imports: Vec<String>,
    pub tests: Vec<SmokeTest>,
}

/// One `[[smoke.test]]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SmokeTest {
    pub name: Name,
    pub run: Vec<String>,
    /// Whether it runs only where one of the target's GPUs is visible.
    pub gpu: bool,
    /// Whether to also run it with no GPU, up to its first kernel launch.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rehearse: bool,
    pub ranks: u32,
    /// The time limit, in seconds.
    pub timeout: u32,
}

/// The tests' files, each with its test's name. They are kept out of [`Smoke`], because that is
/// stored in the image and these paths are local.
type TestFiles = Vec<(Name, Located<PathBuf>)>;

pub fn read(root: &Table, target: &Target) -> Result<(Smoke, TestFiles)> {
    let keys = ["imports", "test", "extend-imports", "extend-test"];
    let section = root.section("smoke", "`[smoke]`", &keys)?;
    let imports = section.list("imports", read_module_name)?;

    let mut tests = Vec::new();
    let mut files = TestFiles::new();
    for node in section.list("test", Ok)? {
        let table = node.table("a smoke test", TEST_KEYS)?;
        let name = read_test_name(&table, &tests)?;
        for file in read_files(&table)? {
            files.push((name.clone(), file));
        }
        tests.push(read_test(&table, name, target)?);
    }
    Ok((Smoke { imports, tests }, files))
}

/// Whether `text` can follow `import`.
pub fn is_module_name(text: &str) -> bool {
    let is_identifier =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_');
    text.split('.').all(is_identifier)
}

fn read_module_name(node: &Node) -> Result<String> {
    let module = node.string()?;
    if !is_module_name(&module) {
        return Err(node
            .error(format!("`{module}` is not the name of a module"))
            .hint("give what follows `import`, such as `hip` for the package hip-python"));
    }
    Ok(module)
}

fn read_test_name(table: &Table, earlier: &[SmokeTest]) -> Result<Name> {
    let node = table.require("name", "\"slab\"")?;
    let name: Name = node.parsed()?;
    if BUILT_IN.contains(&name.as_str()) || earlier.iter().any(|test| test.name == name) {
        return Err(node
            .error(format!("there is already a test named `{name}`"))
            .hint("choose another name"));
    }
    Ok(name)
}

fn read_files(table: &Table) -> Result<Vec<Located<PathBuf>>> {
    let mut files: Vec<Located<PathBuf>> = Vec::new();
    for node in table.list("files", Ok)? {
        let path = local_path(node)?;
        let has_same_name = |other: &Located<PathBuf>| other.value.file_name() == path.file_name();
        if files.iter().any(has_same_name) {
            return Err(node
                .error("two files of this test have the same name")
                .hint("they share the test's directory; rename one"));
        }
        files.push(node.located(path));
    }
    Ok(files)
}

fn read_test(table: &Table, name: Name, target: &Target) -> Result<SmokeTest> {
    let run = read_command(table.require("run", "[\"python\", \"test.py\"]")?)?;
    let gpu = table.optional("gpu", Node::bool)?;
    let rehearse = table.optional("rehearse", |node| read_rehearse(node, target))?;
    let ranks = table.optional("ranks", Node::positive)?;
    let timeout = table.optional("timeout", Node::positive)?;
    Ok(SmokeTest {
        name,
        run,
        gpu: gpu.unwrap_or(false),
        rehearse: rehearse.unwrap_or(false),
        ranks: ranks.unwrap_or(1),
        timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
    })
}

fn read_rehearse(node: &Node, target: &Target) -> Result<bool> {
    let rehearse = node.bool()?;
    if rehearse && target.amd_gpus().next().is_none() {
        return Err(node
            .error("a rehearsal compiles for the target's AMD GPUs, and the target has none")
            .hint("add one to `gpus` in `[target]`, or remove `rehearse`"));
    }
    Ok(rehearse)
}

/// Reads a list of words, or one string that is split as a shell would split it.
fn read_command(node: &Node) -> Result<Vec<String>> {
    let is_string = matches!(node.value, Value::Text(_));
    let words = if is_string {
        shlex::split(node.text()?).unwrap_or_default()
    } else {
        let words: Result<_> = node.items().iter().map(Node::string).collect();
        words?
    };

    // No shell runs the command, so an operator would only become one of its arguments.
    let is_operator = |word: &String| matches!(word.as_str(), "&&" | "||" | "|" | ";" | ">" | "<");
    if words.is_empty() || (is_string && words.iter().any(is_operator)) {
        let hint = "write it like `[\"python\", \"test.py\"]`; for shell syntax, \
                    `[\"sh\", \"-c\", \"…\"]`";
        return Err(node.error("this is not one command").hint(hint));
    }
    Ok(words)
}
