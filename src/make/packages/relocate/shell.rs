//! Puts a variable in the place of a placeholder in a shell script, with the quoting that each place needs.

use memchr::memchr;

use super::replace;

const VARIABLE: &str = "_envbuild_here";

/// How `python3-config` finds its own prefix, which fails where the path has a space.
const PYTHON_CONFIG_PREFIX: &str = r#"$(installed_prefix "$0")"#;

/// Makes a script work out the prefix from its own path. `up` leads from its folder to the root.
pub fn relocate(text: &[u8], placeholder: &str, up: &str) -> Option<Vec<u8>> {
    let (shebang, body) = text.split_at(memchr(b'\n', text)? + 1);
    let find_root = format!(
        "{VARIABLE}=$(command -p realpath -- \"${{BASH_SOURCE:-$0}}\"); \
         {VARIABLE}=$(command -p realpath -- \"${{{VARIABLE}%/*}}/{up}\")\n"
    );
    let body = replace(body, PYTHON_CONFIG_PREFIX, placeholder);
    Some(
        [
            shebang,
            find_root.as_bytes(),
            &substitute(&body, placeholder, VARIABLE)?,
        ]
        .concat(),
    )
}

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Single,
    Double,
    Parentheses,
    Backticks,
}

/// `None` if the script is beyond this reader, or has the placeholder where no variable can stand.
pub fn substitute(mut text: &[u8], placeholder: &str, variable: &str) -> Option<Vec<u8>> {
    let value = format!("${{{variable}}}");
    let mut out = Vec::new();
    let mut open = Vec::new();
    let mut documents = Vec::new();
    while let Some(&byte) = text.first() {
        let within = open.last().copied();
        if let Some(rest) = text.strip_prefix(placeholder.as_bytes()) {
            out.extend(match within {
                Some(Within::Single) => format!("'\"{value}\"'").into_bytes(),
                Some(Within::Double) => value.clone().into_bytes(),
                _ => format!("\"{value}\"").into_bytes(),
            });
            text = rest;
            continue;
        }

        let mut len = 1;
        match (within, byte) {
            (Some(Within::Single), b'\'')
            | (Some(Within::Double), b'"')
            | (Some(Within::Backticks), b'`')
            | (Some(Within::Parentheses), b')') => drop(open.pop()),
            (Some(Within::Single), _) => {}
            (_, b'\\') => len = text.len().min(2),
            (_, b'`') => open.push(Within::Backticks),
            (_, b'$') if text.starts_with(b"$(") => {
                open.push(Within::Parentheses);
                len = 2;
            }
            (Some(Within::Double), _) => {}
            (Some(Within::Parentheses), b'(') => open.push(Within::Parentheses),
            (_, b'\'') => open.push(Within::Single),
            (_, b'"') => open.push(Within::Double),
            (_, b'#')
                if out
                    .last()
                    .is_none_or(|last: &u8| last.is_ascii_whitespace() || *last == b';') =>
            {
                len = memchr(b'\n', text).unwrap_or(text.len());
            }
            (_, b'<') if text.starts_with(b"<<<") => len = 3,
            (_, b'<') if text.starts_with(b"<<") => {
                documents.extend(HereDocument::parse(&text[2..]))
            }
            (_, b'\n') => {
                for document in documents.drain(..) {
                    let end = len + document.len(&text[len..])?;
                    if document.literal
                        && memchr::memmem::find(&text[len..end], placeholder.as_bytes()).is_some()
                    {
                        return None;
                    }
                    len = end;
                }
            }
            _ => {}
        }
        // Only a comment or a here-document is long enough to hold the placeholder.
        out.extend(if len > 3 {
            replace(&text[..len], placeholder, &value)
        } else {
            text[..len].to_vec()
        });
        text = &text[len..];
    }
    open.is_empty().then_some(out)
}

struct HereDocument {
    end: Vec<u8>,
    literal: bool,
}

impl HereDocument {
    /// Reads what follows `<<`.
    fn parse(text: &[u8]) -> Option<Self> {
        let word = text.strip_prefix(b"-").unwrap_or(text).trim_ascii_start();
        let literal = matches!(word.first()?, b'\'' | b'"' | b'\\');
        let name = word[usize::from(literal)..]
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_');
        let end: Vec<u8> = name.copied().collect();
        // A digit means a shift in arithmetic.
        (!end.first()?.is_ascii_digit()).then_some(Self { end, literal })
    }

    /// The length of the body at the start of `text`, with its last line.
    fn len(&self, text: &[u8]) -> Option<usize> {
        let mut len = 0;
        let mut lines = text
            .split_inclusive(|byte| *byte == b'\n')
            .inspect(|line| len += line.len());
        lines.find(|line| line.trim_ascii() == self.end)?;
        Some(len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shell_sees_the_real_prefix_under_every_kind_of_quoting() {
        let script = r#"#!/bin/sh
# it's @P@ in a comment
bare=@P@/lib
echo "$bare"
echo '-L@P@ $x' "-I@P@/a\"b"
echo "$(echo '@P@' "@P@")" "`echo @P@`"
case $# in 0) echo $((1<<2)) @P@ ;; esac
cat <<EOF
don't @P@
EOF
cat <<-'EOF'
	"
	EOF
echo @P@
"#;
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap().join("a  b");
        let path = root.join("bin/config");
        crate::base::fs::write(&path, relocate(script.as_bytes(), "@P@", "..").unwrap()).unwrap();
        let expected = "@P@/lib\n-L@P@ $x -I@P@/a\"b\n@P@ @P@ @P@\n4 @P@\ndon't @P@\n\"\n@P@\n";
        for shell in ["sh", "bash"] {
            let output = std::process::Command::new(shell)
                .arg(&path)
                .output()
                .unwrap();
            assert_eq!(
                String::from_utf8_lossy(&output.stdout),
                expected.replace("@P@", root.to_str().unwrap())
            );
        }
    }

    #[test]
    fn what_cannot_hold_a_variable_is_given_up() {
        assert_eq!(substitute(b"cat <<'E'\n@P@\nE\n", "@P@", "V"), None);
        assert_eq!(substitute(b"echo 'open @P@\n", "@P@", "V"), None);
    }
}
