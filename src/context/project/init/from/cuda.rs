//! Declares a CUDA for a file that asks for conda's GPU builds.
//!
//! conda finds the driver on the machine where it runs. envbuild reads nothing from this machine,
//! so without a site or a `[cuda]` its solver would see no such build.

use std::sync::LazyLock;

use regex::Regex;

use crate::context::project::init::draft::{Draft, text};
use crate::model::version::Release;

/// The packages whose version is that of CUDA.
const TOOLKITS: [&str; 4] = [
    "cuda-version",
    "cudatoolkit",
    "cuda-toolkit",
    "pytorch-cuda",
];
/// Beside a toolkit, these are meant for the GPU, though they would lock for the CPU.
const WITH_CPU_BUILDS: [&str; 4] = ["jax", "jaxlib", "pytorch", "tensorflow"];
/// The newest release for which there are builds for every GPU since the V100.
const USUAL_RELEASE: Release = Release::new(12, 9);

pub fn declare_if_needed(draft: &mut Draft) {
    // It matches `12.4.*`, `>=12`, `cuda126_py312` and `py3.8_cuda11.3`.
    static RELEASE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:^[>=~]*|cuda)(1\d)\.?(\d)?").expect("the pattern is valid")
    });

    let builds = draft.conda.values().filter_map(|it| text(it, "build"));
    let builds = Vec::from_iter(builds.filter(|build| build.contains("cuda")));
    let has_any = |names: &[&str]| names.iter().any(|name| draft.conda.contains_key(*name));
    let is_needed = !builds.is_empty()
        || draft.conda.keys().any(|name| name.ends_with("-gpu"))
        || has_any(&TOOLKITS) && has_any(&WITH_CPU_BUILDS);
    if !is_needed || draft.site.is_some() || draft.cuda.is_some() {
        return;
    }

    let toolkits = TOOLKITS.iter().filter_map(|name| draft.conda.get(*name));
    let versions = toolkits.filter_map(|entry| text(entry, "version"));
    let named = versions.chain(builds).find_map(|text| {
        let numbers = RELEASE.captures(text)?;
        let minor = numbers.get(2).map_or("0", |minor| minor.as_str());
        format!("{}.{minor}", &numbers[1]).parse().ok()
    });
    declare(draft, named.unwrap_or(USUAL_RELEASE));
}

pub fn declare(draft: &mut Draft, cuda: Release) {
    draft.cuda = Some(cuda);
    draft.notes.say(format!(
        "`[cuda]` has {cuda}, so that conda's GPU builds can be chosen; put your machine's release \
         there, and its `gpus` in `[target]`"
    ));
}
