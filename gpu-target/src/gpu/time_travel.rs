//! Run control in a recording, forwards and backwards. There is one line of time, so every warp moves together.

use std::collections::BTreeSet;

use super::frames::Frame;
use super::watches::{Subject, Watch};
use super::{Client, Goal, Gpu, Handle, Snapshot, Stop};
use crate::device::{Slot, Warp};
use crate::recording::Replay;
use crate::window::Address;
use crate::{Error, Result};
use cuda_code::cubin::Storage;
use cuda_code::ids::has_lane;

/// How far a variable that is in no register is followed instruction by instruction.
const LONGEST_GAP: usize = 256;

/// One resume.
struct Trip {
    is_backward: bool,
    /// The round at which it ends, if nothing stops it.
    limit: u32,
    /// Each warp that can stop it at a breakpoint, with the next round in which it is at one.
    hits: Vec<(Slot, Option<u32>)>,
    breakpoints: Vec<u64>,
}

impl Trip {
    fn reaches(&self, round: u32, limit: u32) -> bool {
        if self.is_backward { round >= limit } else { round <= limit }
    }

    fn next_hit(&self, replay: &Replay, slot: Slot, from: u32) -> Option<u32> {
        let is_hit = |old: &Warp, new: &Warp| {
            let warp = if self.is_backward { old } else { new };
            warp.valid != 0 && self.breakpoints.contains(&warp.active_pc())
        };
        (!self.breakpoints.is_empty()).then(|| replay.find_move(slot, from, self.is_backward, is_hit)).flatten()
    }
}

impl Gpu {
    fn timeline(&mut self) -> Result<&mut Replay> {
        self.device.replay().ok_or(Error::ReadOnly)
    }

    /// Whether the source is a recording that has steps.
    pub fn is_replaying(&mut self) -> bool {
        self.device.replay().is_some_and(|replay| !replay.is_still())
    }

    fn seek(&mut self, round: u32) -> Result<()> {
        (self.timeline()?.now, self.snapshot, self.fault) = (round, Snapshot::default(), None);
        self.look_for_exceptions()
    }

    /// As [`Gpu::resume`], in a recording. It always ends in a stop.
    pub fn travel_in_time(
        &mut self,
        mover: Option<(Handle, Option<Goal>)>,
        others_resumed: bool,
        is_backward: bool,
        client: &mut dyn Client,
    ) -> Result<Stop> {
        self.ghost = None;
        let disguised = if mover.is_none() && !is_backward { self.step_in_disguise()? } else { None };
        let own_targets = disguised.as_ref().map(|journey| (journey.warp, journey.targets()));
        let only = mover.as_ref().map(|(warp, _)| self.warp(*warp)).transpose()?.map(|warp| warp.slot);
        let requested = self.breakpoints.requested.keys().flat_map(|&address| self.modules.real_addresses(address));
        let breakpoints = requested.map(|place| place.1).collect();
        let (now, last) = self.timeline().map(|replay| (replay.now, replay.last_round(only)))?;
        let mut trip = Trip { is_backward, limit: if is_backward { 0 } else { last }, hits: Vec::new(), breakpoints };
        let step_end = match &mover {
            Some((warp, Some(goal))) => {
                self.end_of_step(*warp, goal, is_backward)?.filter(|&end| trip.reaches(end, trip.limit))
            }
            _ => None,
        };
        trip.limit = step_end.unwrap_or(trip.limit);

        // gdb takes one warp off a breakpoint alone, which may have brought another to one.
        let moved_along = self.stepped_alone.take().filter(|_| others_resumed);
        self.stepped_alone = only.filter(|_| !others_resumed);
        let replay = self.timeline()?;
        for slot in only.map_or_else(|| replay.slots(), |slot| vec![slot]) {
            let is_late = moved_along.is_some_and(|stepped| stepped != slot);
            let from = if is_late { now.saturating_add_signed(if is_backward { 1 } else { -1 }) } else { now };
            trip.hits.push((slot, trip.next_hit(replay, slot, from)));
        }
        if only.is_none() && own_targets.is_none() {
            self.breakpoints.established = self.breakpoints.requested.keys().copied().collect();
        }
        self.breakpoints.solo_hint = false;
        if let Some(stop) = self.pass_breakpoints(
            &mut trip,
            own_targets.as_ref(),
            only.and(mover.as_ref().map(|mover| mover.0)),
            client,
        )? {
            return Ok(stop);
        }

        if trip.limit != now
            && let Some(stop) = self.report_fault()?
        {
            return Ok(stop);
        }
        let view = if let Some((warp, _)) = mover { Some(self.viewpoint(warp)?) } else { self.focus() };
        let first = self.warps()?.values().next().map(|warp| (warp.id, warp.leader()));
        let shown = view.and_then(|view| Some((self.warp(view.warp).ok()?.id, view.lane))).or(first);
        let (id, lane) = shown.ok_or_else(|| Error::unavailable("a warp to show"))?;
        let warp = self.stop_in(id, lane)?;
        Ok(if step_end.is_some() { Stop::Stepped(warp) } else { Stop::EndOfHistory { warp, is_start: is_backward } })
    }

    /// The round in which the lane in view has finished its step.
    fn end_of_step(&mut self, handle: Handle, goal: &Goal, is_backward: bool) -> Result<Option<u32>> {
        let view = self.viewpoint(handle)?;
        let (warp, lane) = (self.lane(view)?, view.lane);
        let ranges = match goal {
            Goal::Leave(ranges) => ranges.clone(),
            _ => self.rest_of_inlined_call(handle).filter(|_| !is_backward).unwrap_or_default(),
        };
        let shift = self.stable_address(warp.id.device, warp.pc(lane)).wrapping_sub(warp.pc(lane));
        let is_end = |old: &Warp, new: &Warp| {
            has_lane(old.active & old.valid, lane)
                && !ranges.iter().any(|range| range.contains(&new.pc(lane).wrapping_add(shift)))
        };
        self.timeline().map(|replay| replay.find_move(warp.slot, replay.now, is_backward, is_end))
    }

    /// Goes to the trip's limit, unless a breakpoint or a watchpoint stops it first.
    /// `own_targets` are breakpoints for one warp alone, and a `stepper` is the only warp that can be reported.
    fn pass_breakpoints(
        &mut self,
        trip: &mut Trip,
        own_targets: Option<&(Handle, BTreeSet<u64>)>,
        stepper: Option<Handle>,
        client: &mut dyn Client,
    ) -> Result<Option<Stop>> {
        loop {
            let rounds = trip.hits.iter().filter_map(|hit| hit.1).filter(|&round| trip.reaches(round, trip.limit));
            let next = if trip.is_backward { rounds.max() } else { rounds.min() };
            if let Some(stop) = self.pass_watches(trip, next.unwrap_or(trip.limit), stepper)? {
                return Ok(Some(stop));
            }
            // The client sees for itself that a step has ended at a breakpoint.
            let Some(round) = next.filter(|&round| stepper.is_none() || round != trip.limit) else { return Ok(None) };
            let focus = self.focus().and_then(|view| self.warp(view.warp).ok()).map(|warp| warp.slot);
            let mut arrivals: Vec<Warp> =
                self.warps()?.values().filter(|warp| trip.hits.contains(&(warp.slot, next))).cloned().collect();
            arrivals.sort_by_key(|warp| Some(warp.slot) != focus);
            for warp in &arrivals {
                let address = self.stable_address(warp.id.device, warp.active_pc());
                let is_for_another = own_targets.is_some_and(|(owner, targets)| {
                    targets.contains(&address)
                        && self.viewpoint(*owner).is_ok_and(|view| {
                            self.listed.handle_of(warp.id) != Some(*owner) || !has_lane(warp.active, view.lane)
                        })
                });
                if !is_for_another && let Some(stop) = self.test_breakpoint(warp, client)? {
                    return Ok(Some(stop));
                }
            }
            if client.interrupted() {
                return self.interrupt();
            }
            for index in 0..trip.hits.len() {
                if trip.hits[index].1 == next {
                    trip.hits[index].1 = trip.next_hit(self.timeline()?, trip.hits[index].0, round);
                }
            }
        }
    }

    /// Goes to round `limit`, unless a watched value changes first.
    fn pass_watches(&mut self, trip: &Trip, mut limit: u32, stepper: Option<Handle>) -> Result<Option<Stop>> {
        let (start, mut first) = (self.timeline()?.now, None);
        for watch in self.watches.list.clone() {
            if let Some(round) = self.find_change(&watch, trip, limit)? {
                (limit, first) = (round, Some(watch));
            }
            self.seek(start)?;
        }
        let Some(watch) = first else { return self.seek(limit).map(|()| None) };
        // The writer is found just before the write.
        let before = limit - u32::from(!trip.is_backward);
        self.seek(before)?;
        let mut warps: Vec<Warp> = self.warps()?.values().cloned().collect();
        let replay = self.timeline()?;
        warps.retain(|warp| replay.find_move(warp.slot, before, false, |_, _| true) == Some(before + 1));
        let writer = warps.iter().find_map(|warp| self.writer_of(&watch, warp));
        self.seek(limit)?;
        self.stop_for_watch(&watch, writer, stepper).map(Some)
    }

    /// The first round, up to `limit`, in which the watched value differs from now. It leaves the time anywhere.
    fn find_change(&mut self, watch: &Watch, trip: &Trip, limit: u32) -> Result<Option<u32>> {
        let (value, registers) = (self.watched_value(watch), self.registers_of(watch));
        let (mut gap, mut gap_start) = (0, None);
        loop {
            let place = self.resolve(watch.address, None).ok();
            let slot = if let Subject::Lane(id, lane) = watch.subject {
                self.find(id)?.map(|warp| (warp.slot, lane))
            } else {
                None
            };
            let replay = self.timeline()?;
            let next = match (place, slot, registers.as_ref().filter(|_| gap == 0 || gap > LONGEST_GAP)) {
                (Some((space, address)), ..) => {
                    replay.find_write(space, address..address.saturating_add(watch.length), trip.is_backward)
                }
                (_, Some((slot, lane)), Some(registers)) => {
                    replay.find_register_change(slot, lane, registers, trip.is_backward)
                }
                (_, Some((slot, _)), None) => replay.find_move(slot, replay.now, trip.is_backward, |_, _| true),
                _ => None,
            };
            let Some(round) = next.filter(|&round| trip.reaches(round, limit)) else {
                // Going back, a value that cannot be read from some round on was made there.
                return Ok(gap_start.map(|(round, _)| round).filter(|_| trip.is_backward && limit == 0));
            };
            self.seek(round)?;
            let line = self.line_of(watch);
            match self.watched_value(watch) {
                None => (gap, gap_start) = (gap + 1, gap_start.or(Some((round, line)))),
                same if same == value => (gap, gap_start) = (0, None),
                _ => {
                    return Ok(Some(
                        gap_start.filter(|start| trip.is_backward && start.1 != line).map_or(round, |start| start.0),
                    ));
                }
            }
        }
    }

    fn line_of(&mut self, watch: &Watch) -> Option<u64> {
        let Subject::Lane(id, lane) = watch.subject else { return None };
        let frame = Frame::innermost(&self.find(id).ok()??, lane);
        Some(self.frame_code(frame).ok()?.source()?.1)
    }

    /// Every register that a watched variable is ever in. `None` if it can be elsewhere.
    fn registers_of(&mut self, watch: &Watch) -> Option<Vec<(crate::device::Bank, u32)>> {
        let Address::Frame { view, depth, offset } = Address::decode(watch.address)? else { return None };
        let frame = self.frame_at(view, depth).ok()?.1;
        let places =
            self.variable_at(frame, offset).ok()?.0.holdings.into_iter().map(|holding| match holding.storage {
                Storage::Register { bank, index, .. } => Some((bank, index)),
                Storage::Spilled { .. } => None,
            });
        places.collect::<Option<BTreeSet<_>>>().map(Vec::from_iter)
    }
}
