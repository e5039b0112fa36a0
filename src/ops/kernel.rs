//! `kernel`.

use std::path::PathBuf;

use super::Subject;
use crate::base::process::current_exe;
use crate::base::process::path_variable;
use crate::base::temp::write_json;
use crate::base::{Error, Result};
use crate::model::manifest::Name;

/// Registers a Jupyter kernel for this user, and returns its file.
pub fn kernel(subject: &Subject, name: Option<&Name>) -> Result<PathBuf> {
    let (info, lock) = subject.image.info_and_lock()?;
    if !lock
        .packages
        .iter()
        .any(|package| package.name == "ipykernel")
    {
        return Err(Error::refused("the image has no `ipykernel`")
            .hint("add `ipykernel = \"*\"` to `[pypi]`, and build it again"));
    }
    let data =
        path_variable("XDG_DATA_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/share")));
    let jupyter = path_variable("JUPYTER_DATA_DIR").or(data.map(|data| data.join("jupyter")));
    let jupyter = jupyter
        .ok_or_else(|| Error::usage("there is no home folder").hint("set `JUPYTER_DATA_DIR`"))?;

    // A published version's own copy lasts as long as the image does.
    let image = subject.image.absolute_path()?;
    let own = Some(image.with_file_name("libexec/envbuild")).filter(|program| program.is_file());
    let program = own.map_or_else(current_exe, Ok)?;
    let [program, image] = [&program, &image].map(|path| path.to_string_lossy());
    let specification = serde_json::json!({
        "argv": [program, "-q", "run", image, "--", "python", "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        "display_name": format!("{} {}", info.name, info.version),
        "language": "python",
        // A signal would reach the kernel twice where envbuild stays as its parent.
        "interrupt_mode": "message",
    });
    let name = name
        .map_or_else(
            || format!("{}-{}", info.name, info.version),
            Name::to_string,
        )
        .to_lowercase();
    let path = jupyter.join("kernels").join(name).join("kernel.json");
    write_json(&path, &specification).map(|()| path)
}
