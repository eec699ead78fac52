//! Assembling a test's program into a cubin for sm_90. The encodings are from `tests/data/instructions.txt`.

use object::elf;
use object::write::elf::{FileHeader, SectionHeader, Sym, Writer};

/// The name of the cubin's one kernel.
pub const KERNEL: &str = "kernel";
/// The index of the section that holds it.
pub const SECTION: u32 = 1;

/// An instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Nop,
    /// Goes to the instruction with this index.
    Branch(usize),
    /// Adds 1 to R0.
    Count,
    /// Sets P0 if R0 is below this.
    CompareCount(u32),
    /// Does as `Branch` does if P0 is set.
    BranchIfBelow(usize),
    Barrier,
    /// A barrier that waits for 64 threads, and not for the whole block.
    BarrierOfTwoWarps,
    /// Each lane stores its thread's number, from R5, at the address that it has in R2 and R3.
    Store,
    Trap,
    Exit,
}

fn encode(index: usize, op: Op) -> u128 {
    match op {
        Op::Nop => 0x000fc000000000000000000000007918,
        Op::Barrier => 0x0033de00000100000000000000007b1d,
        Op::BarrierOfTwoWarps => 0x000fec000001000000c1000000007b1d,
        Op::Store => 0x0003ee000c1019060000000502007986,
        Op::Count => 0x000fe20007ffe0ff0000000100007810,
        Op::CompareCount(limit) => 0x000fe40003f01070000000000000780c | u128::from(limit) << 32,
        Op::BranchIfBelow(target) => encode(index, Op::Branch(target)) & !0xf000,
        Op::Trap => 0x003fde0000300000000000040000795c,
        Op::Exit => 0x003fde0003800000000000000000794d,
        Op::Branch(target) => {
            let words = (4 * (target as i128 - index as i128 - 1)) as u128;
            0x003fde00038000000000000000007947 | (words & 0xff) << 16 | (words >> 8 & 0xffff_ffff_ffff) << 34
        }
    }
}

/// Cubins with different `variant`s have the same code and different contents.
pub fn assemble(program: &[Op], variant: u64) -> Vec<u8> {
    // A compiler ends a section with padding that never runs.
    let padded = program.iter().chain(&[Op::Nop]).enumerate();
    let code: Vec<u8> = padded.flat_map(|(index, &op)| encode(index, op).to_le_bytes()).collect();
    let mut file = Vec::new();
    let mut writer = Writer::new(object::Endianness::Little, true, &mut file);
    writer.reserve_file_header();
    let (section, section_name) = (writer.reserve_section_index(), writer.add_section_name(b".text.kernel"));
    let (offset, name) = (writer.reserve(code.len(), 1), writer.add_string(KERNEL.as_bytes()));
    writer.reserve_symbol_index(Some(section));
    writer.reserve_symtab_section_index();
    writer.reserve_symtab();
    writer.reserve_strtab_section_index();
    writer.reserve_strtab();
    writer.reserve_shstrtab_section_index();
    writer.reserve_shstrtab();
    writer.reserve_section_headers();

    let (e_type, e_machine, size) = (elf::ET_EXEC, cuda_code::cubin::EM_CUDA, code.len() as u64);
    let header = FileHeader { os_abi: 0, abi_version: 7, e_type, e_machine, e_entry: variant, e_flags: 90 };
    writer.write_file_header(&header).unwrap();
    writer.write(&code);
    writer.write_null_symbol();
    const IS_KERNEL: u8 = 0x10;
    let (name, section, st_info) = (Some(name), Some(section), elf::STT_FUNC);
    writer.write_symbol(&Sym { name, section, st_info, st_other: IS_KERNEL, st_shndx: 0, st_value: 0, st_size: size });
    writer.write_strtab();
    writer.write_shstrtab();
    writer.write_null_section_header();
    writer.write_section_header(&SectionHeader {
        name: Some(section_name),
        sh_type: elf::SHT_PROGBITS,
        sh_flags: (elf::SHF_ALLOC | elf::SHF_EXECINSTR).into(),
        sh_addr: 0,
        sh_offset: offset as u64,
        sh_size: size,
        sh_link: 0,
        sh_info: 0,
        sh_addralign: 1,
        sh_entsize: 0,
    });
    writer.write_symtab_section_header(2);
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();
    file
}
