//! rocjitsu, AMD's emulator. It preloads a library that plays the GPU's driver, so unchanged programs run on it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::limits::USER_FILE_BYTES;
use crate::base::temp::write_json;
use crate::base::text::join;
use crate::base::{Error, IoContext, Result, fs};
use crate::context::host::machine::amd_gpu_numbered;
use crate::model::gpu::GpuArch;

pub const PROGRAM: &str = "rocjitsu";

/// What `--emulate` asks for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Emulation {
    /// Without one, the emulator's own configuration for the GPU is used.
    config: Option<PathBuf>,
}

/// A configuration, and the GPU that it describes.
struct Config {
    gpu: GpuArch,
    document: Value,
}

pub struct Emulator {
    program: PathBuf,
    config: Config,
}

pub fn is_its_library(path: &str) -> bool {
    path.rsplit('/')
        .next()
        .is_some_and(|name| name.starts_with("librocjitsu"))
}

impl Config {
    fn read(path: &Path) -> Result<Self> {
        let hint = "give a `*_kmd.json` file, as in the emulator's `share/rocjitsu/configs`, or no file at all";
        let json = fs::read_up_to(path, USER_FILE_BYTES)
            .on("read", path)
            .map_err(|error| error.into_usage().hint(hint))?;
        let unusable = |cause: String| {
            Error::usage(format!(
                "`{}` is no configuration of the emulator: {cause}",
                path.display()
            ))
            .hint(hint)
        };
        let mut document: Value =
            serde_json::from_slice(&json).map_err(|cause| unusable(cause.to_string()))?;
        let number = document
            .pointer("/vm/gpu/device/gfx_target_version")
            .and_then(Value::as_u64);
        let gpu = number.and_then(amd_gpu_numbered);
        let gpu = gpu.ok_or_else(|| {
            unusable("`vm.gpu.device.gfx_target_version` names no GPU".to_owned())
        })?;
        // With the stock 0 the GPU has no UUID, and numba-hip crashes on reading it.
        let id = &mut document["vm"]["gpu"]["device"]["unique_id"];
        if id.as_u64().unwrap_or(0) == 0 {
            *id = 0x0123_4567_89ab_cdef_u64.into();
        }
        Ok(Self { gpu, document })
    }

    /// Those that came with the program. Their names change between releases, and the shortest are the plainest.
    fn stock(program: &Path) -> Vec<Self> {
        let real = program
            .canonicalize()
            .unwrap_or_else(|_| program.to_owned());
        let entries = fs::parent(&real)
            .join("../share/rocjitsu/configs")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        paths.retain(|path| path.to_string_lossy().ends_with("_kmd.json"));
        paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
        paths
            .iter()
            .filter_map(|path| Self::read(path).ok())
            .collect()
    }
}

impl Emulation {
    pub fn new(config: Option<&Path>) -> Result<Self> {
        config.map(Config::read).transpose()?;
        Ok(Self {
            config: config
                .map(|path| std::path::absolute(path).on("find", path))
                .transpose()?,
        })
    }

    /// The emulator for the first of `gpus` that it can play, or why there is none.
    pub fn prepare(&self, program: Option<PathBuf>, gpus: &[GpuArch]) -> Result<Emulator, String> {
        let program = program.ok_or(format!(
            "AMD's emulator, `{PROGRAM}`, is neither in ROCm nor on `PATH`"
        ))?;
        let mut configs = match &self.config {
            Some(path) => vec![Config::read(path).map_err(|error| error.message)?],
            None => Config::stock(&program),
        };
        let is_for = |gpu: &GpuArch| configs.iter().position(|config| config.gpu == *gpu);
        match gpus
            .iter()
            .find_map(is_for)
            .or((gpus.is_empty() && !configs.is_empty()).then_some(0))
        {
            Some(index) => Ok(Emulator {
                program,
                config: configs.swap_remove(index),
            }),
            None => Err(format!(
                "the emulator has no configuration for {}",
                join(gpus, "or")
            )),
        }
    }
}

impl Emulator {
    /// The words that run `line` on the emulator. It keeps its state in `folder`, which no other run may share.
    pub fn wrap(&self, folder: &Path, line: &[OsString]) -> Result<Vec<OsString>> {
        let config = folder.join("config.json");
        write_json(&config, &self.config.document)?;
        // `env` would take a program with `=` in its path for a variable.
        let start = [
            "/bin/sh",
            "-c",
            r#"export ROCJITSU_RUNTIME_DIR="$1"; shift; exec "$@""#,
            "envbuild",
        ];
        let own = [
            folder.into(),
            self.program.clone().into(),
            "--config".into(),
            config.into(),
            "--".into(),
        ];
        Ok([&start.map(OsString::from)[..], &own, line].concat())
    }
}
