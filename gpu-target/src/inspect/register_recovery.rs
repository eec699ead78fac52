//! Working out what a register held at an earlier instruction.
//!
//! A warp runs on after a fault, and a load mostly overwrites its own address. But what the address was made from is
//! often still there: the thread's index, the arguments, and other registers. So the address is computed again.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use cuda_code::cubin::Patches;
use cuda_code::ids::{Bank, lanes_in};
use cuda_code::sass::{Access, Flow, INSTRUCTION_SIZE, Input, Instruction, Opcode};

use super::accesses::access_of_lane;
use super::frames::{CallFrame, RegisterPlace, load};
use super::inputs::{constant, special_register};
use crate::device::types::{Space, Warp};
use crate::error::Result;
use crate::modules::code::Code;
use crate::modules::image::Image;
use crate::state::faults::LaneAccess;
use crate::state::machine::Machine;

/// How many instructions one value may depend on in a row.
const MAX_DEPTH: usize = 400;

/// A function leaves the registers from this one on as it found them.
const FIRST_PRESERVED_REGISTER: u32 = 16;

/// The code around an instruction that a warp has executed.
pub(super) struct Past {
    image: Rc<Image>,
    patches: Patches,
    start: u64,
    /// Each branch of the function, and its target.
    branches: Vec<(u64, u64)>,
    /// The instructions that only a jump through a table can lead to.
    cases: Vec<u64>,
    /// The end of the code that the warp may have executed since, if it has only gone onward.
    reach: Option<u64>,
    /// The instruction in question, and where the warp is now if that is in the same function.
    ends: (u64, Option<u64>),
    /// Checks and breakpoints in kernels overwrite the registers that the program has finished with. Its own instructions
    /// do not show that.
    has_checks: bool,
}

/// What may have given a register the value that it has at some instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Writer {
    Instruction(u64),
    Caller,
    Unknown,
}

impl Past {
    /// Looks at the code around `then`. `now` is where the warp is, if its registers are those of the same call.
    pub fn around(machine: &mut Machine, device: u32, then: &Code, now: Option<&Code>) -> Option<Self> {
        let function = then.function()?.range.clone();
        let (cubin, relocated) = (&then.image.cubin, machine.source().relocated_image(then.number, device).ok()?);
        let patches = Patches::parse(&relocated, cubin.section_at(then.offset)?).ok()?;
        let branches =
            cubin.instructions(function.clone()).filter_map(|(offset, instruction)| match instruction.flow() {
                Flow::Branch(distance) => Some((offset, (offset + INSTRUCTION_SIZE).wrapping_add_signed(distance))),
                _ => None,
            });
        let branches: Vec<(u64, u64)> = branches.collect();
        let now = now.filter(|now| now.number == then.number && function.contains(&now.offset));
        let ends = (then.offset, now.map(|now| now.offset));
        let now = now.filter(|now| then.offset <= now.offset);
        let reach = now.and_then(|now| reach(then.offset, now.offset, &branches)).filter(|&reach| {
            cubin.instructions(then.offset..reach).all(|(_, found)| found.flow() != Flow::Elsewhere || found.is_exit())
        });
        let (image, start) = (then.image.clone(), function.start);
        let has_checks = machine.has_added_tests_in(then.number);
        let past = Self { image, patches, start, branches, cases: Vec::new(), reach, ends, has_checks };
        let from_table = cubin
            .instructions(function)
            .skip_while(|(_, found)| !matches!(found.opcode(), Opcode::BRX | Opcode::BRXU))
            .skip(1);
        let cases = from_table.map(|(offset, _)| offset).filter(|&at| past.predecessors(at).next().is_none()).collect();
        Some(Self { cases, ..past })
    }

    /// Whether a jump through a table can land after `from`, and no later than `to`.
    fn has_case_between(&self, from: u64, to: u64) -> bool {
        self.cases.iter().any(|&case| from < case && case <= to)
    }

    pub fn instruction(&self, offset: u64) -> Option<Instruction> {
        self.image.cubin.instruction(offset)
    }

    /// The instruction as the loader has left it, if that is known.
    pub fn loaded_instruction(&self, offset: u64) -> Option<Instruction> {
        self.patches.apply(offset, self.instruction(offset)?)
    }

    /// The instructions that can come just before the one at `at`.
    fn predecessors(&self, at: u64) -> impl Iterator<Item = u64> {
        let previous = at.checked_sub(INSTRUCTION_SIZE).filter(|&previous| {
            previous >= self.start && self.instruction(previous).is_some_and(Instruction::may_fall_through)
        });
        self.branches.iter().filter(move |&&(_, target)| target == at).map(|&(source, _)| source).chain(previous)
    }

    /// Everything that may be the last to write a register before the instruction at `at`, by any way there.
    pub fn writers(&self, at: u64, bank: Bank, index: u32) -> BTreeSet<Writer> {
        let own_guard = self.instruction(at).and_then(Instruction::guard);
        let (mut writers, mut seen, mut open) = (BTreeSet::new(), BTreeSet::new(), vec![at]);
        while let Some(next) = open.pop() {
            writers.extend((next == self.start).then_some(Writer::Caller));
            for offset in self.predecessors(next).filter(|&offset| seen.insert(offset)) {
                let Some(instruction) = self.instruction(offset) else { continue };
                if is_call(instruction) && index < FIRST_PRESERVED_REGISTER {
                    writers.insert(Writer::Unknown);
                } else if instruction.may_write(bank, index) {
                    writers.insert(Writer::Instruction(offset));
                    // The guard of a move to a uniform register only picks the lane that it is from.
                    let is_sure = instruction.guard().is_none_or(|guard| Some(guard) == own_guard)
                        || instruction.uniform_copy_source().is_some();
                    open.extend((!is_sure).then_some(offset));
                } else {
                    open.push(offset);
                }
            }
        }
        writers
    }

    /// Whether no way from the instruction in question to where the warp is now writes the register.
    fn is_kept(&self, bank: Bank, index: u32) -> bool {
        let (then, Some(now)) = self.ends else { return false };
        let (mut earlier, mut open) = (BTreeSet::new(), vec![now]);
        while let Some(next) = open.pop() {
            open.extend(self.predecessors(next).filter(|&offset| earlier.insert(offset)));
        }
        let (mut between, mut open) = (BTreeSet::from([then]), vec![then]);
        while let Some(offset) = open.pop() {
            let Some(instruction) = self.instruction(offset) else { return false };
            if instruction.may_write(bank, index) || (instruction.flow() == Flow::Elsewhere && !instruction.is_exit()) {
                return false;
            }
            let targets = self.branches.iter().filter(|branch| branch.0 == offset).map(|branch| branch.1);
            let next = targets.chain(instruction.may_fall_through().then_some(offset + INSTRUCTION_SIZE));
            open.extend(next.filter(|next| earlier.contains(next) && between.insert(*next)));
        }
        earlier.contains(&then)
    }

    fn is_untouched(&self, offsets: std::ops::Range<u64>, bank: Bank, index: u32) -> bool {
        !self.image.cubin.instructions(offsets).any(|(_, instruction)| instruction.may_write(bank, index))
    }

    /// The one instruction whose result the register has at `at`, whichever way the warp came.
    fn definition(&self, at: u64, bank: Bank, index: u32) -> Option<u64> {
        let mut earlier = (self.start..at).step_by(INSTRUCTION_SIZE as usize).collect::<Vec<_>>().into_iter().rev();
        let offset = earlier.find(|&offset| {
            self.image.cubin.instruction(offset).is_none_or(|found| {
                found.may_write(bank, index) || (found.flow() == Flow::Elsewhere && !found.is_exit())
            })
        })?;
        let mut joins = self.branches.iter().filter(|(_, target)| offset < *target && *target <= at);
        let is_certain = joins.all(|&(source, _)| source > offset && self.is_untouched(at..source, bank, index));
        (is_certain && !self.has_case_between(offset, at)).then_some(offset)
    }
}

pub(super) fn is_call(instruction: Instruction) -> bool {
    matches!(instruction.opcode(), Opcode::CALL_ABS | Opcode::CALL_REL)
}

/// How far a warp may have got between `then` and `now`: to the end of every later loop that it is in. `None` if it may
/// have branched back over `then`. `branches` are in the order of their sources.
fn reach(then: u64, now: u64, branches: &[(u64, u64)]) -> Option<u64> {
    let reach = branches.iter().fold(
        now,
        |reach, &(source, target)| {
            if then < target && target <= reach { reach.max(source) } else { reach }
        },
    );
    branches.iter().all(|&(source, target)| !(then..reach).contains(&source) || target > then).then_some(reach)
}

/// Works out one lane's registers at earlier instructions of a [`Past`].
pub(super) struct RegisterRecovery<'a> {
    machine: &'a mut Machine,
    past: &'a Past,
    warp: &'a Warp,
    lane: u32,
    known: HashMap<(u64, Bank, u32), Option<u32>>,
}

impl<'a> RegisterRecovery<'a> {
    pub fn new(machine: &'a mut Machine, past: &'a Past, warp: &'a Warp, lane: u32) -> Self {
        Self { machine, past, warp, lane, known: HashMap::new() }
    }

    /// The value just before the instruction at `at`.
    pub fn register(&mut self, at: u64, bank: Bank, index: u32) -> Option<u32> {
        self.cached(at, bank, index, 0)
    }

    /// Whether the lane is known to have branched around the instruction at `at`.
    pub fn has_skipped(&mut self, at: u64) -> bool {
        let branches = &self.past.branches;
        branches.iter().filter(|&&(source, target)| source < at && at < target).any(|&(source, _)| {
            // A branch says nothing of a lane that may have jumped over it, as in a `switch`.
            let mut bypasses = branches.iter().filter(|&&(from, to)| from < source && source < to && to <= at);
            !self.past.has_case_between(source, at)
                && self.takes(source) == Some(true)
                && bypasses.all(|&(from, _)| self.takes(from) == Some(false))
        })
    }

    /// Whether the lane takes the conditional branch at `source` if it comes there.
    fn takes(&mut self, source: u64) -> Option<bool> {
        let (index, wanted) = self.past.instruction(source).filter(|branch| branch.has_one_condition())?.guard()?;
        Some(self.register(source, Bank::Predicate, index)? == u32::from(wanted))
    }

    /// The value of a pair of registers just before the instruction at `at`.
    pub fn pair(&mut self, at: u64, bank: Bank, first: u32) -> Option<u64> {
        Some(u64::from(self.register(at, bank, first + 1)?) << 32 | u64::from(self.register(at, bank, first)?))
    }

    fn cached(&mut self, at: u64, bank: Bank, index: u32, depth: usize) -> Option<u32> {
        if !self.known.contains_key(&(at, bank, index)) {
            let value = (depth < MAX_DEPTH).then(|| self.work_out(at, bank, index, depth + 1)).flatten();
            self.known.insert((at, bank, index), value);
        }
        self.known[&(at, bank, index)]
    }

    fn work_out(&mut self, at: u64, bank: Bank, index: u32, depth: usize) -> Option<u32> {
        // A lane may have left a loop early, so in one only the registers of the whole warp are trusted.
        let reach = self.past.reach.filter(|_| bank.is_uniform() || !self.past.has_checks);
        let is_current = reach.is_some_and(|reach| self.past.is_untouched(at..reach, bank, index))
            || (bank.is_uniform() && at == self.past.ends.0 && self.past.is_kept(bank, index));
        if is_current {
            return load(
                self.machine,
                CallFrame::innermost(self.warp, self.lane),
                RegisterPlace::Register(bank, index),
            )
            .ok();
        }
        let offset = self.past.definition(at, bank, index)?;
        let instruction = self.past.image.cubin.instruction(offset).filter(|found| found.may_write(bank, index))?;
        if let Some((guard, wanted)) = instruction.guard() {
            let guard = Some(guard).filter(|_| !instruction.is_uniform())?;
            if (guard == Bank::Predicate.size() || self.cached(offset, Bank::Predicate, guard, depth)? != 0) != wanted {
                return self.cached(offset, bank, index, depth);
            }
        }
        self.past.loaded_instruction(offset)?.result(bank, index, &mut |input| match input {
            Input::Register(bank, index) => self.cached(offset, bank, index, depth),
            Input::Constant(bank, offset, size) => self.constant(bank, offset, size as usize),
            Input::Special(number) => self.special(number),
        })
    }

    pub fn global(&mut self, address: u64, size: usize) -> Option<Vec<u8>> {
        self.machine.source().read(Space::Global, address, size).ok()
    }

    pub fn constant(&mut self, bank: u32, offset: u64, size: usize) -> Option<u32> {
        constant(self.machine, self.warp, (&self.past.image.cubin, &self.past.patches), (bank, offset), size)
    }

    pub fn special(&mut self, number: u64) -> Option<u32> {
        special_register(self.warp, self.lane, &self.machine.grid(self.warp.id).ok()?, number)
    }
}

/// What each lane accessed when the warp executed the instruction at `then`, or why that cannot be told.
pub(crate) fn past_accesses(
    machine: &mut Machine,
    warp: &Warp,
    then: &Code,
) -> Option<Result<Vec<LaneAccess>, String>> {
    past_addresses(machine, warp, then, then.instruction()?.access()?)
}

/// Does as [`past_accesses`] does for one access of an instruction that makes several.
pub(super) fn past_addresses(
    machine: &mut Machine,
    warp: &Warp,
    then: &Code,
    access: Access,
) -> Option<Result<Vec<LaneAccess>, String>> {
    let (now, grid) = (machine.code_at(warp.place()), machine.grid(warp.id).ok()?);
    let (past, instruction) = (Past::around(machine, warp.id.device, then, now.as_ref())?, then.instruction()?);
    let lane_accesses = lanes_in(warp.valid & if past.reach.is_some() { warp.active } else { !0 }).filter_map(|lane| {
        let mut recovery = Some(RegisterRecovery::new(machine, &past, warp, lane))
            .take_if(|recovery| !recovery.has_skipped(then.offset))?;
        let register = |bank: Bank, index| recovery.register(then.offset, bank, index).ok_or(bank.name_of(index));
        access_of_lane(instruction, access, lane, &grid, register).transpose()
    });
    Some(lane_accesses.collect::<Result<_, _>>().map_err(|register| match past.reach {
        Some(_) => format!("{register}, which held the address, has been overwritten since"),
        None if past.ends.1.is_some() => {
            format!("the warp may have gone round a loop since, so {register} may not hold the address any more")
        }
        None => "the warp has left that code since, so its registers have been overwritten".into(),
    }))
}

#[cfg(test)]
mod tests {
    use super::reach;

    #[test]
    fn a_warp_in_a_later_loop_may_have_run_all_of_it() {
        assert_eq!(reach(0x10, 0x30, &[]), Some(0x30));
        assert_eq!(reach(0x10, 0x30, &[(0x60, 0x30)]), Some(0x60));
        assert_eq!(reach(0x10, 0x30, &[(0x60, 0x30), (0x90, 0x50)]), Some(0x90));
        assert_eq!(reach(0x10, 0x30, &[(0x60, 0x40)]), Some(0x30));
        assert_eq!(reach(0x10, 0x70, &[(0x60, 0x30)]), Some(0x70));
        assert_eq!(reach(0x10, 0x70, &[(0x60, 0x10)]), None);
    }
}
