//! Finding a lane's callers from the call frame information, where the driver cannot because the lane is in added code.

use cuda_code::cubin::Rule;
use cuda_code::ids::{Bank, DeviceAddress};
use cuda_code::sass::{INSTRUCTION_SIZE, Opcode};

use crate::modules::code::Code;

pub(crate) const MOST_CALLERS: usize = 4095;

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
        let (low, section) = (row.return_register?, code.image.cubin.section_at(code.offset)?.range.start);
        let is_carried = code.function()?.range.start != section;
        let base = if is_carried { place.address - (code.offset - section) } else { word(low + 1)? << 32 };
        let address = base + word(low)?;
        addresses.push(address);
        place.address = address.checked_sub(INSTRUCTION_SIZE)?;
        code = reader.code(place)?;
        matches!(code.instruction()?.opcode(), Opcode::CALL_ABS | Opcode::CALL_REL).then_some(())?;
    }
    Some(addresses)
}

#[cfg(test)]
mod tests {
    use cuda_code::container::{search, slice_source};

    use super::*;
    use crate::state::machine::Machine;

    /// A lane of a module that lies at address 0, and that has this word in every register.
    struct Lane(Code, u32);

    impl LaneReader for Lane {
        fn code(&mut self, place: DeviceAddress) -> Option<Code> {
            Some(Code { offset: place.address, ..self.0.clone() })
        }

        fn general_registers(&mut self) -> Option<Vec<u32>> {
            Some(vec![self.1; 32])
        }

        fn stack_word(&mut self, _: u64) -> Option<u32> {
            None
        }
    }

    #[test]
    fn a_function_that_its_kernel_carries_returns_to_an_offset_just_after_a_call() {
        let fatbin = include_bytes!("../../../cuda-code/tests/data/exits.fatbin");
        let entry = search(fatbin).into_iter().find(|entry| entry.architecture == 90).unwrap();
        let mut machine = Machine::default();
        machine.source().expect_module(entry.unpack(&mut slice_source(fatbin)).unwrap().into()).unwrap();
        let image = machine.modules().images().get(0).unwrap().clone();
        let callee = image.cubin.functions.iter().find(|function| !function.is_kernel).unwrap().range.start;
        let section = image.cubin.section_at(callee).unwrap().range.clone();
        let mut instructions = image.cubin.instructions(section.clone());
        let after_call =
            instructions.find(|(_, found)| found.opcode() == Opcode::CALL_REL).unwrap().0 + INSTRUCTION_SIZE;
        let found = |address: u64| {
            let mut lane = Lane(Code { image: image.clone(), number: 0, offset: 0 }, (address - section.start) as u32);
            callers(&mut lane, DeviceAddress { device: 0, address: callee })
        };
        assert_eq!([after_call, after_call - INSTRUCTION_SIZE].map(found), [Some(vec![after_call]), None]);
    }
}
