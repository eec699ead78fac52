//! Resuming live devices: whether one warp moves or all of them, and what ends that.

use std::collections::BTreeSet;
use std::ops::Range;

use super::run::{Requester, Run};
use super::step::{Outcome, StepPlan};
use super::stop::{Goal, Progress, Stop};
use super::stopping::{report_fault, stop_exited_warp};
use crate::error::Result;
use crate::inspect::frames::{CallFrame, call_stack, host_registers};
use crate::state::lane::Handles;
use crate::state::machine::Machine;
use crate::view::handle::Handle;

#[derive(Debug, Default)]
pub(crate) struct Stepper {
    /// A step that could not finish alone, and goes on while all warps run.
    following: Option<StepPlan>,
}

impl Stepper {
    pub fn is_following(&self) -> bool {
        self.following.is_some()
    }

    pub fn abandon_step(&mut self) {
        self.following = None;
    }

    /// Moves one warp towards a goal, or lets all run.
    pub fn resume(
        &mut self,
        run: &mut Run,
        mover: Option<(Handle, Option<Goal>)>,
        others_resumed: bool,
        client: &mut dyn Requester,
    ) -> Result<Progress> {
        run.warps.forget_exited();
        self.following = None;
        if let Some((warp, Some(Goal::Instruction))) = mover
            && !others_resumed
            && let Some(stop) = run.retest_before_step(warp)?
        {
            return Ok(Progress::Stopped(stop));
        }
        if let Some(plan) = self.plan(run, mover, others_resumed)? {
            match plan.execute(run, client)? {
                Outcome::Stopped(stop) => return Ok(Progress::Stopped(stop)),
                Outcome::Blocked if others_resumed => self.following = Some(plan),
                Outcome::Blocked => return Ok(Progress::Stopped(Stop::Interrupted(plan.warp))),
                Outcome::Exited(pc) if !others_resumed && plan.goal == Goal::Instruction => {
                    return Ok(Progress::Stopped(stop_exited_warp(run.warps, plan.warp, pc)));
                }
                Outcome::Exited(_) => {}
            }
        }
        if !others_resumed {
            return Ok(Progress::Gone);
        }
        Ok(self.check(run, client)?.map_or(Progress::Running, Progress::Stopped))
    }

    /// Returns the step that a resume begins with, if one warp is to move before the others.
    fn plan(
        &self,
        run: &mut Run,
        mover: Option<(Handle, Option<Goal>)>,
        others_resumed: bool,
    ) -> Result<Option<StepPlan>> {
        let run_on = Goal::Reach(BTreeSet::new());
        match mover {
            Some((warp, Some(Goal::Instruction))) if others_resumed => {
                let goal = rest_of_inlined_call(run, warp).map_or(Goal::Instruction, Goal::Leave);
                StepPlan::new(run, warp, goal, true)
            }
            Some((warp, goal)) => StepPlan::new(run, warp, goal.unwrap_or(run_on), others_resumed),
            None => {
                if let Some(plan) = implied_step(run)? {
                    return Ok(Some(plan));
                }
                let Some(warp) = run.watches.watched_warp(run.machine, run.warps) else { return Ok(None) };
                StepPlan::new(run, warp, run_on, true)
            }
        }
    }

    /// Finds out why the devices have halted, if they have, and restarts them unless there is something to report.
    pub fn check(&mut self, run: &mut Run, client: &mut dyn Requester) -> Result<Option<Stop>> {
        if !run.machine.is_halted() {
            return Ok(None);
        }
        run.step_into_faults()?;
        if let Some(stop) = report_fault(run.machine, run.warps)? {
            return Ok(Some(stop));
        }
        if let Some(stop) = run.watches.compare(run.machine, run.warps, None, None)? {
            return Ok(Some(stop));
        }
        if let Some(plan) = self.following.take() {
            match plan.continue_if_at_waypoint(run, client)? {
                Outcome::Stopped(stop) => return Ok(Some(stop)),
                Outcome::Blocked => self.following = Some(plan),
                Outcome::Exited(_) => {}
            }
        }
        let (targets, waypoints) = match &self.following {
            Some(plan) => (plan.targets(), plan.waypoints(run.machine)?),
            None => Default::default(),
        };
        if let Some(stop) = run.report_hit(client, &targets)? {
            return Ok(Some(stop));
        }
        run.breakpoints.establish();
        run.plant(&run.breakpoints.requested(), &waypoints)?;
        run.breakpoints.run_freely(run.machine)?;
        Ok(None)
    }
}

/// Returns the addresses of the inlined call that the client is stepping over or out of. gdb gets through one by
/// single steps, however long that takes, and is as content with any place after it.
pub(crate) fn rest_of_inlined_call(run: &mut Run, warp: Handle) -> Option<Vec<Range<u64>>> {
    let view = run.warps.viewpoint(run.machine, warp).ok().filter(|_| run.breakpoints.is_passing())?;
    let pc = host_registers(run.machine, run.warps, view).ok()?.pc;
    run.machine.modules().code(pc)?.inlined_call()
}

/// Recognises a step in a request to continue everything.
///
/// Clients do `finish`, `next` over a call and `step` past a prologue by planting a breakpoint and continuing. If all
/// warps really ran, thousands would run ahead, and each would hit that breakpoint.
pub(crate) fn implied_step(run: &mut Run) -> Result<Option<StepPlan>> {
    let new = run.breakpoints.new_unconditional();
    if new.is_empty() || !run.machine.is_halted() {
        return Ok(None);
    }
    let mut candidates = run.warps.update(run.machine);
    candidates.sort_by_key(|&handle| Some(handle) != run.warps.focused_warp());
    for handle in candidates {
        let view = run.warps.viewpoint(run.machine, handle)?;
        let frame = CallFrame::innermost(&run.warps.warp_of_lane(run.machine, view)?, view.lane);
        let likely = likely_step_targets(run.machine, frame)?;
        let targets = if run.breakpoints.are_new_for_step() { new.clone() } else { &likely & &new };
        if !targets.is_empty() {
            return StepPlan::new(run, handle, Goal::Reach(targets), true);
        }
    }
    Ok(None)
}

/// The stable addresses at which a client plants breakpoints for a step: return addresses, and the prologue's end.
fn likely_step_targets(machine: &mut Machine, frame: CallFrame) -> Result<BTreeSet<u64>> {
    let stack = call_stack(machine, frame)?;
    let mut targets: BTreeSet<u64> =
        stack[1..].iter().map(|&real| machine.stable_address(frame.slot.at(real))).collect();
    targets.extend(machine.code_at(frame.slot.at(frame.pc)).and_then(|code| {
        let function = code.image.cubin.function_index(code.offset)?;
        let (entry, body) = (code.function()?.range.start, code.image.shadow.bodies[function]);
        (code.offset == entry && body != entry).then(|| code.address_of(body))
    }));
    Ok(targets)
}
