//! The Python and the processor that a file is imported for, and the markers that depend on them.

use pep440_rs::VersionSpecifiers;
use pep508_rs::{ExtraName, MarkerTree};

use super::notes::Notes;
use crate::base::text::join;
use crate::model::package::marker_holds;
use crate::model::target::Arch;
use crate::model::version::Release;

/// The series of Python 3, in order of preference. The first is the newest that every package of
/// the main example, MC/DC, supports.
const MINORS: [u64; 11] = [11, 12, 13, 14, 10, 9, 8, 15, 16, 17, 18];
/// A series locks as its newest patch release, for which this number stands.
const NEWEST_PATCH: u64 = 99;

#[derive(Clone, Copy)]
pub struct Platform {
    pub arch: Arch,
    pub python: Release,
    /// Whether the user has named the Python, in which case no file changes it.
    python_is_given: bool,
}

/// The releases of Python that a file allows.
pub struct PythonRange<'a> {
    /// As the file writes it.
    pub text: String,
    admits: Box<dyn Fn(Release) -> bool + 'a>,
}

impl<'a> PythonRange<'a> {
    /// `admits` is given releases that have a patch number.
    pub fn new(text: impl Into<String>, admits: impl Fn(Release) -> bool + 'a) -> Self {
        Self {
            text: text.into(),
            admits: Box::new(admits),
        }
    }

    /// Any of these ranges.
    pub fn any_of(text: &str, ranges: Vec<VersionSpecifiers>) -> Self {
        Self::new(text, move |python| {
            ranges.iter().any(|it| it.contains(&python.version()))
        })
    }

    /// A series is admitted if any release of it is.
    pub fn admits(&self, python: Release) -> bool {
        releases_of(python).any(&self.admits)
    }

    /// A series is admitted if its newest release is.
    pub fn admits_newest(&self, python: Release) -> bool {
        releases_of(python).take(1).all(&self.admits)
    }
}

/// The releases that a series stands for, from new to old.
fn releases_of(python: Release) -> impl Iterator<Item = Release> {
    let patches = python.patch.map_or(0..=NEWEST_PATCH, |only| only..=only);
    patches.rev().map(move |patch| Release {
        patch: Some(patch),
        ..python
    })
}

/// From the most wanted to the least.
fn all_series(preferred: Option<Release>) -> Vec<Release> {
    let mut series = Vec::from(MINORS.map(|minor| Release::new(3, minor)));
    series.sort_by_key(|python| Some(*python) != preferred.map(Release::series));
    series
}

/// The most wanted series whose newest release is in all the ranges.
pub fn series_within(ranges: &[PythonRange], preferred: Option<Release>) -> Option<Release> {
    let fits = |python: &Release| ranges.iter().all(|range| range.admits_newest(*python));
    all_series(preferred).into_iter().find(fits)
}

impl Platform {
    pub fn new(arch: Arch, python: Option<Release>) -> Self {
        Self {
            arch,
            python: python.unwrap_or(Release::new(3, MINORS[0])),
            python_is_given: python.is_some(),
        }
    }

    pub fn with_python(self, python: Release) -> Self {
        Self { python, ..self }
    }

    /// conda's name for it.
    pub fn subdir(&self) -> String {
        match self.arch {
            Arch::X86_64 => "linux-64".to_owned(),
            other => format!("linux-{other}"),
        }
    }

    /// Settles on a Python that is in all the ranges, and says whether there is one. It is a whole
    /// series if possible, and the `preferred` one if that fits.
    pub fn choose_python(&mut self, ranges: &[PythonRange], preferred: Option<Release>) -> bool {
        if self.python_is_given {
            return ranges.iter().all(|range| range.admits(self.python));
        }
        let fits = |python: &Release| ranges.iter().all(|range| (range.admits)(*python));
        let mut releases = all_series(preferred).into_iter().flat_map(releases_of);
        let chosen = series_within(ranges, preferred).or_else(|| releases.find(fits));
        self.python = chosen.unwrap_or(self.python);
        chosen.is_some()
    }

    /// Like [`Self::choose_python`], for a file that is of use with another Python too.
    pub fn choose_python_or_note(
        &mut self,
        ranges: &[PythonRange],
        preferred: Option<Release>,
        notes: &mut Notes,
    ) {
        if self.choose_python(ranges, preferred) {
            return;
        }
        let reason = if self.python_is_given {
            "as `--python` says"
        } else {
            // A file for an older Python has old pins too, which the oldest one suits best.
            self.python = Release::new(3, 8);
            "the oldest that envbuild supports"
        };
        let wanted = join(ranges.iter().map(|it| format!("`{}`", it.text)), "and");
        notes.say(format!(
            "the file asks for Python {wanted}, and the manifest has {}, {reason}; check that the \
             packages' versions exist for it",
            self.python
        ));
    }

    /// Evaluates an environment marker, with these extras chosen.
    pub fn holds(&self, marker: &MarkerTree, extras: &[ExtraName]) -> bool {
        let newest = releases_of(self.python).next().unwrap_or(self.python);
        marker_holds(marker, self.arch, newest, extras)
    }
}
