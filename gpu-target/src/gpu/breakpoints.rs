//! Breakpoints: what the client asks for, what the device has, and which warps have hit them.
//!
//! Clients lift their breakpoints at every stop. The device's are changed only when warps are about to move.

use std::collections::{BTreeMap, BTreeSet};

use super::{Client, Gpu, Handle, Stop, Verdict, Viewpoint};
use crate::device::{Warp, WarpId};
use crate::{Expression, Result};
use cuda_code::ids::lanes_in;

#[derive(Debug, Default)]
pub(super) struct Breakpoints {
    /// By stable address: whether it has a condition that is tested here.
    pub requested: BTreeMap<u64, bool>,
    /// Those that were requested when the warps last ran freely. A newer one may be part of a step command.
    pub established: BTreeSet<u64>,
    /// Those that the user has seen a warp reach since then. A barrier takes other warps past them silently.
    pub seen: BTreeSet<u64>,
    /// The helper says that the command in progress is a step.
    pub solo_hint: bool,
    /// On the devices, as (device, real address).
    planted: BTreeSet<(u32, u64)>,
    /// Warps that stopped at a planted breakpoint, with its real address, and have not been looked at.
    hits: Vec<(WarpId, u64)>,
    /// The real place whose hits have made a stop already.
    answered: Option<(u32, u64)>,
}

impl Breakpoints {
    pub fn requests_only(&self) -> Self {
        Self { requested: self.requested.clone(), ..Self::default() }
    }

    pub fn is_planted_at(&self, warp: &Warp) -> bool {
        self.planted.contains(&(warp.id.device, warp.active_pc()))
    }
}

impl Gpu {
    /// Requests a breakpoint at a stable address. The code need not be loaded yet.
    pub fn insert_breakpoint(&mut self, address: u64, is_conditional: bool) {
        self.breakpoints.requested.insert(address, is_conditional);
    }

    /// Withdraws a request.
    pub fn remove_breakpoint(&mut self, address: u64) {
        self.breakpoints.requested.remove(&address);
    }

    /// Says that the next breakpoints belong to a step command, for the focused warp alone.
    pub fn hint_solo(&mut self) {
        self.breakpoints.solo_hint = true;
    }

    /// Whether the devices run with a breakpoint in them.
    pub fn is_waiting_for_hit(&self) -> bool {
        !self.halted && !self.breakpoints.planted.is_empty()
    }

    /// Those of these stable addresses, and of the stub's own breakpoints.
    fn real_places(&mut self, addresses: impl IntoIterator<Item = u64>) -> BTreeSet<(u32, u64)> {
        let mut places = self.own_places();
        places.extend(addresses.into_iter().flat_map(|address| self.modules.real_addresses(address)));
        places.retain(|(device, _)| self.settings.only_device.is_none_or(|only| only == *device));
        places
    }

    /// Whether the client has asked for one here that it may be testing a condition at by itself.
    pub fn is_plain_breakpoint(&self, address: u64) -> bool {
        self.breakpoints.established.contains(&address)
            && self.breakpoints.requested.get(&address) == Some(&false)
            && self.conditions_at(address).is_empty()
    }

    fn conditions_at(&self, address: u64) -> Vec<Expression> {
        let Some(code) = self.modules.code(address) else { return Vec::new() };
        self.settings.conditions.iter().filter(|(place, _)| place.holds(&code)).map(|found| found.1.clone()).collect()
    }

    /// Makes these stable addresses the client's only breakpoints on the halted devices.
    pub(super) fn plant(&mut self, addresses: impl IntoIterator<Item = u64>) -> Result<()> {
        let wanted = self.real_places(addresses);
        if wanted != self.breakpoints.planted {
            self.device.set_breakpoints(&Vec::from_iter(wanted.iter().copied()))?;
            self.breakpoints.planted = wanted;
        }
        Ok(())
    }

    /// Lets the program go on from the events seen so far, once the code that they brought has its breakpoints.
    pub fn acknowledge(&mut self) -> Result<()> {
        if self.device.replay().is_some() {
            return Ok(());
        }
        // Stopping a busy GPU is slow, so a breakpoint that is no longer wanted stays until a stop happens anyway.
        let requested: Vec<u64> = self.breakpoints.requested.keys().copied().collect();
        if !self.real_places(requested.iter().copied()).is_subset(&self.breakpoints.planted) {
            self.halt()?;
            self.plant(requested)?;
        }
        self.device.acknowledge()
    }

    /// As [`Gpu::acknowledge`], but plants nothing: for the events of an attach or a detach.
    pub fn release_program(&mut self) -> Result<()> {
        self.device.acknowledge()
    }

    /// Takes every breakpoint off the devices, which stay halted.
    pub fn clear_breakpoints(&mut self) -> Result<()> {
        self.halt()?;
        self.breakpoints = self.breakpoints.requests_only();
        self.device.set_breakpoints(&[])
    }

    /// Other code may be loaded at the same addresses, so these must not pass for planted.
    pub(super) fn forget_unloaded_breakpoints(&mut self) {
        let count = self.breakpoints.planted.len();
        self.breakpoints.planted.retain(|&(device, real)| self.modules.is_code(device, real));
        if self.breakpoints.planted.len() < count {
            // Any failure shows again at the next call that matters.
            let _ = self.device.set_breakpoints(&Vec::from_iter(self.breakpoints.planted.iter().copied()));
        }
    }

    pub(super) fn collect_hits(&mut self) -> Result<()> {
        self.look_for_exceptions()?;
        let trapped: Vec<Warp> = self.warps()?.values().filter(|warp| warp.trapped).cloned().collect();
        self.note_hits(&trapped);
        Ok(())
    }

    /// `warps` have just stopped by themselves.
    pub(super) fn note_hits(&mut self, warps: &[Warp]) {
        self.breakpoints.answered.take_if(|_| self.breakpoints.hits.is_empty());
        for warp in warps {
            if self.breakpoints.is_planted_at(warp) {
                self.breakpoints.hits.push((warp.id, warp.active_pc()));
            } else {
                self.look_for_trap(warp);
            }
        }
    }

    /// Steps each warp that has stopped just before it uses a bad address, so that the fault is exact.
    pub(super) fn check_hits(&mut self) -> Result<()> {
        for (id, real) in self.breakpoints.hits.clone() {
            let Some(warp) = self.find(id)?.filter(|warp| warp.active_pc() == real) else { continue };
            if self.fault.is_none() && self.check_addresses(&warp)? {
                self.step_once(&warp)?;
            }
        }
        Ok(())
    }

    /// The next hit that the user wants to hear of, other than those at `ignored` addresses.
    /// All the warps that reached one breakpoint together make one stop.
    pub(super) fn report_hit(&mut self, client: &mut dyn Client, ignored: &BTreeSet<u64>) -> Result<Option<Stop>> {
        let focus = self.focus.and_then(|handle| self.listed.get(handle)).map(|listed| listed.id);
        // From the back: the focused warp, then launch order.
        self.breakpoints.hits.sort_by_key(|&(id, _)| std::cmp::Reverse((Some(id) != focus, id)));
        while let Some((id, real)) = self.breakpoints.hits.pop() {
            let Some(warp) = self.find(id)?.filter(|warp| warp.active_pc() == real) else { continue };
            // A condition on a variable takes seconds to test in every lane of a full GPU.
            if client.interrupted() {
                self.breakpoints.hits.push((id, real));
                return Ok(Some(Stop::Interrupted(self.stop_in(id, warp.leader())?)));
            }
            if !ignored.contains(&self.stable_address(id.device, real))
                && self.breakpoints.answered != Some((id.device, real))
                && let Some(stop) = self.test_breakpoint(&warp, client)?
            {
                // The others' hits there are no news, unless they are about to write what is watched.
                let is_watching = self.is_watching();
                self.breakpoints
                    .hits
                    .retain(|&(other, at)| (other.device, at) != (id.device, real) || (is_watching && other != id));
                self.breakpoints.answered = Some((id.device, real));
                return Ok(Some(stop));
            }
            if let Some(stop) = self.launch_stop(&warp)?.map_or_else(|| self.watch_hit(&warp), |stop| Ok(Some(stop)))? {
                return Ok(Some(stop));
            }
        }
        Ok(None)
    }

    /// The stop for a requested breakpoint at the warp's PC, if its condition holds in any active lane.
    pub(super) fn test_breakpoint(&mut self, warp: &Warp, client: &mut dyn Client) -> Result<Option<Stop>> {
        let address = self.stable_address(warp.id.device, warp.active_pc());
        if !self.breakpoints.requested.contains_key(&address) {
            return Ok(None);
        }
        let in_view = self.listed.handle_of(warp.id).and_then(|handle| self.listed.get(handle)).map(|entry| entry.lane);
        let mut lanes: Vec<u32> = lanes_in(warp.active & warp.valid).collect();
        lanes.sort_by_key(|&lane| Some(lane) != in_view);
        self.probed = Some(warp.id);
        let conditions = self.conditions_at(address);
        let mut verdicts = lanes.into_iter().map(|lane| {
            let view = Viewpoint { warp: Handle::PROBE, lane };
            let mut own = conditions.iter().map(|condition| self.test_condition(condition, view));
            (lane, own.find(|verdict| *verdict != Verdict::Stop).unwrap_or_else(|| client.test(self, view, address)))
        });
        let decisive = verdicts.find(|(_, verdict)| *verdict != Verdict::NotThisLane);
        self.probed = None;
        let Some((lane, Verdict::Stop)) = decisive else { return Ok(None) };
        self.breakpoints.seen.insert(address);
        Ok(Some(Stop::Breakpoint(self.stop_in(warp.id, lane)?)))
    }
}
