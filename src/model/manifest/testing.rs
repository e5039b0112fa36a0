//! Reads `[smoke]` and `[launcher]`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Name;
use crate::base::Result;
use crate::model::keywords;
use crate::model::target::Target;
use crate::model::tree::{Located, Node, Table, Value};

const DEFAULT_TIMEOUT: u32 = 600;

/// Tests that envbuild adds. Those with a `:` in their names cannot clash with a manifest's.
const BUILT_IN: [&str; 2] = ["integrity", "interpreter"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Smoke {
    pub imports: Vec<String>,
    pub tests: Vec<SmokeTest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SmokeTest {
    pub name: Name,
    pub run: Vec<String>,
    pub gpu: bool,
    /// Also run it with no GPU, up to its first kernel launch.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rehearse: bool,
    pub ranks: u32,
    /// In seconds.
    pub timeout: u32,
}

keywords!(LauncherKind { Local = "local", Slurm = "slurm", Flux = "flux" });

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launcher {
    pub kind: LauncherKind,
    pub queue: Option<String>,
    pub account: Option<String>,
    pub nodes: Option<u32>,
    /// For each node.
    pub gpus: Option<u32>,
    pub time: Option<String>,
    pub args: Vec<String>,
}

impl Default for Launcher {
    fn default() -> Self {
        Self {
            kind: LauncherKind::Local,
            queue: None,
            account: None,
            nodes: None,
            gpus: None,
            time: None,
            args: Vec::new(),
        }
    }
}

impl Launcher {
    /// With the values of `other` where this has none.
    pub fn or(self, other: Self) -> Self {
        Self {
            kind: self.kind,
            queue: self.queue.or(other.queue),
            account: self.account.or(other.account),
            nodes: self.nodes.or(other.nodes),
            gpus: self.gpus.or(other.gpus),
            time: self.time.or(other.time),
            args: [other.args, self.args].concat(),
        }
    }
}

type Files = Vec<(Name, Located<PathBuf>)>;

pub fn smoke(root: &Table, target: &Target) -> Result<(Smoke, Files)> {
    let table = root.section("smoke", "`[smoke]`", &["imports", "test"])?;
    let imports = table.list("imports", |node| {
        let module = node.text()?;
        if !module
            .split('.')
            .all(|part| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_'))
        {
            return Err(node
                .error(format!("`{module}` is not the name of a module"))
                .hint("give what follows `import`, such as `hip` for the package hip-python"));
        }
        node.string()
    })?;

    let mut tests: Vec<SmokeTest> = Vec::new();
    let mut files = Files::new();
    for node in table.list("test", Ok)? {
        let table = node.table(
            "a smoke test",
            &[
                "name", "files", "run", "gpu", "rehearse", "ranks", "timeout",
            ],
        )?;
        let name_node = table.require("name", "\"slab\"")?;
        let name: Name = name_node.parsed()?;
        if BUILT_IN.contains(&name.as_str()) || tests.iter().any(|test| test.name == name) {
            return Err(name_node
                .error(format!("there is already a test named `{name}`"))
                .hint("choose another name"));
        }
        for file in table.list("files", Ok)? {
            let path = super::path_from(file)?;
            if files
                .iter()
                .any(|(test, other)| *test == name && other.value.file_name() == path.file_name())
            {
                return Err(file
                    .error("two files of this test have the same name")
                    .hint("they share the test's folder; rename one"));
            }
            files.push((name.clone(), file.located(path)));
        }
        tests.push(SmokeTest {
            name,
            run: command(table.require("run", "[\"python\", \"test.py\"]")?)?,
            gpu: table.optional("gpu", Node::bool)?.unwrap_or(false),
            rehearse: table
                .optional("rehearse", |node| rehearse(node, target))?
                .unwrap_or(false),
            ranks: table.optional("ranks", Node::positive)?.unwrap_or(1),
            timeout: table
                .optional("timeout", Node::positive)?
                .unwrap_or(DEFAULT_TIMEOUT),
        });
    }
    Ok((Smoke { imports, tests }, files))
}

fn rehearse(node: &Node, target: &Target) -> Result<bool> {
    if node.bool()? && target.amd_gpus().next().is_none() {
        return Err(node
            .error("a rehearsal compiles for the target's AMD GPUs, and the target has none")
            .hint("add one to `gpus` in `[target]`, or remove `rehearse`"));
    }
    node.bool()
}

/// A list of words, or one string that is split as a shell would split it.
fn command(node: &Node) -> Result<Vec<String>> {
    let words = match &node.value {
        Value::Text(_) => shlex::split(node.text()?).unwrap_or_default(),
        _ => node
            .items()
            .iter()
            .map(Node::string)
            .collect::<Result<_>>()?,
    };
    let operator = |word: &String| matches!(word.as_str(), "&&" | "||" | "|" | ";" | ">" | "<");
    if words.is_empty() || (matches!(node.value, Value::Text(_)) && words.iter().any(operator)) {
        return Err(node
            .error("this is not one command")
            .hint("write it like `[\"python\", \"test.py\"]`; for shell syntax, `[\"sh\", \"-c\", \"…\"]`"));
    }
    Ok(words)
}

pub fn launcher(root: &Table) -> Result<Launcher> {
    let table = root.section(
        "launcher",
        "`[launcher]`",
        &["kind", "queue", "account", "nodes", "gpus", "time", "args"],
    )?;
    Ok(Launcher {
        kind: table
            .optional("kind", Node::parsed)?
            .unwrap_or(LauncherKind::Local),
        queue: table.optional("queue", Node::string)?,
        account: table.optional("account", Node::string)?,
        nodes: table.optional("nodes", Node::positive)?,
        gpus: table.optional("gpus", |node| {
            if node.text()? == "0" {
                Ok(0)
            } else {
                node.positive()
            }
        })?,
        time: table.optional("time", Node::string)?,
        args: table.list("args", Node::string)?,
    })
}
