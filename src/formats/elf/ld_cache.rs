//! Reads the dynamic loader's cache, `/etc/ld.so.cache`.

use std::collections::BTreeMap;

use super::input::{number, string_at};
use crate::model::target::Arch;

pub const PATH: &str = "/etc/ld.so.cache";

/// This has to be searched for, because before glibc 2.32 a table in an older format comes first.
const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_SIZE: usize = 48;
const ENTRY_SIZE: usize = 24;

/// Maps each soname to its path. Variants for newer processors (`glibc-hwcaps`) are left out.
pub fn parse(bytes: &[u8], arch: Arch) -> BTreeMap<String, String> {
    // An entry's flags give its architecture in the high byte, and 3 for a glibc library.
    let wanted_flags = match arch {
        Arch::X86_64 => 0x0303,
        Arch::Ppc64le => 0x0503,
        Arch::Aarch64 => 0x0a03,
    };
    let start = memchr::memmem::find(bytes, MAGIC).unwrap_or(bytes.len());
    let table = &bytes[start..];
    let count = number::<4>(table, MAGIC.len()).unwrap_or(0) as usize;
    let entries = table.get(HEADER_SIZE..).unwrap_or_default();

    let mut cache = BTreeMap::new();
    for entry in entries.chunks_exact(ENTRY_SIZE).take(count) {
        let flags = number::<4>(entry, 0);
        let hwcaps = number::<8>(entry, 16);
        let string_field = |at| string_at(table, number::<4>(entry, at)?);
        if flags == Some(wanted_flags)
            && hwcaps == Some(0)
            && let Some(soname) = string_field(4)
            && let Some(path) = string_field(8)
        {
            cache.entry(soname).or_insert(path);
        }
    }
    cache
}
