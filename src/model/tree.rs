//! A TOML document in which each value knows its file and line, and typed access whose errors point there.

use std::str::FromStr;
use std::sync::Arc;

use toml::de::{DeTable, DeValue};

use crate::base::span::{Excerpt, SourceFile};
use crate::base::spelling::suggest;
use crate::base::{Error, Result, Span};

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// A string, or a number as it was typed, so that `3.10` is never `3.1`.
    Text(String),
    Bool(bool),
    List(Vec<Node>),
    Table(Vec<Field>),
}

#[derive(Clone, Debug)]
pub struct Field {
    pub key: String,
    pub key_span: Span,
    pub node: Node,
}

/// A value, and where it was written.
#[derive(Clone, Debug)]
pub struct Located<T> {
    pub value: T,
    pub span: Span,
}

/// Names what is hard to see in a line that was pasted from a web page or a word processor.
fn syntax_hint(span: &Span) -> &'static str {
    let Excerpt {
        before,
        marked,
        after,
        ..
    } = span.excerpt();
    let line = [before, marked, after].concat();
    match () {
        () if line.contains('\u{a0}') => "that line has a no-break space; type an ordinary one",
        () if line.contains(['“', '”', '‘', '’']) => {
            "that line has curly quotes; type straight ones"
        }
        () if line.starts_with("```") => "remove the Markdown fence around the text",
        () if span.file.text.replace("\r\n", "").contains('\r') => {
            "its lines end in a bare CR; save it with LF"
        }
        () => "mend that line; versions and other text go in double quotes",
    }
}

impl Node {
    pub fn parse(file: &Arc<SourceFile>) -> Result<Self> {
        let table = DeTable::parse(&file.text).map_err(|cause| {
            let span = Span::new(file, cause.span().unwrap_or_default());
            Error::usage(format!(
                "`{}` is not valid TOML: {}",
                file.path.display(),
                cause.message()
            ))
            .at(&span)
            .hint(syntax_hint(&span))
        })?;
        Ok(Self::convert(
            file,
            &DeValue::Table(table.into_inner()),
            0..0,
        ))
    }

    fn convert(file: &Arc<SourceFile>, value: &DeValue, range: std::ops::Range<usize>) -> Self {
        let inner =
            |item: &toml::Spanned<DeValue>| Self::convert(file, item.get_ref(), item.span());
        let value = match value {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Boolean(flag) => Value::Bool(*flag),
            DeValue::Integer(_) | DeValue::Float(_) | DeValue::Datetime(_) => {
                Value::Text(file.text[range.clone()].to_owned())
            }
            DeValue::Array(items) => Value::List(items.iter().map(inner).collect()),
            DeValue::Table(table) => Value::Table(
                (table.iter())
                    .map(|(key, item)| Field {
                        key: key.get_ref().to_string(),
                        key_span: Span::new(file, key.span()),
                        node: inner(item),
                    })
                    .collect(),
            ),
        };
        Self {
            value,
            span: Span::new(file, range),
        }
    }

    pub fn to_toml(&self) -> toml::Value {
        match &self.value {
            Value::Text(text) => text.as_str().into(),
            Value::Bool(flag) => (*flag).into(),
            Value::List(items) => toml::Value::Array(items.iter().map(Self::to_toml).collect()),
            Value::Table(fields) => toml::Value::Table(
                fields
                    .iter()
                    .map(|field| (field.key.clone(), field.node.to_toml()))
                    .collect(),
            ),
        }
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::usage(message).at(&self.span)
    }

    fn expected(&self, wanted: &str, example: &str) -> Error {
        let found = match self.value {
            Value::Text(_) => "text",
            Value::Bool(_) => "a boolean",
            Value::List(_) => "a list",
            Value::Table(_) => "a table",
        };
        self.error(format!("expected {wanted}, found {found}"))
            .hint(format!("write it like {example}"))
    }

    pub fn text(&self) -> Result<&str> {
        match &self.value {
            Value::Text(text) if text.contains('\0') => Err(self
                .error("text cannot hold a NUL character")
                .hint("remove `\\u0000`")),
            Value::Text(text) => Ok(text),
            _ => Err(self.expected("text", "`\"this\"`")),
        }
    }

    pub fn string(&self) -> Result<String> {
        self.text().map(str::to_owned)
    }

    pub fn bool(&self) -> Result<bool> {
        match self.value {
            Value::Bool(flag) => Ok(flag),
            _ => Err(self.expected("a boolean", "`true` or `false`, without quotes")),
        }
    }

    pub fn positive(&self) -> Result<u32> {
        let number = self
            .text()
            .ok()
            .and_then(|text| text.replace('_', "").parse().ok())
            .filter(|number| *number > 0);
        number.ok_or_else(|| {
            self.error("expected a whole number above zero")
                .hint("write it like `2`")
        })
    }

    pub fn parsed<T: FromStr<Err = Error>>(&self) -> Result<T> {
        self.text()?
            .parse()
            .map_err(|error: Error| error.at(&self.span))
    }

    pub fn located<T>(&self, value: T) -> Located<T> {
        Located {
            value,
            span: self.span.clone(),
        }
    }

    /// The items of a list. Any other value is a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// The values in a list or a table.
    pub fn children(&self) -> impl Iterator<Item = &Node> {
        let (items, fields): (&[Node], &[Field]) = match &self.value {
            Value::List(items) => (items, &[]),
            Value::Table(fields) => (&[], fields),
            _ => (&[], &[]),
        };
        items.iter().chain(fields.iter().map(|field| &field.node))
    }

    /// The fields of a table whose keys are the user's own names.
    pub fn fields(&self) -> Result<&[Field]> {
        match &self.value {
            Value::Table(fields) => Ok(fields),
            _ => Err(self.expected("a table", "`{ key = \"value\" }`, or as a `[section]`")),
        }
    }

    /// A table that may hold only the `known` keys. `name` says in messages which table it is.
    pub fn table<'a>(&'a self, name: &'a str, known: &[&str]) -> Result<Table<'a>> {
        let fields = self.fields()?;
        if let Some(Field { key, key_span, .. }) = fields
            .iter()
            .find(|field| !known.contains(&field.key.as_str()))
        {
            return Err(Error::usage(format!("unknown key `{key}` in {name}"))
                .at(key_span)
                .hint(suggest(key, known)));
        }
        Ok(Table {
            name,
            span: &self.span,
            fields,
        })
    }
}

pub struct Table<'a> {
    name: &'a str,
    span: &'a Span,
    fields: &'a [Field],
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<&'a Node> {
        self.fields
            .iter()
            .find(|field| field.key == key)
            .map(|field| &field.node)
    }

    pub fn require(&self, key: &str, example: &str) -> Result<&'a Node> {
        self.get(key).ok_or_else(|| {
            Error::usage(format!("{} has no `{key}`", self.name))
                .at(self.span)
                .hint(format!("add it, like `{key} = {example}`"))
        })
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&'a Node) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// Each item of a list, which is empty if the key is absent.
    pub fn list<T>(&self, key: &str, read: impl FnMut(&'a Node) -> Result<T>) -> Result<Vec<T>> {
        self.get(key)
            .map_or(&[][..], Node::items)
            .iter()
            .map(read)
            .collect()
    }

    /// The table under `key`, which is empty if the key is absent.
    pub fn section(&self, key: &str, name: &'a str, known: &[&str]) -> Result<Table<'a>> {
        self.get(key).map_or(
            Ok(Table {
                name,
                span: self.span,
                fields: &[],
            }),
            |node| node.table(name, known),
        )
    }

    /// The fields of the table under `key`, whose keys are the user's own names.
    pub fn entries(&self, key: &str) -> Result<&'a [Field]> {
        self.get(key).map_or(Ok(&[]), Node::fields)
    }
}
