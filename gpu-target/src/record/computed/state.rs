//! As much of a warp's state as the model keeps, and reading that from the device.

use cuda_code::ids::{Bank, lanes_in};
use cuda_code::model::{WarpRegisters, Write};

use crate::device::types::Warp;
use crate::error::{Refusable, Result};
use crate::inspect::frames::{CallFrame, call_stack};
use crate::state::machine::Machine;

#[derive(Debug, Clone)]
pub(super) struct WarpState {
    /// The real PC, and then each return address.
    pub stack: Vec<u64>,
    pub registers: WarpRegisters,
}

impl WarpState {
    /// Returns `None` unless all the live lanes run together, in the same calls. The hardware chooses among parted lanes.
    pub fn read(machine: &mut Machine, warp: &Warp) -> Result<Option<Self>> {
        if warp.active != warp.valid || warp.pcs.len() != 1 || warp.exception.is_some() {
            return Ok(None);
        }
        let stack = call_stack(machine, CallFrame::innermost(warp, warp.leader()))?;
        for lane in lanes_in(warp.valid).filter(|_| stack.len() > 1) {
            if call_stack(machine, CallFrame::innermost(warp, lane))? != stack {
                return Ok(None);
            }
        }
        let mut registers = WarpRegisters::new(warp.valid);
        for bank in Bank::ALL {
            let mut files = Vec::new();
            for lane in lanes_in(warp.valid) {
                let reader = if bank.is_uniform() { warp.leader() } else { lane };
                files.push((lane, machine.registers(warp.slot, reader, bank).unless_refused()?.unwrap_or_default()));
            }
            for index in 0..files.iter().map(|(_, file)| file.len()).min().unwrap_or(0) {
                let mut write = Write { bank, index: index as u32, words: [0; _] };
                files.iter().for_each(|(lane, file)| write.words[*lane as usize] = file[index]);
                registers.apply(&write);
            }
        }
        Ok(Some(Self { stack: stack.to_vec(), registers }))
    }
}
