//! Making a recording: stepping blocks in rounds, and writing down what each round changes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::Gpu;
use super::notebook::Notebook;
use crate::device::live::code::WARP_RESUME_NOT_POSSIBLE;
use crate::device::{Slot, Warp, WarpId};
use crate::{Error, Result};
use cuda_code::sass::{Flow, INSTRUCTION_SIZE, Instruction};

/// A small dump holds this many warps, or one whole block.
const MOST_DUMPED_WARPS: usize = 64;

/// A recording in progress.
pub struct Recorder {
    notebook: Notebook,
    /// How many instructions the warps have executed between them.
    pub steps: u64,
}

impl Recorder {
    /// Returns the file's size.
    pub fn finish(self) -> Result<u64> {
        self.notebook.finish()
    }
}

impl Gpu {
    /// Starts on the focused block. With `aligns`, its warps that are still in the prologue first come to the focus.
    pub fn start_recording(&mut self, path: &Path, aligns: bool) -> Result<Recorder> {
        let focus = self
            .focus()
            .ok_or_else(|| Error::Request("the focus is not on a GPU thread; stop in a kernel first".into()))?;
        let warp = self.warp(focus.warp)?;
        self.clear_breakpoints()?;
        let late = self.block_of(warp.id)?.into_iter().filter(|other| aligns && other.active_pc() < warp.active_pc());
        if let slots @ [_, ..] = Vec::from_iter(late.map(|other| other.slot)).as_slice() {
            self.device.run_until(slots, warp.active_pc(), false)?;
            self.refresh(slots)?;
        }
        let warps = self.block_of(warp.id)?;
        Ok(Recorder { notebook: Notebook::begin(self, path, &warps)?, steps: 0 })
    }

    /// Writes a recording with no steps: of the blocks at fault, or else of one for each place that warps are at.
    pub fn write_small_dump(&mut self, path: &Path) -> Result<u64> {
        let at_fault = self.fault.as_ref().and_then(|fault| fault.warp);
        let mut places = BTreeSet::new();
        let is_wanted =
            |warp: &&Warp| if at_fault.is_some() { warp.exception.is_some() } else { places.insert(warp.active_pc()) };
        let wanted: Vec<WarpId> =
            at_fault.into_iter().chain(self.warps()?.values().filter(is_wanted).map(|warp| warp.id)).collect();
        let mut warps: Vec<Warp> = Vec::new();
        for id in wanted {
            let block = self.block_of(id)?;
            if warps.is_empty()
                || (warps.len() + block.len() <= MOST_DUMPED_WARPS && warps.iter().all(|known| known.id != id))
            {
                warps.extend(block);
            }
        }
        if warps.is_empty() {
            return Err(Error::Dump("no warp is left on the GPU, so there is nothing to dump".into()));
        }
        Notebook::begin(self, path, &warps)?.finish()
    }

    /// Moves each warp that can by one instruction. Returns false once all have exited, or one has faulted.
    pub fn record_round(&mut self, recorder: &mut Recorder) -> Result<bool> {
        let before = recorder.notebook.live_warps();
        if before.is_empty() || self.fault.is_some() {
            return Ok(false);
        }
        let mut movers: Vec<(Warp, Option<Instruction>)> = before
            .into_iter()
            .map(|warp| {
                let instruction = self.code_at(warp.id.device, warp.active_pc()).and_then(|code| code.instruction());
                (warp, instruction)
            })
            .collect();
        // Warps wait at a barrier for the others. One step then takes them all across.
        let flow = |instruction: &Option<Instruction>| instruction.map(Instruction::flow);
        let is_crossing = movers.iter().all(|(_, instruction)| flow(instruction) == Some(Flow::Barrier));
        movers.retain(|(_, instruction)| is_crossing || flow(instruction) != Some(Flow::Barrier));
        recorder.notebook.before_round(self, &movers)?;

        // Warps at the same plain instruction run to the next together, which costs no more than one step. One that
        // is alone does so too: the driver's single step would not stop at a WARPSYNC that follows.
        let mut parties: BTreeMap<(u64, Option<Slot>), Vec<&Warp>> = BTreeMap::new();
        for (warp, instruction) in &movers {
            let is_plain = flow(instruction) == Some(Flow::Straight) && warp.pcs.len() == 1;
            parties.entry((warp.active_pc(), (!is_plain).then_some(warp.slot))).or_default().push(warp);
        }
        for ((pc, loner), party) in parties {
            let slots: Vec<Slot> = party.iter().map(|warp| warp.slot).collect();
            match loner.is_none().then(|| self.device.run_until(&slots, pc + INSTRUCTION_SIZE, false)) {
                None | Some(Err(Error::Driver { code: WARP_RESUME_NOT_POSSIBLE, .. })) => {}
                Some(result) => {
                    result?;
                    self.refresh(&slots)?;
                    continue;
                }
            }
            for warp in party {
                if self.fault.is_none() && self.find(warp.id)?.is_some_and(|now| now.pcs == warp.pcs) {
                    self.step_once(warp)?;
                }
            }
        }
        for (warp, _) in movers.iter().filter(|(_, instruction)| flow(instruction) == Some(Flow::Trap)) {
            self.find(warp.id)?.inspect(|after| self.look_for_trap(after));
        }
        // The driver names no instruction for a fault on the way to an address, but each warp went across only one.
        if let Some(fault) = self.fault.as_mut().filter(|fault| fault.pc.is_none()) {
            fault.pc = movers.iter().find(|(warp, _)| Some(warp.id) == fault.warp).map(|(warp, _)| warp.active_pc());
        }
        recorder.steps += movers.len() as u64;
        recorder.notebook.after_round(self, &movers).map(|()| true)
    }
}
