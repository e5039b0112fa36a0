//! Rewrites the placeholder in the text formats that can work out the prefix by themselves.

use super::replace::{contains, replace};
use super::shell;
use crate::model::files::ImagePath;

/// Stands for the prefix in `_sysconfigdata` until Python has imported it.
const SYSCONFIG_MARK: &str = "@ENVBUILD_PREFIX@";

/// The flag that the activation script of conda's gcc exports.
const ACTIVATION_RPATH: &str = "-Wl,-rpath,${CONDA_PREFIX}/lib";

/// `None` if the file has no way to refer to the prefix other than by its absolute path.
pub fn make_relative(
    text: &[u8],
    path: &ImagePath,
    placeholder: &str,
    is_shell: bool,
) -> Option<Vec<u8>> {
    let (dir, name) = path.split();
    let to_root = path.path_to_root();
    let extension = name.rsplit_once('.').map(|(_, extension)| extension);
    match extension {
        Some("pc") => {
            let prefix = format!("${{pcfiledir}}/{to_root}");
            Some(replace(text, placeholder, &prefix))
        }
        Some("cmake") => {
            let prefix = format!("${{CMAKE_CURRENT_LIST_DIR}}/{to_root}");
            Some(replace(text, placeholder, &prefix))
        }
        Some("py") if name.starts_with("_sysconfigdata") => Some(sysconfig(text, placeholder)),
        Some("conf") if path.as_str() == "etc/fonts/fonts.conf" => fonts_conf(text, placeholder),
        // Qt takes `Prefix` relative to the program, and the other paths relative to that.
        Some("conf") if dir == "bin" && matches!(name, "qt.conf" | "qt6.conf") => {
            let text = replace(text, &format!("{placeholder}/"), "");
            Some(replace(&text, placeholder, &to_root))
        }
        None if dir == "lib/R/etc" => r_settings(text, name, placeholder),
        // Activation sets `CONDA_PREFIX` before it sources these.
        Some("sh") if dir.starts_with("etc/conda/") => {
            shell::substitute(text, placeholder, "CONDA_PREFIX")
        }
        _ if is_shell => shell::relocate(text, placeholder, &to_root),
        _ => None,
    }
}

/// Fontconfig can find fonts relative to this file. Its cache is left to the user's own directory,
/// since an image is read-only.
fn fonts_conf(text: &[u8], placeholder: &str) -> Option<Vec<u8>> {
    let fonts = format!("<dir>{placeholder}/");
    let cache = format!("<cachedir>{placeholder}/var/cache/fontconfig</cachedir>");
    let text = replace(text, &fonts, "<dir prefix=\"relative\">../../");
    let text = replace(&text, &cache, "");
    (!contains(&text, placeholder)).then_some(text)
}

/// R reads these files to start, and to compile a package. It has set `R_HOME` by then.
fn r_settings(text: &[u8], name: &str, placeholder: &str) -> Option<Vec<u8>> {
    let text = match name {
        "Makeconf" => {
            let text = replace(text, &format!("R_HOME={placeholder}/lib/R\n"), "");
            replace(&text, placeholder, "$(R_HOME)/../..")
        }
        // Its defaults cannot hold a variable, but activation puts these programs on `PATH`.
        "Renviron" => replace(text, &format!("{placeholder}/bin/"), ""),
        "ldpaths" => replace(text, placeholder, "${R_HOME}/../.."),
        _ => return None,
    };
    (!contains(&text, placeholder)).then_some(text)
}

/// Removes the linker flags that would record a disposable prefix in what is built there.
///
/// An extension needs no RPATH, since Python's own finds the image's libraries for it. The flags
/// are in Python's build configuration, in the specs of conda's gcc, and in its activation script.
pub fn strip_rpath_flags(text: &[u8], placeholder: Option<&str>) -> Vec<u8> {
    let mut text = text.to_vec();
    if let Some(placeholder) = placeholder {
        text = replace(&text, &format!("-Wl,-rpath,{placeholder}/lib"), "");
        text = replace(&text, &format!("-rpath {placeholder}/lib"), "");
    }
    replace(&text, ACTIVATION_RPATH, "")
}

/// Makes Python's build configuration work out its prefix when it is imported.
fn sysconfig(text: &[u8], placeholder: &str) -> Vec<u8> {
    let ending = format!(
        "\n\nimport os.path as _path\n\
         _prefix = _path.dirname(_path.dirname(_path.dirname(_path.abspath(__file__))))\n\
         for _name, _value in build_time_vars.items():\n    \
             if isinstance(_value, str):\n        \
                 build_time_vars[_name] = _value.replace({SYSCONFIG_MARK:?}, _prefix)\n"
    );
    let mut text = replace(text, placeholder, SYSCONFIG_MARK);
    text.extend(ending.as_bytes());
    text
}
