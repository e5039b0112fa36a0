//! A TOML document in which each value remembers its file and position.
//!
//! Manifests are read through this tree instead of serde, so that an error can point at the right
//! line even after several files have been merged.

use std::str::FromStr;
use std::sync::Arc;

use toml::de::{DeTable, DeValue};

use crate::base::span::SourceFile;
use crate::base::spelling::suggest;
use crate::base::toml_size::TomlBudget;
use crate::base::{Error, Result, Span};

/// A TOML value, and where it was written.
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

/// One key of a table, with its value.
#[derive(Clone, Debug)]
pub struct Field {
    pub key: String,
    pub key_span: Span,
    pub node: Node,
}

/// A value that has been read from a [`Node`], and where it was written.
#[derive(Clone, Debug)]
pub struct Located<T> {
    pub value: T,
    pub span: Span,
}

/// The hint for a syntax error. It names the mistakes that are hard to see in text that was pasted
/// from a web page or a word processor.
fn syntax_hint(span: &Span) -> &'static str {
    let excerpt = span.excerpt();
    let line = [excerpt.before, excerpt.marked, excerpt.after].concat();
    if line.contains('\u{a0}') {
        "that line has a no-break space; type an ordinary one"
    } else if line.contains(['“', '”', '‘', '’']) {
        "that line has curly quotes; type straight ones"
    } else if line.starts_with("```") {
        "remove the Markdown fence around the text"
    } else if span.file.text.replace("\r\n", "").contains('\r') {
        "its lines end in a bare CR; save it with LF"
    } else {
        "fix that line; versions and other text go in double quotes"
    }
}

fn syntax_error(file: &Arc<SourceFile>, mut cause: toml::de::Error) -> Error {
    let span = Span::new(file, cause.span().unwrap_or_default());
    let path = file.path.display();
    let message = format!("`{path}` is not valid TOML: {}", cause.message());

    // Causes are logged, and this one would quote the line, which may hold an index's password.
    cause.set_input(None);
    Error::usage(message)
        .at(&span)
        .hint(syntax_hint(&span))
        .caused_by(cause)
}

impl Node {
    pub fn parse(file: &Arc<SourceFile>) -> Result<Self> {
        TomlBudget::default().add(file)?;
        let table = DeTable::parse(&file.text).map_err(|cause| syntax_error(file, cause))?;
        let root = DeValue::Table(table.into_inner());
        Ok(Self::convert(file, &root, 0..0))
    }

    fn convert(file: &Arc<SourceFile>, value: &DeValue, range: std::ops::Range<usize>) -> Self {
        let convert_child =
            |item: &toml::Spanned<DeValue>| Self::convert(file, item.get_ref(), item.span());
        let value = match value {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Boolean(flag) => Value::Bool(*flag),
            DeValue::Integer(_) | DeValue::Float(_) | DeValue::Datetime(_) => {
                Value::Text(file.text[range.clone()].to_owned())
            }
            DeValue::Array(items) => Value::List(items.iter().map(convert_child).collect()),
            DeValue::Table(table) => {
                let fields = table.iter().map(|(key, item)| Field {
                    key: key.get_ref().to_string(),
                    key_span: Span::new(file, key.span()),
                    node: convert_child(item),
                });
                Value::Table(fields.collect())
            }
        };
        Self {
            value,
            span: Span::new(file, range),
        }
    }

    /// Converts it for serde to read. Numbers become strings.
    pub fn to_toml(&self) -> toml::Value {
        match &self.value {
            Value::Text(text) => text.as_str().into(),
            Value::Bool(flag) => (*flag).into(),
            Value::List(items) => toml::Value::Array(items.iter().map(Self::to_toml).collect()),
            Value::Table(fields) => {
                let pairs = fields
                    .iter()
                    .map(|field| (field.key.clone(), field.node.to_toml()));
                toml::Value::Table(pairs.collect())
            }
        }
    }

    /// A usage error that points at this value.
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
        // TOML allows underscores between digits, as in `1_000`.
        if let Ok(text) = self.text()
            && let Ok(number @ 1..) = text.replace('_', "").parse::<u32>()
        {
            return Ok(number);
        }
        Err(self
            .error("expected a whole number above zero")
            .hint("write it like `2`"))
    }

    pub fn parsed<T: FromStr<Err = Error>>(&self) -> Result<T> {
        self.text()?
            .parse()
            .map_err(|error: Error| error.at(&self.span))
    }

    /// Attaches this node's position to a value that was read from it.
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

    /// The value under `key`, if this is a table that has one.
    pub fn get(&self, key: &str) -> Option<&Node> {
        find(self.fields().ok()?, key)
    }

    /// Removes a table's value under `key`, and returns it.
    pub fn take(&mut self, key: &str) -> Option<Node> {
        let Value::Table(fields) = &mut self.value else {
            return None;
        };
        let position = fields.iter().position(|field| field.key == key)?;
        Some(fields.remove(position).node)
    }

    /// Replaces or, with `None`, removes a table's value under `key`.
    pub fn set(&mut self, key: &str, node: Option<Node>) {
        self.take(key);
        if let (Value::Table(fields), Some(node)) = (&mut self.value, node) {
            fields.push(Field {
                key: key.to_owned(),
                key_span: node.span.clone(),
                node,
            });
        }
    }

    /// Text that counts as written where this value is.
    pub fn with_text(&self, text: impl Into<String>) -> Node {
        Node {
            value: Value::Text(text.into()),
            span: self.span.clone(),
        }
    }

    /// A table that may hold only the `known` keys. `name` says in messages which table it is.
    pub fn table<'a>(&'a self, name: &'a str, known: &[&str]) -> Result<Table<'a>> {
        let fields = self.fields()?;
        for Field { key, key_span, .. } in fields {
            if !known.contains(&key.as_str()) {
                return Err(Error::usage(format!("unknown key `{key}` in {name}"))
                    .at(key_span)
                    .hint(suggest(key, known)));
            }
        }
        Ok(Table {
            name,
            span: &self.span,
            fields,
        })
    }
}

fn find<'a>(fields: &'a [Field], key: &str) -> Option<&'a Node> {
    let field = fields.iter().find(|field| field.key == key)?;
    Some(&field.node)
}

/// A table that has been checked for unknown keys.
pub struct Table<'a> {
    name: &'a str,
    span: &'a Span,
    fields: &'a [Field],
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<&'a Node> {
        find(self.fields, key)
    }

    /// The value under a key that must be present. The error's hint shows `example` as its value.
    pub fn require(&self, key: &str, example: &str) -> Result<&'a Node> {
        self.get(key).ok_or_else(|| {
            Error::usage(format!("{} has no `{key}`", self.name))
                .at(self.span)
                .hint(format!("add it, like `{key} = {example}`"))
        })
    }

    /// Reads the value under `key`, if there is one.
    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&'a Node) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// Reads each item of the list under `key`. An absent key is an empty list.
    pub fn list<T>(&self, key: &str, read: impl FnMut(&'a Node) -> Result<T>) -> Result<Vec<T>> {
        let items = self.get(key).map(Node::items).unwrap_or_default();
        items.iter().map(read).collect()
    }

    /// The table under `key`, which is empty if the key is absent.
    pub fn section(&self, key: &str, name: &'a str, known: &[&str]) -> Result<Table<'a>> {
        match self.get(key) {
            Some(node) => node.table(name, known),
            None => Ok(Table {
                name,
                span: self.span,
                fields: &[],
            }),
        }
    }

    /// The fields of the table under `key`, whose keys are the user's own names.
    pub fn entries(&self, key: &str) -> Result<&'a [Field]> {
        self.get(key).map_or(Ok(&[]), Node::fields)
    }
}
