//! The GPUs for which a library carries code: HIP's offload bundles and CUDA's fat binaries.
//!
//! Only headers are read. A section in a form that is not understood is an error, so that it counts as unknown and
//! never as lacking a GPU.

use std::collections::BTreeSet;
use std::io::{self, Read, SeekFrom};

use super::{Input, invalid, number};

const BUNDLE: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_BUNDLE: &[u8] = b"CCOB";
const FATBIN: u64 = 0xBA55_ED50;

/// Far above the number of targets in a bundle, and the length of a target's name.
const ENTRY_LIMIT: u64 = 1024;

fn malformed() -> io::Error {
    invalid("its GPU code is in an unknown form")
}

/// The GPUs that the section of this name has code for.
pub(super) fn targets(
    name: &[u8],
    input: &mut Input,
    start: u64,
    len: u64,
) -> io::Result<BTreeSet<String>> {
    match name {
        b".hip_fatbin" => hip(input, start, len),
        b".nv_fatbin" => cuda(input, start, len),
        _ => Ok(BTreeSet::new()),
    }
}

/// `.hip_fatbin` holds a bundle for each source file, with padding between them.
pub(super) fn hip(input: &mut Input, start: u64, len: u64) -> io::Result<BTreeSet<String>> {
    input.check(start, len)?;
    let (mut targets, mut at, end) = (BTreeSet::new(), start, start + len);
    while let Some(found) = next_bundle(input, at, end)? {
        let head = input.bytes(found, (end - found).min(32))?;
        let size = if head.starts_with(BUNDLE) {
            input.source.seek(SeekFrom::Start(found))?;
            bundle(&mut input.source.take(end - found), &mut targets)?
        } else {
            // After the magic number come a version and a method; the sizes and a hash end the header.
            let (header, size) = match number::<2>(&head, 4) {
                Some(1) => (20, Some(0)),
                Some(2) => (24, number::<4>(&head, 8)),
                Some(3) => (32, number::<8>(&head, 8)),
                _ => return Err(malformed()),
            };
            input.source.seek(SeekFrom::Start(found + header))?;
            let packed = input.source.take((end - found).saturating_sub(header));
            match number::<2>(&head, 6) {
                Some(0) => bundle(&mut flate2::read::ZlibDecoder::new(packed), &mut targets),
                Some(1) => {
                    let mut decoder = zstd::Decoder::new(packed)?;
                    decoder.window_log_max(31)?;
                    bundle(&mut decoder, &mut targets)
                }
                _ => Err(malformed()),
            }
            .map_err(|_| malformed())?;
            size.ok_or_else(malformed)?
        };
        at = found.saturating_add(size.max(1));
    }
    Ok(targets)
}

/// The first version of the compressed form does not give its length, so the next bundle has to be searched for.
fn next_bundle(input: &mut Input, mut at: u64, end: u64) -> io::Result<Option<u64>> {
    const STEP: u64 = 8192;
    while at < end {
        let window = input.bytes(at, (end - at).min(STEP + BUNDLE.len() as u64))?;
        let is_header =
            |start: &usize| matches!(window.get(start + 4..start + 8), Some([1..=9, 0, 0..=9, 0]));
        let compressed = memchr::memmem::find_iter(&window, COMPRESSED_BUNDLE).find(is_header);
        if let Some(start) = memchr::memmem::find(&window, BUNDLE)
            .into_iter()
            .chain(compressed)
            .min()
        {
            return Ok(Some(at + start as u64));
        }
        at += STEP;
    }
    Ok(None)
}

/// Adds a bundle's targets, and returns its length.
fn bundle(reader: &mut dyn Read, targets: &mut BTreeSet<String>) -> io::Result<u64> {
    let mut read = |len: u64| {
        let mut bytes = Vec::new();
        reader.take(len).read_to_end(&mut bytes)?;
        if bytes.len() as u64 == len {
            Ok(bytes)
        } else {
            Err(malformed())
        }
    };
    let limited = |value: Option<u64>| {
        value
            .filter(|value| *value <= ENTRY_LIMIT)
            .ok_or_else(malformed)
    };
    let head = read(BUNDLE.len() as u64 + 8)?;
    let mut end = head.len() as u64;
    for _ in 0..limited(
        head.strip_prefix(BUNDLE)
            .and_then(|rest| number::<8>(rest, 0)),
    )? {
        let entry = read(24)?;
        let [offset, size, id_len] = [0, 8, 16].map(|at| number::<8>(&entry, at));
        end = end.max(offset.unwrap_or(0).saturating_add(size.unwrap_or(0)));
        targets.extend(processor(&String::from_utf8_lossy(&read(limited(
            id_len,
        )?)?)));
    }
    Ok(end)
}

/// `gfx90a` of `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+`. The host's entry has none.
fn processor(id: &str) -> Option<String> {
    let target = id.split_once("-amdhsa-")?.1.split(':').next()?;
    Some(
        target
            .trim_start_matches("unknown")
            .trim_start_matches('-')
            .to_owned(),
    )
    .filter(|name| !name.is_empty())
}

/// `.nv_fatbin` holds containers, each with cubins and PTX for some architectures.
pub(super) fn cuda(input: &mut Input, start: u64, len: u64) -> io::Result<BTreeSet<String>> {
    input.check(start, len)?;
    let (mut targets, mut at, end) = (BTreeSet::new(), start, start + len);
    while at + 16 <= end {
        let head = input.bytes(at, 16)?;
        let (Some(FATBIN), Some(header @ 16..), Some(size)) = (
            number::<4>(&head, 0),
            number::<2>(&head, 6),
            number::<8>(&head, 8),
        ) else {
            if head[..8] != [0; 8] {
                return Err(malformed());
            }
            at += 8;
            continue;
        };
        at += header;
        let container_end = at
            .checked_add(size)
            .filter(|at| *at <= end)
            .ok_or_else(malformed)?;
        while at < container_end {
            let entry = input.bytes(at, 32)?;
            let (Some(header @ 32..), Some(size), Some(arch)) = (
                number::<4>(&entry, 4),
                number::<8>(&entry, 8),
                number::<4>(&entry, 28),
            ) else {
                return Err(malformed());
            };
            match number::<2>(&entry, 0) {
                Some(1) => targets.extend([format!("compute_{arch}")]),
                Some(2) => targets.extend([format!("sm_{arch}")]),
                _ => {}
            }
            at = (at + header).saturating_add(size);
        }
        at = container_end.next_multiple_of(8);
    }
    Ok(targets)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compressed_bundles_of_each_version_are_read_one_after_another() {
        let mut plain = [
            BUNDLE,
            &[1, 0, 0, 0].map(u64::to_le_bytes)[..3].concat(),
            &32u64.to_le_bytes(),
        ]
        .concat();
        plain.extend(b"hipv4-amdgcn-amd-amdhsa--gfx1100");
        for (llvm, version) in [(18, 1), (19, 2), (21, 3)] {
            let bundle = std::fs::read(format!(
                "{}/tests/bundles/llvm-{llvm}.ccob",
                env!("CARGO_MANIFEST_DIR")
            ))
            .unwrap();
            assert_eq!(number::<2>(&bundle, 4), Some(version));
            let section = [&bundle[..], &[0; 9000], &plain].concat();
            let len = section.len() as u64;
            let targets = hip(
                &mut Input {
                    source: &mut io::Cursor::new(section),
                    len,
                },
                0,
                len,
            )
            .unwrap();
            assert_eq!(Vec::from_iter(targets), ["gfx1100", "gfx90a", "gfx942"]);
        }
    }
}
