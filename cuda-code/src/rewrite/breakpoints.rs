//! Breakpoints that a kernel tests by itself.
//!
//! A warp in which the condition holds passes a *gate*, an instruction that does nothing. A debugger that is attached
//! plants its own breakpoint there. To call one that is not, the warp first traps for as long as the breakpoint's
//! *switch*, a word in host memory, is on. The debugger attaches, plants its breakpoint, and turns the switch off.

use std::collections::HashMap;

use super::assembler::Assembler;
use super::checks::exit::{Rewritten, finish_with_barriers};
use super::checks::stores;
use super::code::Code;
use super::condition::{Condition, TestWriter};
use super::error::Result;
use super::landmarks::Gate;
use super::liveness::Liveness;
use super::rewriter::{Rewriter, SecondForm};
use super::signature::{Signature, signatures};
use super::spare_registers::{count_needed, unused_registers};
use super::switches::{SwitchWriter, Switchboard};
use super::trampoline::Patch;
use crate::ids::{Bank, SectionIndex};
use crate::sass::encode_data::{RZ, Scope};
use crate::sass::{Encoder, Flow, Registers};

/// A debugger may have to step through all the instructions of a breakpoint.
const MOST_INSTRUCTIONS: usize = 200;

/// A breakpoint to put into a cubin.
#[derive(Debug, Clone)]
pub struct Breakpoint {
    /// It tells the breakpoint's gate from others, and chooses its switch.
    pub number: u32,
    /// The section of the instruction before which it stops.
    pub section: SectionIndex,
    /// That instruction's offset in the section.
    pub offset: u64,
    /// A warp stops if this holds in any of its active lanes.
    pub condition: Condition,
    /// The registers that a debugger may show there, even if the program has finished with them.
    pub shown: Registers,
}

/// Adds breakpoints and exit barriers to a cubin.
///
/// Also returns the numbers of the breakpoints that could be added. One cannot outside the sections of kernels, where its
/// instruction cannot be moved, or where fewer of the kernel's blocks would fit on a device with the registers that it needs.
pub fn add_breakpoints(cubin: &[u8], breakpoints: &[Breakpoint], board: Switchboard) -> Result<(Rewritten, Vec<u32>)> {
    let mut rewriter = Rewriter::new(cubin, SecondForm::Refuse)?;
    let signatures = signatures(rewriter.image())?;
    let added = plant(&mut rewriter, &signatures, breakpoints, board);
    Ok((finish_with_barriers(rewriter)?, added))
}

/// Does as [`add_breakpoints`] does, and puts a check for a watchpoint before each store to global memory.
pub fn add_breakpoints_and_store_checks(
    cubin: &[u8],
    breakpoints: &[Breakpoint],
    board: Switchboard,
) -> Result<(Rewritten, Vec<u32>)> {
    let mut rewriter = Rewriter::new(cubin, SecondForm::Refuse)?;
    let signatures = signatures(rewriter.image())?;
    // A gate must be first in its trampoline.
    let added = plant(&mut rewriter, &signatures, breakpoints, board);
    stores::add(&mut rewriter, &signatures, board)?;
    Ok((finish_with_barriers(rewriter)?, added))
}

fn plant(
    rewriter: &mut Rewriter,
    signatures: &HashMap<SectionIndex, Signature>,
    breakpoints: &[Breakpoint],
    board: Switchboard,
) -> Vec<u32> {
    let (mut analyses, mut added) = (HashMap::new(), Vec::new());
    for breakpoint in breakpoints {
        let (Some(code), Some(kernel)) = (rewriter.find(breakpoint.section), signatures.get(&breakpoint.section))
        else {
            continue;
        };
        let (liveness, unused) = analyses
            .entry(code.index)
            .or_insert_with(|| (Liveness::of(code), unused_registers(code, kernel.registers)));
        let free = (liveness.idle_before(breakpoint.offset) | *unused) & !breakpoint.shown;
        // A warp that stops in vain is still better than a driver that has to stay in its debugging mode.
        let testing = |condition: &Condition| patch(code, breakpoint, condition, free, board);
        let Some(patch) = testing(&breakpoint.condition).or_else(|| testing(&Condition::ALWAYS)) else { continue };
        let needed = count_needed(&patch.before, *unused);
        if rewriter.add(code.index, patch).is_ok() {
            rewriter.need_registers(code.index, kernel.registers, needed);
            added.push(breakpoint.number);
        }
    }
    added
}

fn patch(
    code: Code,
    breakpoint: &Breakpoint,
    condition: &Condition,
    free: Registers,
    board: Switchboard,
) -> Option<Patch> {
    let instruction = code.instruction(breakpoint.offset)?;
    if !matches!(instruction.flow(), Flow::Straight | Flow::Branch(_)) && !instruction.is_exit() {
        return None;
    }
    let predicate = free.indices(Bank::Predicate).next()?;
    let pair = free.indices(Bank::General).find(|&low| low % 2 == 0 && free.contains(Bank::General, low + 1))?;
    let (encoder, holds) = (Encoder { architecture: code.architecture }, Some((predicate, true)));
    let mut assembler = Assembler::new(encoder, None);
    let [gate, call, look, end] = [(); 4].map(|()| assembler.label());
    let writer = SwitchWriter { board, encoder, pair, predicate };

    assembler.place(gate);
    assembler.push(Gate::instruction(encoder, breakpoint.number));
    assembler.branch(end);

    assembler.place(call);
    writer.call_debugger(&mut assembler, breakpoint.number, gate);

    // Asking the host takes a microsecond for each warp, so a switch that is off in the cache is believed.
    assembler.place(look);
    let mut entry = assembler.len();
    writer.read_switch(&mut assembler, breakpoint.number, Scope::Block);
    assembler.branch_if(holds, call);
    assembler.branch(gate);

    if *condition != Condition::ALWAYS {
        entry = assembler.len();
        let mut writer = TestWriter { assembler: &mut assembler, encoder, predicate, has_waited: false };
        writer.test(condition, &Vec::from_iter(free.indices(Bank::General)))?;
        assembler.push(encoder.vote(RZ, predicate, holds));
        assembler.branch_if(holds, look);
    }
    assembler.place(end);
    let before = Some(assembler.finish()).filter(|all| all.len() <= MOST_INSTRUCTIONS)?;
    Some(Patch { offset: breakpoint.offset, before, entry, ..Patch::default() })
}
