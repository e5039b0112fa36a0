//! Reads what the loader would: through the program headers, since those are what it trusts.

use std::collections::BTreeSet;
use std::io::{self, SeekFrom};

use object::LittleEndian as Le;
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use serde::{Deserialize, Serialize};

use super::{Input, ReadSeek, fatbin, invalid, is_elf, text_at};
use crate::model::probe::Linkage;
use crate::model::target::Arch;

/// More version records than any library has. It ends a chain that loops.
const VERSION_LIMIT: u64 = 1 << 16;

/// What a file is to the loader.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scan {
    /// A program or a shared library.
    Loadable(Arch, Box<Linkage>),
    /// The same for a processor that envbuild does not serve, which this names.
    Foreign(String),
    /// An ELF file that nothing loads, such as an object file or GPU code.
    Inert,
    /// With the reason.
    Damaged(String),
    /// With the interpreter in its first line.
    Script(String),
    Other,
}

/// Of the dynamic symbols, only those for which `known` gives a name are kept, under that name.
pub fn scan(source: &mut dyn ReadSeek, known: &dyn Fn(&[u8]) -> Option<String>) -> Scan {
    let read = |source: &mut dyn ReadSeek| {
        let len = source.seek(SeekFrom::End(0))?;
        classify(&mut Input { source, len }, known)
    };
    read(source).unwrap_or_else(|cause| match cause.kind() {
        io::ErrorKind::InvalidData => Scan::Damaged(cause.to_string()),
        _ => Scan::Damaged(format!("it cannot be read: {cause}")),
    })
}

fn classify(input: &mut Input, known: &dyn Fn(&[u8]) -> Option<String>) -> io::Result<Scan> {
    let head = input.bytes(0, input.len.min(512))?;
    if let Some(line) = head.strip_prefix(b"#!") {
        let line = String::from_utf8_lossy(line);
        return Ok(Scan::Script(
            line.lines()
                .next()
                .unwrap_or_default()
                .split_whitespace()
                .take(1)
                .collect(),
        ));
    }
    if !is_elf(&head) {
        return Ok(Scan::Other);
    }
    let header: FileHeader64<Le> = input.one(0)?;
    if header.e_ident.data != elf::ELFDATA2LSB {
        return Ok(Scan::Foreign("a big-endian processor".to_owned()));
    }
    let arch = match header.e_machine.get(Le) {
        _ if !matches!(header.e_type.get(Le), elf::ET_DYN | elf::ET_EXEC) => {
            return Ok(Scan::Inert);
        }
        elf::EM_AMDGPU | elf::EM_CUDA | elf::EM_BPF => return Ok(Scan::Inert),
        _ if header.e_ident.class != elf::ELFCLASS64 => {
            return Ok(Scan::Foreign("a 32-bit processor".to_owned()));
        }
        elf::EM_X86_64 => Arch::X86_64,
        elf::EM_AARCH64 => Arch::Aarch64,
        elf::EM_PPC64 => Arch::Ppc64le,
        other => return Ok(Scan::Foreign(format!("ELF machine {}", other.0))),
    };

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
    for segment in segments
        .iter()
        .filter(|segment| segment.p_type.get(Le) == elf::PT_LOAD)
    {
        input.check(
            segment.p_offset.get(Le).min(input.len),
            segment.p_filesz.get(Le),
        )?;
    }
    let mut linkage = Linkage {
        // With no word on it, x86-64 takes the stack to be executable.
        executable_stack: find(elf::PT_GNU_STACK).map_or(arch == Arch::X86_64, |stack| {
            stack.p_flags.get(Le).0 & elf::PF_X.0 != 0
        }),
        ..Linkage::default()
    };
    if let Some(segment) = find(elf::PT_INTERP) {
        let name = input.bytes(segment.p_offset.get(Le), segment.p_filesz.get(Le))?;
        linkage.interpreter =
            text_at(&name, 0).map(|name| String::from_utf8_lossy(name).into_owned());
    }
    if let Some(segment) = find(elf::PT_DYNAMIC) {
        let dynamic = Dynamic::read(input, &segments, segment)?;
        dynamic.describe(input, &mut linkage)?;
        // The loader does without sections, so a fault in them only costs what they would have told.
        if let Err(cause) = from_sections(input, &header, &dynamic.strings, known, &mut linkage)
            && cause.kind() != io::ErrorKind::InvalidData
        {
            return Err(cause);
        }
    }
    Ok(Scan::Loadable(arch, Box::new(linkage)))
}

struct Dynamic<'a> {
    segments: &'a [ProgramHeader64<Le>],
    entries: Vec<Dyn64<Le>>,
    strings: Vec<u8>,
}

impl<'a> Dynamic<'a> {
    fn read(
        input: &mut Input,
        segments: &'a [ProgramHeader64<Le>],
        own: &ProgramHeader64<Le>,
    ) -> io::Result<Self> {
        let count = own.p_filesz.get(Le) / size_of::<Dyn64<Le>>() as u64;
        let mut entries: Vec<Dyn64<Le>> = input.table(own.p_offset.get(Le), count)?;
        entries.truncate(
            entries
                .iter()
                .take_while(|entry| entry.d_tag.get(Le) != elf::DT_NULL)
                .count(),
        );
        let mut dynamic = Self {
            segments,
            entries,
            strings: Vec::new(),
        };
        let start = dynamic
            .place(elf::DT_STRTAB)?
            .ok_or_else(|| invalid("its dynamic section is blank"))?;
        dynamic.strings = input.bytes(start, dynamic.value(elf::DT_STRSZ).unwrap_or(0))?;
        Ok(dynamic)
    }

    fn values(&self, tag: elf::DynamicTag) -> impl Iterator<Item = u64> {
        self.entries
            .iter()
            .filter(move |entry| entry.d_tag.get(Le) == tag)
            .map(|entry| entry.d_val.get(Le))
    }

    /// Of several entries with one tag, the loader keeps the last.
    fn value(&self, tag: elf::DynamicTag) -> Option<u64> {
        self.values(tag).last()
    }

    /// Where in the file the address under `tag` lies.
    fn place(&self, tag: elf::DynamicTag) -> io::Result<Option<u64>> {
        let Some(address) = self.value(tag) else {
            return Ok(None);
        };
        let mut loaded = self
            .segments
            .iter()
            .filter(|segment| segment.p_type.get(Le) == elf::PT_LOAD);
        let place = loaded.find_map(|segment| {
            let inside = address
                .checked_sub(segment.p_vaddr.get(Le))
                .filter(|at| *at < segment.p_filesz.get(Le))?;
            segment.p_offset.get(Le).checked_add(inside)
        });
        place
            .map(Some)
            .ok_or_else(|| invalid("its dynamic section points outside the file"))
    }

    fn text(&self, offset: impl Into<u64>) -> io::Result<String> {
        let text = text_at(&self.strings, offset.into())
            .ok_or_else(|| invalid("a name lies outside its table"))?;
        Ok(String::from_utf8_lossy(text).into_owned())
    }

    fn describe(&self, input: &mut Input, linkage: &mut Linkage) -> io::Result<()> {
        let text = |tag| self.value(tag).map(|offset| self.text(offset)).transpose();
        linkage.needs = self
            .values(elf::DT_NEEDED)
            .map(|offset| self.text(offset))
            .collect::<io::Result<_>>()?;
        linkage.soname = text(elf::DT_SONAME)?;
        linkage.runpath = text(elf::DT_RUNPATH)?;
        linkage.rpath = text(elf::DT_RPATH)?.filter(|_| linkage.runpath.is_none());
        linkage.no_default_folders =
            self.value(elf::DT_FLAGS_1).unwrap_or(0) & elf::DF_1_NODEFLIB.0 != 0;

        let mut budget = VERSION_LIMIT;
        let needs = chain(
            input,
            self.place(elf::DT_VERNEED)?,
            &mut budget,
            |need: &elf::Verneed<Le>| need.vn_next,
        )?;
        for (at, need) in needs {
            let first = Some(at + u64::from(need.vn_aux.get(Le)));
            let versions = chain(input, first, &mut budget, |version: &elf::Vernaux<Le>| {
                version.vna_next
            })?;
            for (_, version) in versions {
                if version.vna_flags.get(Le).0 & elf::VER_FLG_WEAK.0 == 0 {
                    let wanted = linkage
                        .needs_versions
                        .entry(self.text(need.vn_file.get(Le))?)
                        .or_default();
                    wanted.push(self.text(version.vna_name.get(Le))?);
                }
            }
        }
        for (at, own) in chain(
            input,
            self.place(elf::DT_VERDEF)?,
            &mut budget,
            |own: &elf::Verdef<Le>| own.vd_next,
        )? {
            let name: elf::Verdaux<Le> = input.one(at + u64::from(own.vd_aux.get(Le)))?;
            linkage.versions.push(self.text(name.vda_name.get(Le))?);
        }
        Ok(())
    }
}

/// Records of which each gives the distance to the next, with their offsets.
fn chain<T: object::Pod>(
    input: &mut Input,
    mut at: Option<u64>,
    budget: &mut u64,
    step: impl Fn(&T) -> object::U32<Le>,
) -> io::Result<Vec<(u64, T)>> {
    let mut records = Vec::new();
    while let Some(offset) = at {
        *budget = budget
            .checked_sub(1)
            .ok_or_else(|| invalid("its symbol versions have no end"))?;
        let record = input.one(offset)?;
        at = Some(step(&record).get(Le))
            .filter(|step| *step > 0)
            .map(|step| offset + u64::from(step));
        records.push((offset, record));
    }
    Ok(records)
}

fn from_sections(
    input: &mut Input,
    header: &FileHeader64<Le>,
    strings: &[u8],
    known: &dyn Fn(&[u8]) -> Option<String>,
    linkage: &mut Linkage,
) -> io::Result<()> {
    let sections: Vec<SectionHeader64<Le>> =
        input.table(header.e_shoff.get(Le), header.e_shnum.get(Le).into())?;
    let extent =
        |section: &SectionHeader64<Le>| (section.sh_offset.get(Le), section.sh_size.get(Le));
    let Some((start, len)) = sections
        .get(usize::from(header.e_shstrndx.get(Le).0))
        .map(extent)
    else {
        return Ok(());
    };
    let names = input.bytes(start, len)?;
    let mut gpu_code = BTreeSet::new();
    for section in sections
        .iter()
        .filter(|section| section.sh_type.get(Le) != elf::SHT_NOBITS)
    {
        let (start, len) = extent(section);
        match text_at(&names, section.sh_name.get(Le).into()) {
            _ if section.sh_type.get(Le) == elf::SHT_DYNSYM => {
                for symbol in
                    input.table::<Sym64<Le>>(start, len / size_of::<Sym64<Le>>() as u64)?
                {
                    let is_used = symbol.st_shndx.get(Le) == elf::SHN_UNDEF;
                    let name = text_at(strings, symbol.st_name.get(Le).into()).and_then(known);
                    if is_used {
                        &mut linkage.imports
                    } else {
                        &mut linkage.exports
                    }
                    .extend(name);
                }
            }
            Some(name) => gpu_code.extend(fatbin::targets(name, input, start, len)?),
            _ => {}
        }
    }
    linkage.gpu_code = gpu_code;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_damage_to_a_library_or_its_gpu_code_makes_the_reader_panic() {
        let library = std::fs::read(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/fuzz/library/libf"
        ))
        .unwrap();
        let bundle = std::fs::read(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/bundles/llvm-21.ccob"
        ))
        .unwrap();
        let fatbin = [
            0xBA55_ED50,
            0x0010_0001,
            64,
            0,
            2,
            64,
            0,
            0,
            0,
            0,
            0,
            90,
            0,
            0,
            0,
            0,
            0,
            0,
            0,
            0,
        ]
        .map(u32::to_le_bytes)
        .concat();
        let (mut rng, mut damaged) = (fastrand::Rng::with_seed(1), 0);
        let mut spoil = |bytes: &[u8]| {
            let mut bytes = bytes.to_vec();
            for _ in 0..rng.usize(1..6) {
                // The headers and tables lie at both ends.
                let reach = 1 << rng.usize(6..14);
                let depth = rng.usize(..bytes.len().min(reach) - 8);
                let at = if rng.bool() {
                    depth
                } else {
                    bytes.len() - 8 - depth
                } & !3;
                bytes[at..at + 8].copy_from_slice(
                    &[0, u64::MAX, rng.u64(..), rng.u64(..4096)][rng.usize(..4)].to_le_bytes(),
                );
            }
            io::Cursor::new(bytes)
        };
        for _ in 0..2000 {
            damaged += usize::from(matches!(
                scan(&mut spoil(&library), &|_| None),
                Scan::Damaged(_)
            ));
            for (bytes, read) in [
                (&bundle, fatbin::hip as fn(&mut Input, _, _) -> _),
                (&fatbin, fatbin::cuda),
            ] {
                let len = bytes.len() as u64;
                read(
                    &mut Input {
                        source: &mut spoil(bytes),
                        len,
                    },
                    0,
                    len,
                )
                .ok();
            }
        }
        assert!(damaged > 100, "{damaged}");
    }
}
