//! What activating an image does. It is worked out once, and written in three forms: for a shell,
//! for Python's start-up, and for the `uenv` tool.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::json;

use crate::base::shell::shell_quote;
use crate::context::host::modules;
use crate::model::Manifest;
use crate::model::frameworks::FRAMEWORKS;
use crate::model::manifest::EnvPart;
use crate::model::runtime::{Mpi, MpiKind, Provider, Runtime, is_system_prefix};
use crate::model::setting::{Operation, Setting};
use crate::model::site_library;
use crate::model::target::{Arch, site_packages};
use crate::model::vendor::Vendor;

// These marks stand in a value for paths that are known only at activation. They start with NUL,
// the one character that a manifest cannot hold.
/// Where the image is mounted.
pub const PREFIX: &str = "\0prefix";
/// A writable directory that is private to the user and the image.
const CACHE: &str = "\0cache";
/// Where a module has put the site's ROCm.
const MODULE_ROCM: &str = "\0rocm";

/// The shell variable that holds each mark's path.
const MARK_VARIABLES: [(&str, &str); 3] = [
    (PREFIX, "_envbuild_root"),
    (CACHE, "_envbuild_cache"),
    (MODULE_ROCM, "ROCM_PATH"),
];

/// The bug is <https://github.com/ROCm/legacy-rocm-build/issues/3894>.
const SPACE_WARNING: &str = "case $_envbuild_root in *\" \"*) echo \"activate: warning: \
    ROCm may find no kernels below a path with a space; mount the image elsewhere\" >&2 ;; esac";

#[derive(Deserialize)]
struct BuiltInSettings {
    setting: Vec<Setting>,
}

impl Setting {
    pub fn new(op: Operation, name: &str, value: impl Into<String>) -> Self {
        Self {
            name: name.to_owned(),
            op,
            value: value.into(),
            when: Vec::new(),
            python: false,
        }
    }

    /// Has the image's Python make this change too, so that it works without activation.
    pub fn also_in_python(mut self) -> Self {
        self.python = true;
        self
    }

    fn shell_line(&self) -> String {
        let name = &self.name;
        let value = self.shell_value();
        let line = match self.op {
            Operation::Set => format!("export {name}={value}"),
            Operation::Unset => format!("unset {name}"),
            // `activate.sh` defines a function for each of the others.
            op => format!("_envbuild_{op} {name} {value}"),
        };
        if self.value.contains(MODULE_ROCM) {
            format!("[ -z \"${{ROCM_PATH:-}}\" ] || {line}")
        } else {
            line
        }
    }

    /// The value in single quotes, which each mark interrupts to expand its variable.
    fn shell_value(&self) -> String {
        let mut value = shell_quote(&self.value);
        for (mark, variable) in MARK_VARIABLES {
            value = value.replace(mark, &format!("'\"${{{variable}}}\"'"));
        }
        // A mark at the start leaves an empty pair of quotes before it.
        match value.strip_prefix("''\"") {
            Some(rest) => format!("\"{rest}"),
            None => value,
        }
    }
}

pub struct Activation<'a> {
    manifest: &'a Manifest,
    /// The image's id, which names its cache directory.
    id: &'a str,
    settings: Vec<Setting>,
    /// How many of `settings` are for the site, and so come before its libraries' modules.
    site_settings: usize,
    /// The manifest's `[env]`, which is applied last so that it wins.
    env: Vec<Setting>,
    is_for_build: bool,
}

impl<'a> Activation<'a> {
    /// `has_file` says whether the image holds a path.
    pub fn new(manifest: &'a Manifest, id: &'a str, has_file: impl Fn(&str) -> bool) -> Self {
        let mut activation = Self {
            manifest,
            id,
            settings: Vec::new(),
            site_settings: 0,
            env: Vec::new(),
            is_for_build: false,
        };
        if let Some(mpi) = &manifest.mpi {
            activation.add_mpi(&mpi.value);
        }
        // Each runtime goes to the front of the search paths, so the first must be added last.
        for (vendor, runtime) in manifest.runtimes.iter().rev() {
            activation.add_gpu_runtime(vendor, &runtime.value);
        }
        activation.add_library_prefixes();
        activation.site_settings = activation.settings.len();
        activation.add_built_in_settings(has_file);
        activation.with_env(&manifest.env)
    }

    /// The activation of a source build, which sets these variables in place of `[env]`.
    pub fn for_build(self, env: &BTreeMap<String, Vec<EnvPart>>) -> Self {
        let mut activation = self.with_env(env);
        activation.is_for_build = true;
        // The script's `NAME_DIR` gives way to a module's other variables, and so it does to these.
        for name in activation.manifest.libraries.keys() {
            let variable = |suffix| format!("{}_{suffix}", site_library::variable_stem(name));
            let others = ["INCLUDEDIR", "LIBDIR", "PKGCONFIG_NAME"].map(variable);
            if others.iter().any(|other| env.contains_key(other)) {
                let unset = Setting::new(Operation::Unset, &variable("DIR"), "");
                activation.env.insert(0, unset);
            }
        }
        activation
    }

    fn with_env(mut self, env: &BTreeMap<String, Vec<EnvPart>>) -> Self {
        self.env.clear();
        for (name, parts) in env {
            let setting = Setting::new(Operation::Set, name, EnvPart::join(parts, PREFIX));
            self.env.push(setting.also_in_python());
        }
        self
    }

    /// Adds the variables that the image's packages need. `[env]` still wins over them.
    pub fn with(mut self, settings: &[Setting]) -> Self {
        self.settings.extend_from_slice(settings);
        self
    }

    fn add(&mut self, op: Operation, name: &str, value: impl Into<String>) {
        self.settings.push(Setting::new(op, name, value));
    }

    fn add_built_in_settings(&mut self, has_file: impl Fn(&str) -> bool) {
        let built_in: BuiltInSettings = toml::from_str(include_str!("activation.toml"))
            .expect("the built-in settings are valid");
        let site_packages = site_packages(self.manifest.python.value);
        let cuda_target = match self.manifest.target.arch {
            Arch::Aarch64 => "targets/sbsa-linux".to_owned(),
            arch => format!("targets/{arch}-linux"),
        };
        let expand = |text: &str| {
            let text = text.replace("{site-packages}", &site_packages);
            text.replace("{cuda-target}", &cuda_target)
        };

        let of_frameworks = FRAMEWORKS.values().flat_map(|entry| &entry.variables);
        for mut setting in built_in.setting.into_iter().chain(of_frameworks.cloned()) {
            if !setting.when.iter().all(|path| has_file(&expand(path))) {
                continue;
            }
            let value = expand(&setting.value).replace("{prefix}", PREFIX);
            setting.value = value.replace("{cache}", CACHE);
            self.settings.push(setting);
        }
    }

    fn add_gpu_runtime(&mut self, vendor: Vendor, runtime: &Runtime) {
        let Runtime { version, supply } = runtime;
        let info = vendor.info();

        let home = if supply.from == Provider::Conda {
            Some(PREFIX)
        } else {
            supply.prefix.as_deref()
        };
        if let Some(home) = home {
            for name in info.home_variables {
                let setting = Setting::new(Operation::Set, name, home);
                self.settings.push(setting.also_in_python());
            }
        }

        let library_dirs = (info.library_dirs)(*version);
        if let Some(prefix) = &supply.prefix {
            self.prepend_search_paths(prefix, library_dirs);
        } else if vendor == Vendor::Amd && supply.from == Provider::Site {
            // With no prefix declared, the only guide is the `ROCM_PATH` from the site's module.
            self.prepend_search_paths(MODULE_ROCM, library_dirs);
        }
    }

    fn add_mpi(&mut self, mpi: &Mpi) {
        if let Some(prefix) = &mpi.supply.prefix {
            self.prepend_search_paths(prefix, &["lib"]);
        }
        if mpi.gpu_aware {
            self.enable_gpu_aware_mpi(mpi);
        }
    }

    fn enable_gpu_aware_mpi(&mut self, mpi: &Mpi) {
        match mpi.name {
            MpiKind::CrayMpich => {
                // Cray MPICH keeps its GPU support in a separate library, the GPU transport layer.
                let library = mpi.gtl_library(&self.manifest.target).unwrap_or_default();
                self.add(Operation::Set, "MPICH_GPU_SUPPORT_ENABLED", "1");
                self.add(Operation::Prepend, "LD_PRELOAD", library);
            }
            MpiKind::Mpich => self.add(Operation::Set, "MPIR_CVAR_ENABLE_GPU", "1"),
            MpiKind::OpenMpi => self.add(Operation::Set, "OMPI_MCA_opal_cuda_support", "true"),
        }
    }

    /// uenv and the audit see only these. The script does the rest, once it has loaded the modules.
    fn add_library_prefixes(&mut self) {
        for library in self.manifest.libraries.values() {
            if let Some(prefix) = &library.supply.prefix
                && !is_system_prefix(Path::new(prefix))
            {
                self.prepend_search_paths(prefix, &["lib", "lib64"]);
            }
        }
    }

    /// Makes the programs and libraries below `prefix` the first that are found.
    fn prepend_search_paths(&mut self, prefix: &str, library_dirs: &[&str]) {
        self.add(Operation::Prepend, "PATH", format!("{prefix}/bin"));
        for dir in library_dirs.iter().rev() {
            let path = format!("{prefix}/{dir}");
            self.add(Operation::Prepend, "LD_LIBRARY_PATH", path);
        }
    }

    fn all_settings(&self) -> impl Iterator<Item = &Setting> {
        self.settings.iter().chain(&self.env)
    }

    /// The file `activate`, filled in from the template `activate.sh`.
    pub fn script(&self) -> String {
        let (of_site, of_image) = self.settings.split_at(self.site_settings);
        let mut settings = modules::of_runtimes(&self.manifest.declared_site());
        settings.extend(of_site.iter().map(Setting::shell_line));
        let mpi = self.manifest.mpi.as_ref();
        if self.is_for_build && mpi.is_some_and(|mpi| mpi.value.supply.from == Provider::Site) {
            settings.push(modules::MPI_HEADERS.to_owned());
        }
        settings.extend(modules::of_libraries(&self.manifest.libraries));
        settings.extend(of_image.iter().map(Setting::shell_line));
        if self.manifest.runtimes.rocm().is_some() {
            settings.push(SPACE_WARNING.to_owned());
        }
        let env: Vec<_> = self.env.iter().map(Setting::shell_line).collect();

        let fill = |line: &str| match line {
            "@FUNCTIONS@" => modules::FUNCTIONS.to_owned() + "\n",
            "@SETTINGS@" => settings.join("\n") + "\n",
            "@ENV@" => env.join("\n") + "\n",
            other => other.replace("@ID@", self.id) + "\n",
        };
        include_str!("activate.sh").lines().map(fill).collect()
    }

    /// The module that the image's Python imports when it starts, filled in from `startup.py`.
    pub fn python_module(&self) -> String {
        // A JSON list of strings is valid Python too.
        let rows: String = self
            .all_settings()
            .filter(|setting| setting.python)
            .map(|setting| json!([setting.name, setting.op, setting.value]))
            .map(|row| format!("    {row},\n"))
            .collect();
        include_str!("startup.py")
            .replacen("IMAGE_ID = \"\"", &format!("IMAGE_ID = \"{}\"", self.id), 1)
            .replacen("]\" = []", &format!("]\" = [\n{rows}]"), 1)
    }

    /// The content of `meta/env.json`. uenv knows only absolute paths, and no modules.
    pub fn uenv(&self) -> serde_json::Value {
        let Manifest { name, version, .. } = self.manifest;
        let mount = &self.manifest.image.prefix;
        let description = format!("{name} {version}, built by envbuild");
        let env = json!({ "version": 1, "values": self.uenv_values(mount) });
        json!({
            "name": name,
            "description": description,
            "mount": mount,
            "default-view": "default",
            "views": { "default": { "description": description, "root": mount, "env": env } },
        })
    }

    fn uenv_values(&self, mount: &str) -> serde_json::Value {
        let mut lists = json!({});
        let mut scalars = json!({});
        for setting in self.all_settings() {
            let value = setting.value.replace(PREFIX, mount);
            // uenv cannot express the other marks. Python's start-up sets the caches instead.
            if value.contains('\0') {
                continue;
            }
            match setting.op {
                Operation::Prepend | Operation::Append => {
                    let mut steps = lists[&setting.name].as_array().cloned().unwrap_or_default();
                    steps.push(json!({ "op": setting.op, "value": [value] }));
                    lists[&setting.name] = steps.into();
                }
                Operation::Unset => scalars[&setting.name] = json!(null),
                Operation::Set | Operation::Default => scalars[&setting.name] = value.into(),
            }
        }
        json!({ "list": lists, "scalar": scalars })
    }
}
