//! The inputs that all steps of the PyPI solve share. Each step adds its methods in its own file.

use super::previous::Previous;
use crate::context::project::Environment;
use crate::make::packages::Tools;
use crate::model::target::Platform;

pub struct Resolver<'a> {
    pub environment: &'a Environment,
    pub tools: Tools<'a>,
    pub previous: &'a Previous<'a>,
    /// The target's platform, with the Python that conda chose.
    pub target: Platform,
}
