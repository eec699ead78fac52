//! The methods of [`Gpu`] that move warps, and that say where they must stop.

use std::collections::BTreeMap;
use std::path::Path;

use super::client::{Client, ClientAdapter};
use super::parts::Gpu;
use crate::control::stop::{Goal, Progress, Stop};
use crate::control::stopping::{interrupt, list_exited_culprit, stop_exited_warp};
use crate::error::{Error, Result};
use crate::expression::syntax::Expression;
use crate::record::recorder::Recorder;
use crate::record::turns::Excerpt;
use crate::state::lane::Handles;
use crate::view::handle::Handle;

impl Gpu {
    /// Requests a breakpoint at a stable address. The code need not be loaded yet.
    pub fn insert_breakpoint(&mut self, address: u64, is_conditional: bool) {
        self.breakpoints.insert(address, is_conditional.then_some(0));
    }

    /// Requests a breakpoint that has a condition of the client's. When the condition's `fingerprint` changes, the warps
    /// that stand there are tested again.
    pub fn insert_conditional_breakpoint(&mut self, address: u64, fingerprint: u64) {
        self.breakpoints.insert(address, Some(fingerprint));
    }

    /// Replaces the texts of the client's conditions, by stable address. Where a breakpoint is requested with no
    /// condition, it stops only in a lane in which one of them holds or cannot be evaluated.
    pub fn set_condition_texts(&mut self, conditions: BTreeMap<u64, Vec<Expression>>) {
        self.breakpoints.conditions_mut().set_forwarded(conditions);
    }

    /// Withdraws the request for a breakpoint at a stable address.
    pub fn remove_breakpoint(&mut self, address: u64) {
        self.breakpoints.remove(address);
    }

    /// Takes every breakpoint off the devices, which stay halted.
    pub fn clear_breakpoints(&mut self) -> Result<()> {
        self.breakpoints.clear(&mut self.machine)
    }

    /// Prepares for a detach after a fault, which the driver would otherwise forget. The warp at fault will stop again as
    /// soon as it runs, and a driver that then has no debugger gives the program the fault's own error.
    ///
    /// Returns the number of the warp's device, or `None` if the warp has exited and nothing can be done.
    pub fn raise_fault_at_resume(&mut self) -> Result<Option<u32>> {
        self.clear_breakpoints()?;
        self.machine.plant_under_fault()
    }

    /// Whether the warp at fault is outside every module. [`Self::raise_fault_at_resume`] then stops it only at its exit.
    pub fn has_fault_left_own_code(&mut self) -> Result<bool> {
        self.machine.has_fault_left_own_code()
    }

    /// Says that the next breakpoints belong to a step command, for the focused warp alone.
    pub fn hint_solo(&mut self) {
        self.breakpoints.set_new_for_step(true);
    }

    /// Whether the client has asked for a breakpoint here at which it may be testing a condition by itself.
    pub fn is_plain_breakpoint(&self, address: u64) -> bool {
        self.breakpoints.is_plain(self.machine.modules(), address)
    }

    /// Whether the devices run with a breakpoint or a watchpoint in them.
    pub fn is_waiting_for_hit(&self) -> bool {
        let may_stop = !self.machine.planted().places().is_empty() || self.watches.range_in_kernels().is_some();
        !self.machine.is_halted() && may_stop
    }

    /// How many launches of the awaited kernel have started.
    pub fn awaited_launches(&self) -> usize {
        self.breakpoints.own().awaited_launches()
    }

    /// Watches for a change. Returns what that will cost, for the user.
    pub fn insert_watchpoint(&mut self, address: u64, length: u64) -> Result<&'static str> {
        self.watches.insert(&mut self.machine, &self.warps, address, length)
    }

    /// Removes a watchpoint, and returns whether there was one.
    pub fn remove_watchpoint(&mut self, address: u64, length: u64) -> bool {
        self.watches.remove(address, length)
    }

    /// Until [`Gpu::note_watch_reported`], gives bytes that were read at `address` the value from before a watched change.
    ///
    /// gdb reads a watched value anew with each shadow, and would then ignore the stop for that change.
    pub fn hide_unreported_change(&self, address: u64, bytes: &mut [u8]) {
        self.watches.hide_unreported_change(address, bytes);
    }

    /// Says that the client is being told of the last [`Stop::Watched`].
    pub fn note_watch_reported(&mut self) {
        self.watches.note_reported();
    }

    /// Removes every watchpoint.
    pub fn clear_watchpoints(&mut self) {
        self.watches.clear();
    }

    /// Whether there is a watchpoint.
    pub fn is_watching(&self) -> bool {
        self.watches.is_watching()
    }

    /// Whether there are watchpoints, and none of them can fire.
    pub fn watches_in_vain(&self) -> bool {
        self.watches.is_in_vain()
    }

    /// Stops the devices, and notes which warps stopped by themselves.
    pub fn halt(&mut self) -> Result<()> {
        self.machine.halt()
    }

    /// Stops the devices, and picks a warp to show if any is resident: the one at fault, the focus, or the first.
    pub fn interrupt(&mut self) -> Result<Option<Stop>> {
        self.stepper.abandon_step();
        interrupt(&mut self.machine, &mut self.warps)
    }

    /// Lists a stand-in for the warp at fault, for a client that has no host thread to show the fault in. It stands at
    /// the instruction at fault, and has no registers.
    pub fn list_exited_culprit(&mut self) -> Option<Handle> {
        list_exited_culprit(&mut self.machine, &mut self.warps)
    }

    /// Moves one warp towards a goal, or with no `mover` lets all run.
    ///
    /// Stops in other warps are reported only if `others_resumed`. Without it they move only to meet the warp at a
    /// barrier.
    pub fn resume(
        &mut self,
        mover: Option<(Handle, Option<Goal>)>,
        others_resumed: bool,
        client: &mut dyn Client,
    ) -> Result<Progress> {
        let (mut run, stepper, _) = self.split();
        stepper.resume(&mut run, mover, others_resumed, &mut ClientAdapter::new(client))
    }

    /// Finds out why the devices have halted, if they have, and restarts them unless there is something to report. Call
    /// it after each batch of events while all warps are meant to run.
    pub fn check(&mut self, client: &mut dyn Client) -> Result<Option<Stop>> {
        let (mut run, stepper, _) = self.split();
        stepper.check(&mut run, &mut ClientAdapter::new(client))
    }

    /// Restarts the devices with their breakpoints as they are, whatever has stopped them.
    pub fn run_freely(&mut self) -> Result<()> {
        self.breakpoints.run_freely(&mut self.machine)
    }

    /// Whether a step is still under way, though all warps run.
    pub fn is_following(&self) -> bool {
        self.stepper.is_following()
    }

    /// Says that the client is in the middle of stepping over or out of something, until it says otherwise.
    pub fn hint_passing(&mut self, is_passing: bool) {
        self.breakpoints.set_passing(is_passing);
    }

    /// The earlier name of [`Gpu::end_step_of_exited_warp`].
    pub fn leave_ghost(&mut self, warp: Handle, pc: u64) -> Stop {
        self.end_step_of_exited_warp(warp, pc)
    }

    /// Ends a step from `pc` for a warp that has exited, since gdb waits for ever otherwise. The warp stays listed until
    /// the next resume.
    pub fn end_step_of_exited_warp(&mut self, warp: Handle, pc: u64) -> Stop {
        stop_exited_warp(&mut self.warps, warp, pc)
    }

    /// Starts to record the focused block. With `aligns`, its warps that are still in the prologue first come to the
    /// focus.
    pub fn start_recording(&mut self, path: &Path, aligns: bool) -> Result<Recorder> {
        self.start_recording_excerpt(path, aligns, &Excerpt::default())
    }

    /// As [`Gpu::start_recording`], for a part of the block's work. The rest runs at full speed.
    pub fn start_recording_excerpt(&mut self, path: &Path, aligns: bool, excerpt: &Excerpt) -> Result<Recorder> {
        let no_focus = || Error::Request("the focus is not on a GPU thread; stop in a kernel first".into());
        let focus = self.focus().ok_or_else(no_focus)?;
        let warp = self.warps.warp(&mut self.machine, focus.warp)?;
        self.clear_breakpoints()?;
        Recorder::start(&mut self.machine, &warp, path, aligns, excerpt)
    }

    /// Moves each warp that can by one instruction, or for an excerpt may make one run at full speed instead.
    ///
    /// Returns false once all have exited, or one has faulted.
    pub fn record_round(&mut self, recorder: &mut Recorder) -> Result<bool> {
        recorder.record_round(&mut self.machine)
    }

    /// Whether the source is a recording that has steps.
    pub fn is_replaying(&mut self) -> bool {
        self.machine.timeline().is_ok_and(|timeline| timeline.has_steps())
    }

    /// If the source is an excerpt, says for the user what it holds.
    pub fn describe_excerpt(&mut self) -> Option<String> {
        let coverage = self.machine.timeline().ok()?.coverage()?;
        Some(format!("this recording holds only {coverage}; the rest ran without being recorded"))
    }

    /// Does in a recording what [`Gpu::resume`] does on a live GPU, forwards or backwards. It always ends in a stop.
    pub fn travel_in_time(
        &mut self,
        mover: Option<(Handle, Option<Goal>)>,
        others_resumed: bool,
        is_backward: bool,
        client: &mut dyn Client,
    ) -> Result<Stop> {
        let (mut run, _, replay) = self.split();
        replay.resume(&mut run, mover, others_resumed, is_backward, &mut ClientAdapter::new(client))
    }
}
