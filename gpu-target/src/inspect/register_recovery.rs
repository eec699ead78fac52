//! Working out what a register held at an earlier instruction.
//!
//! A warp runs on after a fault, and a load mostly overwrites its own address. But what the address was made from is
//! often still there: the thread's index, the arguments, and other registers. So the address is computed again.

use std::collections::HashMap;
use std::rc::Rc;

use bytes::Buf;
use cuda_code::cubin::Patches;
use cuda_code::ids::{Bank, Dim3, lanes_in};
use cuda_code::sass::{Flow, INSTRUCTION_SIZE, Input};

use super::accesses::access_of_lane;
use super::frames::{CallFrame, RegisterPlace, load};
use crate::device::types::{Space, Warp};
use crate::error::Result;
use crate::modules::code::Code;
use crate::modules::image::Image;
use crate::state::faults::LaneAccess;
use crate::state::machine::Machine;

/// How many instructions one value may depend on in a row.
const MAX_DEPTH: usize = 400;

// These are the numbers of the special registers whose values are known.
const SR_LANEID: u64 = 0;
const SR_TID_X: u64 = 33;
const SR_TID_Z: u64 = 35;
const SR_CTAID_X: u64 = 37;
const SR_CTAID_Z: u64 = 39;
const SR_CLUSTER_RANK: u64 = 136;

/// The code around an instruction that a warp has executed.
pub(super) struct Past {
    image: Rc<Image>,
    patches: Patches,
    start: u64,
    /// Each branch of the function, and its target.
    branches: Vec<(u64, u64)>,
    /// The end of the code that the warp may have executed since, if it has only gone onward.
    reach: Option<u64>,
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
        let now = now.filter(|now| now.number == then.number && (then.offset..function.end).contains(&now.offset));
        let reach = now.and_then(|now| reach(then.offset, now.offset, &branches)).filter(|&reach| {
            cubin.instructions(then.offset..reach).all(|(_, found)| found.flow() != Flow::Elsewhere || found.is_exit())
        });
        Some(Self { image: then.image.clone(), patches, start: function.start, branches, reach })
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
        is_certain.then_some(offset)
    }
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
    fn has_skipped(&mut self, at: u64) -> bool {
        self.past.branches.iter().filter(|&&(source, target)| source < at && at < target).any(|&(source, _)| {
            let guard = self
                .past
                .image
                .cubin
                .instruction(source)
                .filter(|branch| branch.has_one_condition())
                .and_then(|branch| branch.guard());
            guard.is_some_and(|(index, wanted)| self.register(source, Bank::Predicate, index) == Some(wanted.into()))
        })
    }

    fn cached(&mut self, at: u64, bank: Bank, index: u32, depth: usize) -> Option<u32> {
        if !self.known.contains_key(&(at, bank, index)) {
            let value = (depth < MAX_DEPTH).then(|| self.work_out(at, bank, index, depth + 1)).flatten();
            self.known.insert((at, bank, index), value);
        }
        self.known[&(at, bank, index)]
    }

    fn work_out(&mut self, at: u64, bank: Bank, index: u32, depth: usize) -> Option<u32> {
        if self.past.reach.is_some_and(|reach| self.past.is_untouched(at..reach, bank, index)) {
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
        let instruction = self
            .past
            .patches
            .instructions
            .get(&offset)
            .map_or(Some(instruction), |&value| Some(instruction.with_immediate(value?)))?;
        instruction.result(bank, index, &mut |input| match input {
            Input::Register(bank, index) => self.cached(offset, bank, index, depth),
            Input::Constant(bank, offset, size) => self.constant(bank, offset, size as usize),
            Input::Special(number) => self.special(number),
        })
    }

    fn constant(&mut self, bank: u32, offset: u64, size: usize) -> Option<u32> {
        if let Some(address) = self.past.patches.bank_4.get(&(offset / 8 * 8)).filter(|_| bank == 4) {
            return Some((address >> (8 * (offset % 8))) as u32).filter(|_| size == 4);
        }
        let (id, device) = (self.warp.id, self.machine.source());
        let parameter = (bank == 0 && offset >= self.past.image.cubin.parameter_base)
            .then(|| device.read(Space::Parameter(self.warp.slot), offset, size));
        let bytes = parameter.and_then(Result::ok).or_else(|| {
            let range = device.constant_bank(id.device, id.grid, bank).ok()?;
            device.read(Space::Global, range.start.checked_add(offset).filter(|at| range.contains(at))?, size).ok()
        })?;
        Some(bytes.as_slice().try_get_uint_le(size).ok()? as u32)
    }

    fn special(&mut self, number: u64) -> Option<u32> {
        let (thread, block) = (self.warp.thread(self.lane, &self.machine.grid(self.warp.id).ok()?), self.warp.id.block);
        match number {
            SR_LANEID => Some(self.lane),
            SR_TID_X..=SR_TID_Z => Some([thread.x, thread.y, thread.z][(number - SR_TID_X) as usize]),
            SR_CTAID_X..=SR_CTAID_Z => Some([block.x, block.y, block.z][(number - SR_CTAID_X) as usize]),
            // The block's rank in its cluster, from which its shared memory is found.
            SR_CLUSTER_RANK if self.machine.grid(self.warp.id).ok()?.cluster_size() == Dim3::new(1, 1, 1) => Some(0),
            _ => None,
        }
    }
}

/// What each lane accessed when the warp executed the instruction at `then`, or why that cannot be told.
pub(crate) fn past_accesses(
    machine: &mut Machine,
    warp: &Warp,
    then: &Code,
) -> Option<Result<Vec<LaneAccess>, String>> {
    let (now, apertures) = (machine.code_at(warp.place()), machine.grid(warp.id).ok()?.apertures);
    let (past, instruction) = (Past::around(machine, warp.id.device, then, now.as_ref())?, then.instruction()?);
    let lane_accesses = lanes_in(warp.valid & if past.reach.is_some() { warp.active } else { !0 }).filter_map(|lane| {
        let mut recovery = Some(RegisterRecovery::new(machine, &past, warp, lane))
            .take_if(|recovery| !recovery.has_skipped(then.offset))?;
        let register = |bank: Bank, index| recovery.register(then.offset, bank, index).ok_or(bank.name_of(index));
        access_of_lane(instruction, lane, apertures, register).transpose()
    });
    Some(lane_accesses.collect::<Result<_, _>>().map_err(|register| match past.reach {
        Some(_) => format!("{register}, which held the address, has been overwritten since"),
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
