//! The inputs that all steps of a build share. Each step adds its methods in its own file.

use super::cross::build_python;
use crate::base::{Result, Sha256};
use crate::context::Context;
use crate::context::project::Environment;
use crate::context::store::Key;
use crate::make::packages::Tools;
use crate::model::lock::Package;
use crate::model::target::Platform;
use crate::model::{Lock, Manifest, lock};

pub struct Assembler<'a> {
    pub environment: &'a Environment,
    pub lock: &'a Lock,
    /// The platform that the image is for. That of the build machine is `tools.host`.
    pub target: Platform,
    pub tools: Tools<'a>,
}

impl<'a> Assembler<'a> {
    /// Fails if this machine cannot build the image.
    pub fn new(context: &'a Context, environment: &'a Environment, lock: &'a Lock) -> Result<Self> {
        let manifest = &environment.manifest;
        let target = lock::platform(manifest, &lock.packages);
        let tools = Tools::new(context, manifest, build_python(environment, lock)?)?;
        Ok(Self {
            environment,
            lock,
            target,
            tools,
        })
    }

    pub fn manifest(&self) -> &Manifest {
        &self.environment.manifest
    }

    /// The key of a pack with this `content`. It adds all else that shapes the pack's bytes.
    pub fn pack_key(&self, content: impl serde::Serialize) -> Key<'_> {
        let image = &self.manifest().image;
        let mut packages = self.lock.packages.iter();
        let python = packages.find(|package| package.is_conda() && package.name == "python");
        Key::Pack {
            content: Sha256::of_json(&content),
            compression: image.compression,
            prefix: &image.prefix,
            python: python.and_then(Package::archive),
        }
    }
}
