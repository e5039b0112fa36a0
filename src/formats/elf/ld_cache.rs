//! The loader's cache, `/etc/ld.so.cache`.

use std::collections::BTreeMap;

use super::{number, text_at};
use crate::model::target::Arch;

pub const PATH: &str = "/etc/ld.so.cache";

/// Before glibc 2.32 a table in an older format comes first.
const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_SIZE: usize = 48;
const ENTRY_SIZE: usize = 24;

/// Where each soname leads. Variants for newer processors (`glibc-hwcaps`) are left out.
pub fn parse(bytes: &[u8], arch: Arch) -> BTreeMap<String, String> {
    let wanted_flags = match arch {
        Arch::X86_64 => 0x0303,
        Arch::Ppc64le => 0x0503,
        Arch::Aarch64 => 0x0a03,
    };
    let table = &bytes[memchr::memmem::find(bytes, MAGIC).unwrap_or(bytes.len())..];
    let count = number::<4>(table, MAGIC.len()).unwrap_or(0) as usize;
    let mut cache = BTreeMap::new();
    for entry in table
        .get(HEADER_SIZE..)
        .unwrap_or_default()
        .chunks_exact(ENTRY_SIZE)
        .take(count)
    {
        let text = |at| {
            Some(String::from_utf8_lossy(text_at(table, number::<4>(entry, at)?)?).into_owned())
        };
        if let (Some(name), Some(path), Some(0)) = (text(4), text(8), number::<8>(entry, 16))
            && number::<4>(entry, 0) == Some(wanted_flags)
        {
            cache.entry(name).or_insert(path);
        }
    }
    cache
}
