//! `.debug_frame`: where each function keeps its caller's registers.
//!
//! gimli cannot read it, because NVIDIA's register numbers do not fit 16 bits.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use gimli::Reader as _;
use gimli::constants::*;

use super::reader::{Reader, reader};
use super::register_map::Storage;
use crate::ids::Bank;

/// Where the caller's value of a register is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// The value has been overwritten.
    Lost,
    /// It is in this register.
    InRegister(Bank, u32),
    /// It is in local memory, this far from the canonical frame address.
    Saved(i64),
}

/// The rules at one instruction.
#[derive(Debug, Clone, Default)]
pub struct Row {
    /// The canonical frame address is this general register plus this offset.
    pub cfa: Option<(u32, i64)>,
    /// The caller's value of this general register starts the return address. A kernel has none. In a function that a
    /// kernel carries, it is an offset in the kernel.
    pub return_register: Option<u32>,
    rules: HashMap<(Bank, u32), Rule>,
}

impl Row {
    /// Says where the caller's value of a register is.
    pub fn rule(&self, bank: Bank, index: u32) -> Rule {
        self.rules.get(&(bank, index)).copied().unwrap_or(Rule::Lost)
    }

    /// The registers that are needed to find the caller's.
    pub fn registers(&self) -> impl Iterator<Item = (Bank, u32)> {
        let holding = |rule: &Rule| if let Rule::InRegister(bank, index) = *rule { Some((bank, index)) } else { None };
        self.rules.values().filter_map(holding).chain(self.cfa.map(|(base, _)| (Bank::General, base)))
    }
}

#[derive(Debug)]
struct Entry {
    end: u64,
    common: usize,
    instructions: Range<usize>,
}

/// The call frame information of a cubin.
#[derive(Debug)]
pub struct CallFrames {
    section: Vec<u8>,
    by_start: BTreeMap<u64, Entry>,
}

/// Splits off an entry. Returns its body, and the offset of its common entry unless it is one itself.
fn split_entry<'a>(input: &mut Reader<'a>) -> gimli::Result<(Reader<'a>, Option<usize>)> {
    let (length, format) = input.read_initial_length()?;
    let mut body = input.split(length)?;
    let common = body.read_offset(format)?;
    Ok((body, Some(common).filter(|&offset| offset as u32 != u32::MAX)))
}

impl CallFrames {
    pub(super) fn parse(section: Vec<u8>) -> Self {
        let (whole, mut by_start) = (reader(&section), BTreeMap::new());
        let mut input = whole;
        while let Ok((mut body, common)) = split_entry(&mut input) {
            if let (Some(common), Ok(start), Ok(size)) = (common, body.read_u64(), body.read_u64()) {
                let instructions = body.offset_from(whole)..input.offset_from(whole);
                by_start.insert(start, Entry { end: start.saturating_add(size), common, instructions });
            }
        }
        Self { section, by_start }
    }

    /// The rules that hold at an offset in the cubin's layout.
    pub fn row_at(&self, pc: u64) -> Option<Row> {
        let (&start, entry) = self.by_start.range(..=pc).next_back().filter(|(_, entry)| pc < entry.end)?;
        let (mut common, None) = split_entry(&mut reader(self.section.get(entry.common..)?)).ok()? else { return None };
        let _version = common.read_u8().ok()?;
        common.read_null_terminated_slice().ok().filter(|augmentation| augmentation.is_empty())?;
        let (code_unit, data_unit) = (common.read_uleb128().ok()?, common.read_sleb128().ok()?);
        let row = Row { return_register: register(&mut common)?.map(|(_, index)| index), ..Row::default() };
        let mut interpreter = Interpreter { code_unit, data_unit, initial: Row::default(), row };
        interpreter.run(common, 0)?;
        interpreter.initial = interpreter.row.clone();
        interpreter.run(reader(&self.section[entry.instructions.clone()]), pc - start)?;
        Some(interpreter.row)
    }
}

/// Executes call frame instructions, to build a row.
struct Interpreter {
    code_unit: u64,
    data_unit: i64,
    initial: Row,
    row: Row,
}

fn register(input: &mut Reader) -> Option<Option<(Bank, u32)>> {
    Some(match input.read_uleb128().ok()?.try_into().ok().and_then(Storage::decode) {
        Some(Storage::Register { bank, index, .. }) => Some((bank, index)),
        _ => None,
    })
}

/// Reads the one kind of expression that nvcc makes: a kernel's address plus a register, which is where a function returns to.
fn register_of_return_offset(input: &mut Reader) -> Option<u32> {
    let length = input.read_uleb128().ok()?.try_into().ok()?;
    let expression = &mut input.split(length).ok()?;
    let [first, .., second] = expression.read_u8_array::<[u8; 10]>().ok()?;
    ([first, second] == [DW_OP_addr.0, DW_OP_bregx.0]).then(|| Some(register(expression)??.1))?
}

impl Interpreter {
    /// Executes the instructions up to `offset` in the function. One that is unknown leaves no rule trustworthy.
    #[allow(non_upper_case_globals)]
    fn run(&mut self, mut input: Reader, offset: u64) -> Option<()> {
        let mut location = 0u64;
        while let Ok(byte) = input.read_u8() {
            let delta = match DwCfa(byte) {
                DW_CFA_advance_loc1 => input.read_u8().ok()?.into(),
                DW_CFA_advance_loc2 => input.read_u16().ok()?.into(),
                DW_CFA_advance_loc4 => input.read_u32().ok()?,
                _ if byte & 0xc0 == DW_CFA_advance_loc.0 => (byte & 0x3f).into(),
                instruction => self.execute(instruction, &mut input).map(|()| 0)?,
            };
            location = location.checked_add(self.code_unit.checked_mul(delta.into())?)?;
            if location > offset {
                break;
            }
        }
        Some(())
    }

    #[allow(non_upper_case_globals)]
    fn execute(&mut self, instruction: DwCfa, input: &mut Reader) -> Option<()> {
        match instruction {
            DW_CFA_nop => {}
            DW_CFA_def_cfa => self.row.cfa = Some((register(input)??.1, input.read_uleb128().ok()? as i64)),
            DW_CFA_def_cfa_register => self.row.cfa.as_mut()?.0 = register(input)??.1,
            DW_CFA_def_cfa_offset => self.row.cfa.as_mut()?.1 = input.read_uleb128().ok()? as i64,
            _ => {
                let target = register(input)?;
                let held_in =
                    |place: Option<_>| place.map_or(Rule::Lost, |(bank, index)| Rule::InRegister(bank, index));
                let rule = match instruction {
                    DW_CFA_undefined => Rule::Lost,
                    DW_CFA_same_value => held_in(target),
                    DW_CFA_register => held_in(register(input)?),
                    DW_CFA_offset_extended => {
                        Rule::Saved((input.read_uleb128().ok()? as i64).checked_mul(self.data_unit)?)
                    }
                    DW_CFA_offset_extended_sf => Rule::Saved(input.read_sleb128().ok()?.checked_mul(self.data_unit)?),
                    DW_CFA_val_expression => {
                        self.row.return_register = Some(register_of_return_offset(input)?);
                        Rule::Lost
                    }
                    DW_CFA_restore_extended => {
                        target.map_or(Rule::Lost, |(bank, index)| self.initial.rule(bank, index))
                    }
                    _ => return None,
                };
                self.row.rules.extend(target.map(|target| (target, rule)));
            }
        }
        Some(())
    }
}
