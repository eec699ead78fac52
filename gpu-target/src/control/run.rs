//! Joining breakpoints and watchpoints: planting what both need, and deciding which hits make a stop.

use std::collections::BTreeSet;

use cuda_code::ids::{DeviceAddress, lanes_in};

use super::breakpoints::Breakpoints;
use super::stop::{Stop, Verdict};
use super::stopping::stop_in;
use super::watches::Watches;
use crate::device::types::{Warp, WarpId};
use crate::error::Result;
use crate::expression::syntax::Expression;
use crate::inspect::evaluate::{Scope, Truth, test_in_lane};
use crate::state::lane::{Handles, Lane};
use crate::state::machine::Machine;
use crate::state::planted::Hit;
use crate::state::warp_list::WarpList;
use crate::view::handle::Handle;

/// What run control needs from the debugger's side.
pub(crate) trait Requester {
    /// Tests the debugger's own condition for the breakpoint at a stable address, in one lane after another. Returns
    /// the first lane whose verdict decides for the warp.
    fn test(&mut self, run: &mut Run, warp: WarpId, lanes: &[u32], address: u64) -> Option<(u32, Verdict)>;
    /// Whether the user has pressed Ctrl-C.
    fn interrupted(&mut self) -> bool;
}

/// The parts that decide whether a warp stops, borrowed for one resume. Each keeps its own state private.
pub(crate) struct Run<'a> {
    pub machine: &'a mut Machine,
    pub warps: &'a mut WarpList,
    pub breakpoints: &'a mut Breakpoints,
    pub watches: &'a mut Watches,
}

impl Run<'_> {
    /// The real places of these stable addresses, and of the breakpoints that settings and watchpoints need. Also returns
    /// the gates that can be used, which are those at which only a `requested` breakpoint is needed.
    fn places(
        &mut self,
        requested: &BTreeSet<u64>,
        waypoints: &BTreeSet<u64>,
    ) -> (BTreeSet<DeviceAddress>, BTreeSet<u32>) {
        let mut places = self.breakpoints.own_mut().places(self.machine);
        places.extend(self.watches.places(self.machine));
        let modules = self.machine.modules();
        places.extend(waypoints.iter().flat_map(|&address| modules.real_addresses(address)));
        let mut gates = self.breakpoints.serving_in_kernels(requested, modules);
        gates.retain(|_, &mut address| {
            let copies = modules.real_addresses(address);
            !copies.is_empty() && copies.iter().all(|place| !places.contains(place))
        });
        // The client's breakpoint for a warp's step has no condition, and may share the place of one that has.
        if self.breakpoints.is_passing() && self.warps.focused_warp().is_some() {
            gates.retain(|&number, _| !self.breakpoints.in_kernels().has_filter(number));
        }
        places.extend(requested.iter().flat_map(|&address| modules.real_addresses(address)));
        places.retain(|place| self.machine.only_device().is_none_or(|only| only == place.device));
        (places, gates.into_keys().collect())
    }

    /// Makes these stable addresses the client's only breakpoints on the halted devices. Every warp stops at a waypoint.
    pub fn plant(&mut self, requested: &BTreeSet<u64>, waypoints: &BTreeSet<u64>) -> Result<()> {
        let (places, gates) = self.places(requested, waypoints);
        self.machine.plant_with_gates(places, gates)
    }

    /// Lets the program go on from the events seen so far, once the code that they brought has its breakpoints.
    pub fn acknowledge(&mut self) -> Result<()> {
        if self.machine.is_recording() {
            return Ok(());
        }
        // Stopping a busy GPU is slow, so a breakpoint that is no longer wanted stays until a stop happens anyway.
        let requested = self.breakpoints.requested();
        let ((places, gates), planted) = (self.places(&requested, &BTreeSet::new()), self.machine.planted());
        let is_requested =
            |&gate: &u32| self.breakpoints.in_kernels().address_of(gate).is_some_and(|own| requested.contains(&own));
        if !places.is_subset(planted.places()) || planted.gates().difference(&gates).any(is_requested) {
            self.machine.halt()?;
            self.machine.plant_with_gates(places, gates)?;
        }
        self.machine.source().acknowledge()
    }

    /// The warp of a hit, unless it has moved on since.
    fn still_at(&mut self, hit: Hit) -> Result<Option<Warp>> {
        Ok(self.machine.find(hit.warp)?.filter(|warp| warp.place() == hit.place))
    }

    /// Steps each warp that has stopped just before it uses a bad address, so that the fault is exact.
    pub fn step_into_faults(&mut self) -> Result<()> {
        for hit in self.machine.planted().hits().to_vec() {
            let Some(warp) = self.still_at(hit)? else { continue };
            if self.machine.faults().current().is_none()
                && self.breakpoints.own().check_addresses(self.machine, &warp)?
            {
                self.machine.step_once(&warp)?;
            }
        }
        Ok(())
    }

    /// Returns the stop for the next hit that the user wants to hear of, apart from those at `ignored` addresses.
    /// All the warps that reached one breakpoint together make one stop.
    pub fn report_hit(&mut self, client: &mut dyn Requester, ignored: &BTreeSet<u64>) -> Result<Option<Stop>> {
        let changed = self.take_changed_conditions();
        let standing = self.warps_at(&changed)?;
        self.machine.planted_mut().hit_again(&standing);
        let focus = self.warps.focused_warp().and_then(|handle| self.warps.id_of(handle));
        self.machine.planted_mut().order_hits(focus);
        while let Some(hit) = self.machine.planted_mut().take_hit() {
            let Some(warp) = self.still_at(hit)? else { continue };
            // A condition on a variable takes seconds to test in every lane of a full GPU.
            if client.interrupted() {
                self.machine.planted_mut().add_hit(hit);
                return Ok(Some(Stop::Interrupted(stop_in(self.machine, self.warps, warp.id, warp.leader())?)));
            }
            if !ignored.contains(&self.machine.stable_address(hit.place))
                && !self.machine.planted().is_reported(hit.place)
                && let Some(stop) = self.test_breakpoint(&warp, client)?
            {
                // The other warps there may be about to write what is watched.
                self.machine.planted_mut().note_reported(hit, self.watches.is_watching());
                return Ok(Some(stop));
            }
            if self.breakpoints.own_mut().is_launch_stop(self.machine, &warp) {
                return Ok(Some(Stop::Launched(stop_in(self.machine, self.warps, warp.id, warp.leader())?)));
            }
            if let Some(stop) = self.watches.examine_hit(self.machine, self.warps, &warp)? {
                return Ok(Some(stop));
            }
        }
        Ok(None)
    }

    /// The warps that stand at these stable addresses.
    pub fn warps_at(&mut self, addresses: &BTreeSet<u64>) -> Result<Vec<Warp>> {
        let places: BTreeSet<DeviceAddress> =
            addresses.iter().flat_map(|&address| self.machine.modules().real_addresses(address)).collect();
        let only = self.machine.only_device();
        let is_there = |warp: &&Warp| places.contains(&warp.place()) && only.is_none_or(|only| only == warp.id.device);
        Ok(if places.is_empty() {
            Vec::new()
        } else {
            self.machine.warps()?.values().filter(is_there).cloned().collect()
        })
    }

    /// The requested addresses whose conditions have changed since the last call.
    pub fn take_changed_conditions(&mut self) -> BTreeSet<u64> {
        let requested = self.breakpoints.requested();
        self.breakpoints.conditions_mut().take_new(self.machine.modules(), &requested)
    }

    /// A client steps a warp off its breakpoint before it continues. Returns a stop to report instead of that step, if
    /// the condition there is new and holds in another lane than the one in view.
    pub fn retest_before_step(&mut self, handle: Handle) -> Result<Option<Stop>> {
        let Ok(warp) = self.warps.warp(self.machine, handle) else { return Ok(None) };
        let address = self.machine.stable_address(warp.place());
        let conditions = self.breakpoints.conditions();
        if !conditions.is_new(self.machine.modules(), address) {
            return Ok(None);
        }
        // The client has lifted the breakpoint for the step, so only the texts of its conditions are at hand.
        let (own, texts) =
            (conditions.own_at(self.machine.modules(), address), conditions.forwarded_at(address).to_vec());
        let lanes = self.lanes_to_test(&warp);
        let holds = |machine: &mut Machine, lane, condition, scope| {
            test_in_lane(machine, Lane::unlisted(warp.id, lane), condition, scope).is_ok_and(|truth| truth.holds)
        };
        let found = lanes.into_iter().find(|&lane| {
            own.iter().all(|condition| holds(self.machine, lane, condition, Scope::AllFrames))
                && (texts.is_empty() || texts.iter().any(|text| holds(self.machine, lane, text, Scope::Innermost)))
        });
        let is_news = |&lane: &u32| Some(lane) != self.warps.lane_in_view(warp.id) && own.len() + texts.len() > 0;
        let Some(lane) = found.filter(is_news) else { return Ok(None) };
        self.breakpoints.conditions_mut().note_applied(self.machine.modules(), address);
        self.stop_at_breakpoint(&warp, lane).map(Some)
    }

    /// Returns the stop for a requested breakpoint at the warp's PC, if its conditions hold in any active lane.
    pub fn test_breakpoint(&mut self, warp: &Warp, client: &mut dyn Requester) -> Result<Option<Stop>> {
        self.find_stopping_lane(warp, client).map(|lane| self.stop_at_breakpoint(warp, lane)).transpose()
    }

    pub fn stop_at_breakpoint(&mut self, warp: &Warp, lane: u32) -> Result<Stop> {
        self.breakpoints.note_seen(self.machine.stable_address(warp.place()));
        Ok(Stop::Breakpoint(stop_in(self.machine, self.warps, warp.id, lane)?))
    }

    /// The active lanes, with the one in view first.
    fn lanes_to_test(&self, warp: &Warp) -> Vec<u32> {
        let in_view = self.warps.lane_in_view(warp.id);
        let mut lanes: Vec<u32> = lanes_in(warp.active & warp.valid).collect();
        lanes.sort_by_key(|&lane| Some(lane) != in_view);
        lanes
    }

    /// A lane in which the conditions of a requested breakpoint at the warp's PC hold.
    pub fn find_stopping_lane(&mut self, warp: &Warp, client: &mut dyn Requester) -> Option<u32> {
        let address = self.machine.stable_address(warp.place());
        if !self.breakpoints.is_requested(address) {
            return None;
        }
        let texts = self.breakpoints.uncompiled_conditions(address).to_vec();
        let found = self.first_lane_where(warp, address, &texts, client);
        // The breakpoint may also be the one that ends the client's step, and that has no condition.
        let is_stepping = self.breakpoints.is_passing()
            && self.warps.focused_warp().and_then(|handle| self.warps.id_of(handle)) == Some(warp.id);
        if found.is_none() && is_stepping && !texts.is_empty() {
            return self.first_lane_where(warp, address, &[], client);
        }
        found
    }

    fn first_lane_where(
        &mut self,
        warp: &Warp,
        address: u64,
        texts: &[Expression],
        client: &mut dyn Requester,
    ) -> Option<u32> {
        let own = self.breakpoints.conditions().own_at(self.machine.modules(), address);
        let lanes = self.lanes_to_test(warp);
        // A turn to the client costs more than a simple condition does, so it gets all the lanes in one if it can.
        if own.is_empty() && texts.is_empty() && !lanes.is_empty() {
            self.breakpoints.note_choice(false);
            let (number, verdict) = client.test(self, warp.id, &lanes, address)?;
            return (verdict == Verdict::Stop).then_some(number);
        }
        for number in lanes {
            let lane = Lane::unlisted(warp.id, number);
            let mut verdicts = own.iter().map(|condition| test_own_condition(self.machine, lane, condition));
            let verdict = verdicts.find(|verdict| *verdict != Verdict::Stop).unwrap_or_else(|| {
                let by_text = test_texts(self.machine, lane, texts);
                self.breakpoints.note_choice(by_text.is_some());
                by_text.filter(|verdict| *verdict != Verdict::Stop).unwrap_or_else(|| {
                    client.test(self, warp.id, &[number], address).map_or(Verdict::NotThisLane, |found| found.1)
                })
            });
            match verdict {
                Verdict::NotThisLane => {}
                Verdict::NotThisWarp => break,
                Verdict::Stop => return Some(number),
            }
        }
        None
    }
}

fn verdict_of(truth: &Truth) -> Verdict {
    match truth {
        Truth { holds: true, .. } => Verdict::Stop,
        Truth { depends_on_lane: true, .. } => Verdict::NotThisLane,
        _ => Verdict::NotThisWarp,
    }
}

/// A condition that cannot be evaluated makes a stop, and the user is told why.
fn test_own_condition(machine: &mut Machine, lane: Lane, condition: &Expression) -> Verdict {
    match test_in_lane(machine, lane, condition, Scope::AllFrames) {
        Ok(truth) => verdict_of(&truth),
        Err(error) => {
            machine.complain(format!("stopping, since `{condition}` cannot be tested: {error}"));
            Verdict::Stop
        }
    }
}

/// Tests the texts of the client's conditions. Returns `None` if the client must decide: there are none, or one fails.
fn test_texts(machine: &mut Machine, lane: Lane, texts: &[Expression]) -> Option<Verdict> {
    let truths = texts.iter().map(|text| test_in_lane(machine, lane, text, Scope::Innermost).ok());
    let either = |first: Truth, second: Truth| Truth {
        holds: first.holds || second.holds,
        depends_on_lane: first.depends_on_lane || second.depends_on_lane,
    };
    truths.collect::<Option<Vec<_>>>()?.into_iter().reduce(either).map(|truth| verdict_of(&truth))
}
