//! Resuming a recording, forwards or backwards. There is one line of time, so all warps move together.

use std::collections::BTreeSet;

use cuda_code::ids::has_lane;

use super::watch_search::{is_within_limit, pass_watches};
use crate::control::run::{Requester, Run};
use crate::control::stepper::{implied_step, rest_of_inlined_call};
use crate::control::stop::{Goal, Stop};
use crate::control::stopping::{interrupt, report_fault, stop_in};
use crate::device::timeline::Timeline;
use crate::device::types::{Slot, Warp};
use crate::error::{Error, Result};
use crate::state::lane::Handles;
use crate::view::handle::Handle;

#[derive(Debug, Default)]
pub(crate) struct ReplayControl {
    /// The warp that the client last resumed by itself.
    stepped_alone: Option<Slot>,
    steps_aside: Option<StepsAside>,
}

/// The steps by which a client takes warps off their breakpoints before it continues. Each moves all the other warps too.
#[derive(Debug)]
struct StepsAside {
    /// The round before the first of them.
    origin: u32,
    warps: Vec<Slot>,
}

impl ReplayControl {
    /// Moves in time until a step ends, a breakpoint or watchpoint fires, or the recording ends.
    pub fn resume(
        &mut self,
        run: &mut Run,
        mover: Option<(Handle, Option<Goal>)>,
        others_resumed: bool,
        is_backward: bool,
        client: &mut dyn Requester,
    ) -> Result<Stop> {
        run.warps.forget_exited();
        let implied = if mover.is_none() && !is_backward { implied_step(run)? } else { None };
        let own_targets = implied.as_ref().map(|plan| (plan.warp, plan.targets()));
        let only =
            mover.as_ref().map(|(warp, _)| run.warps.warp(run.machine, *warp)).transpose()?.map(|warp| warp.slot);
        let requested =
            run.breakpoints.requested().into_iter().flat_map(|address| run.machine.modules().real_addresses(address));
        let breakpoints = requested.map(|place| place.address).collect();
        let (now, last) = run.machine.timeline().map(|timeline| (timeline.now(), timeline.last_round(only)))?;
        let earlier_steps = self.steps_aside.take();
        match (only, &mover) {
            (Some(slot), Some((_, Some(Goal::Instruction)))) if !others_resumed => {
                let earlier = earlier_steps.filter(|steps| !steps.warps.contains(&slot));
                let steps = self.steps_aside.insert(earlier.unwrap_or(StepsAside { origin: now, warps: Vec::new() }));
                steps.warps.push(slot);
            }
            (Some(_), _) => {}
            (None, _) => {
                let steps = earlier_steps.unwrap_or(StepsAside { origin: now, warps: Vec::new() });
                if let Some(stop) = apply_new_conditions(run, &steps, now, client)? {
                    self.stepped_alone = None;
                    return Ok(stop);
                }
            }
        }
        let mut search =
            Search { is_backward, limit: if is_backward { 0 } else { last }, hits: Vec::new(), breakpoints };
        let step_end = match &mover {
            Some((warp, Some(goal))) => end_of_step(run, *warp, goal, is_backward)?.filter(|&end| search.reaches(end)),
            _ => None,
        };
        search.limit = step_end.unwrap_or(search.limit);

        // gdb takes one warp off a breakpoint alone, which may have brought another to one.
        let moved_along = self.stepped_alone.take().filter(|_| others_resumed);
        self.stepped_alone = only.filter(|_| !others_resumed);
        let timeline = run.machine.timeline()?;
        for slot in only.map_or_else(|| timeline.slots(), |slot| vec![slot]) {
            let is_late = moved_along.is_some_and(|stepped| stepped != slot);
            let from = if is_late { now.saturating_add_signed(if is_backward { 1 } else { -1 }) } else { now };
            search.hits.push((slot, search.next_hit(timeline, slot, from)));
        }
        if only.is_none() && own_targets.is_none() {
            run.breakpoints.establish();
        }
        run.breakpoints.set_new_for_step(false);
        if let Some(stop) = pass_breakpoints(
            run,
            &mut search,
            own_targets.as_ref(),
            only.and(mover.as_ref().map(|mover| mover.0)),
            client,
        )? {
            return Ok(stop);
        }

        if search.limit != now
            && let Some(stop) = report_fault(run.machine, run.warps)?
        {
            return Ok(stop);
        }
        let view = if let Some((warp, _)) = mover {
            Some(run.warps.viewpoint(run.machine, warp)?)
        } else {
            run.warps.focus(run.machine)
        };
        let first = run.machine.warps()?.values().next().map(|warp| (warp.id, warp.leader()));
        let shown = view.and_then(|view| Some((run.warps.warp(run.machine, view.warp).ok()?.id, view.lane))).or(first);
        let (id, lane) = shown.ok_or_else(|| Error::unavailable("a warp to show"))?;
        let warp = stop_in(run.machine, run.warps, id, lane)?;
        Ok(if step_end.is_some() { Stop::Stepped(warp) } else { Stop::EndOfHistory { warp, is_start: is_backward } })
    }
}

/// Tests the warps that stood at breakpoints with new conditions when the user continued. A stop is in that round.
fn apply_new_conditions(
    run: &mut Run,
    steps: &StepsAside,
    now: u32,
    client: &mut dyn Requester,
) -> Result<Option<Stop>> {
    let changed = run.take_changed_conditions();
    let goes_back = !changed.is_empty() && steps.origin != now;
    if goes_back {
        run.machine.seek(steps.origin)?;
    }
    for warp in run.warps_at(&changed)? {
        // The user has continued from that very lane.
        let shown = run.warps.lane_in_view(warp.id).filter(|_| steps.warps.contains(&warp.slot));
        if let Some(lane) = run.find_stopping_lane(&warp, client).filter(|&lane| Some(lane) != shown) {
            run.breakpoints.establish();
            return run.stop_at_breakpoint(&warp, lane).map(Some);
        }
    }
    if goes_back {
        run.machine.seek(now)?;
    }
    Ok(None)
}

/// The search for the next stop, in one resume.
struct Search {
    is_backward: bool,
    /// The round at which the search ends, if nothing stops it.
    limit: u32,
    /// Each warp that can stop at a breakpoint, with the next round in which it is at one.
    hits: Vec<(Slot, Option<u32>)>,
    breakpoints: Vec<u64>,
}

impl Search {
    fn reaches(&self, round: u32) -> bool {
        is_within_limit(round, self.limit, self.is_backward)
    }

    fn next_hit(&self, timeline: &dyn Timeline, slot: Slot, from: u32) -> Option<u32> {
        let is_hit = |old: &Warp, new: &Warp| {
            let warp = if self.is_backward { old } else { new };
            warp.valid != 0 && self.breakpoints.contains(&warp.active_pc())
        };
        (!self.breakpoints.is_empty()).then(|| timeline.find_move(slot, from, self.is_backward, &is_hit)).flatten()
    }
}

/// The round in which the lane in view has finished its step.
fn end_of_step(run: &mut Run, handle: Handle, goal: &Goal, is_backward: bool) -> Result<Option<u32>> {
    let view = run.warps.viewpoint(run.machine, handle)?;
    let (warp, lane) = (run.warps.warp_of_lane(run.machine, view)?, view.lane);
    let ranges = match goal {
        Goal::Leave(ranges) => ranges.clone(),
        _ => rest_of_inlined_call(run, handle).filter(|_| !is_backward).unwrap_or_default(),
    };
    let shift = run.machine.stable_address(warp.id.at(warp.pc(lane))).wrapping_sub(warp.pc(lane));
    let is_end = |old: &Warp, new: &Warp| {
        has_lane(old.active & old.valid, lane)
            && !ranges.iter().any(|range| range.contains(&new.pc(lane).wrapping_add(shift)))
    };
    run.machine.timeline().map(|timeline| timeline.find_move(warp.slot, timeline.now(), is_backward, &is_end))
}

/// Goes to the search's limit, unless a breakpoint or a watchpoint stops it first.
/// `own_targets` are breakpoints for one warp alone, and a warp that is being `stepped` is the only one to report.
fn pass_breakpoints(
    run: &mut Run,
    search: &mut Search,
    own_targets: Option<&(Handle, BTreeSet<u64>)>,
    stepped: Option<Handle>,
    client: &mut dyn Requester,
) -> Result<Option<Stop>> {
    loop {
        let rounds = search.hits.iter().filter_map(|hit| hit.1).filter(|&round| search.reaches(round));
        let next = if search.is_backward { rounds.max() } else { rounds.min() };
        if let Some(stop) = pass_watches(
            run.machine,
            run.warps,
            run.watches,
            search.is_backward,
            next.unwrap_or(search.limit),
            stepped,
        )? {
            return Ok(Some(stop));
        }
        // The client sees for itself that a step has ended at a breakpoint.
        let Some(round) = next.filter(|&round| stepped.is_none() || round != search.limit) else { return Ok(None) };
        let focus = run
            .warps
            .focus(run.machine)
            .and_then(|view| run.warps.warp(run.machine, view.warp).ok())
            .map(|warp| warp.slot);
        let mut arrivals: Vec<Warp> =
            run.machine.warps()?.values().filter(|warp| search.hits.contains(&(warp.slot, next))).cloned().collect();
        arrivals.sort_by_key(|warp| Some(warp.slot) != focus);
        for warp in &arrivals {
            let address = run.machine.stable_address(warp.place());
            let is_for_another = own_targets.is_some_and(|(owner, targets)| {
                targets.contains(&address)
                    && run.warps.viewpoint(run.machine, *owner).is_ok_and(|view| {
                        run.warps.handle_of(warp.id) != Some(*owner) || !has_lane(warp.active, view.lane)
                    })
            });
            if !is_for_another && let Some(stop) = run.test_breakpoint(warp, client)? {
                return Ok(Some(stop));
            }
        }
        if client.interrupted() {
            return interrupt(run.machine, run.warps);
        }
        for index in 0..search.hits.len() {
            if search.hits[index].1 == next {
                search.hits[index].1 = search.next_hit(run.machine.timeline()?, search.hits[index].0, round);
            }
        }
    }
}
