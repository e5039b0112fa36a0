//! Classifies a file, and reads what the dynamic loader would read in it.
//!
//! Like the loader, this relies on the program headers. Sections are used only for the GPU code
//! and the constants.

use std::collections::BTreeSet;
use std::io;

use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use serde::{Deserialize, Serialize};

use super::dynamic::DynamicSection;
use super::input::{Input, ReadSeek, string_at, text_at};
use super::symbols::{self, SymbolFilter};
use super::{fatbin, numpy};
use crate::model::probe::Linkage;
use crate::model::target::Arch;

/// What kind of file something is, as far as loading it is concerned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scan {
    /// A program or a shared library.
    Loadable(Arch, Box<Linkage>),
    /// A program or a library for an unsupported processor, with a description of that processor.
    Foreign(String),
    /// An ELF file that nothing loads, such as an object file or GPU code.
    Inert,
    /// A file that is malformed or unreadable, with the reason.
    Damaged(String),
    /// A script, with the interpreter from its `#!` line.
    Script(String),
    Other,
}

/// A binary that uses NumPy's C API gets it through this function.
pub const CAPSULE_READER: &str = "PyCapsule_GetPointer";

pub fn is_elf(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x7fELF")
}

/// Classifies a file. Only the symbols for which `known` returns a name are listed by name.
pub fn scan(source: &mut dyn ReadSeek, known: SymbolFilter) -> Scan {
    match classify(source, known) {
        Ok(scan) => scan,
        Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
            Scan::Damaged(cause.to_string())
        }
        Err(cause) => Scan::Damaged(format!("it cannot be read: {cause}")),
    }
}

fn classify(source: &mut dyn ReadSeek, known: SymbolFilter) -> io::Result<Scan> {
    let mut input = Input::new(source)?;
    let head = input.bytes(0, input.len.min(512))?;
    if let Some(rest) = head.strip_prefix(b"#!") {
        return Ok(Scan::Script(script_interpreter(rest)));
    }
    if !is_elf(&head) {
        return Ok(Scan::Other);
    }

    // The type and the machine have the same offsets in a 32-bit header.
    let header: FileHeader64<Le> = input.record(0)?;
    if header.e_ident.data != elf::ELFDATA2LSB {
        return Ok(Scan::Foreign("a big-endian processor".to_owned()));
    }
    let machine = header.e_machine.get(Le);
    let is_linked = matches!(header.e_type.get(Le), elf::ET_DYN | elf::ET_EXEC);
    if !is_linked || matches!(machine, elf::EM_AMDGPU | elf::EM_CUDA | elf::EM_BPF) {
        return Ok(Scan::Inert);
    }
    if header.e_ident.class != elf::ELFCLASS64 {
        return Ok(Scan::Foreign("a 32-bit processor".to_owned()));
    }

    match processor(&head) {
        Some(arch) => scan_segments(&mut input, &header, arch, known),
        None => Ok(Scan::Foreign(format!("ELF machine {}", machine.0))),
    }
}

/// The processor of the ELF file that starts with these bytes, if it is one that envbuild knows.
pub fn processor(bytes: &[u8]) -> Option<Arch> {
    let (header, _) = object::pod::from_bytes::<FileHeader64<Le>>(bytes).ok()?;
    let arch = match header.e_machine.get(Le) {
        elf::EM_X86_64 => Arch::X86_64,
        elf::EM_AARCH64 => Arch::Aarch64,
        elf::EM_PPC64 => Arch::Ppc64le,
        _ => return None,
    };
    is_elf(bytes).then_some(arch)
}

/// The first word of the line that follows `#!`.
fn script_interpreter(after_shebang: &[u8]) -> String {
    let text = String::from_utf8_lossy(after_shebang);
    let line = text.lines().next().unwrap_or_default();
    let word = line.split_whitespace().next().unwrap_or_default();
    word.to_owned()
}

fn scan_segments(
    input: &mut Input,
    header: &FileHeader64<Le>,
    arch: Arch,
    known: SymbolFilter,
) -> io::Result<Scan> {
    let segments: Vec<ProgramHeader64<Le>> =
        input.table(header.e_phoff.get(Le), header.e_phnum.get(Le).into())?;
    let find = |kind| {
        segments
            .iter()
            .find(|segment| segment.p_type.get(Le) == kind)
    };

    // A file of debugging symbols keeps the program headers, and nothing that they point at.
    if find(elf::PT_DYNAMIC).is_some_and(|dynamic| dynamic.p_filesz.get(Le) == 0) {
        return Ok(Scan::Inert);
    }
    for segment in &segments {
        if segment.p_type.get(Le) == elf::PT_LOAD {
            // An empty segment may start beyond the end of the file.
            let start = segment.p_offset.get(Le).min(input.len);
            input.check(start, segment.p_filesz.get(Le))?;
        }
    }

    let executable_stack = match find(elf::PT_GNU_STACK) {
        Some(stack) => stack.p_flags.get(Le).0 & elf::PF_X.0 != 0,
        // Without this header, the stack is executable by default on x86-64.
        None => arch == Arch::X86_64,
    };
    let mut linkage = Linkage {
        executable_stack,
        ..Linkage::default()
    };

    if let Some(segment) = find(elf::PT_INTERP) {
        let name = input.bytes(segment.p_offset.get(Le), segment.p_filesz.get(Le))?;
        linkage.interpreter = string_at(&name, 0);
    }
    if let Some(segment) = find(elf::PT_DYNAMIC) {
        let dynamic = DynamicSection::read(input, &segments, segment)?;
        let versions = dynamic.describe(input, &mut linkage)?;
        // The loader reads only some of the symbols and none of the sections, so malformed ones do
        // not make the file damaged.
        let outcomes = [
            symbols::read(input, &dynamic, versions, known, &mut linkage),
            read_sections(input, header, &mut linkage),
        ];
        let mut failures = outcomes.into_iter().filter_map(Result::err);
        if let Some(cause) = failures.find(|cause| cause.kind() != io::ErrorKind::InvalidData) {
            return Err(cause);
        }
    }
    Ok(Scan::Loadable(arch, Box::new(linkage)))
}

/// Fills in the GPU code of `linkage`, and the NumPy that it is built for.
fn read_sections(
    input: &mut Input,
    header: &FileHeader64<Le>,
    linkage: &mut Linkage,
) -> io::Result<()> {
    let sections: Vec<SectionHeader64<Le>> =
        input.table(header.e_shoff.get(Le), header.e_shnum.get(Le).into())?;
    let Some(names) = sections.get(usize::from(header.e_shstrndx.get(Le).0)) else {
        return Ok(());
    };
    let names = input.bytes(names.sh_offset.get(Le), names.sh_size.get(Le))?;

    // This is stored only once it is complete, because a partial list would seem to lack GPUs.
    let mut gpu_code = BTreeSet::new();
    for section in &sections {
        let kind = section.sh_type.get(Le);
        let start = section.sh_offset.get(Le);
        let len = section.sh_size.get(Le);
        let name = text_at(&names, section.sh_name.get(Le).into()).unwrap_or_default();
        if name == b".rodata" && linkage.imports.contains(CAPSULE_READER) {
            linkage.old_numpy = numpy::old_numpy(input, section)?;
        } else if kind != elf::SHT_NOBITS {
            gpu_code.extend(fatbin::targets(name, input, start, len)?);
        }
    }
    linkage.gpu_code = gpu_code;
    Ok(())
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn fixture(name: &str) -> Vec<u8> {
        std::fs::read(format!("{}/tests/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    }

    /// A CUDA fat binary with one empty cubin for `sm_90`.
    fn cuda_fatbin() -> Vec<u8> {
        let container = [0xBA55_ED50, 0x0010_0001, 64, 0];
        let entry = [2, 64, 0, 0, 0, 0, 0, 90, 0, 0, 0, 0, 0, 0, 0, 0];
        container
            .into_iter()
            .chain(entry)
            .flat_map(u32::to_le_bytes)
            .collect()
    }

    /// Overwrites a few words near either end, which is where the headers and tables are.
    fn corrupt(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        for _ in 0..rng.usize(1..6) {
            let reach = 1 << rng.usize(6..14);
            let depth = rng.usize(..bytes.len().min(reach) - 8);
            let offset = if rng.bool() {
                depth
            } else {
                bytes.len() - 8 - depth
            };
            let aligned = offset & !3;

            let values = [0, u64::MAX, rng.u64(..), rng.u64(..4096)];
            let value = values[rng.usize(..4)];
            bytes[aligned..aligned + 8].copy_from_slice(&value.to_le_bytes());
        }
        bytes
    }

    #[test]
    fn no_damage_to_a_library_or_its_gpu_code_makes_the_reader_panic() {
        let library = fixture("fuzz/library/libf");
        let bundle = fixture("bundles/llvm-21.ccob");
        let cuda = cuda_fatbin();

        let mut rng = Rng::with_seed(1);
        let mut damaged = 0;
        for _ in 0..2000 {
            let mut file = io::Cursor::new(corrupt(&mut rng, &library));
            if matches!(scan(&mut file, &|_| None), Scan::Damaged(_)) {
                damaged += 1;
            }
            fatbin::gpu_code_of(b".hip_fatbin", &corrupt(&mut rng, &bundle)).ok();
            fatbin::gpu_code_of(b".nv_fatbin", &corrupt(&mut rng, &cuda)).ok();
        }
        assert!(damaged > 100, "{damaged}");
    }
}
