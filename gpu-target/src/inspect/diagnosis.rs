//! Where all the warps are, and whether they are getting anywhere.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

use cuda_code::ids::{Bank, WARP_SIZE};

use super::barriers::barrier_of;
use super::coordinates::kernel_name;
use super::evaluate::kernel_arguments;
use super::frames::{CallFrame, call_stack, frames_at, shown_pc};
use super::post_mortem::describe_fault;
use crate::device::types::{Warp, WarpId};
use crate::error::{Refusable, Result};
use crate::findings::{self, Argument, Block, Findings, Group, Kernel, State};
use crate::state::lane::Lane;
use crate::state::machine::{Machine, Resident};

/// Reading registers is slow, so only this many warps at each PC have theirs sampled.
const SAMPLED_AT_EACH_PC: usize = 4;

/// How long may be spent bringing warps back to where they were sampled.
const TIME_TO_COMPARE: Duration = Duration::from_millis(400);

/// The resident warps at one moment, each with its PC, and some with their first lane's registers.
#[derive(Debug)]
pub struct Sample(HashMap<WarpId, SampledWarp>);

type SampledWarp = (u64, Option<Rc<[u32]>>);

/// Notes where the warps are, to compare with after the devices have run for a while.
pub(crate) fn sample(machine: &mut Machine) -> Result<Sample> {
    let mut counts: HashMap<u64, usize> = HashMap::new();
    let sampled = machine.residents()?.into_iter().map(|Resident { warp, .. }| {
        let count = counts.entry(warp.active_pc()).and_modify(|count| *count += 1).or_default();
        (
            warp.id,
            (warp.active_pc(), (*count < SAMPLED_AT_EACH_PC).then(|| leading_registers(machine, &warp)).flatten()),
        )
    });
    Ok(Sample(sampled.collect()))
}

/// Describes the fault and the running kernels. To compare with an `earlier` sample, a few warps may be moved within
/// their loops.
pub(crate) fn diagnose(machine: &mut Machine, earlier: Option<&Sample>) -> Result<Findings> {
    let (residents, mut kernels, mut members) = (machine.residents()?, Vec::new(), Vec::new());
    for launch in residents.chunk_by(|one, next| one.kernel == next.kernel) {
        let (kernel, groups) = describe_kernel(machine, launch)?;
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

/// Describes one launch, and returns the warps of each of its groups too.
fn describe_kernel(machine: &mut Machine, launch: &[Resident]) -> Result<(Kernel, Vec<Vec<Warp>>)> {
    let Resident { warp: first, grid, .. } = &launch[0];
    let mut by_address: BTreeMap<(State, u64, Rc<_>), Vec<Warp>> = BTreeMap::new();
    let mut barriers = HashMap::new();
    for Resident { warp, .. } in launch {
        let barrier =
            *barriers.entry(warp.active_pc()).or_insert_with(|| barrier_of(machine, warp).map(|code| code.address()));
        let (state, address) = match (warp.exception, barrier) {
            (None, Some(address)) => (State::AtBarrier, address),
            (None, None) => (State::Running, shown_pc(machine, warp, warp.leader())),
            (Some(_), _) => (State::Faulted, shown_pc(machine, warp, warp.leader())),
        };
        // A warp in the kernel itself has no callers, and asking costs a full GPU half a second.
        let is_in_kernel = machine
            .modules()
            .code(address)
            .is_some_and(|code| code.function().is_some_and(|function| function.is_kernel));
        let callers = if is_in_kernel {
            [].into()
        } else {
            call_stack(machine, CallFrame::innermost(warp, warp.leader()))?[1..].into()
        };
        by_address.entry((state, address, callers)).or_default().push(warp.clone());
    }
    let mut by_line: BTreeMap<(State, Vec<findings::Frame>), Vec<Warp>> = BTreeMap::new();
    for ((state, address, callers), warps) in by_address {
        by_line.entry((state, frames_at(machine, first.id.device, address, &callers))).or_default().extend(warps);
    }

    let size = grid.block_dim;
    let warp_count = size.x.saturating_mul(size.y).saturating_mul(size.z).div_ceil(WARP_SIZE).min(WARP_SIZE);
    let mut blocks = BTreeMap::new();
    for (group, warp) in
        by_line.values().enumerate().flat_map(|(group, warps)| warps.iter().map(move |warp| (group, warp)))
    {
        let warps = blocks.entry(warp.id.block).or_insert_with(|| vec![None; warp_count as usize]);
        warps.get_mut(warp.id.rank as usize).map(|place| place.replace(group));
    }
    let arguments =
        kernel_arguments(machine, Lane::unlisted(first.id, first.leader())).unless_refused()?.unwrap_or_default();
    let kernel = Kernel {
        name: kernel_name(machine, first.id.device, grid),
        device: first.id.device,
        grid: first.id.grid,
        grid_dim: grid.grid_dim.into(),
        block_dim: size.into(),
        arguments: arguments.into_iter().map(|(name, value)| Argument { name, value: value.ok() }).collect(),
        groups: by_line
            .iter()
            .map(|((state, frames), warps)| Group { state: *state, count: warps.len(), frames: frames.clone() })
            .collect(),
        blocks: blocks.into_iter().map(|(index, warps)| Block { index: index.into(), warps }).collect(),
    };
    Ok((kernel, by_line.into_values().collect()))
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
    let sampled = warps.iter().filter_map(|warp| Some((warp, earlier.0[&warp.id].0, earlier.0[&warp.id].1.as_ref()?)));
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
