//! The code that a recording of some lines steps through, and the places at which a warp can come into it.

use std::collections::BTreeSet;

use cuda_code::ids::lanes_in;
use cuda_code::sass::{Flow, INSTRUCTION_SIZE, Opcode};

use crate::cubin::Cubin;
use crate::device::types::{Warp, WarpId};
use crate::error::Result;
use crate::inspect::frames::{CallFrame, call_stack};
use crate::modules::code::Code;
use crate::modules::line_range::LineRange;
use crate::state::machine::Machine;

/// An optimiser interleaves lines. Stepping this many instructions of other lines costs little more than a gap would.
const LONGEST_HOLE: u64 = 8;

/// Addresses here are stable ones.
pub(super) struct ChosenCode {
    addresses: BTreeSet<u64>,
    pub entrances: BTreeSet<u64>,
}

impl ChosenCode {
    pub fn new(lines: &LineRange, kernel: &Code) -> Result<Self> {
        let cubin = &kernel.image.cubin;
        let mut offsets = lines.offsets(kernel)?;
        offsets.extend(short_holes(cubin, &offsets));
        let stable = |offsets: &BTreeSet<u64>| offsets.iter().map(|&offset| kernel.address_of(offset)).collect();
        Ok(Self { addresses: stable(&offsets), entrances: stable(&entrances(cubin, &offsets)) })
    }

    /// Whether a lane of the warp is in this code, or in a function that was called from it.
    pub fn holds(&self, machine: &mut Machine, warp: &Warp) -> Result<bool> {
        let mut seen = BTreeSet::new();
        for lane in lanes_in(warp.valid).filter(|&lane| seen.insert(warp.pc(lane))) {
            let stack = call_stack(machine, CallFrame::innermost(warp, lane))?;
            if self.holds_stack(machine, warp.id, &stack) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The same for one lane, given its real PC and then its return addresses.
    pub fn holds_stack(&self, machine: &mut Machine, id: WarpId, stack: &[u64]) -> bool {
        let calls = stack[1..].iter().map(|address| address.saturating_sub(INSTRUCTION_SIZE));
        calls.chain([stack[0]]).any(|real| self.addresses.contains(&machine.stable_address(id.at(real))))
    }
}

/// The instructions in short, straight runs that lie between two of `offsets`.
fn short_holes(cubin: &Cubin, offsets: &BTreeSet<u64>) -> Vec<u64> {
    let holes = offsets.iter().zip(offsets.iter().skip(1)).map(|(before, &after)| before + INSTRUCTION_SIZE..after);
    let short = holes.filter(|hole| hole.end.saturating_sub(hole.start) <= LONGEST_HOLE * INSTRUCTION_SIZE);
    let straight = short.filter(|hole| cubin.instructions(hole.clone()).all(|(_, own)| own.flow() == Flow::Straight));
    straight.flat_map(|hole| cubin.instructions(hole).map(|(offset, _)| offset)).collect()
}

/// Those of `offsets` that can be the next instruction after one that is not among them.
fn entrances(cubin: &Cubin, offsets: &BTreeSet<u64>) -> BTreeSet<u64> {
    let follows_other = |offset: &u64| !offsets.contains(&offset.wrapping_sub(INSTRUCTION_SIZE));
    let mut found: BTreeSet<u64> = offsets.iter().copied().filter(follows_other).collect();
    for function in cubin.functions.iter().filter(|function| offsets.range(function.range.clone()).next().is_some()) {
        found.insert(function.range.start);
        let outside = cubin.instructions(function.range.clone()).filter(|(offset, _)| !offsets.contains(offset));
        for (offset, instruction) in outside {
            if let Flow::Branch(distance) = instruction.flow() {
                found.extend((offset + INSTRUCTION_SIZE).checked_add_signed(distance));
            } else if matches!(instruction.opcode(), Opcode::BRX | Opcode::BRXU) {
                // The cases of a switch are not in the instruction, but each begins a statement.
                found.extend(cubin.lines.within(&function.range).iter().map(|span| span.range.start));
            }
        }
    }
    &found & offsets
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::control::events::take_events;
    use crate::device::dump::Dump;

    fn kernel_of(dump: &str) -> Code {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/data/{dump}.nvcudmp.xz"));
        let mut machine = Machine::default();
        machine.connect(Box::new(Dump::open(&path).unwrap()));
        take_events(&mut machine, &mut Default::default(), &Default::default()).unwrap();
        let id = *machine.warps().unwrap().keys().next().unwrap();
        let entry = machine.grid(id).unwrap().entry;
        machine.code_at(id.at(entry)).unwrap()
    }

    #[test]
    fn a_line_has_every_instruction_whose_backtrace_shows_it() {
        for dump in ["lineinfo-load", "faults-load"] {
            let (kernel, mut inlined) = (kernel_of(dump), 0);
            for offset in kernel.function().unwrap().range.clone().step_by(INSTRUCTION_SIZE as usize) {
                let frames = Code { offset, ..kernel.clone() }.frames();
                let Some(line) = frames.last().and_then(|frame| frame.line) else { continue };
                let code = ChosenCode::new(&line.to_string().parse().unwrap(), &kernel).unwrap();
                assert!(code.addresses.contains(&kernel.address_of(offset)), "{dump} at {offset:#x}");
                assert!(code.entrances.contains(code.addresses.first().unwrap()));
                inlined += frames.len() - 1;
            }
            assert!(inlined > 0, "{dump} has no inlined call");
        }
    }
}
