//! Variables that live in registers. Each has a line of its frame's window, where it is gathered and scattered.

use cuda_code::cubin::Storage;
use cuda_code::ids::Bank;

use super::frames::{CallFrame, RegisterPlace, frame_code, load, locate, store};
use crate::error::{Error, Result};
use crate::state::machine::Machine;
use crate::view::shadow::recipes::RegisterVariable;
use crate::view::window::{LINE, frame};

pub(super) fn nothing_there() -> Error {
    Error::unavailable("that address")
}

/// The variable in the slot at `offset`, and the frame's PC in its image.
pub(crate) fn variable_at(machine: &mut Machine, frame: CallFrame, offset: u64) -> Result<(RegisterVariable, u64)> {
    let code = frame_code(machine, frame)?;
    let slots = code.image.cubin.function_index(code.offset).map(|function| &code.image.shadow.variables[function]);
    let slot = offset.checked_sub(frame::VARIABLES).and_then(|offset| slots?.get((offset / LINE) as usize));
    Ok((slot.ok_or_else(nothing_there)?.clone(), code.offset))
}

/// Every copy of one word of a variable that can still be reached, each with its shift.
fn copies(
    machine: &mut Machine,
    frame: CallFrame,
    variable: &RegisterVariable,
    word: usize,
    pc: u64,
) -> Result<Vec<(RegisterPlace, u32)>> {
    let mut find = |storage| -> Result<(RegisterPlace, u32)> {
        match storage {
            Storage::Register { bank, index, shift } => Ok((locate(machine, frame, bank, index)?, shift)),
            Storage::Spilled { base: None, offset } => Ok((RegisterPlace::Local(offset.into()), 0)),
            Storage::Spilled { base: Some(base), offset } => {
                let base = locate(machine, frame, Bank::General, base)?;
                Ok((RegisterPlace::Local(u64::from(load(machine, frame, base)?) + u64::from(offset)), 0))
            }
        }
    };
    let copies: Vec<_> = variable.places(word, pc).filter_map(|storage| find(storage).ok()).collect();
    if copies.is_empty() { Err(Error::unavailable("a value that is no longer in any register")) } else { Ok(copies) }
}

/// The variable's words, whole.
pub(super) fn gather(machine: &mut Machine, frame: CallFrame, variable: &RegisterVariable, pc: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for word in variable.words() {
        let (place, shift) = copies(machine, frame, variable, word, pc)?[0];
        bytes.extend((load(machine, frame, place)? >> shift).to_le_bytes());
    }
    Ok(bytes)
}

/// Writes `data` at `offset` in a frame's window, into every copy of the variable there.
pub(super) fn scatter(machine: &mut Machine, frame: CallFrame, offset: u64, data: &[u8]) -> Result<()> {
    let (variable, pc) = variable_at(machine, frame, offset)?;
    let mut bytes = gather(machine, frame, &variable, pc)?;
    let (value, padding) = bytes.split_at_mut(variable.size);
    let target = value.get_mut((offset % LINE) as usize..).and_then(|rest| rest.get_mut(..data.len()));
    target.ok_or_else(nothing_there)?.copy_from_slice(data);
    // A byte lives in a 16-bit register, and the code relies on its being extended. Above that may be a neighbour.
    if let ([byte], [high, ..]) = (value, padding) {
        *high = if variable.is_signed && byte.cast_signed() < 0 { 0xff } else { 0 };
    }
    let kept = if variable.size <= 2 { !0xffff } else { 0 };
    for (word, value) in bytes.as_chunks().0.iter().enumerate() {
        for (place, shift) in copies(machine, frame, &variable, word, pc)? {
            let mask: u32 = !kept << shift;
            let merged = load(machine, frame, place)? & !mask | u32::from_le_bytes(*value) << shift & mask;
            store(machine, frame, place, merged)?;
        }
    }
    Ok(())
}
