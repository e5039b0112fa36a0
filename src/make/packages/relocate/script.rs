//! Scripts that find their interpreter beside them.

use crate::base::shell::shell_quote;
use crate::model::files::ImagePath;
use crate::model::target::Platform;

/// A `#!` line: the program, with `env` looked through, and what follows it.
struct Shebang<'a> {
    program: &'a str,
    argument: &'a str,
    rest: &'a [u8],
}

impl<'a> Shebang<'a> {
    fn parse(text: &'a [u8]) -> Option<Self> {
        let end = memchr::memchr(b'\n', text).unwrap_or(text.len());
        let line = std::str::from_utf8(text[..end].strip_prefix(b"#!")?)
            .ok()?
            .trim();
        let line = line
            .strip_prefix("/usr/bin/env ")
            .unwrap_or(line)
            .trim_start();
        let (program, argument) = line.split_once([' ', '\t']).unwrap_or((line, ""));
        Some(Self {
            program,
            argument: argument.trim(),
            rest: text.get(end + 1..).unwrap_or_default(),
        })
    }

    fn name(&self) -> &str {
        self.program.rsplit('/').next().unwrap_or_default()
    }

    fn is_python(&self) -> bool {
        let version = self.name().strip_prefix("python");
        version.is_some_and(|version| matches!(version, "" | "w") || version.starts_with('3'))
    }
}

pub fn is_shell(text: &[u8]) -> bool {
    Shebang::parse(text).is_some_and(|shebang| matches!(shebang.name(), "sh" | "bash" | "dash"))
}

pub fn entry_point(module: &str, function: &str) -> String {
    let imported = function.split('.').next().unwrap_or_default();
    format!(
        "#!python\nimport sys\nfrom {module} import {imported}\n\nif __name__ == \"__main__\":\n    sys.exit({function}())\n"
    )
}

/// Gives a script that is meant for an interpreter of the environment a first line that works at any mount point.
pub fn relocate_interpreter(
    text: Vec<u8>,
    path: &ImagePath,
    placeholder: Option<&str>,
    platform: &Platform,
) -> Vec<u8> {
    let Some(shebang) = Shebang::parse(&text) else {
        return text;
    };
    let inside = placeholder
        .and_then(|placeholder| shebang.program.strip_prefix(placeholder)?.strip_prefix('/'));
    let from_script = |program: &str| match program.strip_prefix("bin/") {
        Some(name) if path.split().0 == "bin" => name.to_owned(),
        _ => format!("{}/{program}", path.way_to_root()),
    };
    let head = match inside {
        _ if shebang.is_python() && (inside.is_some() || !shebang.program.contains('/')) => {
            python_trampoline(
                &from_script(&format!("bin/{}", platform.interpreter())),
                &shebang,
            )
        }
        Some(program) => format!(
            "#!/usr/bin/env -S sh -c 'exec \"$(dirname \"$(realpath \"$0\")\")/{}\" {} \"$0\" \"$@\"'\n",
            from_script(program),
            shebang.argument
        ),
        None => return text,
    };
    [head.as_bytes(), shebang.rest].concat()
}

/// Two lines that sh runs and Python skips.
///
/// The second starts with a form feed and `#`: to Python a comment, to sh a command that fails quietly. The usual
/// trick, a string literal, would take the place of the script's docstring and break its `__future__` imports.
fn python_trampoline(python: &str, shebang: &Shebang) -> String {
    let argument = if shebang.argument.is_empty() {
        String::new()
    } else {
        shell_quote(shebang.argument) + " "
    };
    // Python looks for an encoding in the first two lines only.
    let second = String::from_utf8_lossy(
        shebang
            .rest
            .split(|byte| *byte == b'\n')
            .next()
            .unwrap_or_default(),
    );
    let encoding = if second.starts_with('#') && second.contains("coding") {
        second.trim_end()
    } else {
        ""
    };
    let run = format!(
        "self=$(command -p realpath -- \"$0\"); exec \"${{self%/*}}/{python}\" {argument}\"$0\" \"$@\""
    );
    format!(
        "#!/bin/sh\n{}\n",
        format!("\x0c#/ 2>/dev/null; {run} {encoding}").trim_end()
    )
}
