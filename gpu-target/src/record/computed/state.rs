//! As much of a warp's state as the model keeps, and reading that from the device.

use cuda_code::ids::{Bank, lanes_in};
use cuda_code::model::WarpRegisters;
use cuda_code::sass::Flow;

use crate::device::types::Warp;
use crate::error::Result;
use crate::inspect::frames::{CallFrame, call_stack};
use crate::record::banks::read_bank;
use crate::state::machine::Machine;

#[derive(Debug, Clone)]
pub(super) struct WarpState {
    /// The real PC of the active lanes, and then each return address.
    pub stack: Vec<u64>,
    /// Those of the active lanes.
    pub registers: WarpRegisters,
    /// The other live lanes, with the real PCs at which they wait for the active ones.
    pub waiting: Vec<(u32, u64)>,
}

impl WarpState {
    /// Returns `None` unless the active lanes are in the same calls, and are the only ones that can run. Otherwise the
    /// hardware chooses.
    pub fn read(machine: &mut Machine, warp: &Warp) -> Result<Option<Self>> {
        let active = warp.active & warp.valid;
        let waiting = Vec::from_iter(lanes_in(warp.valid & !active).map(|lane| (lane, warp.pc(lane))));
        let mut waits = |pc| machine.code_at(warp.id.at(pc)).and_then(|code| code.flow()) == Some(Flow::Converge);
        if active == 0 || warp.exception.is_some() || !waiting.iter().all(|&(_, pc)| waits(pc)) {
            return Ok(None);
        }
        let stack = call_stack(machine, CallFrame::innermost(warp, warp.leader()))?;
        for lane in lanes_in(active).filter(|_| stack.len() > 1) {
            if call_stack(machine, CallFrame::innermost(warp, lane))? != stack {
                return Ok(None);
            }
        }
        let mut registers = WarpRegisters::new(active);
        for bank in Bank::ALL {
            let (lanes, all) = read_bank(machine, warp.slot, active, bank)?;
            all.iter().filter(|_| lanes == active).for_each(|write| registers.apply(write));
        }
        Ok(Some(Self { stack: stack.to_vec(), registers, waiting }))
    }
}
