//! What the lanes at some place wait for, as far as their code shows it.

use std::ops::Range;

use cuda_code::ids::has_lane;
use cuda_code::sass::{Effect, Flow, INSTRUCTION_SIZE, Instruction, Quantity, Wait};

use super::accesses::access_of_lane;
use super::barriers::barrier_of;
use super::frames::{CallFrame, RegisterPlace, load};
use crate::device::constants::DriverConstants;
use crate::device::types::{Space, Warp};
use crate::findings::{Barrier, Frame};
use crate::modules::code::Code;
use crate::state::machine::Machine;

/// A loop that only waits is at most this long, with its sleeps and timers.
const LONGEST_WAIT: u64 = 64 * INSTRUCTION_SIZE;

/// A wait of some lanes.
#[derive(Debug, Clone)]
pub(super) struct Waiting {
    pub barrier: Barrier,
    /// The instruction that waits or tests. It is the lanes' own place if only their functions' names show the wait.
    pub code: Code,
    /// The loop in which the lanes test again and again.
    pub polling: Option<Range<u64>>,
}

impl Waiting {
    pub fn instruction_wait(&self) -> Option<Wait> {
        self.code.instruction()?.wait()
    }
}

/// The loops of a function that an instruction is in.
pub(super) fn loops_around(code: &Code) -> Vec<Range<u64>> {
    let end = code.function().map_or(0, |function| function.range.end);
    let loops = code.image.cubin.instructions(code.offset..end).filter_map(|(offset, instruction)| {
        let (Flow::Branch(distance), next) = (instruction.flow(), offset + INSTRUCTION_SIZE) else { return None };
        Some(next.checked_add_signed(distance).filter(|&target| target <= code.offset)?..next)
    });
    loops.collect()
}

/// What a lane waits for. `frames` are those of its stack.
pub(super) fn waiting(machine: &mut Machine, warp: &Warp, lane: u32, frames: &[Frame]) -> Option<Waiting> {
    let code = machine.code_at(warp.id.at(warp.pc(lane)))?;
    let found = among_lanes(warp, lane, &code).or_else(|| polling(machine, warp, lane, &code)).or_else(|| {
        let code = barrier_of(machine, warp).filter(|_| has_lane(warp.active, lane))?;
        let barrier = if code.instruction()?.wait() == Some(Wait::Cluster) { Barrier::Cluster } else { Barrier::Block };
        Some(Waiting { barrier, code, polling: None })
    });
    // A `-G` build spreads a wait over many functions, and a grid sync holds most threads at a barrier of the block.
    match (barrier_by_name(frames), found) {
        (Some(barrier), None) => Some(Waiting { barrier, code, polling: None }),
        (Some(Barrier::Grid), Some(found)) => Some(Waiting { barrier: Barrier::Grid, ..found }),
        (_, found) => found,
    }
}

fn barrier_by_name(frames: &[Frame]) -> Option<Barrier> {
    frames.iter().filter(|frame| frame.is_in_toolkit()).find_map(|frame| {
        let name = frame.function.as_str();
        if ["sync_grids", "grid::sync", "grid_group::sync"].iter().any(|part| name.contains(part)) {
            Some(Barrier::Grid)
        } else {
            (name.starts_with("cuda::") && name.contains("barrier") && name.contains("wait"))
                .then_some(Barrier::Mbarrier)
        }
    })
}

/// The wait of a lane for others of its warp that are elsewhere.
fn among_lanes(warp: &Warp, lane: u32, code: &Code) -> Option<Waiting> {
    let is_blocked = match code.instruction()?.wait()? {
        Wait::Lanes { .. } | Wait::Reconvergence { .. } if !has_lane(warp.active, lane) => true,
        wait => wait == Wait::Lanes { mask: Quantity::Immediate(u32::MAX) },
    };
    (is_blocked && warp.pcs.len() > 1).then(|| Waiting { barrier: Barrier::Warp, code: code.clone(), polling: None })
}

/// The wait of a lane that is in a loop which only tests an mbarrier, or the counter of a grid sync.
fn polling(machine: &mut Machine, warp: &Warp, lane: u32, code: &Code) -> Option<Waiting> {
    loops_around(code).into_iter().filter(|range| range.end - range.start <= LONGEST_WAIT).find_map(|range| {
        let matters = |instruction: Instruction| {
            instruction.access().or(instruction.mbarrier()).is_some()
                || instruction.bulk_copy().is_some()
                || matches!(instruction.flow(), Flow::Barrier | Flow::Elsewhere)
        };
        let body: Vec<_> = code.image.cubin.instructions(range.clone()).filter(|&(_, found)| matters(found)).collect();
        let &[(offset, test)] = body.as_slice() else { return None };
        let barrier = if matches!(test.wait(), Some(Wait::Mbarrier { .. })) {
            Barrier::Mbarrier
        } else {
            let access = test.access().filter(|access| access.effect == Effect::Load)?;
            let (counter, grid) = (grid_counter(machine, warp)?, machine.grid(warp.id).ok()?);
            let frame = CallFrame::innermost(warp, lane);
            let register = |bank, index| load(machine, frame, RegisterPlace::Register(bank, index));
            (access_of_lane(test, access, lane, &grid, register).ok()??.address == counter).then_some(Barrier::Grid)?
        };
        Some(Waiting { barrier, code: Code { offset, ..code.clone() }, polling: Some(range) })
    })
}

/// The address of the word in which a cooperative launch counts the blocks that have come to a grid sync.
pub(super) fn grid_counter(machine: &mut Machine, warp: &Warp) -> Option<u64> {
    const COUNTER: u64 = 4;
    let layout = DriverConstants::of(machine.code_at(warp.place())?.instruction()?.architecture)?;
    let bank = machine.source().constant_bank(warp.id.device, warp.id.grid, 0).ok()?;
    layout.workspace.iter().find_map(|&offset| {
        let bytes = machine.source().read(Space::Global, bank.start.checked_add(offset as u64)?, 8).ok()?;
        let workspace = u64::from_le_bytes(*bytes.first_chunk()?).rotate_left(32);
        workspace.checked_add(COUNTER).filter(|_| workspace != 0)
    })
}
