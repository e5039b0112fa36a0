//! Reads `[target]`, `[rocm]`, `[cuda]`, `[mpi]` and `[probe]`.

use crate::base::Result;
use crate::model::gpu::GpuArch;
use crate::model::probe::Probe;
use crate::model::runtime::Runtimes;
use crate::model::runtime::{Mpi, MpiKind, Provider, Runtime, Supply};
use crate::model::target::{Arch, KernelCompressor, Target};
use crate::model::tree::{Located, Node, Table};
use crate::model::vendor::Vendor;
use crate::model::version::Release;

/// RHEL 8's.
const DEFAULT_GLIBC: Release = Release::new(2, 28);
/// The oldest that conda-forge and manylinux wheels serve.
const OLDEST_GLIBC: Release = Release::new(2, 17);

pub struct Machine {
    pub target: Target,
    pub runtimes: Runtimes<Located<Runtime>>,
    pub mpi: Option<Located<Mpi>>,
    pub probe: Option<Probe>,
}

/// A site file, unlike a `whole` manifest, may have an AMD GPU and leave ROCm to the files that extend it.
pub fn machine(root: &Table, whole: bool) -> Result<Machine> {
    let mut declared = Vec::new();
    for vendor in Vendor::ALL {
        let section = vendor.info().section;
        if let Some(node) = root.get(section) {
            declared.push((vendor, runtime(node, &format!("`[{section}]`"))?));
        }
    }
    let runtimes = Runtimes::from_iter(declared);
    let mpi = root.optional("mpi", mpi)?;
    let target = target(root, &runtimes, whole)?;
    Ok(Machine {
        target,
        runtimes,
        mpi,
        probe: root.optional("probe", Probe::read)?,
    })
}

fn target(root: &Table, runtimes: &Runtimes<Located<Runtime>>, whole: bool) -> Result<Target> {
    let table = root.section(
        "target",
        "`[target]`",
        &["arch", "glibc", "glibcxx", "gpus", "driver", "compressors"],
    )?;
    let mut gpus = table.list("gpus", |node| {
        let gpu: GpuArch = node.parsed()?;
        // NVIDIA's driver runs kernels by itself, but an AMD GPU is of no use without ROCm.
        if gpu.vendor() == Vendor::Amd && whole && runtimes.rocm().is_none() {
            let found = match runtimes.iter().next() {
                Some((other, _)) => format!("`[{}]` instead of", other.info().section),
                None => "no".to_owned(),
            };
            return Err(node
                .error(format!("the target has the AMD GPU `{gpu}`, and the manifest has {found} `[rocm]`"))
                .hint("add `[rocm]` with the site's `version` and `prefix`, or with `from = \"conda\"`"));
        }
        Ok(gpu)
    })?;
    let mut seen = std::collections::BTreeSet::new();
    gpus.retain(|gpu| seen.insert(gpu.clone()));

    let glibc = table.optional("glibc", |node| {
        let glibc = node.parsed::<Release>()?.series();
        if glibc < OLDEST_GLIBC {
            return Err(node
                .error(format!("no packages are built for glibc {glibc}"))
                .hint(format!(
                    "the oldest is {OLDEST_GLIBC}; `ldd --version` on the target prints its version"
                )));
        }
        Ok(glibc)
    })?;
    let compressors = table.list("compressors", Node::parsed)?;
    Ok(Target {
        arch: table
            .optional("arch", Node::parsed)?
            .unwrap_or(Arch::X86_64),
        glibc: glibc.unwrap_or(DEFAULT_GLIBC),
        glibcxx: table.optional("glibcxx", Node::parsed)?,
        gpus,
        driver: table.optional("driver", Node::string)?,
        compressors: if compressors.is_empty() {
            vec![KernelCompressor::Gzip]
        } else {
            compressors
        },
    })
}

/// The value of `HSA_XNACK` that a GPU such as `gfx942:xnack+` asks for.
pub fn xnack(root: &Table) -> Result<Option<&'static str>> {
    let gpus = root
        .entries("target")?
        .iter()
        .filter(|field| field.key == "gpus")
        .flat_map(|field| field.node.items());
    let mut chosen = None;
    for gpu in gpus {
        let name = gpu.text()?.to_lowercase();
        for (_, value) in [(":xnack+", "1"), (":xnack-", "0")]
            .into_iter()
            .filter(|(mode, _)| name.contains(mode))
        {
            if chosen
                .replace(value)
                .is_some_and(|earlier| earlier != value)
            {
                return Err(gpu
                    .error("the target's GPUs have both `xnack+` and `xnack-`, and an image has one `HSA_XNACK`")
                    .hint("keep one of them; code for the plain name runs in either mode"));
            }
        }
    }
    Ok(chosen)
}

fn runtime(node: &Node, name: &str) -> Result<Located<Runtime>> {
    let table = node.table(name, &["version", "from", "prefix", "modules"])?;
    let version = table.require("version", "\"6.2.4\"")?;
    Ok(version.located(Runtime {
        version: version.parsed()?,
        supply: supply(&table)?,
    }))
}

fn mpi(node: &Node) -> Result<Located<Mpi>> {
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
        supply: supply(&table)?,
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

fn supply(table: &Table) -> Result<Supply> {
    let from = table
        .optional("from", Node::parsed)?
        .unwrap_or(Provider::Site);
    let (prefix, modules) = (
        table.optional("prefix", absolute)?,
        table.list("modules", Node::string)?,
    );
    Ok(match from {
        Provider::Site => Supply {
            from,
            prefix,
            modules,
        },
        // A site file's prefix and modules no longer apply once a manifest brings the runtime itself.
        Provider::Conda => Supply {
            from,
            prefix: None,
            modules: Vec::new(),
        },
    })
}

/// A folder on the target, which must be usable in a search path.
pub fn absolute(node: &Node) -> Result<String> {
    let path = node.text()?.trim_end_matches('/');
    if !path.starts_with('/') || path.contains([':', '\n']) {
        return Err(node
            .error(format!(
                "`{}` cannot be a prefix",
                node.text()?.escape_debug()
            ))
            .hint("give the absolute path of a folder on the target, with no `:` in it"));
    }
    Ok(path.to_owned())
}
