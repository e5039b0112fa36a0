//! A place in an input file, so that a message can show the line.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

/// An input file with its text, which all the spans in it share.
#[derive(Debug)]
pub struct SourceFile {
    pub path: PathBuf,
    pub text: String,
}

impl SourceFile {
    pub fn new(path: impl Into<PathBuf>, text: &str) -> Arc<Self> {
        Arc::new(Self {
            path: path.into(),
            text: text.to_owned(),
        })
    }
}

/// A range of bytes in an input file.
#[derive(Clone, Debug)]
pub struct Span {
    pub file: Arc<SourceFile>,
    pub range: Range<usize>,
}

/// The first line of a span, split into the text before, inside and after the span.
/// Lines and columns count from 1.
pub struct Excerpt<'a> {
    pub line: usize,
    pub column: usize,
    pub before: &'a str,
    pub marked: &'a str,
    pub after: &'a str,
}

impl Span {
    pub fn new(file: &Arc<SourceFile>, range: Range<usize>) -> Self {
        Self {
            file: Arc::clone(file),
            range,
        }
    }

    pub fn excerpt(&self) -> Excerpt<'_> {
        let text = self.file.text.as_str();
        let start = text.floor_char_boundary(self.range.start);
        let line_start = text[..start].rfind('\n').map_or(0, |at| at + 1);
        let line_end = text[start..]
            .find(['\r', '\n'])
            .map_or(text.len(), |at| start + at);
        let end = text
            .floor_char_boundary(self.range.end)
            .clamp(start, line_end);
        Excerpt {
            line: text[..start].matches('\n').count() + 1,
            column: text[line_start..start].chars().count() + 1,
            before: &text[line_start..start],
            marked: &text[start..end],
            after: &text[end..line_end],
        }
    }
}

/// In JSON a span is a file, a line and a column.
impl serde::Serialize for Span {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Excerpt { line, column, .. } = self.excerpt();
        let file = self.file.path.to_string_lossy();
        serde_json::json!({ "file": file, "line": line, "column": column }).serialize(to)
    }
}
