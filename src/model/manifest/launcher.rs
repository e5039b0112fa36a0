//! Reads `[launcher]`.

use serde::{Deserialize, Serialize};

use crate::base::Result;
use crate::model::keywords;
use crate::model::tree::{Node, Table};

keywords!(LauncherKind { Local = "local", Slurm = "slurm", Flux = "flux" });

/// What starts the smoke tests, and the resources to request from a scheduler.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launcher {
    pub kind: LauncherKind,
    pub queue: Option<String>,
    pub account: Option<String>,
    pub nodes: Option<u32>,
    /// The number of GPUs on each node.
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
    /// Fills the unset values from `other`, and puts the `args` of `other` first.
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

pub fn read(root: &Table) -> Result<Launcher> {
    let table = root.section(
        "launcher",
        "`[launcher]`",
        &["kind", "queue", "account", "nodes", "gpus", "time", "args"],
    )?;
    let kind = table.optional("kind", Node::parsed)?;
    Ok(Launcher {
        kind: kind.unwrap_or(LauncherKind::Local),
        queue: table.optional("queue", Node::string)?,
        account: table.optional("account", Node::string)?,
        nodes: table.optional("nodes", Node::positive)?,
        gpus: table.optional("gpus", read_gpu_count)?,
        time: table.optional("time", Node::string)?,
        args: table.list("args", Node::string)?,
    })
}

fn read_gpu_count(node: &Node) -> Result<u32> {
    if node.text()? == "0" {
        return Ok(0);
    }
    node.positive()
}
