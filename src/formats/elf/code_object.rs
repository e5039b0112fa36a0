//! Reads a code object: the ELF file that holds compiled kernels for an AMD GPU.

use object::read::elf::{ElfFile64, FileHeader};
use object::{Endianness, Object, ObjectSymbol};

const EM_AMDGPU: u16 = 224;

/// The low byte of `e_flags` for each processor, from LLVM's AMDGPU user guide.
const AMD_PROCESSORS: &[(u8, &str)] = &[
    (0x2a, "gfx803"),
    (0x2c, "gfx900"),
    (0x2f, "gfx906"),
    (0x30, "gfx908"),
    (0x32, "gfx90c"),
    (0x33, "gfx1010"),
    (0x36, "gfx1030"),
    (0x37, "gfx1031"),
    (0x38, "gfx1032"),
    (0x3f, "gfx90a"),
    (0x40, "gfx940"),
    (0x41, "gfx1100"),
    (0x43, "gfx1150"),
    (0x44, "gfx1103"),
    (0x46, "gfx1101"),
    (0x47, "gfx1102"),
    (0x48, "gfx1200"),
    (0x4a, "gfx1151"),
    (0x4b, "gfx941"),
    (0x4c, "gfx942"),
    (0x4e, "gfx1201"),
    (0x4f, "gfx950"),
];

/// What an AMD GPU code object was compiled for, and the kernels in it.
pub struct CodeObject {
    pub processor: String,
    pub kernels: Vec<String>,
}

impl CodeObject {
    /// The error's text completes the sentence "the code object …".
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let file = ElfFile64::<Endianness>::parse(bytes)
            .map_err(|cause| format!("is no 64-bit ELF file: {cause}"))?;
        let header = file.elf_header();
        let machine = header.e_machine(file.endian()).0;
        if machine != EM_AMDGPU {
            return Err(format!("is for ELF machine {machine}, not for an AMD GPU"));
        }

        let number = header.e_flags(file.endian()).0.to_le_bytes()[0];
        let processor = known_processor(number)
            .or_else(|| processor_in_note(bytes))
            .ok_or_else(|| format!("is for the unknown processor {number:#x}"))?;

        // Each kernel has a descriptor, whose symbol is the kernel's name followed by `.kd`.
        let kernels = file
            .dynamic_symbols()
            .filter_map(|symbol| symbol.name().ok()?.strip_suffix(".kd"))
            .map(str::to_owned)
            .collect();
        Ok(Self { processor, kernels })
    }
}

fn known_processor(number: u8) -> Option<String> {
    let (_, name) = AMD_PROCESSORS.iter().find(|(known, _)| *known == number)?;
    Some((*name).to_owned())
}

/// The processor that the metadata note names, for GPUs newer than the table.
fn processor_in_note(bytes: &[u8]) -> Option<String> {
    const TRIPLE: &[u8] = b"amdgcn-amd-amdhsa--";
    let start = memchr::memmem::find(bytes, TRIPLE)? + TRIPLE.len();
    let name = bytes[start..]
        .iter()
        .take_while(|byte| byte.is_ascii_alphanumeric());
    Some(name.map(|byte| char::from(*byte)).collect())
}
