//! The places in a cubin that name an instruction by its offset, and so must follow it when it moves.

use object::elf::{self, Rel64, Rela64};
use object::{LittleEndian as LE, U32Bytes};

use super::code_map::{CodeMap, SectionMap};
use super::error::Result;
use super::image::{Image, Section};
use super::splice::Spliced;
use crate::attributes::attributes;
use crate::ids::SectionIndex;

/// The type of `.nv.info` sections.
pub(super) const SHT_CUDA_INFO: u32 = 0x7000_0000;

/// The attributes that list instructions: each one's number, and the size of its records, which start with an offset.
///
/// Lists of places that control goes to are absent, since the branch to a trampoline serves as that place.
const INSTRUCTION_LISTS: &[(u8, usize)] = &[
    (0x1c, 4),  // EIATTR_EXIT_INSTR_OFFSETS
    (0x1d, 4),  // EIATTR_S2RCTAID_INSTR_OFFSETS
    (0x25, 4),  // EIATTR_LD_CACHEMOD_INSTR_OFFSETS
    (0x27, 4),  // EIATTR_ATOM_SYS_INSTR_OFFSETS
    (0x28, 4),  // EIATTR_COOP_GROUP_INSTR_OFFSETS
    (0x2d, 4),  // EIATTR_ATOMF16_EMUL_INSTR_OFFSETS
    (0x2e, 8),  // EIATTR_ATOM16_EMUL_INSTR_REG_MAP
    (0x31, 4),  // EIATTR_INT_WARP_WIDE_INSTR_OFFSETS
    (0x39, 16), // EIATTR_MBARRIER_INSTR_OFFSETS
    (0x44, 8),  // EIATTR_UNUSED_LOAD_BYTE_OFFSET
    (0x47, 4),  // EIATTR_SW_WAR_MEMBAR_SYS_INSTR_OFFSETS
    (0x57, 4),  // EIATTR_STACK_CANARY_TRAP_OFFSETS
    (0x59, 4),  // EIATTR_LOCAL_CTA_ASYNC_STORE_OFFSETS
];

/// Changes each reference to an instruction for which `destination` returns a new offset.
///
/// Returns the section and old offset of each such instruction that the loader patches.
pub(super) fn follow(
    image: &Image,
    map: &CodeMap,
    output: &mut Spliced,
    destination: impl Fn(&SectionMap, u64) -> Option<u64>,
) -> Result<Vec<(SectionIndex, u64)>> {
    let mut relocated = Vec::new();
    for (_, table) in image.sections() {
        let index = SectionIndex(table.sh_info.get(LE));
        let Some(section) = map.sections.get(&index) else { continue };
        for position in positions(image, table)? {
            // A section is smaller than 4 GiB, so the low half of a relocation's offset is all of it.
            let field: &mut U32Bytes<LE> = output.part(position)?;
            let old = u64::from(field.get(LE));
            let within = old % crate::sass::INSTRUCTION_SIZE;
            let Some(new) = destination(section, old - within) else { continue };
            field.set(LE, (new + within) as u32);
            if table.sh_type.get(LE) != SHT_CUDA_INFO {
                relocated.push((index, old - within));
            }
        }
    }
    Ok(relocated)
}

/// Where in the file `table` holds the offsets of instructions.
fn positions(image: &Image, table: &Section) -> Result<Vec<usize>> {
    Ok(match table.sh_type.get(LE) {
        elf::SHT_REL => image.range(table)?.step_by(size_of::<Rel64<LE>>()).collect(),
        elf::SHT_RELA => image.range(table)?.step_by(size_of::<Rela64<LE>>()).collect(),
        SHT_CUDA_INFO => {
            let range = image.range(table)?;
            let lists = attributes(&image.data[range.clone()]).filter_map(|attribute| {
                let &(_, stride) = INSTRUCTION_LISTS.iter().find(|(number, _)| *number == attribute.number)?;
                let start = range.start + attribute.position;
                Some((0..attribute.payload.len() / stride).map(move |record| start + record * stride))
            });
            lists.flatten().collect()
        }
        _ => Vec::new(),
    })
}
