//! One part of a stack: Python, a package, or a fact about the target or the manifest.

use std::collections::BTreeMap;
use std::ops::Bound;

use crate::base::Span;
use crate::model::version::{Range, Release};

/// Parts by their names.
pub type Parts = BTreeMap<String, Part>;

#[derive(Clone)]
pub struct Part {
    /// The versions that it may have. In a lock, a package has just one.
    pub range: Range,
    /// The version as messages show it. It is empty if the version is left open.
    pub shown: String,
    /// Its line in the manifest.
    pub span: Option<Span>,
    /// Whether the manifest limits its version, or gives a source that has only one.
    pub pinned: bool,
    /// The commit of a package from git. A manifest may abbreviate it.
    pub commit: Option<String>,
}

impl Part {
    /// A part that may have any version.
    pub fn unpinned() -> Self {
        Self {
            range: Range::full(),
            shown: String::new(),
            span: None,
            pinned: false,
            commit: None,
        }
    }

    pub fn pinned(range: Range, shown: String, span: Option<Span>) -> Self {
        Self {
            range,
            shown,
            span,
            pinned: true,
            commit: None,
        }
    }

    /// The release to which all its versions belong, with a patch number if they share that too.
    /// For one of ROCm's bindings, that is the ROCm release that it is for.
    pub fn release(&self) -> Option<Release> {
        let lowest = match self.range.bounding_range()? {
            (Bound::Included(lowest) | Bound::Excluded(lowest), _) => Release::of(lowest),
            (Bound::Unbounded, _) => return None,
        };
        let with_patch = Release {
            patch: Some(lowest.patch.unwrap_or(0)),
            ..lowest
        };
        [with_patch, lowest.series()]
            .into_iter()
            .find(|release| self.range.subset_of(&release.range()))
    }
}
