//! `.nv_debug_info_reg_sass`. Debug information names PTX registers, and this says where each really is.

use std::collections::HashMap;
use std::ops::Range;

use gimli::Reader as _;

use super::reader::{Reader, reader};
use crate::ids::Bank;
use crate::sass::INSTRUCTION_SIZE;

/// A place that holds up to 32 bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Storage {
    /// A register. `shift` is 16 for its upper half.
    Register { bank: Bank, index: u32, shift: u32 },
    /// Local memory, at an offset from the general register `base`, or from 0.
    Spilled { base: Option<u32>, offset: u32 },
}

impl Storage {
    /// Decodes the `class << 24 | index` of this map and of the call frame information.
    pub fn decode(code: u32) -> Option<Self> {
        let index = code & 0xff_ffff;
        let whole = |bank| Self::Register { bank, index, shift: 0 };
        let half = |bank| Self::Register { bank, index: index / 2, shift: index % 2 * 16 };
        Some(match code >> 24 {
            0x2 => whole(Bank::Predicate),
            0x4 => half(Bank::General),
            0x5 => whole(Bank::General),
            0x6 => Self::Spilled { base: None, offset: index },
            0x7 => Self::Spilled { base: Some(index >> 16), offset: index & 0xffff },
            0x9 => whole(Bank::UniformPredicate),
            0xa => half(Bank::Uniform),
            0xb => whole(Bank::Uniform),
            _ => return None,
        })
    }
}

/// A place that holds one word of a PTX register during some instructions.
#[derive(Debug, Clone)]
pub struct Holding {
    /// Which 32 bits of the value. Words need not be in adjacent registers, nor live equally long.
    pub word: usize,
    /// Where the word is.
    pub storage: Storage,
    /// The instructions from the one that puts the word there through the last one that needs it.
    pub instructions: Range<u64>,
}

/// Returns the holdings by function and register name. Their offsets count from each function's start.
pub(super) fn parse(section: &[u8]) -> HashMap<String, HashMap<String, Vec<Holding>>> {
    let mut input = reader(section);
    std::iter::from_fn(|| parse_function(&mut input).ok()).collect()
}

fn parse_function(input: &mut Reader) -> gimli::Result<(String, HashMap<String, Vec<Holding>>)> {
    let function = input.read_null_terminated_slice()?.to_string_lossy().into_owned();
    let mut registers: HashMap<String, Vec<Holding>> = HashMap::new();
    for _ in 0..input.read_u32()? {
        let word = input.read_u32()? as usize % 4;
        let name = input.read_null_terminated_slice()?.to_string_lossy().into_owned();
        let (code, first, last) = (input.read_u32()?, input.read_u32()?, input.read_u32()?);
        let instructions = first.into()..u64::from(last) + INSTRUCTION_SIZE;
        registers.entry(name).or_default().extend(Storage::decode(code).map(|storage| Holding {
            word,
            storage,
            instructions,
        }));
    }
    Ok((function, registers))
}
