//! Reads the dynamic section: needed libraries, search paths and symbol versions.

use std::io;

use object::LittleEndian as Le;
use object::elf::{self, Dyn64, ProgramHeader64, Verdaux, Verdef, Vernaux, Verneed};

use super::input::{Input, invalid, string_at};
use crate::model::probe::Linkage;

/// More version records than any real library has. It bounds the work on a damaged file.
const VERSION_LIMIT: u64 = 1 << 16;

pub struct DynamicSection<'a> {
    segments: &'a [ProgramHeader64<Le>],
    entries: Vec<Dyn64<Le>>,
    /// The dynamic string table, which also holds the names of the dynamic symbols.
    pub strings: Vec<u8>,
}

impl<'a> DynamicSection<'a> {
    /// `header` is the `PT_DYNAMIC` entry among the `segments`.
    pub fn read(
        input: &mut Input,
        segments: &'a [ProgramHeader64<Le>],
        header: &ProgramHeader64<Le>,
    ) -> io::Result<Self> {
        let count = header.p_filesz.get(Le) / size_of::<Dyn64<Le>>() as u64;
        let entries = input
            .table::<Dyn64<Le>>(header.p_offset.get(Le), count)?
            .into_iter()
            .take_while(|entry| entry.d_tag.get(Le) != elf::DT_NULL)
            .collect();
        let mut dynamic = Self {
            segments,
            entries,
            strings: Vec::new(),
        };

        let Some(start) = dynamic.file_offset(elf::DT_STRTAB)? else {
            return Err(invalid("its dynamic section is blank"));
        };
        dynamic.strings = input.bytes(start, dynamic.value(elf::DT_STRSZ).unwrap_or(0))?;
        Ok(dynamic)
    }

    /// Fills in the fields of `linkage` that come from the dynamic section.
    pub fn describe(&self, input: &mut Input, linkage: &mut Linkage) -> io::Result<()> {
        for offset in self.values(elf::DT_NEEDED) {
            linkage.needs.push(self.string(offset)?);
        }
        linkage.soname = self.string_value(elf::DT_SONAME)?;
        linkage.runpath = self.string_value(elf::DT_RUNPATH)?;
        linkage.rpath = self.string_value(elf::DT_RPATH)?;
        // The loader ignores the RPATH of a file that has a RUNPATH.
        if linkage.runpath.is_some() {
            linkage.rpath = None;
        }
        let flags = self.value(elf::DT_FLAGS_1).unwrap_or(0);
        linkage.no_default_dirs = flags & elf::DF_1_NODEFLIB.0 != 0;

        let mut budget = VERSION_LIMIT;
        self.read_needed_versions(input, &mut budget, linkage)?;
        self.read_defined_versions(input, &mut budget, linkage)
    }

    fn read_needed_versions(
        &self,
        input: &mut Input,
        budget: &mut u64,
        linkage: &mut Linkage,
    ) -> io::Result<()> {
        let first = self.file_offset(elf::DT_VERNEED)?;
        let libraries = linked_list(input, first, budget, |entry: &Verneed<Le>| entry.vn_next)?;
        for (offset, library) in libraries {
            let first = Some(offset + u64::from(library.vn_aux.get(Le)));
            let versions = linked_list(input, first, budget, |entry: &Vernaux<Le>| entry.vna_next)?;
            for (_, version) in versions {
                // A missing weak version does not stop the file from loading.
                if version.vna_flags.get(Le).0 & elf::VER_FLG_WEAK.0 != 0 {
                    continue;
                }
                let soname = self.string(library.vn_file.get(Le))?;
                let name = self.string(version.vna_name.get(Le))?;
                linkage.needs_versions.entry(soname).or_default().push(name);
            }
        }
        Ok(())
    }

    fn read_defined_versions(
        &self,
        input: &mut Input,
        budget: &mut u64,
        linkage: &mut Linkage,
    ) -> io::Result<()> {
        let first = self.file_offset(elf::DT_VERDEF)?;
        let versions = linked_list(input, first, budget, |entry: &Verdef<Le>| entry.vd_next)?;
        for (offset, version) in versions {
            let name: Verdaux<Le> = input.record(offset + u64::from(version.vd_aux.get(Le)))?;
            linkage.versions.push(self.string(name.vda_name.get(Le))?);
        }
        Ok(())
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

    /// Converts the virtual address under `tag` to an offset in the file.
    fn file_offset(&self, tag: elf::DynamicTag) -> io::Result<Option<u64>> {
        let Some(address) = self.value(tag) else {
            return Ok(None);
        };
        for segment in self.segments {
            if segment.p_type.get(Le) == elf::PT_LOAD
                && let Some(inside) = address.checked_sub(segment.p_vaddr.get(Le))
                && inside < segment.p_filesz.get(Le)
                && let Some(offset) = segment.p_offset.get(Le).checked_add(inside)
            {
                return Ok(Some(offset));
            }
        }
        Err(invalid("its dynamic section points outside the file"))
    }

    fn string(&self, offset: impl Into<u64>) -> io::Result<String> {
        string_at(&self.strings, offset.into())
            .ok_or_else(|| invalid("a name lies outside its table"))
    }

    fn string_value(&self, tag: elf::DynamicTag) -> io::Result<Option<String>> {
        match self.value(tag) {
            Some(offset) => self.string(offset).map(Some),
            None => Ok(None),
        }
    }
}

/// Reads records that each give the distance to the next, and returns them with their offsets.
/// Each record uses up one of the `budget`.
fn linked_list<T: object::Pod>(
    input: &mut Input,
    first: Option<u64>,
    budget: &mut u64,
    distance_to_next: impl Fn(&T) -> object::U32<Le>,
) -> io::Result<Vec<(u64, T)>> {
    let mut records = Vec::new();
    let mut next = first;
    while let Some(offset) = next {
        if *budget == 0 {
            return Err(invalid("its symbol versions have no end"));
        }
        *budget -= 1;

        let record = input.record(offset)?;
        next = match distance_to_next(&record).get(Le) {
            0 => None,
            distance => Some(offset + u64::from(distance)),
        };
        records.push((offset, record));
    }
    Ok(records)
}
