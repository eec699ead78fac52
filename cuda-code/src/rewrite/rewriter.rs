//! Collects patches for a cubin, and writes the new image.

use std::collections::{BTreeMap, HashMap};

use object::elf::{self, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, U32, U64};

use super::code::Code;
use super::code_map::{CodeMap, SectionMap};
use super::error::{Refusal, Result};
use super::image::{Function, Image, Section};
use super::movable::Movable;
use super::signature::set_registers_and_stacks;
use super::splice::{Splice, Spliced};
use super::trampoline::{self, Patch};
use super::{record, references};
use crate::ids::SectionIndex;
use crate::sass::{Encoder, Instruction};

/// The architectures whose encodings have been compared with nvcc's.
const ARCHITECTURES: std::ops::RangeInclusive<u32> = 75..=121;
/// The type of the sections that hold the second form of the code.
const SHT_CUDA_CAPSULE: u32 = 0x7000_0016;

/// What to do with a cubin that carries a second form of its code, called Mercury, as those for sm_100 and later do.
///
/// The driver may compile that form again, for a GPU other than the one that the cubin names. The form refers to the
/// original instructions, so the outcome after a rewrite is not known.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum SecondForm {
    /// Leave such a cubin as it is.
    #[default]
    Refuse,
    /// Rewrite the instructions and leave the second form. It suits only a GPU of exactly the cubin's architecture.
    Ignore,
}

/// Adds instructions to a cubin.
pub struct Rewriter<'a> {
    image: Image<'a>,
    code: Vec<Code<'a>>,
    functions: Vec<Function<'a>>,
    /// Why nothing in this cubin can be changed.
    refusal: Option<Refusal>,
    movable: HashMap<SectionIndex, Movable<'a>>,
    patches: BTreeMap<SectionIndex, BTreeMap<u64, Patch>>,
    routines: HashMap<SectionIndex, Vec<Instruction>>,
    /// The original and the new count of registers of each kernel that needs more.
    registers: BTreeMap<SectionIndex, [u32; 2]>,
    /// The same for the bytes of stack.
    stacks: BTreeMap<SectionIndex, [u32; 2]>,
}

impl<'a> Rewriter<'a> {
    /// Reads the tables of a cubin as it was compiled.
    pub fn new(cubin: &'a [u8], second_form: SecondForm) -> Result<Self> {
        let image = Image::parse(cubin)?;
        let has_second_form = image.sections().any(|(_, section)| section.sh_type(LE) == SHT_CUDA_CAPSULE);
        let is_known = ARCHITECTURES.contains(&image.architecture());
        let refusal = if !is_known {
            Some(Refusal::Architecture(image.architecture()))
        } else if image.header.e_type(LE) != elf::ET_EXEC {
            Some(Refusal::NotLinked)
        } else if record::find(&image).is_some() {
            Some(Refusal::AlreadyRewritten)
        } else {
            (has_second_form && second_form == SecondForm::Refuse).then_some(Refusal::SecondForm)
        };
        let code = if is_known { Code::all(&image)? } else { Vec::new() };
        Ok(Self {
            code,
            functions: image.functions()?,
            image,
            refusal,
            movable: HashMap::new(),
            patches: BTreeMap::new(),
            routines: HashMap::new(),
            registers: BTreeMap::new(),
            stacks: BTreeMap::new(),
        })
    }

    /// The architecture that the cubin is for, such as 90.
    pub fn architecture(&self) -> u32 {
        self.image.architecture()
    }

    /// Why nothing in this cubin can be changed, if that is so.
    pub fn refusal(&self) -> Option<Refusal> {
        self.refusal
    }

    /// The code sections, in order of index. There are none if the architecture is not known.
    pub fn code(&self) -> &[Code<'a>] {
        &self.code
    }

    /// Each kernel's section and mangled name.
    pub fn kernels(&self) -> Result<Vec<(SectionIndex, &'a [u8])>> {
        let symbols = self.image.symbols()?;
        let kernels = self.functions.iter().filter(|function| function.is_kernel());
        kernels.map(|kernel| Ok((kernel.section, symbols.symbol_name(LE, kernel.symbol)?))).collect()
    }

    pub(super) fn find(&self, section: SectionIndex) -> Option<Code<'a>> {
        self.code.binary_search_by_key(&section, |code| code.index).ok().map(|found| self.code[found])
    }

    /// Adds a patch. Those for one instruction run in the order in which they were added.
    pub fn add(&mut self, section: SectionIndex, patch: Patch) -> Result<(), Refusal> {
        self.refusal.map_or(Ok(()), Err)?;
        let code = self.find(section).ok_or(Refusal::NoInstruction(patch.offset))?;
        self.movable.entry(section).or_insert_with(|| Movable::new(code)).check(patch.offset)?;
        let patches = self.patches.entry(section).or_default();
        if let Some(earlier) = patches.get_mut(&patch.offset) {
            earlier.append(patch, Encoder { architecture: code.architecture });
        } else {
            patches.insert(patch.offset, patch);
        }
        Ok(())
    }

    /// Sets the code that a section's patches call.
    pub(super) fn set_routines(&mut self, section: SectionIndex, routines: Vec<Instruction>) {
        self.routines.insert(section, routines);
    }

    /// Gives the kernel in a section, which was compiled with `original` registers, at least `needed`.
    pub(super) fn need_registers(&mut self, section: SectionIndex, original: u32, needed: u32) {
        if needed > original {
            let [_, count] = self.registers.entry(section).or_insert([original; 2]);
            *count = needed.max(*count);
        }
    }

    /// Gives the kernel in a section, which was compiled with `original` bytes of stack, `more`.
    pub(super) fn need_stack(&mut self, section: SectionIndex, original: u32, more: u32) {
        self.stacks.insert(section, [original, original.saturating_add(more)]);
    }

    pub(super) fn image(&self) -> &Image<'a> {
        &self.image
    }

    /// Writes the new image. Returns `None` if there are no patches.
    pub fn finish(self) -> Result<Option<Vec<u8>>> {
        if self.patches.is_empty() {
            return Ok(None);
        }
        let (image, granule) = (&self.image, self.image.granule()?);
        let first_functions = || self.functions.iter().filter(|function| function.symbol.st_value(LE) == 0);
        let sizes: HashMap<_, _> = first_functions().map(|first| (first.section, first.symbol.st_size(LE))).collect();
        let (mut map, mut splices, mut replaced) = (CodeMap::default(), Vec::new(), Vec::new());
        for (code, patches) in self.patches.iter().filter_map(|(&index, patches)| Some((self.find(index)?, patches))) {
            let routines = self.routines.get(&code.index).map_or(&[][..], Vec::as_slice);
            let (range, changes) =
                (image.range(image.section(code.index)?)?, trampoline::lay_out(code, routines, patches, granule));
            let section = SectionMap {
                original_size: code.size(),
                rewritten_size: code.size() + changes.appended.len() as u64,
                function_size: sizes.get(&code.index).copied().unwrap_or_default(),
                trampolines: changes.trampolines,
            };
            if u32::try_from(section.rewritten_size.max(section.function_size)).is_err() {
                return Err(crate::error::Error::TooMuchCode.into());
            }
            map.insert(code.index, section);
            replaced.extend(changes.replaced.iter().map(|&(offset, new)| (range.start + offset as usize, new)));
            splices.push(Splice { position: range.end, removed: 0, inserted: changes.appended });
        }

        let needs = |which: usize| {
            [&self.registers, &self.stacks].map(|all| all.iter().map(|(&index, both)| (index, both[which])).collect())
        };
        [map.original_registers, map.original_stacks] = needs(0);
        let mut output = self.copy_with_record(splices, &map, granule)?;
        set_registers_and_stacks(image, &mut output, needs(1).each_ref())?;
        for (position, instruction) in replaced {
            *output.part(position)? = instruction.bits.to_le_bytes();
        }
        for (&index, section) in &map.sections {
            output.section(index)?.sh_size.set(LE, section.rewritten_size);
        }
        // The first function's symbol spans its section. Those of the functions that it carries keep their sizes.
        for function in first_functions() {
            if let Some(section) = map.sections.get(&function.section) {
                output.part::<Sym64<LE>>(image.position(function.symbol))?.st_size.set(LE, section.rewritten_size);
            }
        }
        references::follow(image, &map, &mut output, |section, offset| Some(section.replacing(offset)?.moved))?;
        Ok(Some(output.file))
    }

    /// Copies the image with the splices, and with a last section that holds `map`.
    fn copy_with_record(&self, mut splices: Vec<Splice>, map: &CodeMap, granule: u64) -> Result<Spliced> {
        let image = &self.image;
        let (names_index, count) = (image.names_index()?, image.sections.len());
        let names = image.range(image.section(names_index)?)?;
        // The record follows the names, where it is in no segment. The driver takes the tables for the file's end.
        let mut inserted = record::NAME.to_vec();
        record::write(map, &mut inserted);
        inserted.resize(inserted.len().next_multiple_of(granule as usize), 0);
        let size = inserted.len() - record::NAME.len();
        splices.push(Splice { position: names.end, removed: 0, inserted });
        splices.push(Splice { position: image.table_end(), removed: 0, inserted: vec![0; size_of::<Section>()] });

        let mut output = Spliced::new(image, splices)?;
        output.keep_sections(image, count + 1)?;
        let (table, names_size) = (output.section(names_index)?, (names.len() + record::NAME.len()) as u64);
        table.sh_size.set(LE, names_size);
        let offset = table.sh_offset(LE).wrapping_add(names_size);
        let section = output.section(SectionIndex(count as u32))?;
        section.sh_name = U32::new(LE, names.len() as u32);
        section.sh_type = U32::new(LE, elf::SHT_PROGBITS);
        section.sh_offset = U64::new(LE, offset);
        section.sh_size = U64::new(LE, size as u64);
        section.sh_addralign = U64::new(LE, 1);
        Ok(output)
    }
}
