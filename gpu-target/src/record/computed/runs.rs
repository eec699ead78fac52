//! Choosing between computing and stepping, and running the GPU over the computed steps.

use std::collections::BTreeMap;

use cuda_code::model::MODELLED_ARCHITECTURE;
use cuda_code::sass::{Flow, INSTRUCTION_SIZE, Instruction};

use super::comparison::compare;
use super::memory::BlockMemory;
use super::path::{Bounds, Launch, Path, PathFinder};
use super::state::WarpState;
use crate::device::types::{Slot, Warp};
use crate::driver_codes::code::WARP_RESUME_NOT_POSSIBLE;
use crate::error::{Error, Result};
use crate::state::machine::Machine;

/// Computing so many steps takes about a second, in which Ctrl-C is not heard.
const MOST_STEPS: u64 = 1 << 17;

/// The paths of a block's warps, before the GPU has taken them.
pub(crate) struct Plan {
    paths: Vec<Path>,
    starts: Vec<WarpState>,
}

impl Plan {
    pub fn paths(&self) -> &[Path] {
        &self.paths
    }
}

#[derive(Default)]
pub(crate) struct Runs {
    launch: Launch,
    /// The last run left a warp where it was, so a round of single steps is due.
    must_step: bool,
    /// So many steps are known to pass before the loop that the warps are in ends. Until then each run is one turn of it.
    steps_in_loop: usize,
    /// The warps that were left to be stepped, with their instructions and their states before.
    stepped: Vec<(Warp, Instruction, WarpState)>,
}

impl Runs {
    /// Computes about `most_steps` at most. Returns `None` if the warps are to be stepped instead.
    pub fn plan(
        &mut self,
        machine: &mut Machine,
        movers: &[(Warp, Option<Instruction>)],
        most_steps: u64,
        includes: &dyn Fn(&mut Machine, &[u64]) -> bool,
    ) -> Result<Option<Plan>> {
        let mut candidates = Vec::new();
        for (warp, instruction) in movers {
            let is_modelled =
                |own: &Instruction| own.architecture == MODELLED_ARCHITECTURE && own.flow() != Flow::Barrier;
            let Some(instruction) = instruction.filter(is_modelled) else { continue };
            // Added code overwrites registers, and the model does not know which.
            let has_tests = machine.code_at(warp.place()).is_none_or(|code| machine.has_added_tests_in(code.number));
            if has_tests {
                continue;
            }
            candidates.extend(WarpState::read(machine, warp)?.map(|state| (warp.clone(), instruction, state)));
        }
        let steps = most_steps.min(MOST_STEPS).div_ceil(movers.len().max(1) as u64) as usize;
        let bounds = Bounds { steps, follows_loops: self.steps_in_loop == 0, includes };
        let mut finder = PathFinder { machine, launch: &mut self.launch, memory: BlockMemory::default() };
        let mut plan = Plan { paths: Vec::new(), starts: Vec::new() };
        for (warp, _, state) in candidates.iter().filter(|_| !self.must_step) {
            let (path, in_vain) = finder.find(warp, state.clone(), &bounds)?;
            self.steps_in_loop += if bounds.follows_loops { in_vain } else { 0 };
            if !path.steps.is_empty() {
                plan.paths.push(path);
                plan.starts.push(state.clone());
            }
        }
        self.must_step = !plan.paths.is_empty() && plan.paths.len() < movers.len();
        if plan.paths.is_empty() {
            self.steps_in_loop = self.steps_in_loop.saturating_sub(movers.len());
            self.stepped = candidates;
            return Ok(None);
        }
        Ok(Some(plan))
    }

    /// Learns from the round of single steps that has just been made in place of a plan.
    pub fn note_results(&mut self, machine: &mut Machine) -> Result<()> {
        for (before, instruction, state) in std::mem::take(&mut self.stepped) {
            let is_next =
                |now: &Warp| (now.active, now.active_pc()) == (before.active, before.active_pc() + INSTRUCTION_SIZE);
            let moved = machine.find(before.id)?.filter(is_next);
            if let Some(after) = moved.map(|now| WarpState::read(machine, &now)).transpose()?.flatten() {
                self.launch.seen.note(instruction, &state.registers, &after.registers);
            }
        }
        Ok(())
    }

    /// Has the GPU take the paths, and returns as much of each as it has taken. Fails if it did anything else.
    pub fn run(&mut self, machine: &mut Machine, Plan { mut paths, starts }: Plan) -> Result<Vec<Path>> {
        // A run can end when its first warp arrives, and a warp that has just crossed a barrier can spend one without moving.
        for _ in 0..=paths.len() {
            run_unfinished(machine, &paths)?;
        }
        for (path, start) in paths.iter_mut().zip(starts) {
            if let Some(difference) = compare(machine, path, start)? {
                let from = machine.code_at(path.warp.place()).map(|code| code.describe()).unwrap_or_default();
                return Err(Error::Request(format!(
                    "warp {} did not do as computed after its step {from}: {difference}. Record again, with --compute=off if by `warpstub record`",
                    path.warp.id.rank
                )));
            }
            self.must_step |= path.steps.is_empty();
            self.steps_in_loop = self.steps_in_loop.saturating_sub(path.steps.len());
        }
        Ok(paths)
    }
}

/// Runs each warp that is on its path to the end, unless it is there. Those with the same end run together.
fn run_unfinished(machine: &mut Machine, paths: &[Path]) -> Result<()> {
    let mut groups: BTreeMap<u64, Vec<Slot>> = BTreeMap::new();
    for Path { warp, steps } in paths {
        let Some((last, earlier)) = steps.split_last() else { continue };
        let is_on_way = |pc| pc == warp.active_pc() || earlier.iter().any(|step| step.stack[0] == pc);
        let is_unfinished =
            |now: Warp| now.active == warp.active && now.exception.is_none() && is_on_way(now.active_pc());
        if machine.find(warp.id)?.is_some_and(is_unfinished) {
            groups.entry(last.stack[0]).or_default().push(warp.slot);
        }
    }
    for (end, slots) in groups {
        // A warp that goes another way may never come to the end.
        match machine.run_until(&slots, end, true) {
            Ok(_) | Err(Error::Driver { code: WARP_RESUME_NOT_POSSIBLE, .. }) => machine.refresh(&slots)?,
            Err(error) => return Err(error),
        };
    }
    Ok(())
}
