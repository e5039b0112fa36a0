//! The settings of the user and the site: the URLs of channels and indexes, which a lock leaves out.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use url::Url;

use super::tree::{Field, Node};
use crate::base::fs::expand_home;
use crate::base::secrets::redact;
use crate::base::span::SourceFile;
use crate::base::spelling::nearest;
use crate::base::{IoContext, Result, Span};

/// The settings of all files together.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub indexes: BTreeMap<String, IndexSettings>,
    /// A channel whose URL is only in `config.toml` has `None`. Its name must not be taken for that
    /// of a public channel.
    pub channels: BTreeMap<String, Option<Url>>,
    pub pypi_mirror: Option<Url>,
}

#[derive(Clone, Debug, Default)]
pub struct IndexSettings {
    pub url: Option<Url>,
    pub flat: Option<bool>,
}

/// Which keys a file of settings may hold.
#[derive(Clone, Copy, PartialEq)]
pub enum SettingsFile {
    /// `config.toml`. Published versions hold copies of envbuild that refuse a new key in it.
    Main,
    /// A file in `config.d`, or one of the site's.
    Other,
}

/// A key that is mistyped, is in the wrong file, or is meant for a later release.
pub struct IgnoredSetting {
    key: String,
    span: Span,
    /// The keys that its table may hold in some file.
    known: &'static [&'static str],
}

impl Display for IgnoredSetting {
    /// The line itself is not shown, since its value may be a secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = redact(&self.key);
        let path = &self.span.file.path;
        let place = format!("{}:{}", path.display(), self.span.excerpt().line);
        if self.known.contains(&key.as_str()) {
            return write!(
                f,
                "ignoring `{key}` at {place}; move its table to a file such as `{}`, since older \
                 copies of envbuild refuse it in `config.toml`",
                path.with_file_name("config.d/sources.toml").display()
            );
        }

        write!(f, "ignoring the unknown setting `{key}` at {place}")?;
        if matches!(key.as_str(), "channels" | "packages") {
            write!(f, "; it decides what is locked, so it goes in the manifest")?;
        } else if let Some(near) = nearest(&key, self.known.iter().copied()) {
            write!(f, "; did you mean `{near}`?")?;
        }
        Ok(())
    }
}

impl Config {
    /// Takes the file's settings in place of any earlier ones, and returns those that it ignores.
    pub fn apply(
        &mut self,
        file: &Arc<SourceFile>,
        kind: SettingsFile,
    ) -> Result<Vec<IgnoredSetting>> {
        let root = Node::parse(file)?;
        let is_main = kind == SettingsFile::Main;
        let too_new: &[&str] = if is_main { &["channel", "flat"] } else { &[] };
        let mut ignored = ignored_keys(&root, &["index", "channel", "mirrors"], too_new)?;

        if let Some(mirrors) = root.get("mirrors") {
            ignored.extend(ignored_keys(mirrors, &["conda-forge", "pypi"], too_new)?);
            if let Some(url) = mirrors.get("conda-forge") {
                let url = read_url(url)?;
                self.channels.insert("conda-forge".to_owned(), Some(url));
            }
            if let Some(url) = mirrors.get("pypi") {
                self.pypi_mirror = Some(with_trailing_slash(read_url(url)?));
            }
        }
        for Field { key, node, .. } in entries(&root, "index")? {
            ignored.extend(ignored_keys(node, &["url", "flat"], too_new)?);
            let index = self.indexes.entry(key.clone()).or_default();
            if let Some(url) = node.get("url") {
                index.url = Some(read_location(url)?);
            }
            if let Some(flat) = node.get("flat").filter(|_| !is_main) {
                index.flat = Some(flat.bool()?);
            }
        }
        for Field { key, node, .. } in entries(&root, "channel")? {
            let channel = self.channels.entry(key.clone()).or_default();
            if !is_main {
                ignored.extend(ignored_keys(node, &["url"], too_new)?);
                if let Some(url) = node.get("url") {
                    *channel = Some(read_location(url)?);
                }
            }
        }
        Ok(ignored)
    }
}

fn entries<'a>(root: &'a Node, key: &str) -> Result<&'a [Field]> {
    root.get(key).map_or(Ok(&[]), Node::fields)
}

fn ignored_keys(
    table: &Node,
    known: &'static [&'static str],
    too_new: &[&str],
) -> Result<Vec<IgnoredSetting>> {
    let is_read = |key: &str| known.contains(&key) && !too_new.contains(&key);
    let ignored = table.fields()?.iter().filter(|field| !is_read(&field.key));
    let to_setting = |field: &Field| IgnoredSetting {
        key: field.key.clone(),
        span: field.key_span.clone(),
        known,
    };
    Ok(ignored.map(to_setting).collect())
}

/// Whether this is a name such as `bioconda` or `vendor/label/dev`, which is safe in a URL's path.
pub fn is_channel_name(name: &str) -> bool {
    name.split('/').all(|part| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && (part.chars()).all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    })
}

/// Reads where an index or a channel is: a URL, or a path that starts with `/`, `.` or `~`.
pub(super) fn read_location(node: &Node) -> Result<Url> {
    let text = node.text()?;
    if !text.starts_with(['/', '.', '~']) {
        let forms = "`https://`, `http://` or `file:///`, or a path with `./`";
        return read_url_among(node, forms);
    }
    let path = expand_home(text.as_ref()).map_err(|error| error.at(&node.span))?;
    let path = node.span.file.path.with_file_name("").join(path);
    let path = std::path::absolute(&path).on("find", &path)?;
    Ok(Url::from_file_path(path).expect("the path is absolute"))
}

/// Reads a URL with a scheme that envbuild can fetch.
pub(super) fn read_url(node: &Node) -> Result<Url> {
    read_url_among(node, "`https://`, `http://` or `file:///`")
}

/// `forms` tells the user how the value may start.
fn read_url_among(node: &Node, forms: &str) -> Result<Url> {
    let text = node.text()?;
    let invalid = || {
        let hint = if text.starts_with("http") && text.contains("://") && text.contains('@') {
            "in a password, write `#` as `%23`, `/` as `%2F` and `?` as `%3F`; or put the login in \
             `~/.netrc`"
                .to_owned()
        } else {
            format!("start it with {forms}")
        };
        node.error(format!("`{}` is not a URL", redact(text)))
            .hint(hint)
    };
    let url = Url::parse(text).map_err(|cause| invalid().caused_by(cause))?;
    if !matches!(url.scheme(), "https" | "http" | "file") {
        return Err(invalid());
    }
    Ok(url)
}

/// Gives the URL a final slash. Without one, `Url::join` would replace its last segment.
pub fn with_trailing_slash(mut url: Url) -> Url {
    url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    url
}
