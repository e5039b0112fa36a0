//! Rewrites a script's `#!` line, so that the script finds its interpreter relative to itself.

use crate::base::shell::shell_quote;
use crate::model::files::ImagePath;
use crate::model::target::Platform;

/// A script, split at its `#!` line.
struct Shebang<'a> {
    /// The interpreter. For `/usr/bin/env NAME`, this is `NAME`.
    program: &'a str,
    argument: &'a str,
    /// All that follows the first line.
    body: &'a [u8],
}

impl<'a> Shebang<'a> {
    fn parse(text: &'a [u8]) -> Option<Self> {
        let end = memchr::memchr(b'\n', text).unwrap_or(text.len());
        let line = text[..end].strip_prefix(b"#!")?;
        let line = std::str::from_utf8(line).ok()?.trim();
        let command = line.strip_prefix("/usr/bin/env ").unwrap_or(line);
        let command = command.trim_start();

        let (program, argument) = command.split_once([' ', '\t']).unwrap_or((command, ""));
        Some(Self {
            program,
            argument: argument.trim(),
            body: text.get(end + 1..).unwrap_or_default(),
        })
    }

    fn program_name(&self) -> &str {
        self.program.rsplit('/').next().unwrap_or_default()
    }

    fn is_python(&self) -> bool {
        let suffix = self.program_name().strip_prefix("python");
        suffix.is_some_and(|suffix| matches!(suffix, "" | "w") || suffix.starts_with('3'))
    }
}

pub fn is_shell(text: &[u8]) -> bool {
    Shebang::parse(text)
        .is_some_and(|shebang| matches!(shebang.program_name(), "sh" | "bash" | "dash"))
}

/// The script for a command that calls `function`. Its `#!` line has yet to be relocated.
pub fn entry_point(module: &str, function: &str) -> String {
    // The function may be an attribute, as in `App.main`.
    let imported = function.split('.').next().unwrap_or_default();
    format!(
        "#!python\nimport sys\nfrom {module} import {imported}\n\n\
         if __name__ == \"__main__\":\n    sys.exit({function}())\n"
    )
}

/// If the script is meant for an interpreter in the image, gives it a `#!` line that works at any
/// mount point. Any other text is returned as it is.
pub fn relocate_interpreter(
    text: Vec<u8>,
    path: &ImagePath,
    placeholder: Option<&str>,
    platform: &Platform,
) -> Vec<u8> {
    let Some(shebang) = Shebang::parse(&text) else {
        return text;
    };
    let in_image = placeholder
        .and_then(|placeholder| shebang.program.strip_prefix(placeholder))
        .and_then(|rest| rest.strip_prefix('/'));
    let is_bare_name = !shebang.program.contains('/');

    let header = if shebang.is_python() && (in_image.is_some() || is_bare_name) {
        let python = format!("bin/{}", platform.interpreter());
        python_trampoline(&relative_to(path, &python), &shebang)
    } else if let Some(program) = in_image {
        shell_trampoline(&relative_to(path, program), shebang.argument)
    } else {
        return text;
    };
    [header.as_bytes(), shebang.body].concat()
}

/// The path from the script's directory to `program`, which is given from the image's root.
fn relative_to(script: &ImagePath, program: &str) -> String {
    let (dir, _) = script.split();
    match program.strip_prefix("bin/") {
        Some(name) if dir == "bin" => name.to_owned(),
        _ => format!("{}/{program}", script.path_to_root()),
    }
}

/// A `#!` line that has sh start `program`. Being one line, it suits a script in any language.
fn shell_trampoline(program: &str, argument: &str) -> String {
    format!(
        "#!/usr/bin/env -S sh -c 'exec \"$(dirname \"$(realpath \"$0\")\")/{program}\" \
         {argument} \"$0\" \"$@\"'\n"
    )
}

/// Two lines that sh runs and Python skips.
///
/// The second starts with a form feed and `#`: to Python a comment, to sh a command that fails
/// quietly. The usual trick, a string literal, would take the place of the script's docstring and
/// break its `__future__` imports.
fn python_trampoline(python: &str, shebang: &Shebang) -> String {
    let argument = if shebang.argument.is_empty() {
        String::new()
    } else {
        shell_quote(shebang.argument) + " "
    };
    let mut line = format!(
        "\x0c#/ 2>/dev/null; self=$(command -p realpath -- \"$0\"); \
         exec \"${{self%/*}}/{python}\" {argument}\"$0\" \"$@\""
    );

    // Python looks for an encoding only in the first two lines, and the body starts on the third.
    let first_in_body = shebang.body.split(|byte| *byte == b'\n').next();
    let first_in_body = String::from_utf8_lossy(first_in_body.unwrap_or_default());
    if first_in_body.starts_with('#') && first_in_body.contains("coding") {
        line = format!("{line} {}", first_in_body.trim_end());
    }
    format!("#!/bin/sh\n{line}\n")
}
