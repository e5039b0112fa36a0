//! Compiles every Python module of a package to bytecode.
//!
//! All files in an image have one time, which would make any timestamped `.pyc` stale. So those
//! that packages ship are dropped, and each module gets one that Python uses without a check.

use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use rayon::prelude::*;

use crate::base::limits::{IN_MEMORY_BYTES, read_whole, too_large};
use crate::base::process::{cannot_start, output_tail, scrub};
use crate::base::{Error, IoContext, Result, Sha256};
use crate::model::files::{Content, FileSink, ImagePath};
use crate::model::target::Platform;

/// The bytes of source for one Python process. What a process has compiled before can change its
/// output, so the chunks depend on the package alone, never on the number of threads.
///
/// Starting Python and touching its memory for the first time costs as much as compiling 200 kB.
const CHUNK_SIZE: usize = 4 << 20;

struct PythonModule {
    path: ImagePath,
    source: Vec<u8>,
}

/// Where Python looks for the bytecode of `source`. `None` unless that is a `.py` file below the
/// standard library's directory, which includes `site-packages`.
pub fn cache_path(platform: &Platform, source: &ImagePath) -> Option<ImagePath> {
    let (dir, name) = source.split();
    let stem = name.strip_suffix(".py")?;
    if !source
        .as_str()
        .starts_with(&format!("{}/", platform.stdlib()))
    {
        return None;
    }
    let tag = format!("cpython-{}{}", platform.python.major, platform.python.minor);
    ImagePath::new(&format!("{dir}/__pycache__/{stem}.{tag}.pyc")).ok()
}

pub fn is_cached_bytecode(path: &ImagePath) -> bool {
    let (dir, name) = path.split();
    dir.ends_with("__pycache__") && name.ends_with(".pyc")
}

/// A sink that collects the modules that pass through it, and adds their bytecode at the end.
pub struct CompilingSink<S> {
    pub inner: S,
    platform: Platform,
    modules: Vec<PythonModule>,
    /// The total size of the sources in `modules`.
    source_bytes: u64,
}

impl<S: FileSink> CompilingSink<S> {
    pub fn new(inner: S, platform: Platform) -> Self {
        Self {
            inner,
            platform,
            modules: Vec::new(),
            source_bytes: 0,
        }
    }

    fn add_module(&mut self, path: &ImagePath, source: Vec<u8>) -> Result<()> {
        self.source_bytes += source.len() as u64;
        if self.source_bytes > IN_MEMORY_BYTES {
            return Err(too_large(IN_MEMORY_BYTES))
                .on("compile the Python code up to", path.as_str());
        }
        let path = path.clone();
        self.modules.push(PythonModule { path, source });
        Ok(())
    }

    /// Writes the bytecode, and returns the inner sink. `python` is called only if there is
    /// something to compile.
    pub fn finish<'p>(mut self, python: &dyn Fn() -> Result<&'p Path>) -> Result<S> {
        if self.modules.is_empty() {
            return Ok(self.inner);
        }
        let python = python()?;

        // The bytecode of one chunk for each thread is all that is held in memory.
        for batch in split_into_chunks(&self.modules).chunks(rayon::current_num_threads()) {
            let compiled = batch
                .par_iter()
                .map(|chunk| compile(python, chunk))
                .collect::<Result<Vec<_>>>()?;
            let modules = batch.iter().copied().flatten();
            let records = compiled.iter().flat_map(|output| parse_records(output));
            for (module, mut bytecode) in modules.zip(records) {
                // Packages ship templates and test data that do not compile.
                if !bytecode.is_empty()
                    && let Some(path) = cache_path(&self.platform, &module.path)
                {
                    self.inner.file(&path, false, &mut bytecode)?;
                }
            }
        }
        Ok(self.inner)
    }
}

impl<S: FileSink> FileSink for CompilingSink<S> {
    fn file(
        &mut self,
        path: &ImagePath,
        executable: bool,
        bytes: &mut dyn Read,
    ) -> Result<Content> {
        // The file is dropped, but the caller still needs its digest.
        if is_cached_bytecode(path) {
            let (sha256, size) = Sha256::of_reader(bytes).on("unpack", path.as_str())?;
            return Ok(Content { sha256, size });
        }
        if cache_path(&self.platform, path).is_none() {
            return self.inner.file(path, executable, bytes);
        }

        let source = read_whole(bytes).on("unpack", path.as_str())?;
        let content = self.inner.file(path, executable, &mut source.as_slice())?;
        self.add_module(path, source)?;
        Ok(content)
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
        // Bytecode holds its source's path, so a second name needs bytecode of its own.
        if let Some(module) = self.modules.iter().find(|module| module.path == *original) {
            self.add_module(path, module.source.clone())?;
        }
        self.inner.duplicate(path, original)
    }
}

/// A chunk ends with the module that takes it to `CHUNK_SIZE`.
fn split_into_chunks(modules: &[PythonModule]) -> Vec<&[PythonModule]> {
    let mut size = 0;
    let ends_chunk = |module: &PythonModule| {
        size += module.source.len();
        let is_full = size >= CHUNK_SIZE;
        if is_full {
            size = 0;
        }
        is_full
    };
    modules.split_inclusive(ends_chunk).collect()
}

/// A record with the bytecode of each module, which is empty for one that does not compile.
fn compile(python: &Path, modules: &[PythonModule]) -> Result<Vec<u8>> {
    let mut command = compiler_command(python);
    let mut child = command
        .spawn()
        .map_err(|cause| cannot_start(&command, cause))?;
    // The script reads all its input before it writes, so the pipes cannot deadlock. If it stops
    // reading, its exit status says why.
    if let Some(stdin) = child.stdin.take() {
        write_modules(BufWriter::new(stdin), modules).ok();
    }
    let mut output = child.wait_with_output().on("run", python)?;

    // Taking the binary output also keeps it out of the error message.
    let compiled = std::mem::take(&mut output.stdout);
    if !output.status.success() || parse_records(&compiled).len() != modules.len() {
        let tail = output_tail(&output);
        let message = format!("`{}` failed to compile modules:\n{tail}", python.display());
        return Err(Error::outside(message).hint(
            "check that this machine can run the locked Python: \
             its glibc must be no older than the target's",
        ));
    }
    Ok(compiled)
}

/// Each process must start alike: no `site`, no bytecode read or written, and a fixed hash seed.
fn compiler_command(python: &Path) -> Command {
    let mut command = Command::new(python);
    scrub(&mut command, |_| false)
        .args(["-S", "-s", "-B", "-Xutf8", "-Xpycache_prefix=/dev/null"])
        .args(["-c", include_str!("compile.py")])
        .env("PYTHONHASHSEED", "0")
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// `compile.py` reads and writes records: a length of four bytes, then that many bytes.
fn write_modules(mut input: impl Write, modules: &[PythonModule]) -> io::Result<()> {
    for module in modules {
        for record in [module.path.as_str().as_bytes(), &module.source] {
            input.write_all(&(record.len() as u32).to_le_bytes())?;
            input.write_all(record)?;
        }
    }
    input.flush()
}

fn parse_records(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut records = Vec::new();
    while let Some((len, rest)) = bytes.split_first_chunk()
        && let Some((record, rest)) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)
    {
        records.push(record);
        bytes = rest;
    }
    records
}
