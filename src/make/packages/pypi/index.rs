//! Lists a package's files on a simple index, in its JSON form (PEP 691) or its HTML form (PEP 503).

use std::time::Duration;

use pep440_rs::{Version, VersionSpecifiers};
use serde::{Deserialize, Serialize};
use url::Url;

use super::filename::{self, Fit, WheelName};
use crate::base::{Error, Result, Sha256};
use crate::context::Context;
use crate::context::net::display_url;
use crate::context::store::Key;
use crate::model::PackageName;
use crate::model::target::Platform;
use crate::model::version::{Range, range};

const ACCEPT: &str = "application/vnd.pypi.simple.v1+json, text/html;q=0.1";
const LIFETIME: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Serialize, Deserialize)]
pub struct IndexFile {
    pub name: String,
    pub sha256: Option<Sha256>,
    pub size: Option<u64>,
    pub yanked: bool,
    requires_python: Option<String>,
    /// Holds no credentials, since it is written to the cache.
    address: String,
}

impl IndexFile {
    pub fn version(&self, package: &PackageName) -> Option<Version> {
        filename::version(package, &self.name)
    }

    /// `None` for an sdist, and for a wheel that does not run there.
    pub fn fit(&self, platform: &Platform) -> Option<Fit> {
        let fit = WheelName::parse(&self.name)?.fit(platform)?;
        let python = self
            .requires_python
            .as_ref()
            .and_then(|text| text.parse::<VersionSpecifiers>().ok());
        // Like uv, this heeds only the lower bound: an upper one is mostly a guess made at release time.
        let ours_or_older = Range::lower_than(platform.python.version());
        python
            .is_none_or(|python| !range(&python).is_disjoint(&ours_or_older))
            .then_some(fit)
    }

    /// The address, with the index's credentials if it is on the same server.
    pub fn url(&self, index: &Url) -> Result<Url> {
        let usable = |url: &Url| url.scheme() != "file" || index.scheme() == "file";
        let mut url = Url::parse(&self.address)
            .ok()
            .filter(usable)
            .ok_or_else(|| {
                Error::outside(format!(
                    "`{}` gives no usable address for `{}`",
                    display_url(index),
                    self.name
                ))
                .hint("tell those who run that index")
            })?;
        if url.origin() == index.origin() {
            url.set_username(index.username())
                .and_then(|()| url.set_password(index.password()))
                .ok();
        }
        Ok(url)
    }
}

/// The package's files. A list from the last few minutes is used if it `suffices`.
pub fn files(
    context: &Context,
    index: &Url,
    package: &PackageName,
    suffices: impl Fn(&[IndexFile]) -> bool,
) -> Result<Vec<IndexFile>> {
    let key = Key::IndexPage {
        index: index.as_str(),
        package,
    };
    let lifetime = if context.net.offline {
        Duration::MAX
    } else {
        LIFETIME
    };
    if index.scheme() != "file"
        && let Some(files) = context.store.recent_memo::<Vec<IndexFile>>(&key, lifetime)
        && (context.net.offline || suffices(&files))
    {
        return Ok(files);
    }
    let mut page = index.clone();
    page.set_path(&format!("{}{package}/", index.path()));
    let files = match context.net.document(&page, ACCEPT)? {
        Some(reply) => {
            parse(&String::from_utf8_lossy(&reply.body), &reply.url).map_err(|cause| {
                Error::outside(format!(
                    "`{}` is not a page of a package index: {cause}",
                    display_url(&page)
                ))
                .hint("check the index's address, which usually ends in `/simple`")
            })?
        }
        None => Vec::new(),
    };
    context.store.remember(&key, &files)?;
    Ok(files)
}

#[derive(Deserialize)]
struct Page {
    files: Vec<Link>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Link {
    url: String,
    hashes: Hashes,
    size: Option<u64>,
    requires_python: Option<String>,
    /// `false`, `true`, or the reason.
    yanked: serde_json::Value,
}

#[derive(Default, Deserialize)]
struct Hashes {
    sha256: Option<String>,
}

pub fn parse(text: &str, base: &Url) -> serde_json::Result<Vec<IndexFile>> {
    let is_json = text.trim_start().starts_with('{');
    let links = if is_json {
        serde_json::from_str::<Page>(text)?.files
    } else {
        anchors(text)
    };
    let file = |link: Link| {
        let mut url = base.join(&link.url).ok()?;
        let sha256 = link
            .hashes
            .sha256
            .as_deref()
            .or_else(|| url.fragment()?.strip_prefix("sha256="));
        let sha256 = sha256.and_then(|digest| digest.parse().ok());
        url.set_fragment(None);
        url.set_username("")
            .and_then(|()| url.set_password(None))
            .ok();
        Some(IndexFile {
            name: file_name(&url)?,
            sha256,
            size: link.size,
            yanked: link.yanked == true || link.yanked.is_string(),
            requires_python: link.requires_python,
            address: url.into(),
        })
    };
    Ok(links.into_iter().filter_map(file).collect())
}

/// The last name in an address.
pub fn file_name(url: &Url) -> Option<String> {
    let name = percent_encoding::percent_decode_str(url.path_segments()?.next_back()?)
        .decode_utf8()
        .ok()?;
    (!name.is_empty() && !name.contains('/')).then(|| name.into_owned())
}

fn anchors(html: &str) -> Vec<Link> {
    let mut links = Vec::new();
    for (at, _) in html.to_ascii_lowercase().match_indices("<a") {
        let mut link = Link::default();
        let mut rest = &html[at + 2..];
        while let Some((name, value, after)) = attribute(rest) {
            let value = value
                .replace("&gt;", ">")
                .replace("&lt;", "<")
                .replace("&#43;", "+")
                .replace("&amp;", "&");
            match name.to_ascii_lowercase().as_str() {
                "href" => link.url = value,
                "data-requires-python" => link.requires_python = Some(value),
                "data-yanked" => link.yanked = true.into(),
                _ => {}
            }
            rest = after;
        }
        links.extend((!link.url.is_empty()).then_some(link));
    }
    links
}

/// The next attribute's name and value, and what follows it. `None` at the end of the tag.
fn attribute(tag: &str) -> Option<(&str, &str, &str)> {
    let ends_word = |c: char| c.is_whitespace() || c == '>';
    let tag = tag.trim_start();
    let (name, rest) = tag.split_at(
        tag.find(|c| ends_word(c) || c == '=')
            .filter(|end| *end > 0)?,
    );
    let Some(rest) = rest.trim_start().strip_prefix('=').map(str::trim_start) else {
        return Some((name, "", rest));
    };
    let (value, rest) = match rest.chars().next()? {
        quote @ ('"' | '\'') => rest[1..].split_once(quote)?,
        _ => rest.split_at(rest.find(ends_word)?),
    };
    Some((name, value, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_a_page_give_the_same_files() {
        let sum = Sha256::of("x");
        let base = Url::parse("https://me:secret@index.example/simple/a/").unwrap();
        let html = format!(
            "<html><A data-requires-python='>=3.9' HREF=\"../../f/a-1%2Bx.tar.gz#sha256={sum}\" data-yanked>a</a><abbr>"
        );
        let json = format!(
            r#"{{"files": [{{"url": "/f/a-1%2Bx.tar.gz", "hashes": {{"sha256": "{sum}"}},
                "requires-python": ">=3.9", "yanked": "broken"}}]}}"#
        );
        for page in [html, json] {
            let [file] = &parse(&page, &base).unwrap()[..] else {
                panic!("one file in {page}")
            };
            assert_eq!(
                (file.name.as_str(), file.sha256, file.yanked),
                ("a-1+x.tar.gz", Some(sum), true)
            );
            assert_eq!(file.requires_python.as_deref(), Some(">=3.9"));
            assert_eq!(file.address, "https://index.example/f/a-1%2Bx.tar.gz");
            assert_eq!(file.url(&base).unwrap().password(), Some("secret"));
            assert_eq!(
                file.url(&Url::parse("https://me:secret@other.example/").unwrap())
                    .unwrap()
                    .password(),
                None
            );
        }
    }
}
