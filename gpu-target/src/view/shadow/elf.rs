//! Small ELF files that describe addresses and hold no code.

use object::elf::*;
use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};

use crate::view::host::HOST;

/// A section, at an absolute address.
#[derive(Debug)]
pub struct Section {
    name: &'static str,
    flags: u32,
    address: u64,
    size: u64,
    bytes: Option<Vec<u8>>,
}

impl Section {
    /// Code whose bytes are not in the file.
    pub fn code(name: &'static str, address: u64, size: u64) -> Self {
        Self { name, flags: SHF_ALLOC | SHF_EXECINSTR, address, size, bytes: None }
    }

    /// Data whose bytes are not in the file.
    pub fn data(name: &'static str, address: u64, size: u64) -> Self {
        Self { name, flags: SHF_ALLOC | SHF_WRITE, address, size, bytes: None }
    }

    /// A copy of bytes that are at `address`.
    pub fn copied(name: &'static str, address: u64, bytes: Vec<u8>) -> Self {
        Self { flags: SHF_ALLOC, address, ..Self::unloaded(name, bytes) }
    }

    /// Bytes that only a debugger reads.
    pub fn unloaded(name: &'static str, bytes: Vec<u8>) -> Self {
        Self { name, flags: 0, address: 0, size: bytes.len() as u64, bytes: Some(bytes) }
    }
}

/// A function or a variable, according to its section. It is local, so that it never hides one of the program's.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Symbol {
    pub name: String,
    /// An index into [`File::sections`].
    pub section: usize,
    pub address: u64,
    pub size: u64,
}

/// A file for the host's architecture.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct File {
    pub sections: Vec<Section>,
    pub symbols: Vec<Symbol>,
    /// Makes it a shared object that is mapped whole at this address, as a vDSO is.
    pub mapped_at: Option<u64>,
}

impl File {
    /// The file's bytes.
    pub fn write(&self) -> object::write::Result<Vec<u8>> {
        let mut file = Vec::new();
        let mut writer = Writer::new(object::Endianness::Little, true, &mut file);
        // Without a segment of its own, gdb warns about a copied section.
        let needs_segment = |section: &Section| section.flags != 0 && section.bytes.is_some();
        let segment_count =
            self.mapped_at.iter().len() + self.sections.iter().filter(|found| needs_segment(found)).count();

        writer.reserve_file_header();
        writer.reserve_program_headers(segment_count as u32);
        let mut placed = Vec::new();
        for section in &self.sections {
            let offset = writer.reserve(section.bytes.as_ref().map_or(0, Vec::len), 1) as u64;
            placed.push((writer.reserve_section_index(), writer.add_section_name(section.name.as_bytes()), offset));
        }
        let mut names = Vec::new();
        for symbol in &self.symbols {
            writer.reserve_symbol_index(Some(placed[symbol.section].0));
            names.push(writer.add_string(symbol.name.as_bytes()));
        }
        writer.reserve_symtab_section_index();
        writer.reserve_symtab();
        writer.reserve_strtab_section_index();
        writer.reserve_strtab();
        writer.reserve_shstrtab_section_index();
        writer.reserve_shstrtab();
        writer.reserve_section_headers();

        let e_type = if self.mapped_at.is_some() { ET_DYN } else { ET_EXEC };
        let e_machine = HOST.elf_machine;
        writer.write_file_header(&FileHeader {
            os_abi: ELFOSABI_GNU,
            abi_version: 0,
            e_type,
            e_machine,
            e_entry: 0,
            e_flags: 0,
        })?;
        writer.write_align_program_headers();
        let whole = self.mapped_at.map(|address| (0, address, writer.reserved_len() as u64));
        let copies = self.sections.iter().zip(&placed).filter(|(section, _)| needs_segment(section));
        for (p_offset, address, size) in
            whole.into_iter().chain(copies.map(|(found, place)| (place.2, found.address, found.size)))
        {
            let (p_vaddr, p_paddr, p_filesz, p_memsz) = (address, address, size, size);
            let (p_type, p_flags, p_align) = (PT_LOAD, PF_R, 1);
            writer.write_program_header(&ProgramHeader {
                p_type,
                p_flags,
                p_offset,
                p_vaddr,
                p_paddr,
                p_filesz,
                p_memsz,
                p_align,
            });
        }
        self.sections.iter().flat_map(|section| &section.bytes).for_each(|bytes| writer.write(bytes));
        // gdb 15 finds the interface for just-in-time compilers only among global symbols.
        let (binding, local_count) =
            if self.mapped_at.is_some() { (STB_GLOBAL, 1) } else { (STB_LOCAL, writer.symbol_count()) };
        writer.write_null_symbol();
        for (symbol, name) in self.symbols.iter().zip(names) {
            let is_code = self.sections[symbol.section].flags & SHF_EXECINSTR != 0;
            writer.write_symbol(&Sym {
                name: Some(name),
                section: Some(placed[symbol.section].0),
                st_info: binding << 4 | if is_code { STT_FUNC } else { STT_OBJECT },
                st_other: 0,
                st_shndx: 0,
                st_value: symbol.address,
                st_size: symbol.size,
            });
        }
        writer.write_strtab();
        writer.write_shstrtab();
        writer.write_null_section_header();
        for (section, (_, name, sh_offset)) in self.sections.iter().zip(placed) {
            writer.write_section_header(&SectionHeader {
                name: Some(name),
                sh_type: if section.bytes.is_some() { SHT_PROGBITS } else { SHT_NOBITS },
                sh_flags: section.flags.into(),
                sh_addr: section.address,
                sh_offset,
                sh_size: section.size,
                sh_link: 0,
                sh_info: 0,
                sh_addralign: 1,
                sh_entsize: 0,
            });
        }
        writer.write_symtab_section_header(local_count);
        writer.write_strtab_section_header();
        writer.write_shstrtab_section_header();
        Ok(file)
    }
}
