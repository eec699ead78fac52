//! Finding a lane's callers from the call frame information, where the driver cannot because the lane is in added code.

use cuda_code::cubin::Rule;
use cuda_code::ids::{Bank, DeviceAddress};
use cuda_code::sass::{INSTRUCTION_SIZE, Opcode};

use crate::modules::code::Code;

const MOST_CALLERS: usize = 4095;

/// What unwinding has to read.
pub(super) trait LaneReader {
    fn code(&mut self, place: DeviceAddress) -> Option<Code>;
    fn general_registers(&mut self) -> Option<Vec<u32>>;
    fn stack_word(&mut self, address: u64) -> Option<u32>;
}

/// The return addresses of a lane at this place, innermost first. Returns `None` unless all are certain.
pub(super) fn callers(reader: &mut dyn LaneReader, mut place: DeviceAddress) -> Option<Vec<u64>> {
    let (mut registers, mut addresses) = (Vec::new(), Vec::new());
    let mut code = reader.code(place)?;
    while !code.function()?.is_kernel {
        if addresses.is_empty() {
            registers.extend(reader.general_registers()?.into_iter().map(Some));
        }
        let row = code.image.cubin.call_frames.row_at(code.offset).filter(|_| addresses.len() < MOST_CALLERS)?;
        let (base, size) = row.cfa?;
        let frame = u64::from((*registers.get(base as usize)?)?).wrapping_add_signed(size);
        let of_caller = |index| match row.rule(Bank::General, index) {
            _ if index == base => Some(frame as u32),
            Rule::InRegister(Bank::General, holder) => *registers.get(holder as usize)?,
            Rule::Saved(offset) => reader.stack_word(frame.wrapping_add_signed(offset)),
            Rule::InRegister(..) | Rule::Lost => None,
        };
        registers = (0..registers.len() as u32).map(of_caller).collect();

        let word = |index: u32| registers.get(index as usize).copied().flatten().map(u64::from);
        let (cubin, function) = (&code.image.cubin, code.function()?.range.clone());
        let section = cubin.section_at(code.offset)?.range.start;
        let address = if function.start == section {
            word(row.return_register? + 1)? << 32 | word(row.return_register?)?
        } else {
            // A function that a kernel carries returns to an offset in that, from a register that only its code names.
            let low = cubin.instructions(function).find_map(|(_, found)| found.return_register())?;
            place.address - (code.offset - section) + word(low)?
        };
        addresses.push(address);
        place.address = address.checked_sub(INSTRUCTION_SIZE)?;
        code = reader.code(place)?;
        matches!(code.instruction()?.opcode(), Opcode::CALL_ABS | Opcode::CALL_REL).then_some(())?;
    }
    Some(addresses)
}
