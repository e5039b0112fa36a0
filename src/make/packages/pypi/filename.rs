//! What the name of a wheel or an sdist says: its version, and where it runs.

use pep440_rs::Version;

use crate::model::PackageName;
use crate::model::target::Platform;
use crate::model::version::Release;

pub const SDIST_ENDINGS: [&str; 4] = [".tar.gz", ".tgz", ".tar", ".zip"];

/// The parts of `NAME-VERSION[-BUILD]-PYTHON-ABI-PLATFORM.whl`. Each of the last three may be
/// several tags, joined by dots.
pub struct WheelName<'a> {
    version: &'a str,
    build: &'a str,
    pythons: &'a str,
    abis: &'a str,
    platforms: &'a str,
}

/// How well a wheel suits a platform. The greater one is the better match, and the fields are
/// compared in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Fit {
    python: (u8, u64),
    system: u64,
    build: u64,
}

impl<'a> WheelName<'a> {
    pub fn parse(file: &'a str) -> Option<Self> {
        let parts: Vec<_> = file.strip_suffix(".whl")?.split('-').collect();
        let [version, build, pythons, abis, platforms] = match parts[..] {
            [_, version, pythons, abis, platforms] => [version, "", pythons, abis, platforms],
            [_, version, build, pythons, abis, platforms] => {
                [version, build, pythons, abis, platforms]
            }
            _ => return None,
        };
        Some(Self {
            version,
            build,
            pythons,
            abis,
            platforms,
        })
    }

    /// `None` if the wheel does not run on `platform`.
    pub fn fit(&self, platform: &Platform) -> Option<Fit> {
        let python = self
            .pythons
            .split('.')
            .flat_map(|python| self.abis.split('.').map(move |abi| (python, abi)))
            .filter_map(|(python, abi)| python_fit(python, abi, platform.python))
            .max()?;
        let system = self
            .platforms
            .split('.')
            .filter_map(|tag| system_fit(tag, platform))
            .max()?;

        // A build tag starts with a number, and may go on with any text.
        let digits = self.build.split(|c: char| !c.is_ascii_digit()).next();
        let build = digits.unwrap_or_default().parse().unwrap_or(0);
        Some(Fit {
            python,
            system,
            build,
        })
    }
}

/// How specific the ABI is, and then the minor version of Python that the tag names.
fn python_fit(tag: &str, abi: &str, python: Release) -> Option<(u8, u64)> {
    let (implementation, digits) = tag.split_at_checked(2)?;
    let minor = match digits.strip_prefix(&python.major.to_string())? {
        "" => 0,
        minor => minor.parse().ok().filter(|minor| *minor <= python.minor)?,
    };
    let rank = match (implementation, abi) {
        ("cp", _) if abi == tag && minor == python.minor => 3,
        ("cp", "abi3") => 2,
        ("cp", "none") if minor == python.minor => 1,
        ("py", "none") => 0,
        _ => return None,
    };
    Some((rank, minor))
}

/// The minor version of glibc that the tag needs, so that the wheel for the newest one wins.
fn system_fit(tag: &str, platform: &Platform) -> Option<u64> {
    if tag == "any" {
        return Some(0);
    }
    let glibc_minor = match tag.strip_suffix(&format!("_{}", platform.arch))? {
        // This tag names no glibc. It ranks above `any` and below every `manylinux`.
        "linux" => 1,
        "manylinux1" => 5,
        "manylinux2010" => 12,
        "manylinux2014" => 17,
        other => other.strip_prefix("manylinux_2_")?.parse().ok()?,
    };
    (glibc_minor <= platform.glibc.minor).then_some(glibc_minor)
}

/// The version of the package `name` that a wheel or an sdist holds.
pub fn version(name: &PackageName, file: &str) -> Option<Version> {
    if let Some(wheel) = WheelName::parse(file) {
        return wheel.version.replace('_', "-").parse().ok();
    }

    let stem = SDIST_ENDINGS
        .iter()
        .find_map(|ending| file.strip_suffix(ending))?;
    // The package's name may hold dashes too, so each dash is tried as the end of it.
    let (dash, _) = stem
        .match_indices('-')
        .find(|(dash, _)| name.is(&stem[..*dash]))?;
    stem[dash + 1..].parse().ok()
}

/// The package that a wheel or an sdist belongs to.
pub fn package(file: &str) -> Option<PackageName> {
    if WheelName::parse(file).is_some() {
        return file.split('-').next().map(PackageName::new);
    }
    let names = file.match_indices('-');
    names
        .map(|(dash, _)| PackageName::new(&file[..dash]))
        .find(|name| version(name, file).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::target::Arch;

    #[test]
    fn wheels_are_ranked_for_the_target() {
        let rhel8 = Platform {
            arch: Arch::X86_64,
            glibc: Release::new(2, 28),
            python: Release::new(3, 11),
        };
        let fit = |tags: &str| {
            WheelName::parse(&format!("a-1-{tags}.whl"))
                .unwrap()
                .fit(&rhel8)
        };
        let rising = [
            "py2.py3-none-any",
            "py3-none-manylinux1_x86_64",
            "cp38-abi3-manylinux_2_28_x86_64",
            "cp311-cp311-manylinux2014_x86_64.manylinux_2_17_x86_64",
            "cp311-cp311-manylinux_2_28_x86_64",
            "2-cp311-cp311-manylinux_2_28_x86_64",
        ];
        assert!(fit(rising[0]).is_some());
        assert!(rising.windows(2).all(|pair| fit(pair[0]) < fit(pair[1])));
        for unfit in [
            "cp311-cp311-manylinux_2_34_x86_64",
            "cp311-cp311-manylinux_2_17_aarch64",
            "cp311-cp311-musllinux_1_2_x86_64",
            "cp310-cp310-manylinux_2_17_x86_64",
            "cp312-abi3-manylinux_2_17_x86_64",
            "pp311-pypy311_pp73-manylinux_2_17_x86_64",
            "py2-none-any",
        ] {
            assert!(fit(unfit).is_none(), "{unfit}");
        }
    }

    #[test]
    fn an_sdist_s_name_may_hold_dashes() {
        assert_eq!(
            version(&PackageName::new("hip-python"), "HIP-Python-6.2.0.tar.gz"),
            "6.2.0".parse().ok()
        );
        assert_eq!(
            version(&PackageName::new("hip"), "hip-python-6.2.0.tar.gz"),
            None
        );
    }
}
