//! Breakpoints that a kernel tests by itself.
//!
//! A warp in which the condition holds passes a *gate*, an instruction that does nothing. A debugger that is attached
//! plants its own breakpoint there. To call one that is not, the warp first traps for as long as the breakpoint's
//! *switch*, a word in host memory, is on. The debugger attaches, plants its breakpoint, and turns the switch off.

use std::collections::HashMap;

use super::assembler::Assembler;
use super::checks::exit::{Rewritten, finish_with_barriers};
use super::code::Code;
use super::code_map::Gate;
use super::condition::{Condition, TestWriter};
use super::error::Result;
use super::liveness::Liveness;
use super::rewriter::{Rewriter, SecondForm};
use super::signature::signatures;
use super::spare_registers::{HIDDEN_REGISTERS, unused_registers};
use super::trampoline::Patch;
use crate::ids::{Bank, SectionIndex};
use crate::sass::encode_data::{Global, Join, Order, RZ, Scope};
use crate::sass::logic::Side;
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

impl Breakpoint {
    /// A warp that calls a debugger clears the word at this offset among the switches.
    pub const CALL_OFFSET: u64 = 0;

    /// Where among the switches a breakpoint's own is.
    pub fn switch_offset(number: u32) -> u64 {
        4 * (u64::from(number) + 1)
    }
}

/// Adds breakpoints and exit barriers to a cubin. `switches` is an address in host memory that every device can reach.
///
/// Also returns the numbers of the breakpoints that could be added. One cannot outside the sections of kernels, where its
/// instruction cannot be moved, or where fewer of the kernel's blocks would fit on a device with the registers that it needs.
pub fn add_breakpoints(cubin: &[u8], breakpoints: &[Breakpoint], switches: u64) -> Result<(Rewritten, Vec<u32>)> {
    let (mut rewriter, mut analyses, mut added) =
        (Rewriter::new(cubin, SecondForm::Refuse)?, HashMap::new(), Vec::new());
    let signatures = signatures(rewriter.image())?;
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
        let testing = |condition: &Condition| patch(code, breakpoint, condition, free, switches);
        let Some(patch) = testing(&breakpoint.condition).or_else(|| testing(&Condition::ALWAYS)) else { continue };
        let written = patch.before.iter().fold(Registers::NONE, |all, instruction| all | instruction.written());
        let needed =
            (written & *unused).indices(Bank::General).last().map_or(0, |highest| highest + 1 + HIDDEN_REGISTERS);
        if rewriter.add(code.index, patch).is_ok() {
            rewriter.need_registers(code.index, kernel.registers, needed);
            added.push(breakpoint.number);
        }
    }
    Ok((finish_with_barriers(rewriter)?, added))
}

fn patch(code: Code, breakpoint: &Breakpoint, condition: &Condition, free: Registers, switches: u64) -> Option<Patch> {
    let instruction = code.instruction(breakpoint.offset)?;
    if !matches!(instruction.flow(), Flow::Straight | Flow::Branch(_)) && !instruction.is_exit() {
        return None;
    }
    let predicate = free.indices(Bank::Predicate).next()?;
    let pair = free.indices(Bank::General).find(|&low| low % 2 == 0 && free.contains(Bank::General, low + 1))?;
    let (encoder, holds, fails) =
        (Encoder { architecture: code.architecture }, Some((predicate, true)), Some((predicate, false)));
    let mut assembler = Assembler::new(encoder, None);
    let [gate, call, look, end] = [(); 4].map(|()| assembler.label());
    let point_at_switches = |assembler: &mut Assembler| {
        assembler.push(encoder.copy(pair, Side::Immediate(switches as u32)));
        assembler.push(encoder.copy(pair + 1, Side::Immediate((switches >> 32) as u32)));
    };
    let read_switch = |assembler: &mut Assembler, scope| {
        point_at_switches(assembler);
        let own = Global(pair, Breakpoint::switch_offset(breakpoint.number) as usize);
        assembler.push(encoder.load_global(pair, 1, own, scope));
        assembler.push(encoder.compare(predicate, pair, Order::Unequal, Side::ZERO, Join::Alone));
        assembler.push(encoder.vote(RZ, predicate, holds));
    };

    assembler.place(gate);
    assembler.push(Gate::instruction(encoder, breakpoint.number));
    assembler.branch(end);

    assembler.place(call);
    read_switch(&mut assembler, Scope::System);
    assembler.branch_if(fails, gate);
    point_at_switches(&mut assembler);
    assembler.push(encoder.store_global(Global(pair, Breakpoint::CALL_OFFSET as usize), RZ, 1, Scope::System));
    assembler.push(encoder.trap());
    assembler.branch(call);

    // Asking the host takes a microsecond for each warp, so a switch that is off in the cache is believed.
    assembler.place(look);
    let mut entry = assembler.len();
    read_switch(&mut assembler, Scope::Block);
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
