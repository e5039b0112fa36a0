//! `kernel`: registers an image as a Jupyter kernel.

use std::path::PathBuf;

use super::Subject;
use crate::base::process::path_variable;
use crate::base::temp::write_json;
use crate::base::{Error, Result};
use crate::context::host::processor;
use crate::deliver::wrappers::PUBLISHED_ENVBUILD;
use crate::model::manifest::Name;

/// Registers the kernel for this user, and returns the path of its `kernel.json`.
pub fn kernel(subject: &Subject, name: Option<&Name>) -> Result<PathBuf> {
    let (info, lock) = subject.image.info_and_lock()?;
    let mut packages = lock.packages.iter();
    if !packages.any(|package| package.name == "ipykernel") {
        return Err(Error::refused("the image has no `ipykernel`")
            .hint("add `ipykernel = \"*\"` to `[pypi]`, and build it again"));
    }
    let Some(jupyter) = jupyter_data_dir() else {
        return Err(Error::usage("there is no home directory").hint("set `JUPYTER_DATA_DIR`"));
    };

    // A published version holds a copy of envbuild, which lasts as long as the image does.
    let image = subject.image.absolute_path()?;
    let published_copy = image.with_file_name(PUBLISHED_ENVBUILD);
    let program = if published_copy.is_file() {
        published_copy
    } else {
        let arch = info.target.arch;
        let alternative = format!("register it from an {arch} machine");
        processor::envbuild_for(arch, "the kernel", &alternative)?
    };
    let specification = serde_json::json!({
        "argv": [
            program.to_string_lossy(), "-q", "run", image.to_string_lossy(), "--",
            "python", "-m", "ipykernel_launcher", "-f", "{connection_file}",
        ],
        "display_name": format!("{} {}", info.name, info.version),
        "language": "python",
        // A signal would reach the kernel twice through a version's older copy of envbuild.
        "interrupt_mode": "message",
    });

    let name = match name {
        Some(name) => name.to_string(),
        None => format!("{}-{}", info.name, info.version),
    };
    let dir = jupyter.join("kernels").join(name.to_lowercase());
    let path = dir.join("kernel.json");
    write_json(&path, &specification)?;
    Ok(path)
}

/// Where Jupyter itself looks for a user's kernels.
fn jupyter_data_dir() -> Option<PathBuf> {
    if let Some(dir) = path_variable("JUPYTER_DATA_DIR") {
        return Some(dir);
    }
    let in_home = || Some(std::env::home_dir()?.join(".local/share"));
    let data_home = path_variable("XDG_DATA_HOME").or_else(in_home)?;
    Some(data_home.join("jupyter"))
}
