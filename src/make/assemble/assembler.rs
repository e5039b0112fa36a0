//! The inputs that all steps of a build share. Each step adds its methods in its own file.

use super::cross::build_python;
use super::reuse::Reuse;
use crate::base::Result;
use crate::context::Context;
use crate::context::project::Environment;
use crate::context::store::Key;
use crate::formats::pieces::ReusableImage;
use crate::make::packages::{Tools, pack_key};
use crate::model::target::Platform;
use crate::model::{Lock, Manifest, lock};

pub struct Assembler<'a> {
    pub environment: &'a Environment,
    pub lock: &'a Lock,
    /// The platform that the image is for. That of the build machine is `tools.host`.
    pub target: Platform,
    pub tools: Tools<'a>,
    pub reuse: Reuse<'a>,
}

impl<'a> Assembler<'a> {
    /// Fails if this machine cannot build the image.
    pub fn new(
        context: &'a Context,
        environment: &'a Environment,
        lock: &'a Lock,
        reusable: &'a [ReusableImage],
    ) -> Result<Self> {
        let manifest = &environment.manifest;
        let target = lock::platform(manifest, &lock.packages);
        let tools = Tools::new(context, manifest, build_python(environment, lock)?)?;
        Ok(Self {
            environment,
            lock,
            target,
            tools,
            reuse: Reuse::new(context, reusable),
        })
    }

    pub fn manifest(&self) -> &Manifest {
        &self.environment.manifest
    }

    pub fn pack_key(&self, content: impl serde::Serialize) -> Key<'_> {
        pack_key(self.manifest(), &self.lock.packages, content)
    }
}
