//! Lists a package's files on an index, and caches the list for a few minutes.

use std::collections::BTreeSet;
use std::time::Duration;

use pep440_rs::{Version, VersionSpecifiers};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::Url;

use super::filename::{self, Fit, WheelName};
use super::page::{FileLink, IndexPage};
use crate::base::{Error, IoContext, Result, Sha256};
use crate::context::Context;
use crate::context::net::{display_url, local_path, without_login};
use crate::context::store::Key;
use crate::make::packages::remote::Remote;
use crate::model::PackageName;
use crate::model::config::with_trailing_slash;
use crate::model::target::Platform;
use crate::model::version::{Range, range};

/// JSON is preferred because it can state a file's size, which saves a download when locking.
const ACCEPT: &str = "application/vnd.pypi.simple.v1+json, text/html;q=0.1";

/// How long a cached list is used without asking the index again.
const LIFETIME: Duration = Duration::from_secs(15 * 60);

/// A wheel or an sdist that an index lists.
#[derive(Clone, Serialize, Deserialize)]
pub struct IndexFile {
    pub name: String,
    pub sha256: Option<Sha256>,
    pub size: Option<u64>,
    pub yanked: bool,
    requires_python: Option<String>,
    /// Whether a solver can get the metadata without the whole file.
    #[serde(default)]
    has_metadata: bool,
    /// Holds no credentials, since it is written to the cache.
    #[serde(rename = "address")]
    url: String,
}

impl IndexFile {
    /// `None` for a link that has no valid URL or names no file.
    fn from_link(link: FileLink, base: &Url) -> Option<Self> {
        let mut url = base.join(&link.url).ok()?;
        let name = match &link.filename {
            Some(name) if is_file_name(name) => name.clone(),
            Some(_) => return None,
            None => file_name(&url)?,
        };
        let sha256 = match &link.hashes.sha256 {
            Some(digest) => digest.parse().ok(),
            None => sha256_in_fragment(&url),
        };

        url.set_fragment(None);
        Some(Self {
            name,
            sha256,
            size: link.size,
            yanked: link.is_yanked(),
            has_metadata: link.has_metadata(),
            requires_python: link.requires_python,
            url: without_login(&url).into(),
        })
    }

    /// Whether a lock means this file by `name`. Some locks name a file by the end of its URL,
    /// even where a JSON page states another `filename`.
    pub fn answers_to(&self, name: &str) -> bool {
        let name_in_url = || file_name(&self.url.parse().ok()?);
        self.name == name || name_in_url().as_deref() == Some(name)
    }

    pub fn version(&self, package: &PackageName) -> Option<Version> {
        filename::version(package, &self.name)
    }

    /// `None` for an sdist, and for a wheel that does not run on `platform`.
    pub fn fit(&self, platform: &Platform) -> Option<Fit> {
        let fit = WheelName::parse(&self.name)?.fit(platform)?;
        self.supports_python(platform).then_some(fit)
    }

    /// Like uv, this heeds only the lower bound: an upper one is mostly a guess made at release.
    fn supports_python(&self, platform: &Platform) -> bool {
        let stated = self.requires_python.as_deref();
        let Some(Ok(supported)) = stated.map(str::parse::<VersionSpecifiers>) else {
            return true;
        };
        let ours_or_older = Range::lower_than(platform.python.version());
        !range(&supported).is_disjoint(&ours_or_older)
    }

    /// The URL to download, with the index's credentials if it is on the same server.
    pub fn url(&self, index: &Url) -> Result<Url> {
        // A remote index must not be able to make envbuild read a local file.
        let is_allowed = |url: &Url| url.scheme() != "file" || index.scheme() == "file";
        let Some(mut url) = Url::parse(&self.url).ok().filter(is_allowed) else {
            let message = format!(
                "`{}` gives no usable URL for `{}`",
                display_url(index),
                self.name
            );
            return Err(Error::outside(message).hint("tell those who run that index"));
        };

        if url.origin() == index.origin() {
            url.set_username(index.username()).ok();
            url.set_password(index.password()).ok();
        }
        Ok(url)
    }

    /// The file's link on a page for uv, with no credentials.
    pub(super) fn to_html(&self, index: &Remote) -> Result<String> {
        let mut url = self.url(&index.address())?;
        // HTML can name a file only by the end of its link.
        if file_name(&url).as_ref() != Some(&self.name) {
            let query = url
                .query()
                .map(|query| format!("{query}&"))
                .unwrap_or_default();
            url.set_query(Some(&format!("{query}/{}", self.name)));
        }
        url.set_fragment(self.sha256.map(|sum| format!("sha256={sum}")).as_deref());

        let attributes = [
            ("href", Some(url.as_str())),
            ("data-requires-python", self.requires_python.as_deref()),
            ("data-core-metadata", self.has_metadata.then_some("true")),
            ("data-yanked", self.yanked.then_some("")),
        ];
        let mut link = "<a".to_owned();
        for (name, value) in attributes {
            if let Some(value) = value {
                let escaped = html_escape::encode_double_quoted_attribute(value);
                link += &format!(" {name}=\"{escaped}\"");
            }
        }
        Ok(link + "></a>\n")
    }
}

/// The package's files. A list from the last few minutes is used if `is_sufficient` accepts it.
pub fn files(
    context: &Context,
    index: &Remote,
    package: &PackageName,
    is_sufficient: impl Fn(&[IndexFile]) -> bool,
) -> Result<Vec<IndexFile>> {
    let address = index.address();
    let key = Key::IndexPage {
        index: address.as_str(),
        package: if index.is_flat() { "" } else { package },
    };
    let own_files = |mut files: Vec<IndexFile>| {
        if index.is_flat() {
            files.retain(|file| filename::package(&file.name).as_ref() == Some(package));
        }
        files
    };

    let offline = context.net.offline;
    let lifetime = if offline { Duration::MAX } else { LIFETIME };
    if !index.is_local()
        && let Some(files) = context.store.recent_memo(&key, lifetime).map(own_files)
        && (offline || is_sufficient(&files))
    {
        return Ok(files);
    }

    let mut page_url = index.url.clone();
    if !index.is_flat() {
        page_url.set_path(&format!("{}{package}/", index.url.path()));
    }
    let files = index.access(|| fetch_files(context, &page_url))?;
    if !index.is_local() {
        context.store.remember(&key, &files)?;
    }
    Ok(own_files(files))
}

/// The packages of an index in a directory, or on a flat page there. A server is not asked.
pub(super) fn names(context: &Context, index: &Remote) -> Result<BTreeSet<PackageName>> {
    if !index.is_local() {
        return Ok(BTreeSet::new());
    }
    let files = fetch_files(context, &index.url)?;
    let name = |file: &IndexFile| {
        if index.is_flat() {
            filename::package(&file.name)
        } else {
            Some(PackageName::new(&file.name))
        }
    };
    Ok(files.iter().filter_map(name).collect())
}

/// What a page links to, and what a directory holds. The list is empty if there is neither.
fn fetch_files(context: &Context, page_url: &Url) -> Result<Vec<IndexFile>> {
    if page_url.scheme() != "file" {
        return fetch_page(context, page_url);
    }
    let dir = local_path(page_url)?;
    if !dir.is_dir() {
        return fetch_page(context, page_url);
    }

    let dir_url = with_trailing_slash(page_url.clone());
    let mut files = fetch_page(context, &dir_url)?;
    let linked: BTreeSet<_> = files.iter().map(|file| file.name.clone()).collect();
    for entry in std::fs::read_dir(&dir).on("read", &dir)? {
        let path = entry.on("read", &dir)?.path();
        let link = FileLink::to(Url::from_file_path(path).expect("the path is absolute"));
        let file = IndexFile::from_link(link, &dir_url);
        files.extend(file.filter(|file| !linked.contains(&file.name)));
    }
    // The order of a directory is arbitrary, and uv takes the first of two equal files.
    files.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(files)
}

fn fetch_page(context: &Context, page_url: &Url) -> Result<Vec<IndexFile>> {
    let Some(reply) = context.net.document(page_url, ACCEPT)? else {
        return Ok(Vec::new());
    };

    // After a redirect, relative links start from the URL that answered.
    parse(&String::from_utf8_lossy(&reply.body), &reply.url).map_err(|cause| {
        let shown = display_url(page_url);
        Error::outside(format!(
            "`{shown}` is not a page of a package index: {cause}"
        ))
        .hint("check the index's URL, which usually ends in `/simple`")
        .caused_by(cause)
    })
}

/// The files that the page at `page_url` lists.
pub fn parse(text: &str, page_url: &Url) -> serde_json::Result<Vec<IndexFile>> {
    let page = IndexPage::parse(text)?;
    let stated_base = page.base.and_then(|href| page_url.join(&href).ok());
    let base = stated_base.as_ref().unwrap_or(page_url);

    let links = page.files.into_iter();
    Ok(links
        .filter_map(|link| IndexFile::from_link(link, base))
        .collect())
}

/// The last segment of a URL's path, decoded.
pub fn file_name(url: &Url) -> Option<String> {
    let segment = url.path_segments()?.next_back()?;
    let name = percent_decode_str(segment).decode_utf8().ok()?;
    is_file_name(&name).then(|| name.into_owned())
}

/// A build joins the name to a directory, so it must not be a path.
fn is_file_name(name: &str) -> bool {
    !name.is_empty() && !name.contains('/')
}

fn sha256_in_fragment(url: &Url) -> Option<Sha256> {
    let fragment = percent_decode_str(url.fragment()?).decode_utf8().ok()?;
    fragment.strip_prefix("sha256=")?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page_url() -> Url {
        Url::parse("https://me:secret@index.example/simple/a/").unwrap()
    }

    fn urls(page: &str) -> Vec<String> {
        let files = parse(page, &page_url()).unwrap();
        files.into_iter().map(|file| file.url).collect()
    }

    #[track_caller]
    fn only_file(page: &str) -> IndexFile {
        let mut files = parse(page, &page_url()).unwrap();
        assert_eq!(files.len(), 1, "{page}");
        files.remove(0)
    }

    #[test]
    fn both_forms_of_a_page_give_the_same_files() {
        let sum = Sha256::of("x");
        let html = format!(
            r#"<html><a data-requires-python=">=3.9" href="../../f/a-1%2Bx.tar.gz#sha256={sum}"
                data-yanked>a</a><abbr>"#
        );
        let json = format!(
            r#"{{"files": [{{"url": "/f/a-1%2Bx.tar.gz", "hashes": {{"sha256": "{sum}"}},
                "requires-python": ">=3.9", "yanked": "broken"}}]}}"#
        );
        for page in [html, json] {
            let file = only_file(&page);
            assert_eq!(file.name, "a-1+x.tar.gz");
            assert_eq!(file.sha256, Some(sum));
            assert!(file.yanked);
            assert_eq!(file.requires_python.as_deref(), Some(">=3.9"));
            assert_eq!(file.url, "https://index.example/f/a-1%2Bx.tar.gz");
        }
    }

    #[test]
    fn a_lock_may_name_a_file_by_its_filename_or_by_its_url() {
        let file = only_file(r#"{"files": [{"filename": "A-1.zip", "url": "/f/a-1.zip"}]}"#);
        assert!(file.answers_to("A-1.zip") && file.answers_to("a-1.zip"));
        assert!(!file.answers_to("a-2.zip"));
    }

    #[test]
    fn links_start_from_an_absolute_or_a_relative_base() {
        for (base, expected) in [
            ("https://files.example/f/", "https://files.example/f/"),
            ("/f/", "https://index.example/f/"),
            ("../f/", "https://index.example/simple/f/"),
            ("https://[invalid", "https://index.example/simple/a/"),
        ] {
            let page = format!("<head><base href='{base}'></head><a href='a-1.zip'>");
            assert_eq!(urls(&page), [format!("{expected}a-1.zip")]);
        }
    }

    #[test]
    fn only_the_first_base_counts_and_only_before_any_link() {
        for page in [
            "<base target='_top'><base href='/f/'><a href='a-1.zip'>",
            "<link href='style.css'><base href='/f/'><a href='a-1.zip'>",
            "<a href='a-1.zip'></a><base href='/f/'>",
        ] {
            assert_eq!(urls(page), ["https://index.example/simple/a/a-1.zip"]);
        }
    }

    #[test]
    fn credentials_go_only_to_the_index_s_own_server() {
        let download_url = |base: &str| {
            let file = only_file(&format!("<base href='{base}'><a href='a-1.zip'>"));
            file.url(&page_url()).unwrap()
        };
        assert_eq!(download_url("/f/").password(), Some("secret"));
        assert_eq!(download_url("//files.example/").password(), None);
    }

    #[test]
    fn a_remote_page_cannot_lead_to_a_local_file() {
        let file = only_file("<base href='file:///wheels/'><a href='a-1.zip'>");
        let error = file.url(&page_url()).unwrap_err();
        assert!(error.message.contains("no usable URL"), "{error}");
    }

    #[test]
    fn entities_are_decoded_once() {
        let file = only_file(
            "<a href='&#x2F;f&sol;a-1&#43;x.zip?k=1&amp;v=&amp;lt;' \
             data-requires-python='&gt;&#61;3.9,&#x3C;4'>",
        );
        assert_eq!(file.name, "a-1+x.zip");
        assert_eq!(file.url, "https://index.example/f/a-1+x.zip?k=1&v=&lt;");
        assert_eq!(file.requires_python.as_deref(), Some(">=3.9,<4"));
    }

    #[test]
    fn a_hash_may_be_percent_encoded() {
        let sum = Sha256::of("x");
        let file = only_file(&format!("<a href='a-1.zip#sha256%3D{sum}'>"));
        assert_eq!(file.sha256, Some(sum));
    }

    #[test]
    fn tags_and_attributes_may_be_in_upper_case() {
        let file = only_file(r#"<BASE HREF="/F/"><A HREF="A-1.zip" DATA-YANKED="">"#);
        assert_eq!(file.url, "https://index.example/F/A-1.zip");
        assert!(file.yanked);
    }

    #[test]
    fn values_may_have_single_quotes_or_none() {
        for page in [
            "<a title='a \"b\" > c' href='/f/a-1.zip'>",
            "<a href=/f/a-1.zip>",
            "<a\nhref = /f/a-1.zip rel=internal>",
        ] {
            let file = only_file(page);
            assert_eq!(file.url, "https://index.example/f/a-1.zip");
            assert!(!file.yanked);
        }
    }

    #[test]
    fn comments_and_other_tags_list_no_files() {
        let page = "<!-- <base href='/old/'> <a href='a-0.zip'>a-0.zip</a> -->\
                    <area href='map.zip'><a name='top'><a href=''><a href='../'>\
                    <a href='a-1.zip'>";
        assert_eq!(urls(page), ["https://index.example/simple/a/a-1.zip"]);
    }

    #[test]
    fn json_names_a_file_whatever_its_url_ends_in() {
        for path in ["/blobs/7", "/blobs/7/", "/get?id=7", "/b-2.tar.gz"] {
            let page = format!(r#"{{"files": [{{"filename": "a-1.zip", "url": "{path}"}}]}}"#);
            let file = only_file(&page);
            assert_eq!(file.name, "a-1.zip");
            assert_eq!(file.url, format!("https://index.example{path}"));
        }
    }

    #[test]
    fn a_name_that_is_a_path_is_skipped() {
        for page in [
            r#"{"files": [{"filename": "../a-1.zip", "url": "a-1.zip"}]}"#,
            "<a href='..%2Fa-1.zip'>",
        ] {
            assert!(urls(page).is_empty(), "{page}");
        }
    }
}
