//! Joining breakpoints and watchpoints: planting what both need, and deciding which hits make a stop.

use std::collections::BTreeSet;

use cuda_code::ids::{DeviceAddress, lanes_in};

use super::breakpoints::Breakpoints;
use super::stop::{Stop, Verdict};
use super::stopping::stop_in;
use super::watches::Watches;
use crate::device::types::Warp;
use crate::error::Result;
use crate::expression::syntax::Expression;
use crate::inspect::evaluate::{Truth, test_in_lane};
use crate::state::lane::{Handles, Lane};
use crate::state::machine::Machine;
use crate::state::planted::Hit;
use crate::state::warp_list::WarpList;

/// What run control needs from the debugger's side.
pub(crate) trait Requester {
    /// Tests the debugger's own condition for the breakpoint at a stable address.
    fn test(&mut self, run: &mut Run, lane: Lane, address: u64) -> Verdict;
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
    /// The real places of these stable addresses, and of the breakpoints that settings and watchpoints need.
    fn places(&mut self, addresses: &BTreeSet<u64>) -> BTreeSet<DeviceAddress> {
        let mut places = self.breakpoints.own_mut().places(self.machine);
        places.extend(self.watches.places(self.machine));
        places.extend(addresses.iter().flat_map(|&address| self.machine.modules().real_addresses(address)));
        places.retain(|place| self.machine.only_device().is_none_or(|only| only == place.device));
        places
    }

    /// Makes these stable addresses the client's only breakpoints on the halted devices.
    pub fn plant(&mut self, addresses: &BTreeSet<u64>) -> Result<()> {
        let places = self.places(addresses);
        self.machine.plant(places)
    }

    /// Lets the program go on from the events seen so far, once the code that they brought has its breakpoints.
    pub fn acknowledge(&mut self) -> Result<()> {
        if self.machine.is_recording() {
            return Ok(());
        }
        // Stopping a busy GPU is slow, so a breakpoint that is no longer wanted stays until a stop happens anyway.
        let requested = self.breakpoints.requested();
        if !self.places(&requested).is_subset(self.machine.planted().places()) {
            self.machine.halt()?;
            self.plant(&requested)?;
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

    /// Returns the stop for a requested breakpoint at the warp's PC, if its conditions hold in any active lane.
    pub fn test_breakpoint(&mut self, warp: &Warp, client: &mut dyn Requester) -> Result<Option<Stop>> {
        let address = self.machine.stable_address(warp.place());
        if !self.breakpoints.is_requested(address) {
            return Ok(None);
        }
        let in_view = self.warps.lane_in_view(warp.id);
        let mut lanes: Vec<u32> = lanes_in(warp.active & warp.valid).collect();
        lanes.sort_by_key(|&lane| Some(lane) != in_view);
        let conditions = self.breakpoints.conditions_at(self.machine.modules(), address);
        for number in lanes {
            let lane = Lane::unlisted(warp.id, number);
            let mut verdicts = conditions.iter().map(|condition| test_condition(self.machine, lane, condition));
            match verdicts.find(|verdict| *verdict != Verdict::Stop).unwrap_or_else(|| client.test(self, lane, address))
            {
                Verdict::NotThisLane => {}
                Verdict::NotThisWarp => break,
                Verdict::Stop => {
                    self.breakpoints.note_seen(address);
                    return Ok(Some(Stop::Breakpoint(stop_in(self.machine, self.warps, warp.id, number)?)));
                }
            }
        }
        Ok(None)
    }
}

/// A condition that cannot be evaluated makes a stop, and the user is told why.
fn test_condition(machine: &mut Machine, lane: Lane, condition: &Expression) -> Verdict {
    match test_in_lane(machine, lane, condition) {
        Ok(Truth { holds: true, .. }) => Verdict::Stop,
        Ok(Truth { depends_on_lane: true, .. }) => Verdict::NotThisLane,
        Ok(_) => Verdict::NotThisWarp,
        Err(error) => {
            machine.complain(format!("stopping, since `{condition}` cannot be tested: {error}"));
            Verdict::Stop
        }
    }
}
