//! Reads why a solve by uv failed, and words that for someone who does not run uv.

use std::process::Output;
use std::sync::LazyLock;

use regex::Regex;
use url::Url;

use super::problem::PROJECT;
use super::uv::uv_failed;
use crate::base::error::disk_full;
use crate::base::secrets::redact;
use crate::base::text::tail;
use crate::base::{Error, Result};
use crate::context::Context;
use crate::context::net::{Denied, Login, TIMEOUT_VARIABLE, not_cached};
use crate::context::store::Bucket;
use crate::make::packages::remote::Remote;

const LINES_SHOWN: usize = 30;

/// How uv says that `--offline` stood in its way, in an error and in a hint.
const OFFLINE_SIGNS: [&str; 2] = ["Network connectivity is disabled", "network was disabled"];

/// A hint with one of these is about settings that envbuild does not pass on.
const ADVICE_SIGNS: [&str; 5] = ["`--", "UV_", "tool.uv", "uv.toml", "`uv "];

/// A refused download, and a refused page.
static REFUSAL: LazyLock<Regex> = LazyLock::new(|| {
    let download = r"\((?<status>40[13]) \w+\) for url \((?<url>[^\s)]+)";
    let page = r"index (?:URL )?\((?<index>[^\s)]+)\) [^\n]*?(?<code>40[13]) ";
    Regex::new(&format!("{download}|{page}")).expect("a valid pattern")
});

/// An aside about a flag, in a sentence that is worth keeping.
static ASIDE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r" \((try|i\.e\.|e\.g\.)[^()]*`--[^()]*\)").expect("a valid pattern")
});

/// Returns uv's explanation if the requirements conflict, and an error for any other failure.
pub fn explain(output: &Output, context: &Context, indexes: &[&Remote]) -> Result<String> {
    let printed = String::from_utf8_lossy(&output.stderr);
    if let Some(error) = disk_full(&printed, &context.store.dir(Bucket::Uv)) {
        return Err(error);
    }
    if context.net.offline && OFFLINE_SIGNS.iter().any(|sign| printed.contains(sign)) {
        return Err(not_cached("the metadata of some Python packages"));
    }

    let conflict = printed.split_once("No solution found when resolving dependencies");
    // A 403 for a page may only mean that the name is absent, which the caller has to find out.
    let is_final = |denied: &Denied| conflict.is_none() || !denied.may_mean_absent();
    if let Some(error) = refusal(&printed, indexes, is_final) {
        return Err(error);
    }
    if let Some((_, reasons)) = conflict {
        return Ok(clean_explanation(reasons));
    }

    let mut shown = tail(&without_advice(&printed), LINES_SHOWN);
    if printed.contains("Failed to build") {
        let message = format!("an sdist would not give its requirements:\n{shown}");
        return Err(Error::refused(message).hint(
            "ask for a release of it that has a wheel for this Python, or take it from `[conda]`",
        ));
    }
    if shown.is_empty() {
        shown = output.status.to_string();
    }
    Err(uv_failed(shown))
}

/// The error that envbuild's own client gives when a server wants a login.
fn refusal(
    printed: &str,
    indexes: &[&Remote],
    is_final: impl Fn(&Denied) -> bool,
) -> Option<Error> {
    let found = REFUSAL.captures(printed)?;
    let url = Url::parse(found.name("url").or(found.name("index"))?.as_str()).ok()?;
    let status = found.name("status").or(found.name("code"))?;

    let on_server = indexes
        .iter()
        .filter(|one| one.url.origin() == url.origin());
    let index = on_server.max_by_key(|one| url.path().starts_with(one.url.path()));
    let denied = Denied {
        status: status.as_str().parse().ok()?,
        had_login: Login::for_url(index.map_or(&url, |index| &index.url)).is_some(),
        url,
    };
    let error = Some(denied).filter(is_final)?.into_error();
    Some(match index {
        Some(index) => index.name_variables(error),
        None => error,
    })
}

/// uv's output, without credentials and without what it says about its own options.
fn without_advice(printed: &str) -> String {
    let text = printed.replace("UV_HTTP_TIMEOUT", TIMEOUT_VARIABLE);
    let text = ASIDE.replace_all(&text, "");
    let mut kept = Vec::new();
    // A hint ends the output, or is followed by other hints.
    for (position, part) in text.split("hint: ").enumerate() {
        if position == 0 || !ADVICE_SIGNS.iter().any(|sign| part.contains(sign)) {
            kept.push(part);
        }
    }
    redact(kept.concat().trim_end())
}

fn clean_explanation(reasons: &str) -> String {
    // The uv for x86-64 leads in with a word, and the one for aarch64 with a colon and an arrow.
    let is_lead_in = |c: char| c.is_whitespace() || ":╰─▶".contains(c);
    let reasons = reasons.trim_start_matches(is_lead_in);
    let reasons = without_advice(reasons.trim_start_matches("cause: "));
    // uv's guess that a 403 means a missing login is left for the caller to check.
    let lines: Vec<_> = reasons
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !REFUSAL.is_match(line))
        .collect();
    lines.join("\n").replace(PROJECT, "the manifest")
}

#[test]
fn both_pinned_releases_of_uv_give_the_same_explanation() {
    let on_x86_64 = "\n  cause: Because a, b.\n         And because c, d.\n\nhint: e\n";
    let on_aarch64 = ":\n  ╰─▶ Because a, b.\n      And because c, d.\n\n      hint: e\n";
    for reasons in [on_x86_64, on_aarch64] {
        let expected = "Because a, b.\nAnd because c, d.\ne";
        assert_eq!(clean_explanation(reasons), expected);
    }
}
