//! What the tests need to know of an image, or of a venv or conda prefix, before any of them runs.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::frameworks::{self, Contents, FrameworkUse};
use crate::base::Result;
use crate::base::wildcard::matches_wildcard;
use crate::formats::image::Image;
use crate::formats::squashfs::Reader;
use crate::model::finding::Allow;
use crate::model::frameworks::Framework;
use crate::model::image::{ImageInfo, MANIFEST};
use crate::model::manifest::Smoke;
use crate::model::runtime::{Mpi, Runtimes};
use crate::model::site_library::SiteLibraries;
use crate::model::target::{Target, site_packages};
use crate::model::vendor::Vendor;
use crate::model::{Code, Lock};

/// Where a package puts ROCm's run-time compiler, if it brings a ROCm of its own.
const OWN_HIPRTC: [&str; 2] = ["{site-packages}/*/lib/libhiprtc.so*", "lib/libhiprtc.so"];

/// The description from which the tests are planned.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stack {
    pub target: Target,
    pub runtimes: Runtimes,
    pub mpi: Option<Mpi>,
    #[serde(default)]
    pub libraries: SiteLibraries,
    pub smoke: Smoke,
    pub frameworks: Vec<FrameworkUse>,
    pub has_own_hiprtc: bool,
}

impl Stack {
    /// This reads the image's list of files, so it holds for an image of any release.
    pub fn of_image(image: &Image) -> Result<Self> {
        let (info, lock) = image.info_and_lock()?;
        let reader = Reader::open(&image.path)?;
        let contents = ImageContents {
            paths: reader.names().map(|(path, _)| path).collect(),
            info: &info,
            lock: &lock,
            allow: Allow::of_manifest(&String::from_utf8_lossy(&reader.read(MANIFEST)?))?,
        };
        let mut stack = Self::declared_in(&info).with_contents(&contents);
        stack.frameworks.retain(|one| !one.is_bystander);
        Ok(stack)
    }

    /// Only what the image says of itself, for one that is too damaged to list.
    pub fn declared_in(info: &ImageInfo) -> Self {
        Self {
            target: info.target.clone(),
            runtimes: info.runtimes.clone(),
            mpi: info.mpi.clone(),
            libraries: info.site.clone(),
            smoke: info.smoke.clone(),
            frameworks: Vec::new(),
            has_own_hiprtc: false,
        }
    }

    pub(super) fn with_contents(self, contents: &impl Contents) -> Self {
        Self {
            frameworks: frameworks::find(contents, &self.target.gpus),
            has_own_hiprtc: OWN_HIPRTC.iter().any(|pattern| contents.has(pattern)),
            ..self
        }
    }
}

struct ImageContents<'a> {
    paths: BTreeSet<String>,
    info: &'a ImageInfo,
    lock: &'a Lock,
    allow: Allow,
}

impl Contents for ImageContents<'_> {
    fn has(&self, pattern: &str) -> bool {
        let pattern = pattern.replace("{site-packages}", &site_packages(self.info.python));
        let start = pattern.split('*').next().unwrap_or_default();
        // As in a shell, a `*` does not reach into a subdirectory.
        let depth = |path: &str| path.matches('/').count();
        self.paths
            .range(start.to_owned()..)
            .take_while(|path| path.starts_with(start))
            .any(|path| matches_wildcard(&pattern, path) && depth(path) == depth(&pattern))
    }

    fn has_runtime(&self, vendor: Vendor) -> bool {
        self.info.runtimes.get(vendor).is_some()
    }

    fn imports(&self) -> &[String] {
        &self.info.smoke.imports
    }

    fn is_requested(&self, framework: &Framework) -> bool {
        let roots = self.lock.inputs.roots();
        roots
            .iter()
            .any(|(_, name)| framework.smoke.has_package(name))
    }

    fn allow(&self) -> &Allow {
        &self.allow
    }

    /// An image holds no error, so any such finding in it was a warning or was allowed.
    fn was_let_through(&self, framework: &Framework) -> bool {
        let dir = format!("{}/{}/", site_packages(self.info.python), framework.module);
        let code = serde_json::json!(Code::WrongGpuBuild);
        let findings = self.info.findings.iter();
        findings
            .filter(|finding| finding["code"] == code)
            .filter_map(|finding| finding["subjects"].as_array())
            .flatten()
            .filter_map(|subject| subject.as_str())
            .any(|subject| framework.smoke.has_package(subject) || subject.starts_with(&dir))
    }
}
