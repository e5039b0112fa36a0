//! Packages from conda and PyPI: where they come from, and how their archives are installed.

pub mod conda;
mod fetch;
mod indexes;
pub mod pypi;
pub mod relocate;
mod tools;

pub use fetch::disagreement;
pub use indexes::named_index;
pub use tools::Tools;
