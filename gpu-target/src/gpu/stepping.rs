//! Moving one warp while the others stand still.
//!
//! One instruction costs the driver 12 to 30 ms, and so does running to a breakpoint. So the warp runs from one
//! *waypoint* to the next: the places where it could leave its line, or has to wait for others.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Client, Gpu, Handle, Snapshot, Stop};
use crate::device::live::code::WARP_RESUME_NOT_POSSIBLE;
use crate::device::{Bank, Slot, Warp, WarpId};
use crate::image::Code;
use crate::{Error, Result};
use cuda_code::ids::has_lane;
use cuda_code::sass::{Flow, INSTRUCTION_SIZE};

/// When a step is over. Addresses are the client's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Goal {
    /// The lane in view has executed one instruction.
    Instruction,
    /// It has left these ranges.
    Leave(Vec<Range<u64>>),
    /// It has reached one of these breakpoints, which are meant for it alone.
    Reach(BTreeSet<u64>),
}

#[derive(Debug, Clone)]
pub(super) struct Journey {
    pub warp: Handle,
    pub goal: Goal,
    id: WarpId,
    lane: u32,
    /// The lane's real PC at the start.
    origin: u64,
    others_resumed: bool,
}

impl Journey {
    pub fn targets(&self) -> BTreeSet<u64> {
        if let Goal::Reach(targets) = &self.goal { targets.clone() } else { BTreeSet::new() }
    }
}

pub(super) enum Outcome {
    Stopped(Stop),
    /// With the last PC that was seen.
    Exited(u64),
    /// The warp waits for something that is not running.
    Blocked,
}

impl Gpu {
    /// `None` if the warp has exited.
    pub(super) fn journey(&mut self, warp: Handle, goal: Goal, others_resumed: bool) -> Option<Journey> {
        let view = self.viewpoint(warp).ok()?;
        let state = self.lane(view).ok()?;
        Some(Journey { warp, goal, id: state.id, lane: view.lane, origin: state.pc(view.lane), others_resumed })
    }

    pub(super) fn travel(&mut self, journey: &Journey, client: &mut dyn Client) -> Result<Outcome> {
        let (mut samples, mut pc) = (Vec::new(), journey.origin);
        while let Some(before) = self.find(journey.id)? {
            if client.interrupted() {
                return Ok(Outcome::Stopped(Stop::Interrupted(journey.warp)));
            }
            pc = before.active_pc();
            let flow = self.code_at(before.id.device, pc).and_then(|code| code.flow());
            if flow == Some(Flow::Barrier)
                && let Some(outcome) = self.gather_block(journey, &before, client)?
            {
                return Ok(outcome);
            }
            let writer = self.next_writer(&before);
            let is_suspect = self.check_addresses(&before)? || writer.is_some();
            let in_time = self.advance(journey, &before, flow.filter(|_| !is_suspect))?;
            if let Some(stop) = self.report_fault()? {
                return Ok(Outcome::Stopped(stop));
            }
            if let Some(stop) = self.compare_watches(writer, Some(journey.warp))? {
                return Ok(Outcome::Stopped(stop));
            }
            let Some(after) = self.find(journey.id)? else { break };
            if let Some(stop) = self.arrival(journey, &after, has_lane(before.active, journey.lane), client)? {
                return Ok(Outcome::Stopped(stop));
            }
            if !in_time {
                // A loop that makes progress never repeats a state. One that does waits for another warp, or the host.
                let sample = self.device.registers(after.slot, after.leader(), Bank::General)?;
                if samples.contains(&sample) {
                    return Ok(Outcome::Blocked);
                }
                samples.push(sample);
            }
        }
        Ok(Outcome::Exited(self.stable_address(journey.id.device, pc)))
    }

    /// After everything has run and halted: goes on alone if the warp has come to a waypoint.
    pub(super) fn rejoin(&mut self, journey: &Journey, client: &mut dyn Client) -> Result<Outcome> {
        let Some(warp) = self.find(journey.id)? else { return Ok(Outcome::Exited(0)) };
        if !(warp.trapped && self.breakpoints.is_planted_at(&warp)) {
            return Ok(Outcome::Blocked);
        }
        match self.arrival(journey, &warp, false, client)? {
            Some(stop) => Ok(Outcome::Stopped(stop)),
            None => self.travel(journey, client),
        }
    }

    /// Whether the journey ends here.
    fn arrival(
        &mut self,
        journey: &Journey,
        warp: &Warp,
        lane_has_run: bool,
        client: &mut dyn Client,
    ) -> Result<Option<Stop>> {
        if !has_lane(warp.valid, journey.lane) {
            return Ok(Some(Stop::Stepped(self.stop_in(warp.id, warp.leader())?)));
        }
        let real = warp.pc(journey.lane);
        let (pc, has_moved) = (self.stable_address(warp.id.device, real), lane_has_run || real != journey.origin);
        let stop = match &journey.goal {
            Goal::Instruction if has_moved => Stop::Stepped,
            Goal::Leave(ranges) if has_moved && !is_within(ranges, pc) => Stop::Stepped,
            Goal::Reach(targets) if has_moved && targets.contains(&pc) => Stop::Breakpoint,
            goal => {
                // The lane in view was at its own PC already, and targets are not for the other lanes.
                let active_pc = self.stable_address(warp.id.device, warp.active_pc());
                let is_news = (has_moved || active_pc != pc)
                    && !matches!(goal, Goal::Reach(targets) if targets.contains(&active_pc));
                return if is_news { self.test_breakpoint(warp, client) } else { Ok(None) };
            }
        };
        self.breakpoints.seen.insert(pc);
        Ok(Some(stop(self.stop_in(warp.id, journey.lane)?)))
    }

    /// Moves the warp at least one instruction. Returns false if it had to be stopped for taking too long.
    fn advance(&mut self, journey: &Journey, warp: &Warp, flow: Option<Flow>) -> Result<bool> {
        let (device, real) = (warp.id.device, warp.active_pc());
        let (pc, waypoints) = (self.stable_address(device, real), self.waypoints(journey)?);
        let likely = self.modules.code(pc).and_then(|code| likely_waypoint(&code, &waypoints));
        let destination = likely
            .into_iter()
            .chain(journey.targets())
            .chain(waypoints.iter().copied())
            .filter(|address| waypoints.contains(address))
            .flat_map(|address| self.modules.real_addresses(address))
            .find(|place| place.0 == device && place.1 != real);
        let is_next = flow == Some(Flow::Straight) && waypoints.contains(&(pc + INSTRUCTION_SIZE));
        let must_step = is_next
            || matches!(flow, None | Some(Flow::Barrier | Flow::Converge | Flow::Elsewhere | Flow::Trap))
            || (journey.goal == Goal::Instruction && has_lane(warp.active, journey.lane));
        if let Some((_, destination)) = destination.filter(|_| !must_step) {
            // The driver stops at the destination by itself. A breakpoint there would cost the next move an extra step.
            let (aim, targets) = (self.stable_address(device, destination), journey.targets());
            let requested = self.breakpoints.requested.keys().filter(|address| !targets.contains(address));
            let guards = waypoints.iter().chain(&targets).filter(|&&other| other != aim);
            self.plant(requested.chain(guards).copied().collect::<Vec<_>>())?;
            let may_spin = warp.pcs.len() > 1 || self.has_loop(&journey.goal);
            match self.device.run_until(&[warp.slot], destination, may_spin) {
                Err(Error::Driver { code: WARP_RESUME_NOT_POSSIBLE, .. }) => {}
                result => {
                    let in_time = result?;
                    self.refresh(&[warp.slot])?;
                    if let Some(after) = self.find(warp.id)?.filter(|after| {
                        in_time && after.active_pc() != destination && !self.breakpoints.is_planted_at(after)
                    }) {
                        self.look_for_trap(&after);
                        // It stalled at a barrier in another module. A step makes the driver bring the other warps.
                        if self.fault.is_none() && !after.trapped {
                            self.step_once(&after)?;
                        }
                    }
                    return Ok(in_time);
                }
            }
        }
        self.step_once(warp)?;
        if let Some(after) = self.find(warp.id)?.filter(|_| flow == Some(Flow::Trap)) {
            self.look_for_trap(&after);
        }
        Ok(true)
    }

    fn has_loop(&self, goal: &Goal) -> bool {
        let Goal::Leave(ranges) = goal else { return true };
        ranges.iter().any(|range| {
            let Some(start) = self.modules.code(range.start) else { return true };
            let mut instructions = start
                .image
                .cubin
                .instructions(start.offset..start.offset.saturating_add(range.end.saturating_sub(range.start)));
            instructions.any(|(_, instruction)| matches!(instruction.flow(), Flow::Branch(..0)))
        })
    }

    pub(super) fn step_once(&mut self, warp: &Warp) -> Result<()> {
        if self.device.step(warp.slot)? {
            self.snapshot = Snapshot::default();
            return self.look_for_exceptions();
        }
        self.refresh(&[warp.slot]).map(drop)
    }

    /// Rereads the slots whose warps have moved. That is far cheaper than rereading a full GPU.
    pub(super) fn refresh(&mut self, slots: &[Slot]) -> Result<Vec<Warp>> {
        self.snapshot.forget_lanes();
        let mut moved = Vec::new();
        for &slot in slots {
            let warp = self.device.warp(slot)?;
            match (&warp, &mut self.snapshot.warps) {
                (Some(warp), Some(warps)) if warps.contains_key(&warp.id) => drop(warps.insert(warp.id, warp.clone())),
                _ => self.snapshot.warps = None,
            }
            moved.extend(warp);
        }
        if self.snapshot.warps.is_none() || moved.iter().any(|warp| warp.exception.is_some()) {
            self.look_for_exceptions()?;
        }
        Ok(moved)
    }

    pub(super) fn block_of(&mut self, id: WarpId) -> Result<Vec<Warp>> {
        let block = WarpId { rank: 0, ..id }..=WarpId { rank: u32::MAX, ..id };
        Ok(self.warps()?.range(block).map(|(_, warp)| warp.clone()).collect())
    }

    /// Brings the block's other warps to the barrier that `warp` is at. The driver would too, but it would take them
    /// past the user's breakpoints unseen, and would wait for ever for one that spins.
    fn gather_block(&mut self, journey: &Journey, warp: &Warp, client: &mut dyn Client) -> Result<Option<Outcome>> {
        let Some(code) = self.code_at(warp.id.device, warp.active_pc()) else { return Ok(None) };
        let barriers = barriers(&code);
        let ignored = self.breakpoints.requested.iter().filter(|&(address, &conditional)| {
            !journey.others_resumed || (!conditional && self.breakpoints.seen.contains(address))
        });
        let ignored: BTreeSet<u64> = ignored.map(|(&address, _)| address).chain(journey.targets()).collect();
        let mut late = self.block_of(warp.id)?;
        loop {
            if let Some(stop) = self.report_fault()? {
                return Ok(Some(Outcome::Stopped(stop)));
            }
            if journey.others_resumed
                && let Some(stop) = self.report_hit(client, &ignored)?
            {
                return Ok(Some(Outcome::Stopped(stop)));
            }
            late.retain(|other| !barriers.contains(&self.stable_address(other.id.device, other.active_pc())));
            if late.is_empty() {
                return Ok(None);
            }
            if client.interrupted() {
                return Ok(Some(Outcome::Stopped(Stop::Interrupted(journey.warp))));
            }
            let honoured = self.breakpoints.requested.keys().filter(|address| !ignored.contains(address));
            self.plant(honoured.chain(&barriers).copied().collect::<Vec<_>>())?;
            let slots: Vec<Slot> = late.iter().map(|other| other.slot).collect();
            let in_time = match self.device.run_until(&slots, warp.active_pc(), true) {
                Err(Error::Driver { code: WARP_RESUME_NOT_POSSIBLE, .. }) => return Ok(None),
                result => result?,
            };
            let moved = self.refresh(&slots)?;
            if !in_time && journey.others_resumed {
                return Ok(Some(Outcome::Blocked));
            }
            // One that has neither trapped nor moved is waiting at some other barrier.
            late = moved
                .into_iter()
                .filter(|now| late.iter().any(|old| old.id == now.id && (now.trapped || old.pcs != now.pcs)))
                .collect();
            self.note_hits(&Vec::from_iter(late.iter().filter(|other| other.trapped && in_time).cloned()));
        }
    }

    /// Where the warp must stop on its journey, besides the client's breakpoints.
    pub(super) fn waypoints(&mut self, journey: &Journey) -> Result<BTreeSet<u64>> {
        let Some(warp) = self.find(journey.id)? else { return Ok(BTreeSet::new()) };
        let Some(code) = self.code_at(warp.id.device, warp.pc(journey.lane)) else { return Ok(BTreeSet::new()) };
        let is_active = has_lane(warp.active, journey.lane);
        Ok(match &journey.goal {
            Goal::Leave(ranges) if is_active && is_within(ranges, code.address()) => exits(&code, ranges),
            // With no target it runs to a breakpoint of the user's, or to its end. The driver needs an address to aim for.
            Goal::Reach(targets) => {
                barriers(&code).into_iter().chain(targets.iter().copied()).chain(code.last_address()).collect()
            }
            // The lanes on the other side of a branch go first. This one traps as soon as its turn comes.
            _ => barriers(&code).into_iter().chain([code.address(), code.address() + INSTRUCTION_SIZE]).collect(),
        })
    }
}

/// A warp runs on past a barrier until it needs memory, so it has to be stopped before one.
fn barriers(code: &Code) -> BTreeSet<u64> {
    code.image.barriers().iter().map(|&offset| code.address_of(offset)).collect()
}

/// The one that a warp will come to if each loop turns once more, and no other branch that has a condition is taken.
/// It is worth aiming at: a warp that stops at a breakpoint instead costs the driver an extra step when it next moves.
fn likely_waypoint(from: &Code, waypoints: &BTreeSet<u64>) -> Option<u64> {
    const HORIZON: usize = 4096;
    let (mut offset, mut turned) = (from.offset, BTreeSet::new());
    for _ in 0..HORIZON {
        let instruction = from.image.cubin.instruction(offset)?;
        let is_certain = instruction.guard().is_none() && instruction.has_one_condition();
        let distance = match instruction.flow() {
            Flow::Branch(distance) if is_certain || (distance < 0 && turned.insert(offset)) => distance,
            _ => 0,
        };
        offset = (offset + INSTRUCTION_SIZE).checked_add_signed(distance)?;
        if waypoints.contains(&from.address_of(offset)) {
            return Some(from.address_of(offset));
        } else if from.image.cubin.instruction(offset)?.flow() == Flow::Elsewhere {
            return None;
        }
    }
    None
}

fn is_within(ranges: &[Range<u64>], address: u64) -> bool {
    ranges.iter().any(|range| range.contains(&address))
}

/// The places where a lane could leave `ranges`, which contain `code`.
fn exits(code: &Code, ranges: &[Range<u64>]) -> BTreeSet<u64> {
    let (cubin, base) = (&code.image.cubin, code.address_of(0));
    let Some(section) = cubin.section_at(code.offset).map(|section| &section.range) else { return BTreeSet::new() };
    let offset_of = |address: u64| {
        address.saturating_sub(base).clamp(section.start, section.end).next_multiple_of(INSTRUCTION_SIZE)
    };
    let inside: Vec<Range<u64>> = ranges.iter().map(|range| offset_of(range.start)..offset_of(range.end)).collect();
    let instructions = inside.iter().flat_map(|range| cubin.instructions(range.clone()));
    let exits = instructions.filter_map(|(offset, instruction)| match instruction.flow() {
        Flow::Straight | Flow::Converge => None,
        Flow::Branch(distance) => match (offset + INSTRUCTION_SIZE).checked_add_signed(distance) {
            Some(target) if is_within(&inside, target) => None,
            Some(target) if section.contains(&target) => Some(target),
            _ => Some(offset),
        },
        Flow::Barrier | Flow::Trap | Flow::Elsewhere => Some(offset),
    });
    let ends = inside.iter().map(|range| range.end).filter(|&end| !is_within(&inside, end));
    exits.chain(ends).filter(|offset| section.contains(offset)).map(|offset| base + offset).collect()
}
