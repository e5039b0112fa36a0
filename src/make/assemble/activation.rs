//! What activation does, worked out once and written three ways: for a shell, for Python's start-up, and for uenv.

use serde::Deserialize;
use serde_json::json;

use crate::base::shell::shell_quote;
use crate::model::manifest::EnvPart;
use crate::model::runtime::{CRAY_LIBFABRIC, Mpi, MpiKind, Provider, Runtime, Supply};
use crate::model::target::site_packages;
use crate::model::vendor::Vendor;
use crate::model::{Manifest, keywords};

// A value is text with marks, which start with the one character that a manifest cannot hold.
const PREFIX: &str = "\0prefix";
const CACHE: &str = "\0cache";
/// Where a module has put the site's ROCm.
const MODULE_ROCM: &str = "\0rocm";

/// https://github.com/ROCm/legacy-rocm-build/issues/3894
const SPACE_WARNING: &str = r#"case $_envbuild_root in *" "*) echo "activate: warning: ROCm may find no kernels below a path with a space; mount the image elsewhere" >&2 ;; esac"#;

keywords!(Operation { Set = "set", Default = "default", Prepend = "prepend", Unset = "unset" });

#[derive(Deserialize)]
struct Setting {
    name: String,
    op: Operation,
    #[serde(default)]
    value: String,
    when: Option<String>,
    #[serde(default)]
    python: bool,
}

fn setting(op: Operation, name: &str, value: impl Into<String>) -> Setting {
    Setting {
        name: name.to_owned(),
        op,
        value: value.into(),
        when: None,
        python: false,
    }
}

pub struct Activation<'a> {
    manifest: &'a Manifest,
    id: &'a str,
    /// Shell code that loads the site's modules.
    modules: Vec<String>,
    settings: Vec<Setting>,
    /// The manifest's `[env]`, which has the last word.
    env: Vec<Setting>,
}

impl<'a> Activation<'a> {
    /// `has` says whether the image holds a file.
    pub fn new(manifest: &'a Manifest, id: &'a str, has: impl Fn(&str) -> bool) -> Self {
        #[derive(Deserialize)]
        struct Data {
            setting: Vec<Setting>,
        }
        let mut activation = Self {
            manifest,
            id,
            modules: Vec::new(),
            settings: Vec::new(),
            env: Vec::new(),
        };
        if let Some(mpi) = &manifest.mpi {
            activation.mpi(&mpi.value);
        }
        // Each one goes in front on the search paths, so the first in the table comes last.
        for (vendor, runtime) in manifest.runtimes.iter().rev() {
            activation.gpu_runtime(vendor, &runtime.value);
        }

        let data: Data = toml::from_str(include_str!("activation.toml"))
            .expect("the built-in settings are valid");
        let site_packages = site_packages(manifest.python.value);
        for mut setting in data.setting {
            if setting
                .when
                .as_ref()
                .is_none_or(|path| has(&path.replace("{site-packages}", &site_packages)))
            {
                setting.value = setting
                    .value
                    .replace("{prefix}", PREFIX)
                    .replace("{cache}", CACHE);
                activation.settings.push(setting);
            }
        }
        for (name, parts) in &manifest.env {
            let value = EnvPart::join(parts, PREFIX);
            activation.env.push(Setting {
                python: true,
                ..setting(Operation::Set, name, value)
            });
        }
        activation
    }

    /// A module that is named after the runtime, and has no version, gets the declared one if the site has that.
    fn load_modules(&mut self, supply: &Supply, runtime: &str, version: Option<&str>) {
        for module in &supply.modules {
            let is_bare = module.trim_end_matches("-abi") == runtime;
            let words = [module.as_str()]
                .into_iter()
                .chain(version.filter(|_| is_bare));
            self.modules.push(format!(
                "_envbuild_module {}",
                words.map(shell_quote).collect::<Vec<_>>().join(" ")
            ));
        }
    }

    /// Makes a runtime's programs and libraries the first that are found, and points `homes` at it.
    fn runtime(&mut self, supply: &Supply, homes: &[&str], libraries: &[&str]) {
        let home = if supply.from == Provider::Conda {
            Some(PREFIX)
        } else {
            supply.prefix.as_deref()
        };
        for (name, home) in homes.iter().filter_map(|name| Some((name, home?))) {
            self.settings.push(Setting {
                python: true,
                ..setting(Operation::Set, name, home)
            });
        }
        if let Some(prefix) = &supply.prefix {
            self.search_first(prefix, libraries);
        }
    }

    fn search_first(&mut self, prefix: &str, libraries: &[&str]) {
        self.settings
            .push(setting(Operation::Prepend, "PATH", format!("{prefix}/bin")));
        for folder in libraries.iter().rev() {
            self.settings.push(setting(
                Operation::Prepend,
                "LD_LIBRARY_PATH",
                format!("{prefix}/{folder}"),
            ));
        }
    }

    fn gpu_runtime(&mut self, vendor: Vendor, Runtime { version, supply }: &Runtime) {
        let info = vendor.info();
        let libraries = (info.library_dirs)(*version);
        self.load_modules(supply, info.section, Some(&version.to_string()));
        self.runtime(supply, info.home_variables, libraries);
        // With no prefix declared, the `ROCM_PATH` that the site's module sets is the only guide.
        if vendor == Vendor::Amd && supply.from == Provider::Site && supply.prefix.is_none() {
            self.search_first(MODULE_ROCM, libraries);
        }
    }

    fn mpi(&mut self, mpi: &Mpi) {
        self.load_modules(&mpi.supply, &mpi.name.to_string(), mpi.version.as_deref());
        if mpi.name == MpiKind::CrayMpich {
            let version = shell_quote(mpi.version.as_deref().unwrap_or_default());
            let steps = include_str!("activate_cray.sh").replace("@LIBFABRIC@", CRAY_LIBFABRIC);
            self.modules
                .push(format!("_envbuild_version={version}\n{steps}"));
        }
        self.runtime(&mpi.supply, &[], &["lib"]);
        if !mpi.gpu_aware {
            return;
        }
        match mpi.name {
            MpiKind::CrayMpich => {
                let library = mpi.gtl_library(&self.manifest.target).unwrap_or_default();
                self.settings
                    .push(setting(Operation::Set, "MPICH_GPU_SUPPORT_ENABLED", "1"));
                self.settings
                    .push(setting(Operation::Prepend, "LD_PRELOAD", library));
            }
            MpiKind::Mpich => {
                self.settings
                    .push(setting(Operation::Set, "MPIR_CVAR_ENABLE_GPU", "1"))
            }
            MpiKind::OpenMpi => self.settings.push(setting(
                Operation::Set,
                "OMPI_MCA_opal_cuda_support",
                "true",
            )),
        }
    }

    fn all(&self) -> impl Iterator<Item = &Setting> {
        self.settings.iter().chain(&self.env)
    }

    /// The file `activate`.
    pub fn script(&self) -> String {
        let line = |setting: &Setting| {
            let variables = [
                (PREFIX, "_envbuild_root"),
                (CACHE, "_envbuild_cache"),
                (MODULE_ROCM, "ROCM_PATH"),
            ];
            let mut value = shell_quote(&setting.value);
            for (mark, variable) in variables {
                value = value.replace(mark, &format!("'\"${{{variable}}}\"'"));
            }
            let (name, value) = (
                &setting.name,
                value
                    .strip_prefix("''\"")
                    .map_or(value.clone(), |rest| format!("\"{rest}")),
            );
            let line = match setting.op {
                Operation::Set => format!("export {name}={value}"),
                Operation::Unset => format!("unset {name}"),
                op => format!("_envbuild_{op} {name} {value}"),
            };
            if setting.value.contains(MODULE_ROCM) {
                format!("[ -z \"${{ROCM_PATH:-}}\" ] || {line}")
            } else {
                line
            }
        };
        let settings: Vec<_> = self
            .modules
            .iter()
            .cloned()
            .chain(self.settings.iter().map(line))
            .collect();
        let settings = [
            settings,
            Vec::from_iter(
                self.manifest
                    .runtimes
                    .rocm()
                    .map(|_| SPACE_WARNING.to_owned()),
            ),
        ]
        .concat();
        let env: Vec<_> = self.env.iter().map(line).collect();
        let fill = |line: &str| match line {
            "@SETTINGS@" => settings.join("\n") + "\n",
            "@ENV@" => env.join("\n") + "\n",
            other => other.replace("@ID@", self.id) + "\n",
        };
        include_str!("activate.sh").lines().map(fill).collect()
    }

    /// The module that the image's Python imports when it starts. JSON's strings and lists are also Python's.
    pub fn python_module(&self) -> String {
        let rows = self
            .all()
            .filter(|setting| setting.python)
            .map(|setting| json!([setting.name, setting.op, setting.value]));
        let rows: String = rows.map(|row| format!("    {row},\n")).collect();
        include_str!("startup.py")
            .replacen("IMAGE_ID = \"\"", &format!("IMAGE_ID = \"{}\"", self.id), 1)
            .replacen("]\" = []", &format!("]\" = [\n{rows}]"), 1)
    }

    /// `meta/env.json`. uenv knows only absolute paths and no modules; Python's start-up sets the caches.
    pub fn uenv(&self) -> serde_json::Value {
        let mount = &self.manifest.image.prefix;
        let (mut lists, mut scalars) = (json!({}), json!({}));
        for setting in self.all() {
            let value = setting.value.replace(PREFIX, mount);
            match setting.op {
                _ if value.contains('\0') => {}
                Operation::Prepend => {
                    let mut steps = lists[&setting.name].as_array().cloned().unwrap_or_default();
                    steps.push(json!({ "op": "prepend", "value": [value] }));
                    lists[&setting.name] = steps.into();
                }
                Operation::Unset => scalars[&setting.name] = json!(null),
                Operation::Set | Operation::Default => scalars[&setting.name] = value.into(),
            }
        }
        let description = format!(
            "{} {}, built by envbuild",
            self.manifest.name, self.manifest.version
        );
        let env = json!({ "version": 1, "values": { "list": lists, "scalar": scalars } });
        json!({
            "name": self.manifest.name,
            "description": description,
            "mount": mount,
            "default-view": "default",
            "views": { "default": { "description": description, "root": mount, "env": env } },
        })
    }
}
