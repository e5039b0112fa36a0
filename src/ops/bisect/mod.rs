//! `bisect`: finds the changes between a good and a bad stack that make a test fail.
//!
//! `end` reads the two arguments, with the help of `restore`, and `steps` lists the changes between
//! them. `bisection` tests both ends. Then `search` chooses sets of changes, and `trials` tries
//! each: `mix` solves it, and `tester` builds and tests it. `observed` judges the result.

mod bisection;
mod end;
mod mix;
mod observed;
mod quiet;
mod restore;
mod search;
mod steps;
mod tester;
mod trials;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use super::changes::Change;
use super::reuse;
use crate::base::fs::{create_dir_all, lock, remove_tree, stamp};
use crate::base::serialize::lossy_path;
use crate::base::text::count;
use crate::base::{Error, ErrorKind, IoContext, Result, Sha256};
use crate::context::Context;
use crate::context::project::{project_root, state_dir};
use crate::formats::pieces::ReusableImage;
use crate::make::assemble::image_id;
pub use bisection::BisectOptions;
use bisection::Bisection;
use end::Given;
use mix::Mixer;
use quiet::Quiet;
use search::{Set, Verdict};
use trials::{Record, Trial};

#[derive(Serialize)]
pub struct Bisected {
    /// These changes fail together, and no fewer do.
    pub culprits: Vec<Change>,
    /// The culprits cannot be solved without these.
    pub needed: Vec<Change>,
    /// The dependencies that come or go with those, which may be what matters.
    pub dependencies: Vec<Change>,
    /// Whether some part of the culprits could be built, and not tested. That part may be enough.
    #[serde(skip)]
    pub may_be_fewer: bool,
    /// All changes from the good end to the bad one.
    pub changes: Vec<Change>,
    /// The images that were tested, apart from the two ends.
    pub trials: Vec<ShownTrial>,
    /// The sets of changes that could not be solved, built or tested.
    pub skipped: Vec<ShownTrial>,
    #[serde(serialize_with = "lossy_path")]
    pub logs: PathBuf,
    /// An error if there is no culprit.
    #[serde(skip)]
    pub verdict: Result<()>,
}

#[derive(Serialize)]
pub struct ShownTrial {
    changes: Vec<String>,
    result: Verdict,
    reason: Option<String>,
}

pub fn bisect(context: &Context, options: &BisectOptions) -> Result<Bisected> {
    let given = [
        Given::find(context, options.good)?,
        Given::find(context, options.bad)?,
    ];
    let manifest_path = given[1].lender(&given[0]).unwrap_or("bisect.toml".into());
    let dir = work_dir(&manifest_path, &given, options)?;
    // A second run of the same bisection would replace the first one's images.
    let _turn = lock(&dir.with_extension("lock"))?;
    let mut record = Record::read(&dir);
    if options.smoke.fresh || record.ends.is_empty() {
        record = Record::default();
        remove_tree(&dir)?;
    } else {
        let done = count(record.ends.len() + record.tested(), "test");
        let what = format!("after {done}; `--fresh` starts again");
        context.report.status("Resuming", &what);
    }
    create_dir_all(&dir)?;

    let mut good = given[0].to_end(context, &given[1], &dir.join("good"))?;
    let mut bad = given[1].to_end(context, &given[0], &dir.join("bad"))?;
    good.borrow_from(&bad, &*context.report)?;
    bad.borrow_from(&good, &*context.report)?;
    let steps = steps::between(&good, &bad, options.argv.is_empty())?;
    let mut reusable = reuse::named(context, options.reuse)?;
    for image in [&good, &bad]
        .into_iter()
        .filter_map(|end| end.image.as_ref())
    {
        reusable.extend(ReusableImage::open(&image.path).ok().flatten());
    }

    let quiet = context.with_reporter(Arc::new(Quiet(context.report.clone())))?;
    let mixer = Mixer {
        context: &quiet,
        good: &good,
        bad: &bad,
        steps: &steps,
        manifest_path: &manifest_path,
    };
    let bisection = Bisection {
        context,
        options,
        mixer: &mixer,
        reusable: &reusable,
        dir: &dir,
    };
    let found = bisection.run(&mut record).map_err(with_resuming_hint)?;
    Record::remove(&dir);

    let changes = |set: &Set| Vec::from_iter(set.iter().map(|it| steps[*it].change.clone()));
    let show = |trial: &Trial| ShownTrial {
        changes: changes(&trial.changes)
            .into_iter()
            .map(|it| it.name)
            .collect(),
        result: trial.verdict,
        reason: trial.reason.clone(),
    };
    let (skipped, trials) = record
        .trials
        .iter()
        .map(show)
        .partition(|it| it.result == Verdict::Skipped);
    let (culprits, needed) = found.clone().unwrap_or_default();
    let dependencies = match found {
        Ok(_) => mixer.followers(&(&culprits | &needed))?,
        Err(_) => Vec::new(),
    };
    let is_untested_part = |trial: &Trial| {
        trial.verdict == Verdict::Skipped
            && trial.logs.is_some()
            && trial.changes.is_subset(&culprits)
    };
    Ok(Bisected {
        dependencies,
        may_be_fewer: record.trials.iter().any(is_untested_part),
        culprits: changes(&culprits),
        needed: changes(&needed),
        changes: steps.iter().map(|step| step.change.clone()).collect(),
        trials,
        skipped,
        logs: dir,
        verdict: found.map(drop),
    })
}

/// A directory in the project, which the compute nodes can reach. Its name covers all that the
/// trials depend on, so that only the same bisection is resumed.
fn work_dir(manifest: &Path, ends: &[Given; 2], options: &BisectOptions) -> Result<PathBuf> {
    let ends = ends.each_ref().map(|end| {
        let manifest = end.environment.as_ref().map(|it| &it.manifest);
        let id = manifest.and_then(|it| image_id(it, &end.lock).ok());
        (&end.lock, id, end.image.as_ref().map(|image| image.seal))
    });
    let words = Vec::from_iter(options.argv.iter().map(|word| word.as_encoded_bytes()));
    // The program or its script may have been edited. A later word may name what it writes.
    let script = options
        .argv
        .iter()
        .take(2)
        .map(Path::new)
        .find(|path| path.is_file());
    let smoke = &options.smoke;
    let place = (
        smoke.launcher_kind,
        smoke.no_device,
        Sha256::of_file(manifest).ok(),
    );
    let id = Sha256::of_json(&(ends, words, script.map(stamp), place)).short();

    let root = project_root(&manifest.with_file_name(""));
    let dir = state_dir(&root)?.join("bisect");
    create_dir_all(&dir)?;
    Ok(dir.canonicalize().on("find", &dir)?.join(id))
}

fn with_resuming_hint(error: Error) -> Error {
    if error.kind == ErrorKind::Interrupted && error.hint.is_none() {
        return error.hint("the same command goes on from here");
    }
    error
}
