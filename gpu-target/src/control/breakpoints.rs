//! The breakpoints that the client asks for.
//!
//! Clients lift their breakpoints at every stop. So those on the devices are changed only when warps are about to move.

use std::collections::{BTreeMap, BTreeSet};

use cuda_code::rewrite::Breakpoint;

use super::conditions::Conditions;
use super::kernel_breakpoints::KernelBreakpoints;
use super::own_breakpoints::OwnBreakpoints;
use crate::error::Result;
use crate::expression::syntax::Expression;
use crate::modules::loaded::Modules;
use crate::settings::Settings;
use crate::state::machine::Machine;

/// Addresses here are stable ones.
#[derive(Debug, Default)]
pub(crate) struct Breakpoints {
    /// Each requested address, with whether the client gave it a condition.
    requested: BTreeMap<u64, bool>,
    /// Those that were requested when the warps last ran freely. A newer one may be part of a step command.
    established: BTreeSet<u64>,
    /// Those that the user has seen a warp reach since then. A barrier takes other warps past them silently.
    seen: BTreeSet<u64>,
    /// The client has said that the new ones belong to a step command, and so are for one warp.
    are_new_for_step: bool,
    is_passing: bool,
    is_last_stop_by_text: bool,
    conditions: Conditions,
    own: OwnBreakpoints,
    in_kernels: KernelBreakpoints,
}

impl Breakpoints {
    /// The same requests and settings, for devices that have yet to run.
    pub fn successor(&self) -> Self {
        let (requested, conditions) = (self.requested.clone(), self.conditions.clone());
        Self {
            requested,
            conditions,
            own: self.own.successor(),
            in_kernels: self.in_kernels.clone(),
            ..Self::default()
        }
    }

    pub fn configure(&mut self, settings: &Settings) {
        self.conditions.set_own(settings.conditions.clone());
        self.own.configure(settings);
    }

    pub fn own(&self) -> &OwnBreakpoints {
        &self.own
    }

    pub fn own_mut(&mut self) -> &mut OwnBreakpoints {
        &mut self.own
    }

    pub fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    pub fn conditions_mut(&mut self) -> &mut Conditions {
        &mut self.conditions
    }

    pub fn in_kernels(&self) -> &KernelBreakpoints {
        &self.in_kernels
    }

    pub fn in_kernels_mut(&mut self) -> &mut KernelBreakpoints {
        &mut self.in_kernels
    }

    /// The breakpoints to put into a copy of an image that is about to be loaded.
    pub fn plan_in_kernels(&mut self, image: usize, modules: &Modules) -> Vec<Breakpoint> {
        let places =
            self.requested.keys().filter_map(|&address| modules.code(address)).filter(|code| code.number == image);
        places.filter_map(|code| self.in_kernels.plan(&code, &self.conditions, modules)).collect()
    }

    /// The numbers and addresses of the breakpoints in kernels that can stand in for those at these addresses.
    pub fn serving_in_kernels(&self, addresses: &BTreeSet<u64>, modules: &Modules) -> BTreeMap<u32, u64> {
        self.in_kernels.serving(addresses, &self.conditions, modules)
    }

    /// `condition` is a fingerprint of the client's compiled condition, if it has one.
    pub fn insert(&mut self, address: u64, condition: Option<u64>) {
        self.requested.insert(address, condition.is_some());
        self.conditions.set_compiled(address, condition);
    }

    pub fn remove(&mut self, address: u64) {
        self.requested.remove(&address);
    }

    pub fn is_requested(&self, address: u64) -> bool {
        self.requested.contains_key(&address)
    }

    pub fn requested(&self) -> BTreeSet<u64> {
        self.requested.keys().copied().collect()
    }

    /// Those with no condition that have been requested since the warps last ran freely.
    pub fn new_unconditional(&self) -> BTreeSet<u64> {
        self.unconditional().filter(|address| !self.established.contains(address)).collect()
    }

    /// Those with no condition that have made a stop since the warps last ran freely.
    pub fn seen_unconditional(&self, modules: &Modules) -> BTreeSet<u64> {
        let has_none = |&address: &u64| {
            self.conditions.own_at(modules, address).is_empty() && self.conditions.forwarded_at(address).is_empty()
        };
        self.unconditional().filter(|address| self.seen.contains(address)).filter(has_none).collect()
    }

    fn unconditional(&self) -> impl Iterator<Item = u64> {
        self.requested.iter().filter(|(_, is_conditional)| !**is_conditional).map(|(&address, _)| address)
    }

    pub fn note_seen(&mut self, address: u64) {
        self.seen.insert(address);
    }

    /// Notes that all warps are about to run with the breakpoints that are requested now.
    pub fn establish(&mut self) {
        self.established = self.requested();
    }

    pub fn are_new_for_step(&self) -> bool {
        self.are_new_for_step
    }

    pub fn set_new_for_step(&mut self, are_for_step: bool) {
        self.are_new_for_step = are_for_step;
    }

    pub fn set_passing(&mut self, is_passing: bool) {
        self.is_passing = is_passing;
    }

    /// Whether the client is in the middle of a step, for which it may have a breakpoint beside one of the user's.
    pub fn is_passing(&self) -> bool {
        self.is_passing
    }

    /// The texts of the client's conditions here, if it has not compiled them and so tests them by itself.
    pub fn uncompiled_conditions(&self, address: u64) -> &[Expression] {
        if self.requested.get(&address) == Some(&true) { &[] } else { self.conditions.forwarded_at(address) }
    }

    /// Notes whether the lane of the last stop is known to meet the client's condition.
    pub fn note_choice(&mut self, is_by_text: bool) {
        self.is_last_stop_by_text = is_by_text;
    }

    /// Whether the client has asked for one here at which it may be testing a condition that the stub has not tested.
    pub fn is_plain(&self, modules: &Modules, address: u64) -> bool {
        self.established.contains(&address)
            && self.requested.get(&address) == Some(&false)
            && self.conditions.own_at(modules, address).is_empty()
            && !self.is_last_stop_by_text
    }

    /// Takes every breakpoint off the devices, which stay halted. The requests remain.
    pub fn clear(&mut self, machine: &mut Machine) -> Result<()> {
        machine.halt()?;
        (self.established, self.seen, self.are_new_for_step) = Default::default();
        machine.clear_breakpoints()
    }

    /// Restarts the devices with their breakpoints as they are.
    pub fn run_freely(&mut self, machine: &mut Machine) -> Result<()> {
        machine.resume()?;
        (self.seen, self.are_new_for_step) = Default::default();
        Ok(())
    }
}
