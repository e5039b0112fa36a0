//! `mark`: makes a version in a directory the default, deprecated or withdrawn.

use serde::Serialize;

use crate::base::{Error, Result};
use crate::context::Context;
use crate::deliver::publish::standing::{Mark, Marks, Standing};
use crate::deliver::publish::{Destination, directory, marking};
use crate::model::manifest::Name;

/// Every `module load` and `run` prints the reason.
const REASON_CHARS: usize = 1000;

#[derive(Serialize)]
pub struct Marked {
    pub name: Name,
    pub version: Name,
    #[serde(flatten)]
    pub standing: Standing,
}

pub fn mark(
    context: &Context,
    (destination, name, version): (Destination, Name, Name),
    mark: &Mark,
) -> Result<Marked> {
    let Destination::Directory(dir) = &destination else {
        return Err(Error::usage("only a version in a directory can be marked")
            .hint("a registry has no place for marks; tell its users in another way"));
    };
    if let Mark::Deprecated(reason) | Mark::Withdrawn(reason) = mark
        && !(1..=REASON_CHARS).contains(&reason.trim().chars().count())
    {
        let message = format!("a mark needs a reason of up to {REASON_CHARS} characters");
        return Err(Error::usage(message).hint("say why, and which version to use instead"));
    }
    // The marks of a version that has been deleted can still be taken away.
    let is_there = directory::image_path(dir, name.as_str(), version.as_str()).is_file();
    let before = Marks::read(&dir.join(name.as_str()))?.of(&version);
    let is_marked = before.default || before.notice().is_some();
    if !(is_there || (is_marked && matches!(mark, Mark::Clear))) {
        return Err(destination.lacks(&name, &version));
    }
    let standing = marking::mark(dir, &name, &version, mark)?;
    if before.default && standing.withdrawn.is_some() {
        let warning = format!("`{name}` has no default now; mark another version as that");
        context.report.warn(&warning);
    }
    Ok(Marked {
        standing,
        name,
        version,
    })
}
