//! Moving one warp while the others stand still.
//!
//! One instruction costs the driver 12 to 30 ms, and so does running to a breakpoint. So the warp runs from one
//! waypoint to the next.

use std::collections::BTreeSet;

use cuda_code::ids::{Bank, DeviceAddress, has_lane};
use cuda_code::sass::{Flow, INSTRUCTION_SIZE};

use super::run::{Requester, Run};
use super::stop::{Goal, Stop};
use super::stopping::{report_fault, stop_in};
use super::waypoints::{barrier_addresses, exits, has_loop, is_within, likely_waypoint};
use crate::device::types::{Slot, Warp, WarpId};
use crate::driver_codes::code::WARP_RESUME_NOT_POSSIBLE;
use crate::error::{Error, Result};
use crate::state::lane::Handles;
use crate::state::machine::Machine;
use crate::view::handle::Handle;

/// One step of one lane, from where it starts to its goal.
#[derive(Debug, Clone)]
pub(crate) struct StepPlan {
    pub warp: Handle,
    pub goal: Goal,
    id: WarpId,
    lane: u32,
    /// The lane's real PC at the start.
    origin: u64,
    /// The client resumed the other threads too, so stops in other warps may be reported.
    others_resumed: bool,
}

/// How far a step has got.
pub(crate) enum Outcome {
    Stopped(Stop),
    /// The warp has exited. This is the last stable address at which it was seen.
    Exited(u64),
    /// The warp waits for something that is not running.
    Blocked,
}

impl StepPlan {
    /// Plans a step of the lane that is in view in a warp. Returns `None` if the warp has exited.
    pub fn new(run: &mut Run, warp: Handle, goal: Goal, others_resumed: bool) -> Result<Option<Self>> {
        let found = run
            .warps
            .viewpoint(run.machine, warp)
            .and_then(|view| Ok((run.warps.warp_of_lane(run.machine, view)?, view.lane)));
        match found {
            Ok((state, lane)) => {
                Ok(Some(Self { warp, goal, id: state.id, lane, origin: state.pc(lane), others_resumed }))
            }
            Err(Error::NoSuchThread(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The stable addresses of the breakpoints that are meant for this lane alone.
    pub fn targets(&self) -> BTreeSet<u64> {
        if let Goal::Reach(targets) = &self.goal { targets.clone() } else { BTreeSet::new() }
    }

    /// Moves the warp from waypoint to waypoint, until the step ends or cannot go on alone.
    pub fn execute(&self, run: &mut Run, client: &mut dyn Requester) -> Result<Outcome> {
        let (mut samples, mut pc) = (Vec::new(), self.origin);
        while let Some(before) = run.machine.find(self.id)? {
            if client.interrupted() {
                return Ok(Outcome::Stopped(Stop::Interrupted(self.warp)));
            }
            pc = before.active_pc();
            let flow = run.machine.code_at(before.id.at(pc)).and_then(|code| code.flow());
            if flow == Some(Flow::Barrier)
                && let Some(outcome) = self.gather_block(run, &before, client)?
            {
                return Ok(outcome);
            }
            let writer = run.watches.next_writer(run.machine, &before);
            let is_suspect = run.breakpoints.own().check_addresses(run.machine, &before)? || writer.is_some();
            let in_time = self.advance(run, &before, flow.filter(|_| !is_suspect))?;
            if let Some(stop) = report_fault(run.machine, run.warps)? {
                return Ok(Outcome::Stopped(stop));
            }
            if let Some(stop) = run.watches.compare(run.machine, run.warps, writer, Some(self.warp))? {
                return Ok(Outcome::Stopped(stop));
            }
            let Some(after) = run.machine.find(self.id)? else { break };
            if let Some(stop) = self.stop_here(run, &after, has_lane(before.active, self.lane), client)? {
                return Ok(Outcome::Stopped(stop));
            }
            if !in_time {
                // A loop that makes progress never repeats a state. One that does waits for another warp, or the host.
                let sample = run.machine.source().registers(after.slot, after.leader(), Bank::General)?;
                if samples.contains(&sample) {
                    return Ok(Outcome::Blocked);
                }
                samples.push(sample);
            }
        }
        Ok(Outcome::Exited(run.machine.stable_address(self.id.at(pc))))
    }

    /// Goes on with a blocked step after all warps have run and halted, if the warp has come to a waypoint.
    pub fn continue_if_at_waypoint(&self, run: &mut Run, client: &mut dyn Requester) -> Result<Outcome> {
        let Some(warp) = run.machine.find(self.id)? else { return Ok(Outcome::Exited(0)) };
        if !(warp.trapped && run.machine.planted().is_under(&warp)) {
            return Ok(Outcome::Blocked);
        }
        match self.stop_here(run, &warp, false, client)? {
            Some(stop) => Ok(Outcome::Stopped(stop)),
            None => self.execute(run, client),
        }
    }

    /// Returns the stop, if the step ends where the warp is now.
    fn stop_here(
        &self,
        run: &mut Run,
        warp: &Warp,
        lane_has_run: bool,
        client: &mut dyn Requester,
    ) -> Result<Option<Stop>> {
        if !has_lane(warp.valid, self.lane) {
            return Ok(Some(Stop::Stepped(stop_in(run.machine, run.warps, warp.id, warp.leader())?)));
        }
        let real = warp.pc(self.lane);
        let (pc, has_moved) = (run.machine.stable_address(warp.id.at(real)), lane_has_run || real != self.origin);
        let stop = match &self.goal {
            Goal::Instruction if has_moved => Stop::Stepped,
            Goal::Leave(ranges) if has_moved && !is_within(ranges, pc) => Stop::Stepped,
            Goal::Reach(targets) if has_moved && targets.contains(&pc) => Stop::Breakpoint,
            goal => {
                // The lane in view was at its own PC already, and targets are not for the other lanes.
                let active_pc = run.machine.stable_address(warp.place());
                let is_news = (has_moved || active_pc != pc)
                    && !matches!(goal, Goal::Reach(targets) if targets.contains(&active_pc));
                return if is_news { run.test_breakpoint(warp, client) } else { Ok(None) };
            }
        };
        run.breakpoints.note_seen(pc);
        Ok(Some(stop(stop_in(run.machine, run.warps, warp.id, self.lane)?)))
    }

    /// Moves the warp at least one instruction. Returns false if it had to be stopped for taking too long.
    fn advance(&self, run: &mut Run, warp: &Warp, flow: Option<Flow>) -> Result<bool> {
        let (device, real) = (warp.id.device, warp.active_pc());
        let (pc, waypoints) = (run.machine.stable_address(warp.place()), self.waypoints(run.machine)?);
        let likely = run.machine.modules().code(pc).and_then(|code| likely_waypoint(&code, &waypoints));
        let destination = likely
            .into_iter()
            .chain(self.targets())
            .chain(waypoints.iter().copied())
            .filter(|address| waypoints.contains(address))
            .flat_map(|address| run.machine.modules().real_addresses(address))
            .find(|place| place.device == device && place.address != real);
        let is_next = flow == Some(Flow::Straight) && waypoints.contains(&(pc + INSTRUCTION_SIZE));
        let must_step = is_next
            || matches!(flow, None | Some(Flow::Barrier | Flow::Converge | Flow::Elsewhere | Flow::Trap))
            || (self.goal == Goal::Instruction && has_lane(warp.active, self.lane));
        if let Some(DeviceAddress { address: destination, .. }) = destination.filter(|_| !must_step) {
            // The driver stops at the destination by itself. A breakpoint there would cost the next move an extra step.
            let (aim, targets) = (run.machine.stable_address(warp.id.at(destination)), self.targets());
            let mut guards = &waypoints | &targets;
            guards.remove(&aim);
            let requested = &run.breakpoints.requested() - &targets;
            run.plant(&requested, &guards)?;
            let may_spin = warp.pcs.len() > 1 || has_loop(run.machine.modules(), &self.goal);
            match run.machine.run_until(&[warp.slot], destination, may_spin) {
                Err(Error::Driver { code: WARP_RESUME_NOT_POSSIBLE, .. }) => {}
                result => {
                    let in_time = result?;
                    run.machine.refresh(&[warp.slot])?;
                    if let Some(after) = run.machine.find(warp.id)?.filter(|after| {
                        in_time && after.active_pc() != destination && !run.machine.planted().is_under(after)
                    }) {
                        run.machine.look_for_trap(&after);
                        // It stalled at a barrier in another module. A step makes the driver bring the other warps.
                        if run.machine.faults().current().is_none() && !after.trapped {
                            run.machine.step_once(&after)?;
                        }
                    }
                    return Ok(in_time);
                }
            }
        }
        run.machine.step_once(warp)?;
        if let Some(after) = run.machine.find(warp.id)?.filter(|_| flow == Some(Flow::Trap)) {
            run.machine.look_for_trap(&after);
        }
        Ok(true)
    }

    /// Brings the block's other warps to the barrier that `warp` is at. The driver would too, but it would take them
    /// past the user's breakpoints unseen, and would wait for ever for one that spins.
    fn gather_block(&self, run: &mut Run, warp: &Warp, client: &mut dyn Requester) -> Result<Option<Outcome>> {
        let Some(code) = run.machine.code_at(warp.place()) else { return Ok(None) };
        let barriers = barrier_addresses(&code);
        let ignored = if self.others_resumed {
            run.breakpoints.seen_unconditional(run.machine.modules())
        } else {
            run.breakpoints.requested()
        };
        let ignored = &ignored | &self.targets();
        let mut late = run.machine.block_of(warp.id)?;
        loop {
            if let Some(stop) = report_fault(run.machine, run.warps)? {
                return Ok(Some(Outcome::Stopped(stop)));
            }
            if self.others_resumed
                && let Some(stop) = run.report_hit(client, &ignored)?
            {
                return Ok(Some(Outcome::Stopped(stop)));
            }
            late.retain(|other| !barriers.contains(&run.machine.stable_address(other.place())));
            if late.is_empty() {
                return Ok(None);
            }
            if client.interrupted() {
                return Ok(Some(Outcome::Stopped(Stop::Interrupted(self.warp))));
            }
            let honoured = &run.breakpoints.requested() - &ignored;
            run.plant(&honoured, &barriers)?;
            let slots: Vec<Slot> = late.iter().map(|other| other.slot).collect();
            let in_time = match run.machine.run_until(&slots, warp.active_pc(), true) {
                Err(Error::Driver { code: WARP_RESUME_NOT_POSSIBLE, .. }) => return Ok(None),
                result => result?,
            };
            let moved = run.machine.refresh(&slots)?;
            if !in_time && self.others_resumed {
                return Ok(Some(Outcome::Blocked));
            }
            // One that has neither trapped nor moved is waiting at some other barrier.
            late = moved
                .into_iter()
                .filter(|now| late.iter().any(|old| old.id == now.id && (now.trapped || old.pcs != now.pcs)))
                .collect();
            run.machine.note_hits(&Vec::from_iter(late.iter().filter(|other| other.trapped && in_time).cloned()));
        }
    }

    /// The stable addresses at which the warp must stop on its way, besides the client's breakpoints.
    pub fn waypoints(&self, machine: &mut Machine) -> Result<BTreeSet<u64>> {
        let Some(warp) = machine.find(self.id)? else { return Ok(BTreeSet::new()) };
        let Some(code) = machine.code_at(warp.id.at(warp.pc(self.lane))) else { return Ok(BTreeSet::new()) };
        let is_active = has_lane(warp.active, self.lane);
        Ok(match &self.goal {
            Goal::Leave(ranges) if is_active && is_within(ranges, code.address()) => exits(&code, ranges),
            // With no target it runs to a breakpoint of the user's, or to its end. The driver needs an address to aim for.
            Goal::Reach(targets) => {
                barrier_addresses(&code).into_iter().chain(targets.iter().copied()).chain(code.last_address()).collect()
            }
            // The lanes on the other side of a branch go first. This one traps as soon as its turn comes.
            _ => barrier_addresses(&code)
                .into_iter()
                .chain([code.address(), code.address() + INSTRUCTION_SIZE])
                .collect(),
        })
    }
}
