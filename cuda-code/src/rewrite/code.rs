//! One section of code, as it was compiled.

use std::collections::HashMap;

use bytes::Buf;
use object::{LittleEndian as LE, elf};

use super::error::{Error, Result};
use super::image::Image;
use super::references::SHT_CUDA_INFO;
use crate::attributes::attributes;
use crate::cubin::MAX_CODE_SIZE;
use crate::ids::SectionIndex;
use crate::sass::{INSTRUCTION_SIZE, Instruction};

const INDIRECT_BRANCH_TARGETS: u8 = 0x34;
const UNUSED_LOAD_BYTES: u8 = 0x44;

/// A code section. It holds a function, and in optimised code the functions that only it calls.
#[derive(Debug, Clone, Copy)]
pub struct Code<'a> {
    /// Which section of the file it is.
    pub index: SectionIndex,
    /// The architecture that it is for, such as 90.
    pub architecture: u32,
    words: &'a [[u8; INSTRUCTION_SIZE as usize]],
    attributes: &'a [u8],
}

impl<'a> Code<'a> {
    /// The code sections of an image, in order of index.
    pub(super) fn all(image: &Image<'a>) -> Result<Vec<Self>> {
        let mut attributes = HashMap::new();
        for (_, section) in image.sections().filter(|(_, section)| section.sh_type.get(LE) == SHT_CUDA_INFO) {
            attributes.insert(section.sh_info.get(LE), &image.data[image.range(section)?]);
        }
        let (mut all, mut ranges) = (Vec::new(), Vec::new());
        for (index, section) in image.sections() {
            if section.sh_flags.get(LE) & u64::from(elf::SHF_EXECINSTR) == 0 || section.sh_size.get(LE) == 0 {
                continue;
            }
            let range = image.range(section)?;
            if range.len() as u64 >= MAX_CODE_SIZE {
                return Err(crate::error::Error::TooMuchCode.into());
            }
            let (words, []) = image.data[range.clone()].as_chunks() else {
                return Err(Error::Layout("a code section ends within an instruction"));
            };
            let attributes = attributes.get(&index.0).copied().unwrap_or_default();
            all.push(Self { index, architecture: image.architecture(), words, attributes });
            ranges.push(range);
        }
        ranges.sort_by_key(|range| range.start);
        if ranges.windows(2).any(|pair| pair[0].end > pair[1].start) {
            return Err(Error::Layout("two code sections overlap"));
        }
        Ok(all)
    }

    /// Its size in bytes.
    pub fn size(self) -> u64 {
        self.words.len() as u64 * INSTRUCTION_SIZE
    }

    /// The instruction that starts at `offset`.
    pub fn instruction(self, offset: u64) -> Option<Instruction> {
        let word = self.words.get((offset / INSTRUCTION_SIZE) as usize)?;
        offset.is_multiple_of(INSTRUCTION_SIZE).then(|| self.decode(word))
    }

    /// Every instruction, with its offset.
    pub fn instructions(self) -> impl DoubleEndedIterator<Item = (u64, Instruction)> + use<'a> {
        self.words.iter().enumerate().map(move |(index, word)| (index as u64 * INSTRUCTION_SIZE, self.decode(word)))
    }

    fn decode(self, word: &[u8; INSTRUCTION_SIZE as usize]) -> Instruction {
        Instruction { bits: u128::from_le_bytes(*word), architecture: self.architecture }
    }

    /// The compiler widens some loads. This gives the number of bytes that each of those is for, by its offset.
    pub(super) fn wanted_bytes(self) -> HashMap<u64, u32> {
        let lists = attributes(self.attributes).filter(|attribute| attribute.number == UNUSED_LOAD_BYTES);
        let next = |input: &mut &[u8]| {
            let (offset, used) = (input.try_get_u32_le().ok()?, input.try_get_u32_le().ok()?);
            Some((offset.into(), used.checked_ilog2().unwrap_or(0) + 1))
        };
        lists.flat_map(|mut list| std::iter::from_fn(move || next(&mut list.payload))).collect()
    }

    /// The targets that the compiler lists for each indirect branch, by the branch's offset.
    pub fn indirect_targets(self) -> HashMap<u64, Vec<u64>> {
        let next = |input: &mut &[u8]| {
            let word = |input: &mut &[u8]| input.try_get_u32_le().ok().map(u64::from);
            let (offset, _, count) = (word(input)?, word(input)?, word(input)?);
            Some((offset, (0..count).map(|_| word(input)).collect::<Option<_>>()?))
        };
        let lists = attributes(self.attributes).filter(|attribute| attribute.number == INDIRECT_BRANCH_TARGETS);
        lists.flat_map(|mut list| std::iter::from_fn(move || next(&mut list.payload))).collect()
    }
}
