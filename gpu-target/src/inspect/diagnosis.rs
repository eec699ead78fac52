//! Where all the warps are, and whether they are getting anywhere.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

use cuda_code::ids::{Bank, WARP_SIZE, has_lane, lanes_in};

use super::arguments::{kernel_arguments, raw_launch};
use super::coordinates::{invocation, kernel_name};
use super::deadlocks::{Strand, deadlocks};
use super::frames::{CallFrame, call_stack, call_to_nowhere, frames_at, shown_pc};
use super::post_mortem::describe_fault;
use super::saved_findings::saved_findings;
use super::waits::{Waiting, waiting};
use crate::device::types::{Grid, Warp, WarpId};
use crate::error::{Refusable, Result};
use crate::findings::{Argument, Barrier, Block, Findings, Frame, Group, Kernel, Lanes, Parent, State, own_frames};
use crate::state::lane::Lane;
use crate::state::machine::{Machine, Resident};

/// Reading registers is slow, so only this many warps at each PC have theirs sampled.
const SAMPLED_AT_EACH_PC: usize = 4;

/// How long may be spent bringing warps back to where they were sampled.
const TIME_TO_COMPARE: Duration = Duration::from_millis(400);

/// The resident warps at one moment, some with their first lane's registers.
#[derive(Debug)]
pub struct Sample(HashMap<WarpId, SampledWarp>);

type SampledWarp = (Warp, Option<Rc<[u32]>>);

/// Notes where the warps are, to compare with after the devices have run for a while.
pub(crate) fn sample(machine: &mut Machine) -> Result<Sample> {
    let mut counts: HashMap<u64, usize> = HashMap::new();
    let sampled = machine.residents()?.into_iter().map(|Resident { warp, .. }| {
        let count = counts.entry(warp.active_pc()).and_modify(|count| *count += 1).or_default();
        let registers = (*count < SAMPLED_AT_EACH_PC).then(|| leading_registers(machine, &warp)).flatten();
        (warp.id, (warp, registers))
    });
    Ok(Sample(sampled.collect()))
}

/// Describes the fault and the running kernels. To compare with an `earlier` sample, a few warps may be moved within
/// their loops.
pub(crate) fn diagnose(machine: &mut Machine, earlier: Option<&Sample>) -> Result<Findings> {
    let (residents, mut kernels, mut members) = (machine.residents()?, Vec::new(), Vec::new());
    for launch in residents.chunk_by(|one, next| one.kernel == next.kernel) {
        let (kernel, groups) = describe_kernel(machine, launch, earlier)?;
        kernels.push(kernel);
        members.extend(groups);
    }
    let fault = describe_fault(machine, &kernels);
    let deadline = Instant::now() + TIME_TO_COMPARE;
    for (group, warps) in kernels.iter_mut().flat_map(|kernel| &mut kernel.groups).zip(members) {
        if let (State::Running, Some(earlier), None) = (group.state, earlier, &fault) {
            group.state = progress(machine, &warps, earlier, deadline).unwrap_or(State::Running);
        }
    }
    Ok(Findings { fault, kernels })
}

/// What tells one group from another. Frames inside CUDA's headers do not.
type GroupKey = (State, Option<Barrier>, Vec<Frame>);

/// Where some lanes are, and what they do there.
struct Whereabouts {
    state: State,
    waiting: Option<Waiting>,
    frames: Vec<Frame>,
}

/// The valid lanes of a warp, as a mask for each PC. The active ones come first.
fn lanes_by_pc(warp: &Warp) -> Vec<u32> {
    let mut masks: BTreeMap<(bool, u64), u32> = BTreeMap::new();
    if warp.pcs.len() == 1 {
        return vec![warp.valid];
    }
    for lane in lanes_in(warp.valid) {
        *masks.entry((warp.pc(lane) != warp.active_pc(), warp.pc(lane))).or_default() |= 1 << lane;
    }
    masks.into_values().collect()
}

/// The real return addresses of a lane.
fn callers_of(machine: &mut Machine, warp: &Warp, lane: u32) -> Result<Rc<[u64]>> {
    // A warp in the kernel itself has no callers, and asking costs a full GPU half a second.
    let code = machine.code_at(warp.id.at(warp.pc(lane)));
    if code.is_some_and(|code| code.function().is_some_and(|function| function.is_kernel)) {
        return Ok([].into());
    }
    let hidden = usize::from(call_to_nowhere(machine, warp, lane).is_some());
    Ok(call_stack(machine, CallFrame::innermost(warp, lane))?[1 + hidden..].into())
}

fn whereabouts(machine: &mut Machine, warp: &Warp, lane: u32, callers: &[u64]) -> Whereabouts {
    let address = shown_pc(machine, warp, lane);
    let frames = frames_at(machine, warp.id.device, address, callers);
    match warp.exception.is_none().then(|| waiting(machine, warp, lane, &frames)) {
        None => Whereabouts { state: State::Faulted, waiting: None, frames },
        Some(None) => Whereabouts { state: State::Running, waiting: None, frames },
        Some(Some(waiting)) => {
            let frames = frames_at(machine, warp.id.device, waiting.code.address(), callers);
            Whereabouts { state: State::AtBarrier, waiting: Some(waiting), frames }
        }
    }
}

fn place_text(frames: &[Frame]) -> String {
    own_frames(frames).first().map_or("??".into(), |frame| match (&frame.file, frame.line) {
        (Some(file), Some(line)) => format!("{}:{line}", file.rsplit('/').next().unwrap_or(file)),
        _ => format!("an instruction of {}", frame.function),
    })
}

/// Describes one launch. For each of its groups it also returns the warps whose active lanes are in that.
fn describe_kernel(
    machine: &mut Machine,
    launch: &[Resident],
    earlier: Option<&Sample>,
) -> Result<(Kernel, Vec<Vec<Warp>>)> {
    let Resident { warp: first, grid, .. } = &launch[0];
    let (mut known, mut strands) = (HashMap::new(), Vec::new());
    let mut by_line: BTreeMap<GroupKey, (Vec<Frame>, Vec<usize>)> = BTreeMap::new();
    for Resident { warp, .. } in launch {
        for lanes in lanes_by_pc(warp) {
            let lane = lanes_in(lanes & warp.active).chain(lanes_in(lanes)).next().unwrap_or(0);
            let callers = callers_of(machine, warp, lane)?;
            let situation = (has_lane(warp.active, lane), warp.pcs.len(), warp.exception.map(|exception| exception.pc));
            let Whereabouts { state, waiting, frames } = &*known
                .entry((warp.pc(lane), situation, callers.clone()))
                .or_insert_with(|| whereabouts(machine, warp, lane, &callers));
            let key = (*state, waiting.as_ref().map(|waiting| waiting.barrier), own_frames(frames).into());
            by_line.entry(key).or_insert_with(|| (frames.clone(), Vec::new())).1.push(strands.len());
            let is_unchanged = earlier.zip(waiting.as_ref()).filter(|_| has_lane(lanes, warp.leader()));
            let is_unchanged =
                is_unchanged.and_then(|(earlier, waiting)| is_same_wait(machine, warp, waiting, earlier));
            strands.push(Strand {
                warp: warp.clone(),
                lanes,
                waiting: waiting.clone(),
                place: place_text(frames),
                is_unchanged,
            });
        }
    }

    let (mut groups, mut members, mut group_of) = (Vec::new(), Vec::new(), vec![0; strands.len()]);
    for ((state, barrier, _), (frames, indices)) in by_line {
        indices.iter().for_each(|&index| group_of[index] = groups.len());
        let own = || indices.iter().map(|&index| &strands[index]);
        let count = own().map(|strand| strand.warp.id).collect::<BTreeSet<_>>().len();
        let active = own().filter(|strand| has_lane(strand.lanes, strand.warp.leader()));
        members.push(active.map(|strand| strand.warp.clone()).collect());
        groups.push(Group { state, count, frames, barrier });
    }
    let arguments =
        kernel_arguments(machine, Lane::unlisted(first.id, first.leader())).unless_refused()?.unwrap_or_default();
    let mut kernel = Kernel {
        name: kernel_name(machine, first.id.device, grid),
        device: first.id.device,
        grid: first.id.grid,
        grid_dim: grid.grid_dim.into(),
        block_dim: grid.block_dim.into(),
        arguments: arguments.into_iter().map(|(name, value)| Argument { name, value: value.ok() }).collect(),
        groups,
        blocks: blocks(grid, &strands, &group_of),
        parent: parent_of(machine, first.id),
        deadlocks: if machine.faults().current().is_none() { deadlocks(machine, grid, &strands) } else { Vec::new() },
        raw: raw_launch(machine, first),
    };
    let mut saved = saved_findings(machine).into_iter().flat_map(|saved| saved.kernels);
    if let Some(saved) = saved.find(|saved| (saved.device, saved.grid) == (kernel.device, kernel.grid)) {
        (kernel.parent, kernel.deadlocks) = (saved.parent, saved.deadlocks);
    }
    Ok((kernel, members))
}

/// `groups` has the group of each strand.
fn blocks(grid: &Grid, strands: &[Strand], groups: &[usize]) -> Vec<Block> {
    let size = grid.block_dim;
    let warp_count = size.x.saturating_mul(size.y).saturating_mul(size.z).div_ceil(WARP_SIZE).min(WARP_SIZE);
    let (placed, mut blocks) = (Vec::from_iter(strands.iter().zip(groups)), BTreeMap::new());
    for warp in placed.chunk_by(|one, next| one.0.warp.id == next.0.warp.id) {
        let WarpId { block, rank, .. } = warp[0].0.warp.id;
        let empty = || Block { index: block.into(), warps: vec![None; warp_count as usize], divergent: Vec::new() };
        let block = blocks.entry(block).or_insert_with(empty);
        block.warps.get_mut(rank as usize).map(|place| place.replace(*warp[0].1));
        let mut masks: BTreeMap<usize, u32> = BTreeMap::new();
        warp.iter().for_each(|(strand, group)| *masks.entry(**group).or_default() |= strand.lanes);
        if masks.len() > 1 {
            let parts =
                masks.into_iter().map(|(group, lanes)| Lanes { warp: rank, lanes: lanes_in(lanes).collect(), group });
            block.divergent.extend(parts);
        }
    }
    blocks.into_values().collect()
}

fn parent_of(machine: &mut Machine, child: WarpId) -> Option<Parent> {
    let grid = machine.source().parent_grid(child.launch()).ok()??;
    Some(Parent { grid: grid.cast_signed(), launch: invocation(machine, WarpId { grid, ..child }).ok() })
}

/// Whether the active lanes were in this very wait at the earlier sample. A loop's own registers count time, and are
/// left out.
fn is_same_wait(machine: &mut Machine, warp: &Warp, waiting: &Waiting, earlier: &Sample) -> Option<bool> {
    let Some((sampled, registers)) = earlier.0.get(&warp.id) else { return Some(false) };
    // The parts of a split warp take turns at being active even while none of them can move.
    if sampled.leader() != warp.leader() && sampled.pcs == warp.pcs && waiting.barrier == Barrier::Warp {
        return None;
    }
    let pc = sampled.active_pc();
    let body: Vec<_> = waiting.code.image.cubin.instructions(waiting.polling.clone().unwrap_or_default()).collect();
    let then = machine.code_at(warp.id.at(pc))?;
    if body.is_empty() && matches!(waiting.barrier, Barrier::Mbarrier | Barrier::Grid) && pc != warp.active_pc() {
        return None;
    }
    if pc != warp.active_pc() && body.iter().all(|&(offset, _)| offset != then.offset) {
        return Some(false);
    }
    let (before, general) = (registers.as_ref()?, machine.registers(warp.slot, warp.leader(), Bank::General).ok()?);
    let now = leading_registers(machine, warp)?;
    let names =
        (0..general.len() as u32).map(|index| (Bank::General, index)).chain((0..).map(|index| (Bank::Uniform, index)));
    let mut changed = names.zip(before.iter().zip(now.iter())).filter(|(_, (before, now))| before != now);
    let is_same = changed.all(|((bank, index), _)| body.iter().any(|(_, found)| found.may_write(bank, index)));
    // A wait that spans several functions keeps its timers in any register.
    (is_same || !body.is_empty() || waiting.barrier != Barrier::Mbarrier).then_some(is_same)
}

fn leading_registers(machine: &mut Machine, warp: &Warp) -> Option<Rc<[u32]>> {
    let [general, uniform] =
        [Bank::General, Bank::Uniform].map(|bank| machine.source().registers(warp.slot, warp.leader(), bank));
    Some(general.ok()?.into_iter().chain(uniform.unwrap_or_default()).collect())
}

/// Judges a group by one of its warps. Registers compare only at the same instruction, so it is run to there.
fn progress(machine: &mut Machine, warps: &[Warp], earlier: &Sample, deadline: Instant) -> Option<State> {
    if warps.iter().any(|warp| !earlier.0.contains_key(&warp.id)) {
        return Some(State::Progressing);
    }
    let sampled = warps.iter().filter_map(|warp| {
        let (before, registers) = &earlier.0[&warp.id];
        Some((warp, before.active_pc(), registers.as_ref()?))
    });
    let (warp, pc, registers) = sampled.min_by_key(|(warp, pc, _)| warp.active_pc() != *pc)?;
    let mut now = warp.clone();
    if now.active_pc() != pc {
        (Instant::now() < deadline).then(|| machine.run_until(&[warp.slot], pc, true).ok()).flatten()?;
        match machine.refresh(&[warp.slot]).ok()?.pop() {
            Some(moved) if moved.id == warp.id && moved.active_pc() == pc => now = moved,
            _ => return Some(State::Progressing),
        }
    }
    Some(if leading_registers(machine, &now)? == *registers { State::Spinning } else { State::Progressing })
}
