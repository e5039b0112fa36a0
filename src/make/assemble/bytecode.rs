//! Bytecode for every module.
//!
//! All files in an image have one time, which would make any timestamped `.pyc` stale. So those that packages ship
//! are dropped, and each module gets one that Python uses without a check.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use rayon::prelude::*;

use crate::base::limits::{IN_MEMORY_BYTES, read_whole, too_large};
use crate::base::process::{cannot_start, output_tail};
use crate::base::{Error, IoContext, Result, Sha256};
use crate::model::files::{Content, ImagePath, Sink};
use crate::model::target::Platform;

/// Source bytes for one Python process. What a process has compiled before can change its output, so the cuts
/// depend on the package alone, never on the number of threads.
const CHUNK_SIZE: usize = 1 << 20;
/// Chunks whose results are held at once.
const WAVE: usize = 16;

type Module = (ImagePath, Vec<u8>);

/// Where Python looks for the bytecode of `source`. `None` if that is no module.
pub fn cache_path(platform: &Platform, source: &ImagePath) -> Option<ImagePath> {
    let (folder, name) = source.split();
    let stem = name.strip_suffix(".py")?;
    source
        .as_str()
        .strip_prefix(&platform.stdlib())?
        .strip_prefix('/')?;
    let python = platform.python;
    ImagePath::new(&format!(
        "{folder}/__pycache__/{stem}.cpython-{}{}.pyc",
        python.major, python.minor
    ))
    .ok()
}

fn is_cached_bytecode(path: &ImagePath) -> bool {
    path.split().0.ends_with("__pycache__") && path.as_str().ends_with(".pyc")
}

/// A sink that adds bytecode for the modules that pass through it.
pub struct Compiling<S> {
    pub inner: S,
    platform: Platform,
    modules: Vec<Module>,
    /// The bytes of their sources.
    held: u64,
}

impl<S: Sink> Compiling<S> {
    pub fn new(inner: S, platform: Platform) -> Self {
        Self {
            inner,
            platform,
            modules: Vec::new(),
            held: 0,
        }
    }

    fn hold(&mut self, path: &ImagePath, source: Vec<u8>) -> Result<()> {
        self.held += source.len() as u64;
        self.modules.push((path.clone(), source));
        if self.held > IN_MEMORY_BYTES {
            return Err(too_large(IN_MEMORY_BYTES))
                .on("compile the Python code up to", path.as_str());
        }
        Ok(())
    }

    /// `python` is called only if there is something to compile.
    pub fn finish<'p>(mut self, python: &dyn Fn() -> Result<&'p Path>) -> Result<S> {
        if self.modules.is_empty() {
            return Ok(self.inner);
        }
        let python = python()?;
        let mut size = 0;
        let chunks = self.modules.split_inclusive(|(_, source)| {
            size = if size >= CHUNK_SIZE {
                source.len()
            } else {
                size + source.len()
            };
            size >= CHUNK_SIZE
        });
        for wave in chunks.collect::<Vec<_>>().chunks(WAVE) {
            let results = wave
                .par_iter()
                .map(|chunk| compile(python, chunk))
                .collect::<Result<Vec<_>>>()?;
            for ((source, _), bytecode) in wave
                .iter()
                .copied()
                .flatten()
                .zip(results.into_iter().flatten())
            {
                // Packages ship templates and test data that do not compile.
                if let Some(path) =
                    cache_path(&self.platform, source).filter(|_| !bytecode.is_empty())
                {
                    self.inner.file(&path, false, &mut bytecode.as_slice())?;
                }
            }
        }
        Ok(self.inner)
    }
}

impl<S: Sink> Sink for Compiling<S> {
    fn file(
        &mut self,
        path: &ImagePath,
        executable: bool,
        bytes: &mut dyn Read,
    ) -> Result<Content> {
        if is_cached_bytecode(path) {
            let (sha256, size) = Sha256::of_reader(bytes).on("unpack", path.as_str())?;
            return Ok(Content { sha256, size });
        }
        if cache_path(&self.platform, path).is_none() {
            return self.inner.file(path, executable, bytes);
        }
        let source = read_whole(bytes).on("unpack", path.as_str())?;
        let content = self.inner.file(path, executable, &mut source.as_slice())?;
        self.hold(path, source).map(|()| content)
    }

    fn symlink(&mut self, path: &ImagePath, target: &str) -> Result<()> {
        self.inner.symlink(path, target)
    }

    fn dir(&mut self, path: &ImagePath) -> Result<()> {
        self.inner.dir(path)
    }

    fn duplicate(&mut self, path: &ImagePath, original: &ImagePath) -> Result<()> {
        if is_cached_bytecode(path) || is_cached_bytecode(original) {
            return Ok(());
        }
        let source = self
            .modules
            .iter()
            .find(|(module, _)| module == original)
            .map(|(_, source)| source.clone());
        source
            .into_iter()
            .try_for_each(|source| self.hold(path, source))?;
        self.inner.duplicate(path, original)
    }
}

/// The bytecode of each module, which is empty for one that does not compile.
fn compile(python: &Path, modules: &[Module]) -> Result<Vec<Vec<u8>>> {
    let mut input = Vec::new();
    for record in modules
        .iter()
        .flat_map(|(path, source)| [path.as_str().as_bytes(), source])
    {
        input.extend((record.len() as u32).to_le_bytes());
        input.extend(record);
    }
    let mut command = Command::new(python);
    // Each process must start alike: no site, no bytecode read or written, and a fixed hash seed.
    command.args([
        "-S",
        "-s",
        "-B",
        "-Xutf8",
        "-Xpycache_prefix=/dev/null",
        "-c",
        include_str!("compile.py"),
    ]);
    command
        .env_clear()
        .env("PYTHONHASHSEED", "0")
        .current_dir("/");
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command
        .spawn()
        .map_err(|cause| cannot_start(&command, &cause))?;
    // It reads all before it writes. If it stops reading, its exit status says why.
    child.stdin.take().map(|mut stdin| stdin.write_all(&input));
    let mut output = child.wait_with_output().on("run", python)?;

    let mut results = Vec::new();
    let mut rest = output.stdout.as_slice();
    while let Some((len, after)) = rest.split_first_chunk()
        && let Some((bytecode, after)) = after.split_at_checked(u32::from_le_bytes(*len) as usize)
    {
        results.push(bytecode.to_vec());
        rest = after;
    }
    if !output.status.success() || results.len() != modules.len() {
        output.stdout.clear();
        return Err(Error::outside(format!(
            "`{}` failed to compile modules:\n{}",
            python.display(),
            output_tail(&output)
        ))
        .hint("check that this machine can run the locked Python: its glibc must be no older than the target's"));
    }
    Ok(results)
}
