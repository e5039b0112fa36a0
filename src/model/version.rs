//! Release numbers, ranges of them, and how AMD numbers its Python bindings.

use std::fmt::{self, Display};
use std::str::FromStr;

use pep440_rs::{Version, VersionSpecifier, VersionSpecifiers};

use crate::base::{Error, Result, serde_as_text};

/// A set of releases. Pre-releases count as the release that they lead to.
pub type Range = version_ranges::Ranges<Version>;

/// The PyPI packages whose versions start with the ROCm release that they are for, as in
/// `MAJOR.MINOR.PATCH.x.y`.
pub const ROCM_BINDINGS: [&str; 9] = [
    "hip-python",
    "hip-python-as-cuda",
    "hip-python-interop",
    "rocm-bindings-compiler",
    "rocm-bindings-core",
    "rocm-bindings-hip",
    "rocm-bindings-libraries",
    "rocm-bindings-systems",
    LLVM_BINDINGS,
];

/// The one binding that does not depend on the others.
pub const LLVM_BINDINGS: &str = "rocm-llvm-python";

/// The packages that AMD first put on PyPI as a release with no code, and that release.
pub const PLACEHOLDERS: ([&str; 3], &str) = (["hip-python", "numba-hip", LLVM_BINDINGS], "0.0.2");

pub fn is_binding(name: &str) -> bool {
    ROCM_BINDINGS.contains(&name)
}

/// The releases that `specifiers` allow.
pub fn range(specifiers: &VersionSpecifiers) -> Range {
    pep440_rs::release_specifiers_to_ranges(specifiers.clone())
}

/// Converts a manifest's version to a constraint for conda's solver. As in
/// `conda install numpy=1.26`, a bare version matches every version that starts with it.
pub fn conda_spec(version: &str) -> String {
    let version = version.trim();
    let is_bare = version.starts_with(|c: char| c.is_ascii_digit())
        && !version.contains(['*', ',', '|', ' ', '=']);
    if version.is_empty() {
        "*".to_owned()
    } else if is_bare {
        format!("{version}.*")
    } else {
        version.to_owned()
    }
}

/// A release of Python, ROCm, CUDA or glibc. Without a patch number it stands for a whole series,
/// such as every 6.4.x.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    pub major: u64,
    pub minor: u64,
    pub patch: Option<u64>,
}

impl Release {
    pub const fn new(major: u64, minor: u64) -> Self {
        Self {
            major,
            minor,
            patch: None,
        }
    }

    /// The first three numbers of a package's version.
    pub fn of(version: &Version) -> Self {
        let part = |index: usize| version.release().get(index).copied();
        Self {
            major: part(0).unwrap_or(0),
            minor: part(1).unwrap_or(0),
            patch: part(2),
        }
    }

    pub fn series(self) -> Self {
        Self {
            patch: None,
            ..self
        }
    }

    pub fn version(self) -> Version {
        Version::new([self.major, self.minor].into_iter().chain(self.patch))
    }

    /// Matches every version that starts with this release.
    pub fn specifier(self) -> VersionSpecifiers {
        VersionSpecifier::equals_star_version(self.version()).into()
    }

    pub fn range(self) -> Range {
        range(&self.specifier())
    }
}

impl Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.version(), f)
    }
}

impl FromStr for Release {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // `==3.10.*` is accepted as another way to write `3.10`.
        let bare = text
            .trim()
            .trim_start_matches('=')
            .trim()
            .trim_end_matches(".*");
        let numbers: Option<Vec<u64>> = bare
            .split('.')
            .map(|part| part.parse::<u32>().ok().map(u64::from))
            .collect();
        match numbers.as_deref() {
            Some(&[major, minor]) => Ok(Self::new(major, minor)),
            Some(&[major, minor, patch]) => Ok(Self {
                major,
                minor,
                patch: Some(patch),
            }),
            _ => Err(Error::usage(format!("`{text}` is not a release number"))
                .hint("write `MAJOR.MINOR` or `MAJOR.MINOR.PATCH`, with no range")),
        }
    }
}

serde_as_text!(Release);
