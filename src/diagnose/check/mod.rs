//! Checks that the versions in a stack agree with each other and with the target. No check needs
//! the network.
//!
//! One call of [`versions()`] passes through the files in this order:
//!
//! 1. [`rule_files`] reads the built-in `rules.toml`, and any files of rules that the manifest
//!    names. [`rules`] holds the types that they are read into.
//! 2. [`stack`] gathers the *parts* that rules can name. Each [`part`] has a range of possible
//!    versions. [`packages`] supplies Python and the packages, from the lock if there is one and
//!    otherwise from the manifest. [`facts`] supplies the rest, such as GPUs and the driver, under
//!    the names that [`names`] defines.
//! 3. [`conflicts`] applies the rules to the stack, and compares ROCm with its Python bindings.
//! 4. [`messages`] turns each conflict into a finding.
//! 5. [`hints`] tries changes to the manifest, which [`edits`] proposes, on copies of the stack,
//!    and suggests those that leave the fewest errors.
//! 6. [`mod@versions`], which drives these steps, adds notes on what the rules do not cover. It
//!    also calls [`mod@builds`], which asks what each package is built for, and [`jit`].
//!
//! [`site()`] is separate, because its result depends on the machine: it compares the manifest with
//! the ROCm that is installed here, or that the probe describes. [`libraries()`] does the same for
//! the libraries of `[site.NAME]`.

mod builds;
mod conflicts;
mod edits;
mod facts;
mod hints;
mod jit;
mod libraries;
mod messages;
mod names;
mod packages;
mod part;
#[cfg(test)]
mod properties;
mod rule_files;
mod rules;
mod site;
mod stack;
mod versions;

pub use builds::Remedy;
pub use builds::is_gpu_package;
pub use libraries::{libraries, library_version};
pub use site::{missing_rocm_files, site};
pub use versions::{builds, versions};
