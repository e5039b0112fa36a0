//! Replaces a placeholder in a shell script with a variable, quoted as each place needs.

use memchr::memchr;

use super::replace::{contains, replace};

const VARIABLE: &str = "_envbuild_here";

/// How `python3-config` finds its own prefix, which fails where the path has a space.
const PYTHON_CONFIG_PREFIX: &str = r#"$(installed_prefix "$0")"#;

/// Makes a script work out the prefix from its own path. `to_root` leads from its directory to the
/// image's root.
pub fn relocate(text: &[u8], placeholder: &str, to_root: &str) -> Option<Vec<u8>> {
    let (shebang, body) = text.split_at(memchr(b'\n', text)? + 1);
    let find_root = format!(
        "{VARIABLE}=$(command -p realpath -- \"${{BASH_SOURCE:-$0}}\"); \
         {VARIABLE}=$(command -p realpath -- \"${{{VARIABLE}%/*}}/{to_root}\")\n"
    );
    let body = replace(body, PYTHON_CONFIG_PREFIX, placeholder);
    let body = substitute(&body, placeholder, VARIABLE)?;
    Some([shebang, find_root.as_bytes(), &body].concat())
}

/// Replaces each placeholder with `variable`. `None` if the script's quoting is beyond this
/// scanner, or the placeholder is where the shell expands no variables.
pub fn substitute(mut text: &[u8], placeholder: &str, variable: &str) -> Option<Vec<u8>> {
    let value = format!("${{{variable}}}");
    let mut scanner = ShellScanner::default();
    let mut out = Vec::new();

    while !text.is_empty() {
        if let Some(rest) = text.strip_prefix(placeholder.as_bytes()) {
            out.extend(scanner.quote(&value).as_bytes());
            text = rest;
            continue;
        }

        let len = scanner.advance(text, out.last().copied(), placeholder)?;
        let (token, rest) = text.split_at(len);
        // Only a comment or a here-document is longer than `<<<`, and neither needs quotes.
        if token.len() > "<<<".len() {
            out.extend(replace(token, placeholder, &value));
        } else {
            out.extend(token);
        }
        text = rest;
    }
    scanner.open.is_empty().then_some(out)
}

/// A pair of delimiters that changes how the shell reads what is between them.
#[derive(Clone, Copy)]
enum Delimiter {
    SingleQuotes,
    DoubleQuotes,
    /// `$(…)`, and any parentheses inside that.
    Parentheses,
    Backticks,
}

/// Follows just enough of the shell's syntax to know how the current position is quoted.
#[derive(Default)]
struct ShellScanner {
    /// The delimiters that are still open, outermost first.
    open: Vec<Delimiter>,
    /// The here-documents whose bodies start on the next line.
    pending: Vec<HereDocument>,
}

impl ShellScanner {
    /// Quotes `value` so that the shell expands it here without splitting it into words.
    fn quote(&self, value: &str) -> String {
        match self.open.last() {
            Some(Delimiter::SingleQuotes) => format!("'\"{value}\"'"),
            Some(Delimiter::DoubleQuotes) => value.to_owned(),
            _ => format!("\"{value}\""),
        }
    }

    /// Takes note of the token at the start of `text`, and returns its length. `previous` is the
    /// byte before it.
    fn advance(&mut self, text: &[u8], previous: Option<u8>, placeholder: &str) -> Option<usize> {
        use Delimiter::{Backticks, DoubleQuotes, Parentheses, SingleQuotes};

        let starts_word = previous.is_none_or(|byte| byte.is_ascii_whitespace() || byte == b';');
        // The order matters: an arm that does nothing hides the later ones inside those quotes.
        match (self.open.last(), text[0]) {
            (Some(SingleQuotes), b'\'')
            | (Some(DoubleQuotes), b'"')
            | (Some(Backticks), b'`')
            | (Some(Parentheses), b')') => {
                self.open.pop();
            }
            (Some(SingleQuotes), _) => {}
            (_, b'\\') => return Some(text.len().min(2)),
            (_, b'`') => self.open.push(Backticks),
            (_, b'$') if text.starts_with(b"$(") => {
                self.open.push(Parentheses);
                return Some(2);
            }
            (Some(DoubleQuotes), _) => {}
            (Some(Parentheses), b'(') => self.open.push(Parentheses),
            (_, b'\'') => self.open.push(SingleQuotes),
            (_, b'"') => self.open.push(DoubleQuotes),
            (_, b'#') if starts_word => return Some(memchr(b'\n', text).unwrap_or(text.len())),
            (_, b'<') if text.starts_with(b"<<<") => return Some(3),
            (_, b'<') if text.starts_with(b"<<") => {
                self.pending.extend(HereDocument::parse(&text[2..]));
            }
            (_, b'\n') => return Some(1 + self.skip_here_documents(&text[1..], placeholder)?),
            _ => {}
        }
        Some(1)
    }

    /// The length of the pending here-documents, which start `text`. `None` if one has no end, or
    /// holds the placeholder and expands no variables.
    fn skip_here_documents(&mut self, text: &[u8], placeholder: &str) -> Option<usize> {
        let mut start = 0;
        for document in self.pending.drain(..) {
            let end = start + document.body_len(&text[start..])?;
            if document.is_literal && contains(&text[start..end], placeholder) {
                return None;
            }
            start = end;
        }
        Some(start)
    }
}

struct HereDocument {
    terminator: Vec<u8>,
    /// A quoted terminator turns off expansion in the body.
    is_literal: bool,
}

impl HereDocument {
    /// Reads what follows `<<`.
    fn parse(text: &[u8]) -> Option<Self> {
        let word = text.strip_prefix(b"-").unwrap_or(text).trim_ascii_start();
        let is_literal = matches!(word.first()?, b'\'' | b'"' | b'\\');
        let unquoted = if is_literal { &word[1..] } else { word };
        let terminator: Vec<u8> = unquoted
            .iter()
            .copied()
            .take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
            .collect();

        // Before a digit, `<<` is a shift in arithmetic.
        if terminator.first()?.is_ascii_digit() {
            return None;
        }
        Some(Self {
            terminator,
            is_literal,
        })
    }

    /// The length of the body at the start of `text`, with the terminator's line.
    fn body_len(&self, text: &[u8]) -> Option<usize> {
        let mut len = 0;
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            len += line.len();
            if line.trim_ascii() == self.terminator {
                return Some(len);
            }
        }
        None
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
