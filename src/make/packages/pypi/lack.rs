//! Explains that an index lacks a name which the manifest gives to it.

use std::collections::BTreeSet;

use super::index;
use crate::base::Error;
use crate::context::Context;
use crate::context::net::display_url;
use crate::make::packages::remote::{Remote, named_index};
use crate::model::{Manifest, PackageName};

pub struct Lack<'a> {
    pub context: &'a Context,
    pub manifest: &'a Manifest,
    pub index: &'a Remote,
    pub name: &'a PackageName,
    /// Whether the index is known to give other packages, so that its URL and login are right.
    pub has_others: bool,
}

impl Lack<'_> {
    pub fn error(&self) -> Error {
        let name = self.name;
        let title = &self.index.name;
        if let Ok(path) = self.index.url.to_file_path()
            && self.index.is_local()
            && !path.exists()
        {
            let message = format!("the index `{title}` is not at `{}`", path.display());
            return Error::usage(message).hint(format!("correct `url` in `[index.{title}]`"));
        }
        let mut message = format!("the index `{title}` has no package `{name}`");
        let entry = self.manifest.pypi.get(name);
        let own = entry.filter(|entry| entry.index().is_some());
        let declared = self.manifest.indexes.get(title);

        let (edit, span) = match (own, declared.and_then(|index| index.claim(name))) {
            (Some(entry), _) => ("remove its `index`".to_owned(), &entry.span),
            (None, Some(item)) => {
                if item.is_glob() {
                    message += &format!(", which `{}` in its `packages` matches", item.text);
                }
                (item.edit_to_release(title, name), &item.span)
            }
            (None, None) => return Error::refused(message),
        };

        let error = Error::refused(message).at(span);
        if self.is_in_other_layout() {
            let flat = !self.index.is_flat();
            return error.hint(format!("set `flat = {flat}` in `[index.{title}]`"));
        }
        if let Some(other) = declared_holders(self.context, self.manifest, name).first() {
            return error.hint(format!(
                "the index `{other}` has it: give `{name}` the key `index = \"{other}\"` in `[pypi]`"
            ));
        }
        let mut hint = format!("{edit}, to take it from the default index");
        if !self.has_others {
            let url = display_url(&self.index.address());
            hint = format!("check that `{url}` is the right URL; or {hint}");
        }
        error.hint(hint)
    }

    /// A 403 may mean an absent name, as in a bucket of object storage, or a missing login.
    pub fn error_after_refusal(&self, refusal: Error) -> Error {
        let lack = self.error();
        if self.has_others {
            return lack;
        }
        let [if_absent, if_locked] =
            [&lack, &refusal].map(|one| one.hint.as_deref().unwrap_or_default());
        let hint = format!(
            "if the server wants a login, {if_locked}. Some answer so for a name that they lack; \
             then {if_absent}"
        );
        refusal.hint(hint)
    }

    fn is_in_other_layout(&self) -> bool {
        let files = || {
            index::files(
                self.context,
                &self.index.with_other_layout(),
                self.name,
                |_| false,
            )
        };
        !self.has_others && files().is_ok_and(|files| !files.is_empty())
    }
}

/// The indexes that the manifest declares or names and that have `name`, but do not serve it. One
/// that cannot be asked is left out.
pub fn declared_holders<'m>(
    context: &Context,
    manifest: &'m Manifest,
    name: &PackageName,
) -> Vec<&'m str> {
    let mut declared = BTreeSet::from_iter(manifest.indexes.keys().map(String::as_str));
    declared.extend(manifest.pypi.values().filter_map(|entry| entry.index()));
    let serving = manifest.index_of(name).unwrap_or_default();

    let has_it = |index: &&str| {
        let files = named_index(context, manifest, index)
            .and_then(|index| index::files(context, &index, name, |files| !files.is_empty()));
        files.is_ok_and(|files| !files.is_empty())
    };
    let others = declared.into_iter().filter(|index| Some(*index) != serving);
    others.filter(has_it).collect()
}
