//! Reads the sections that describe a machine: `[target]`, `[rocm]`, `[cuda]`, `[mpi]`, `[probe]`.
//! `[site]` is read by `libraries.rs`.

use std::collections::BTreeSet;

use super::values::absolute_prefix;
use crate::base::Result;
use crate::model::gpu::GpuArch;
use crate::model::probe::Probe;
use crate::model::runtime::{Mpi, MpiKind, Provider, Runtime, Runtimes, Supply};
use crate::model::target::{Arch, KernelCompressor, Target};
use crate::model::tree::{Located, Node, Table};
use crate::model::vendor::Vendor;
use crate::model::version::Release;

/// The glibc of RHEL 8.
const DEFAULT_GLIBC: Release = Release::new(2, 28);
/// The oldest glibc that conda-forge's packages and manylinux wheels support.
const OLDEST_GLIBC: Release = Release::new(2, 17);

/// Whether a target with an AMD GPU must come with `[rocm]`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RocmSection {
    Required,
    /// A site file may leave it to the manifests that extend it, and a manifest to its wheels.
    Optional,
}

/// Like a `Site`, with the place where each runtime is declared.
pub struct Machine {
    pub target: Target,
    pub runtimes: Runtimes<Located<Runtime>>,
    pub mpi: Option<Located<Mpi>>,
    pub probe: Option<Probe>,
}

/// Reads the machine's sections from the top-level table.
pub fn read(root: &Table, rocm: RocmSection) -> Result<Machine> {
    let mut declared = Vec::new();
    for vendor in Vendor::ALL {
        let section = vendor.info().section;
        if let Some(node) = root.get(section) {
            declared.push((vendor, read_runtime(node, &format!("`[{section}]`"))?));
        }
    }
    let runtimes = Runtimes::from_iter(declared);

    let mpi = root.optional("mpi", read_mpi)?;
    let target = read_target(root, &runtimes, rocm)?;
    let probe = root.optional("probe", Probe::read)?;
    Ok(Machine {
        target,
        runtimes,
        mpi,
        probe,
    })
}

fn read_target(
    root: &Table,
    runtimes: &Runtimes<Located<Runtime>>,
    rocm: RocmSection,
) -> Result<Target> {
    let table = root.section(
        "target",
        "`[target]`",
        &["arch", "glibc", "glibcxx", "gpus", "driver", "compressors"],
    )?;
    let mut gpus = table.list("gpus", |node| read_gpu(node, runtimes, rocm))?;
    // Two products can have the same architecture.
    let mut seen = BTreeSet::new();
    gpus.retain(|gpu| seen.insert(gpu.clone()));

    let glibc = table.optional("glibc", read_glibc)?;
    let mut compressors = table.list("compressors", Node::parsed)?;
    if compressors.is_empty() {
        compressors.push(KernelCompressor::Gzip);
    }
    let arch = table.optional("arch", Node::parsed)?;

    Ok(Target {
        arch: arch.unwrap_or(Arch::X86_64),
        glibc: glibc.unwrap_or(DEFAULT_GLIBC),
        glibcxx: table.optional("glibcxx", Node::parsed)?,
        gpus,
        driver: table.optional("driver", Node::string)?,
        compressors,
    })
}

fn read_gpu(
    node: &Node,
    runtimes: &Runtimes<Located<Runtime>>,
    rocm: RocmSection,
) -> Result<GpuArch> {
    let gpu: GpuArch = node.parsed()?;

    // NVIDIA's driver runs kernels by itself, but an AMD GPU is of no use without ROCm.
    if gpu.vendor() == Vendor::Amd && rocm == RocmSection::Required && runtimes.rocm().is_none() {
        let found = match runtimes.iter().next() {
            Some((other, _)) => format!("`[{}]` instead of", other.info().section),
            None => "no".to_owned(),
        };
        let message =
            format!("the target has the AMD GPU `{gpu}`, and the manifest has {found} `[rocm]`");
        let hint = "add `[rocm]` with the site's `version` and `prefix`, or with \
                    `from = \"conda\"`";
        return Err(node.error(message).hint(hint));
    }
    Ok(gpu)
}

fn read_glibc(node: &Node) -> Result<Release> {
    let glibc = node.parsed::<Release>()?.series();
    if glibc < OLDEST_GLIBC {
        let message = format!("no packages are built for glibc {glibc}");
        let hint = format!(
            "the oldest is {OLDEST_GLIBC}; `ldd --version` on the target prints its version"
        );
        return Err(node.error(message).hint(hint));
    }
    Ok(glibc)
}

fn read_runtime(node: &Node, name: &str) -> Result<Located<Runtime>> {
    let table = node.table(name, &["version", "from", "prefix", "modules"])?;
    let version = table.require("version", "\"6.2.4\"")?;
    Ok(version.located(Runtime {
        version: version.parsed()?,
        supply: read_supply(&table)?,
    }))
}

fn read_mpi(node: &Node) -> Result<Located<Mpi>> {
    let table = node.table(
        "`[mpi]`",
        &["from", "name", "version", "prefix", "modules", "gpu-aware"],
    )?;
    let mpi = Mpi {
        name: table
            .optional("name", Node::parsed)?
            .unwrap_or(MpiKind::Mpich),
        version: table.optional("version", Node::string)?,
        gpu_aware: table.optional("gpu-aware", Node::bool)?.unwrap_or(false),
        supply: read_supply(&table)?,
    };

    if mpi.name == MpiKind::CrayMpich {
        let name = table.require("name", "\"cray-mpich\"")?;
        if mpi.supply.from == Provider::Conda {
            return Err(name
                .error("conda-forge has no `cray-mpich`")
                .hint("set `from = \"site\"`, or use `mpich` or `openmpi`"));
        }
        if mpi.gpu_aware && mpi.version.is_none() && mpi.supply.prefix.is_none() {
            return Err(name
                .error(
                    "a GPU-aware cray-mpich needs its GTL library, and nothing says where that is",
                )
                .hint("add `version` or `prefix` to `[mpi]`"));
        }
    }
    Ok(table.get("version").unwrap_or(node).located(mpi))
}

pub fn read_supply(table: &Table) -> Result<Supply> {
    let from = table.optional("from", Node::parsed)?;
    let mut supply = Supply {
        from: from.unwrap_or(Provider::Site),
        prefix: table.optional("prefix", absolute_prefix)?,
        modules: table.list("modules", Node::string)?,
    };

    // A prefix and modules inherited from a site file do not apply to a runtime from conda.
    if supply.from == Provider::Conda {
        supply.prefix = None;
        supply.modules.clear();
    }
    Ok(supply)
}
