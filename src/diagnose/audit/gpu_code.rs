//! Finds libraries that carry GPU code, and none that the target's GPUs can run.

use std::collections::{BTreeSet, HashMap};

use super::knowledge::KNOWN;
use super::linking::chain_text;
use super::roots::Run;
use super::tally::{Fault, Tally};
use super::world::{File, World};
use crate::base::text::join;
use crate::base::wildcard::matches_any_wildcard;
use crate::model::gpu::GpuArch;
use crate::model::vendor::Vendor;
use crate::model::{Code, Finding, Severity};

/// The processors that each generic target runs on, from LLVM's AMDGPU user guide.
const GENERIC: &[(&str, &[&str])] = &[
    (
        "gfx9-generic",
        &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"],
    ),
    ("gfx9-4-generic", &["gfx94", "gfx950"]),
    ("gfx10-1-generic", &["gfx101"]),
    ("gfx10-3-generic", &["gfx103"]),
    ("gfx11-generic", &["gfx110", "gfx115"]),
    ("gfx12-generic", &["gfx120"]),
    ("amdgcnspirv", &["gfx"]),
];

/// A cubin runs on later GPUs of its major release, and PTX on all later ones.
fn runs_on(code: &str, gpu: &str) -> bool {
    let number = |text: &str, start| {
        text.strip_prefix(start)?
            .trim_end_matches(['a', 'f'])
            .parse::<u32>()
            .ok()
    };
    match (
        number(gpu, "sm_"),
        number(code, "sm_"),
        number(code, "compute_"),
    ) {
        (Some(gpu), Some(cubin), _) => cubin / 10 == gpu / 10 && cubin <= gpu,
        (Some(gpu), _, Some(ptx)) => ptx <= gpu,
        _ => {
            code == gpu
                || GENERIC
                    .iter()
                    .any(|(name, all)| *name == code && all.iter().any(|one| gpu.starts_with(one)))
        }
    }
}

/// What the file lacks, as the end of a sentence about it.
fn lack(world: &World, file: &File) -> Option<(String, Option<&'static str>)> {
    if matches_any_wildcard(&KNOWN.private_kernels, file.name()) {
        return None;
    }
    let unserved = |codes: &BTreeSet<String>, make: Option<Vendor>| {
        let is_for = |gpu: &&GpuArch| {
            make == Some(gpu.vendor())
                || codes
                    .iter()
                    .any(|code| Vendor::of_code(code) == Some(gpu.vendor()))
        };
        let gpus = world.deployment.site.target.gpus.iter().filter(is_for);
        let lacking = join(
            gpus.filter(|gpu| !codes.iter().any(|code| runs_on(code, gpu.as_str()))),
            "or",
        );
        let has = if codes.is_empty() {
            String::new()
        } else {
            format!(", only for {}", join(codes, "and"))
        };
        (!lacking.is_empty()).then(|| lacking + &has)
    };
    let in_data = || {
        let lacking = unserved(&world.kernel_data(file)?, Some(Vendor::Amd))?;
        Some((
            format!("has no kernel data for {lacking}"),
            KNOWN
                .kernel_data(file.name())
                .map(|data| data.source.as_str()),
        ))
    };
    unserved(&file.linkage()?.gpu_code, None)
        .map(|lacking| (format!("has no GPU code for {lacking}"), None))
        .or_else(in_data)
}

pub fn check(world: &World, runs: &[Run], tally: &mut Tally) {
    let mut lacks = HashMap::new();
    for run in runs {
        for object in run.first..run.process.objects.len() {
            let file = run.file(object);
            let Some((lack, source)) = lacks.entry(&file.path).or_insert_with(|| lack(world, file))
            else {
                continue;
            };
            let which = if object > run.first { ", which" } else { "" };
            let message = format!("{}{which} {lack}", chain_text(run, object, None));
            let finding = Finding::new(Code::GpuCodeMissing, Severity::Error, [&file.shown], message)
                .hint("use a build of it for the target's GPUs, or take the others out of `gpus` in `[target]`");
            let cause = lack.split(',').next().unwrap_or_default();
            tally.in_run(
                run,
                object,
                Fault::new(
                    cause,
                    Finding {
                        source: source.map(str::to_owned),
                        ..finding
                    },
                ),
            );
        }
    }
}
