//! Reads the links on a page of a simple index, in JSON (PEP 691) or in HTML (PEP 503).
//!
//! uv chooses a version from the same page, so every file that it can see must be found here too.

use html5gum::{StartTag, Token, Tokenizer};
use serde::Deserialize;

#[derive(Default, Deserialize)]
pub struct IndexPage {
    /// The `href` of an HTML page's `<base>`, which relative links start from.
    #[serde(skip)]
    pub base: Option<String>,
    pub files: Vec<FileLink>,
}

/// One file as the page describes it. The fields are those of the JSON form.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct FileLink {
    /// HTML has no such field: there, the URL has to end in the file's name.
    pub filename: Option<String>,
    pub url: String,
    pub hashes: Hashes,
    pub size: Option<u64>,
    pub requires_python: Option<String>,
    /// `false`, `true`, or the reason.
    yanked: serde_json::Value,
    /// `true` or hashes, if the server offers the metadata by itself (PEP 658). That has two names.
    core_metadata: serde_json::Value,
    dist_info_metadata: serde_json::Value,
}

#[derive(Default, Deserialize)]
pub struct Hashes {
    pub sha256: Option<String>,
}

impl IndexPage {
    /// Only JSON can fail to parse, since HTML gives a meaning to any text.
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        if text.trim_start().starts_with('{') {
            serde_json::from_str(text)
        } else {
            Ok(Self::from_html(text))
        }
    }

    fn from_html(html: &str) -> Self {
        let mut page = Self::default();
        // Like uv, this heeds only the first `<base>`, and only if no link comes before it.
        let mut may_set_base = true;

        for token in Tokenizer::new(html) {
            let Ok(Token::StartTag(tag)) = token else {
                continue;
            };
            match tag.name.as_slice() {
                b"a" => page.files.extend(FileLink::from_anchor(&tag)),
                b"base" if may_set_base => page.base = attribute(&tag, "href"),
                b"link" => {}
                _ => continue,
            }
            may_set_base = false;
        }
        page
    }
}

impl FileLink {
    /// A link that says nothing else about its file.
    pub fn to(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            ..Self::default()
        }
    }

    fn from_anchor(tag: &StartTag<()>) -> Option<Self> {
        Some(Self {
            url: attribute(tag, "href").filter(|href| !href.is_empty())?,
            requires_python: attribute(tag, "data-requires-python"),
            yanked: attribute(tag, "data-yanked").is_some().into(),
            core_metadata: ["data-core-metadata", "data-dist-info-metadata"]
                .iter()
                .any(|name| attribute(tag, name).is_some_and(|value| value != "false"))
                .into(),
            ..Self::default()
        })
    }

    pub fn has_metadata(&self) -> bool {
        let values = [&self.core_metadata, &self.dist_info_metadata];
        values
            .into_iter()
            .any(|value| *value == true || value.is_object())
    }

    pub fn is_yanked(&self) -> bool {
        self.yanked == true || self.yanked.is_string()
    }
}

/// The tokenizer has put names in lower case and decoded the entities in values.
fn attribute(tag: &StartTag<()>, name: &str) -> Option<String> {
    let attribute = tag.attributes.get(name.as_bytes())?;
    Some(String::from_utf8_lossy(&attribute.value).into_owned())
}
