//! Reading a bank of registers from many lanes of a warp.

use cuda_code::ids::{Bank, lanes_in};
use cuda_code::model::Write;

use crate::device::types::Slot;
use crate::error::{Refusable, Result};
use crate::state::machine::Machine;

/// Returns those of `lanes` that the device gives the bank for, and each register that all of those have.
pub(super) fn read_bank(machine: &mut Machine, slot: Slot, lanes: u32, bank: Bank) -> Result<(u32, Vec<Write>)> {
    let mut files = Vec::new();
    for lane in lanes_in(lanes) {
        let reader = if bank.is_uniform() { lanes.trailing_zeros() } else { lane };
        files.extend(machine.registers(slot, reader, bank).unless_refused()?.map(|file| (lane, file)));
    }
    let register = |index: usize| {
        let mut write = Write { bank, index: index as u32, words: [0; _] };
        files.iter().for_each(|(lane, file)| write.words[*lane as usize] = file[index]);
        write
    };
    let count = files.iter().map(|(_, file)| file.len()).min().unwrap_or(0);
    Ok((files.iter().map(|(lane, _)| 1 << lane).sum(), (0..count).map(register).collect()))
}
