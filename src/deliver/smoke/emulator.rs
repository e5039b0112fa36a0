//! Runs tests on rocjitsu, AMD's GPU emulator.
//!
//! It preloads a library that stands in for the GPU's driver, so programs run on it unchanged.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::limits::USER_FILE_BYTES;
use crate::base::temp::write_json;
use crate::base::text::join;
use crate::base::{Error, IoContext, Result, fs};
use crate::context::host::machine::amd_gpu_from_version;
use crate::model::gpu::GpuArch;

pub const PROGRAM: &str = "rocjitsu";

const CONFIG_HINT: &str =
    "give a `*_kmd.json` file, as in the emulator's `share/rocjitsu/configs`, or no file at all";

/// Makes `$1` the emulator's state directory, and runs the other arguments. `env` would take a
/// program with `=` in its path for a variable.
const WRAPPER: &str = r#"export ROCJITSU_RUNTIME_DIR="$1"; shift; exec "$@""#;

/// What `--emulate` asks for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Emulation {
    /// The user's configuration file. By default, the emulator's own one for the GPU is used.
    config: Option<PathBuf>,
}

/// The emulator on one node, set up for one GPU.
pub struct Emulator {
    program: PathBuf,
    config: EmulatorConfig,
}

/// A configuration file's contents, and the GPU that it describes.
struct EmulatorConfig {
    gpu: GpuArch,
    document: Value,
}

pub fn is_emulator_library(path: &str) -> bool {
    let file_name = path.rsplit('/').next().unwrap_or(path);
    file_name.starts_with("librocjitsu")
}

impl Emulation {
    /// Reads the configuration once, so that a bad file is reported before any test runs.
    pub fn new(config: Option<&Path>) -> Result<Self> {
        let Some(path) = config else {
            return Ok(Self { config: None });
        };
        EmulatorConfig::read(path)?;
        let path = std::path::absolute(path).on("find", path)?;
        Ok(Self { config: Some(path) })
    }

    /// The emulator for the first of `gpus` that it has a configuration for, or for any GPU if the
    /// list is empty. The error is the reason why the test cannot run.
    pub fn prepare(&self, program: Option<PathBuf>, gpus: &[GpuArch]) -> Result<Emulator, String> {
        let Some(program) = program else {
            return Err(format!(
                "AMD's emulator, `{PROGRAM}`, is neither in ROCm nor on `PATH`"
            ));
        };
        let mut configs = match &self.config {
            Some(path) => vec![EmulatorConfig::read(path).map_err(|error| error.message)?],
            None => EmulatorConfig::shipped_with(&program),
        };

        let position_of = |gpu: &GpuArch| configs.iter().position(|config| config.gpu == *gpu);
        let index = if gpus.is_empty() && !configs.is_empty() {
            Some(0)
        } else {
            gpus.iter().find_map(position_of)
        };
        let Some(index) = index else {
            let gpus = join(gpus, "or");
            return Err(format!("the emulator has no configuration for {gpus}"));
        };
        let config = configs.swap_remove(index);
        Ok(Emulator { program, config })
    }
}

impl Emulator {
    /// The command line that runs `line` on the emulator. No other run may share `state_dir`.
    pub fn wrap(&self, state_dir: &Path, line: &[OsString]) -> Result<Vec<OsString>> {
        let config = state_dir.join("config.json");
        write_json(&config, &self.config.document)?;

        let mut words = Vec::from(["/bin/sh", "-c", WRAPPER, "envbuild"].map(OsString::from));
        words.push(state_dir.into());
        words.push(self.program.clone().into());
        words.extend(["--config".into(), config.into(), "--".into()]);
        words.extend_from_slice(line);
        Ok(words)
    }
}

impl EmulatorConfig {
    fn read(path: &Path) -> Result<Self> {
        let invalid = |problem: &str| {
            let path = path.display();
            Error::usage(format!(
                "`{path}` is no configuration of the emulator: {problem}"
            ))
            .hint(CONFIG_HINT)
        };
        let json = fs::read_up_to(path, USER_FILE_BYTES)
            .on("read", path)
            .map_err(|error| error.into_usage().hint(CONFIG_HINT))?;
        let mut document: Value = serde_json::from_slice(&json)
            .map_err(|cause| invalid(&cause.to_string()).caused_by(cause))?;

        let gpu = document
            .pointer("/vm/gpu/device/gfx_target_version")
            .and_then(Value::as_u64)
            .and_then(amd_gpu_from_version)
            .ok_or_else(|| invalid("`vm.gpu.device.gfx_target_version` names no GPU"))?;

        // With the shipped value of 0, the GPU has no UUID, and numba-hip crashes on reading it.
        let unique_id = &mut document["vm"]["gpu"]["device"]["unique_id"];
        if unique_id.as_u64().unwrap_or(0) == 0 {
            *unique_id = 0x0123_4567_89ab_cdef_u64.into();
        }
        Ok(Self { gpu, document })
    }

    /// The configurations that are installed with the emulator. Their names change between
    /// releases, so they are sorted by length: the shortest names are the plainest setups.
    fn shipped_with(program: &Path) -> Vec<Self> {
        let program = program.canonicalize().unwrap_or(program.to_owned());
        let dir = fs::parent(&program).join("../share/rocjitsu/configs");

        let entries = dir.read_dir().into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        paths.retain(|path| path.to_string_lossy().ends_with("_kmd.json"));
        paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
        paths
            .iter()
            .filter_map(|path| Self::read(path).ok())
            .collect()
    }
}
