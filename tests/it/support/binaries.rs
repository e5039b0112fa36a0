//! Small real ELF files, made with the C compiler from a description.

use serde::Deserialize;

use super::{Project, run};

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Binary {
    /// Sonames; `NAME@VERSION` also needs that symbol version.
    pub needs: Vec<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    pub exports: Vec<String>,
    /// The symbol version of its exports.
    pub version: Option<String>,
    /// More source, and more flags.
    pub c: String,
    pub flags: Vec<String>,
    /// The entries of a HIP bundle or a CUDA fat binary.
    pub gpu_code: Vec<String>,
    /// Bytes to keep.
    pub cut_to: Option<usize>,
    pub machine: Option<u8>,
}

fn hip_bundle(targets: &[String]) -> Vec<u8> {
    let mut bytes = [
        &b"__CLANG_OFFLOAD_BUNDLE__"[..],
        &(targets.len() as u64).to_le_bytes(),
    ]
    .concat();
    for id in targets
        .iter()
        .map(|target| format!("hipv4-amdgcn-amd-amdhsa--{target}"))
    {
        bytes.extend([0, 0, id.len() as u64].map(u64::to_le_bytes).concat());
        bytes.extend(id.bytes());
    }
    bytes
}

fn cuda_fatbin(targets: &[String]) -> Vec<u8> {
    let mut words = vec![0xBA55_ED50, 0x0010_0001, targets.len() as u32 * 64, 0];
    for (kind, arch) in targets.iter().map(|target| target.split_once('_').unwrap()) {
        words.extend([
            if kind == "sm" { 2 } else { 1 },
            64,
            0,
            0,
            0,
            0,
            0,
            arch.parse().unwrap(),
            0,
            0,
            0,
            0,
            0,
            0,
            0,
            0,
        ]);
    }
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

impl Binary {
    /// A file in `bin/` is a program, one with `.cpython-` in its name an extension module, any other a library.
    pub fn build(&self, project: &Project, path: &str) {
        let name = path.rsplit('/').next().unwrap();
        let work = format!("cc/{path}");
        let (mut source, mut flags) = (self.c.clone(), self.flags.clone());
        let module = name
            .contains(".cpython-")
            .then(|| format!("PyInit_{}", name.split('.').next().unwrap()));
        source.extend(
            self.exports
                .iter()
                .chain(&module)
                .map(|symbol| format!("void {symbol}(void) {{}}\n")),
        );
        for (index, need) in self.needs.iter().enumerate() {
            let (soname, version) = need
                .split_once('@')
                .map_or((need.as_str(), None), |(name, at)| {
                    (name, Some(at.to_owned()))
                });
            if version.is_some() {
                source += &format!(
                    "void stub{index}(void); void use{index}(void) {{ stub{index}(); }}\n"
                );
            }
            let stub = Self {
                exports: vec![format!("stub{index}")],
                version,
                ..Self::default()
            };
            stub.build(project, &format!("{work}/{soname}"));
            flags.push(format!("{work}/{soname}"));
        }
        if let Some(first) = self.gpu_code.first() {
            let (section, bytes) = if first.starts_with("gfx") {
                ("hip", hip_bundle(&self.gpu_code))
            } else {
                ("nv", cuda_fatbin(&self.gpu_code))
            };
            let bytes = format!("{bytes:?}").replace('[', "{").replace(']', "}");
            source += &format!(
                "const unsigned char code[] __attribute__((section(\".{section}_fatbin\"))) = {bytes};\n"
            );
        }
        if let Some(version) = &self.version {
            project.write(
                &format!("{work}/versions"),
                format!("{version} {{ global: *; }};"),
            );
            flags.push(format!("-Wl,--version-script={work}/versions"));
        }
        flags.extend(
            self.rpath
                .iter()
                .map(|list| format!("-Wl,--disable-new-dtags,-rpath,{list}")),
        );
        flags.extend(
            self.runpath
                .iter()
                .map(|list| format!("-Wl,--enable-new-dtags,-rpath,{list}")),
        );
        if path.contains("/bin/") && !name.contains(".so") {
            source += "int main(void) { return 0; }\n";
            flags.extend(["-nostdlib", "-Wl,-e,main"].map(String::from));
        } else {
            flags.extend(["-shared", "-nostdlib"].map(String::from));
            flags.extend(module.is_none().then(|| format!("-Wl,-soname,{name}")));
        }
        project
            .write(&format!("{work}/source.c"), source)
            .write(path, "");
        let mut cc = project.program("cc");
        run(cc
            .args([
                "-fPIC",
                "-Wl,--no-as-needed",
                "-o",
                path,
                &format!("{work}/source.c"),
            ])
            .args(flags))
        .exits(0);

        let mut bytes = std::fs::read(project.path(path)).unwrap();
        bytes[18] = self.machine.unwrap_or(bytes[18]);
        bytes.truncate(self.cut_to.unwrap_or(usize::MAX));
        project.write(path, bytes);
    }
}
