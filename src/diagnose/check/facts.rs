//! What the rules see of a manifest beside its packages: the machine, the runtimes and some settings.
//!
//! Each is a part of the stack with a dot in its name, such as `gpu.gfx942`, which no Python package can have.

use std::collections::BTreeMap;

use super::stack::Part;
use crate::base::Span;
use crate::model::Manifest;
use crate::model::PackageName;
use crate::model::lock::{Package, conda_release};
use crate::model::manifest::EnvPart;
use crate::model::manifest::pypi::DependencySource;
use crate::model::runtime::Provider;
use crate::model::vendor::Vendor;
use crate::model::version::{Range, Release};

pub const ROCM: &str = "runtime.rocm";

/// What comes before the dot.
pub const KINDS: [&str; 14] = [
    "built", "conda", "cpu", "driver", "edit", "env", "gpu", "image", "index", "kernel", "lock",
    "mpi", "runtime", "system",
];

/// The numbers that a version starts with: `6.8.5` of `6.8.5-2009582`.
fn leading_numbers(text: &str) -> Option<pep440_rs::Version> {
    let end = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    text[..end].trim_end_matches('.').parse().ok()
}

pub fn of(manifest: &Manifest, packages: &[Package]) -> BTreeMap<String, Part> {
    let mut parts = BTreeMap::new();
    let mut add = |name: String, version: Option<&str>, span: Option<&Span>| {
        let range =
            version
                .and_then(leading_numbers)
                .map_or(Range::full(), |version| match version.release() {
                    [_, _] => Release::of(&version).range(),
                    _ => Range::singleton(version),
                });
        let shown = version.unwrap_or_default().to_owned();
        parts.insert(
            name,
            Part {
                range,
                shown,
                span: span.cloned(),
                pinned: true,
                commit: None,
            },
        );
    };
    let (target, at) = (&manifest.target, |section, key| {
        manifest.span(&[section, key])
    });

    add(format!("cpu.{}", target.arch), None, at("target", "arch"));
    add(
        "system.glibc".to_owned(),
        Some(&target.glibc.to_string()),
        at("target", "glibc"),
    );
    target
        .gpus
        .iter()
        .for_each(|gpu| add(format!("gpu.{gpu}"), None, at("target", "gpus")));
    if let Some(driver) = &target.driver {
        let major = leading_numbers(driver).map_or(0, |version| version.release()[0]);
        if let Some(vendor) = Vendor::find(|info| info.driver_majors.contains(&major)) {
            add(
                format!("driver.{}", vendor.info().driver),
                Some(driver),
                at("target", "driver"),
            );
        }
    }
    if let Some(span) = at("target", "compressors") {
        target
            .compressors
            .iter()
            .for_each(|compressor| add(format!("kernel.{compressor}"), None, Some(span)));
    }
    let chosen_at = at("image", "compression").or(at("target", "compressors"));
    add(
        format!("image.{}", manifest.image.compression),
        None,
        chosen_at,
    );

    for edit in &manifest.image.replace {
        add(format!("edit.{}", edit.value.file), None, Some(&edit.span));
    }
    if !packages.is_empty() {
        add("lock.solved".to_owned(), None, None);
    }
    for vendor in Vendor::ALL {
        let section = vendor.info().section;
        let declared = manifest.runtimes.get(vendor).map(|runtime| &runtime.value);
        if declared.is_some_and(|runtime| runtime.supply.from == Provider::Conda) {
            add(format!("conda.{section}"), None, at(section, "from"));
        }
        // The stack replaces ROCm's part with one of its own, which hints can move.
        let locked = || conda_release(packages, vendor.info().conda_version_package);
        if let Some(version) = declared.map(|runtime| runtime.version).or_else(locked) {
            add(
                format!("runtime.{section}"),
                Some(&version.to_string()),
                at(section, "version"),
            );
        }
    }
    if let Some(mpi) = &manifest.mpi {
        let name = mpi.value.name.to_string();
        let locked = packages
            .iter()
            .find(|package| mpi.value.supply.from == Provider::Conda && package.name == name);
        let version = locked
            .map(|package| &package.version)
            .or(mpi.value.version.as_ref());
        add(
            format!("mpi.{name}"),
            version.map(String::as_str),
            Some(&mpi.span),
        );
        if mpi.value.gpu_aware {
            add("mpi.gpu-aware".to_owned(), None, at("mpi", "gpu-aware"));
        }
    }
    for (name, value) in &manifest.env {
        let text = EnvPart::join(value, "");
        add(format!("env.{name}={text}"), None, at("env", name));
    }
    for (name, request) in &manifest.pypi {
        let is_wheel = |name: &str| name.ends_with(".whl");
        let is_built = match &request.source {
            DependencySource::Index { sdist, .. } => *sdist,
            DependencySource::Url { url, .. } => !is_wheel(url.path()),
            DependencySource::Path(path) => !is_wheel(&path.to_string_lossy()),
            DependencySource::Git { .. } => true,
        };
        if is_built {
            add(format!("built.{name}"), None, Some(&request.span));
        }
        if matches!(request.source, DependencySource::Index { name: None, .. })
            && !manifest.substitute.contains_key(name)
        {
            add(format!("index.{name}"), None, Some(&request.span));
        }
    }
    for package in packages {
        let span = manifest
            .pypi
            .get(&package.normal_name())
            .map(|request| &request.span);
        if package.needs_build() {
            add(format!("built.{}", package.name), None, span);
        }
        if matches!(
            package.source,
            crate::model::lock::Source::Pypi { index: None, .. }
        ) {
            add(format!("index.{}", package.name), None, span);
        }
    }
    parts
}

/// The name under which the stack holds what a rule calls `name`, which may have wildcards.
pub fn part_name(name: &str) -> String {
    match name
        .split_once('.')
        .filter(|(kind, _)| KINDS.contains(kind))
    {
        Some((kind @ ("built" | "index"), package)) => {
            format!("{kind}.{}", PackageName::new(package))
        }
        Some(_) => name.to_owned(),
        None => PackageName::new(name).to_string(),
    }
}

/// How messages name a part that is no package.
pub fn title(name: &str) -> Option<String> {
    Some(
        match name
            .split_once('.')
            .filter(|(kind, _)| KINDS.contains(kind))?
        {
            ("runtime", section) if let Some(vendor) = Vendor::of_section(section) => {
                vendor.info().title.to_owned()
            }
            ("driver", driver) if let Some(vendor) = Vendor::find(|info| info.driver == driver) => {
                vendor.info().driver_title.to_owned()
            }
            ("driver", other) => format!("{other} driver"),
            ("mpi" | "system", name) => name.to_owned(),
            (_, other) => format!("`{other}`"),
        },
    )
}

/// `gfx942` for `gpu.gfx942`, and `None` for a package.
pub fn without_kind(name: &str) -> Option<&str> {
    let (kind, rest) = name.split_once('.')?;
    KINDS.contains(&kind).then_some(rest)
}
