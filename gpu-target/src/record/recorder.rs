//! Making a recording: stepping a block in rounds, and writing down what each round changes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cuda_code::sass::{Flow, INSTRUCTION_SIZE, Instruction};

use super::delta_writer::DeltaWriter;
use crate::device::types::{Slot, Warp, WarpId};
use crate::driver_codes::code::WARP_RESUME_NOT_POSSIBLE;
use crate::error::{Error, Result};
use crate::inspect::diagnosis::diagnose;
use crate::state::machine::Machine;

/// A small dump holds this many warps, or one whole block.
const MOST_DUMPED_WARPS: usize = 64;

/// A recording in progress.
pub struct Recorder {
    writer: DeltaWriter,
    /// How many instructions the warps have executed between them.
    pub steps: u64,
}

impl Recorder {
    /// Starts to record the block of `warp`. With `aligns`, its warps that are still in the prologue first catch up.
    pub(crate) fn start(machine: &mut Machine, warp: &Warp, path: &Path, aligns: bool) -> Result<Self> {
        let late =
            machine.block_of(warp.id)?.into_iter().filter(|other| aligns && other.active_pc() < warp.active_pc());
        if let slots @ [_, ..] = Vec::from_iter(late.map(|other| other.slot)).as_slice() {
            machine.run_until(slots, warp.active_pc(), false)?;
            machine.refresh(slots)?;
        }
        let warps = machine.block_of(warp.id)?;
        Ok(Self { writer: DeltaWriter::begin(machine, path, &warps)?, steps: 0 })
    }

    /// Moves each warp that can by one instruction. Returns false once all have exited, or one has faulted.
    pub(crate) fn record_round(&mut self, machine: &mut Machine) -> Result<bool> {
        let before = self.writer.live_warps();
        if before.is_empty() || machine.faults().current().is_some() {
            return Ok(false);
        }
        let mut movers: Vec<(Warp, Option<Instruction>)> = before
            .into_iter()
            .map(|warp| {
                let instruction = machine.code_at(warp.place()).and_then(|code| code.instruction());
                (warp, instruction)
            })
            .collect();
        // Warps wait at a barrier for the others. One step then takes them all across.
        let flow = |instruction: &Option<Instruction>| instruction.map(Instruction::flow);
        let is_crossing = movers.iter().all(|(_, instruction)| flow(instruction) == Some(Flow::Barrier));
        movers.retain(|(_, instruction)| is_crossing || flow(instruction) != Some(Flow::Barrier));
        self.writer.before_round(machine, &movers)?;

        // Warps at the same plain instruction run to the next together, which costs no more than one step. One that
        // is alone does so too: the driver's single step would not stop at a WARPSYNC that follows.
        let mut groups: BTreeMap<(u64, Option<Slot>), Vec<&Warp>> = BTreeMap::new();
        for (warp, instruction) in &movers {
            let is_plain = flow(instruction) == Some(Flow::Straight) && warp.pcs.len() == 1;
            groups.entry((warp.active_pc(), (!is_plain).then_some(warp.slot))).or_default().push(warp);
        }
        for ((pc, alone), group) in groups {
            let slots: Vec<Slot> = group.iter().map(|warp| warp.slot).collect();
            match alone.is_none().then(|| machine.run_until(&slots, pc + INSTRUCTION_SIZE, false)) {
                None | Some(Err(Error::Driver { code: WARP_RESUME_NOT_POSSIBLE, .. })) => {}
                Some(result) => {
                    result?;
                    machine.refresh(&slots)?;
                    continue;
                }
            }
            for warp in group {
                if machine.faults().current().is_none() && machine.find(warp.id)?.is_some_and(|now| now.pcs == warp.pcs)
                {
                    machine.step_once(warp)?;
                }
            }
        }
        for (warp, _) in movers.iter().filter(|(_, instruction)| flow(instruction) == Some(Flow::Trap)) {
            machine.find(warp.id)?.inspect(|after| machine.look_for_trap(after));
        }
        // The driver names no instruction for a fault on the way to an address, but each warp went across only one.
        for (warp, _) in &movers {
            machine.faults_mut().suggest_pc(warp.id, warp.active_pc());
        }
        self.steps += movers.len() as u64;
        self.writer.after_round(machine, &movers).map(|()| true)
    }

    /// Ends the recording, and returns the file's size.
    pub fn finish(self) -> Result<u64> {
        self.writer.finish()
    }
}

/// Writes a recording with no steps: of the blocks at fault, or else of one for each place that warps are at.
pub(crate) fn write_small_dump(machine: &mut Machine, path: &Path) -> Result<u64> {
    let at_fault = machine.faults().current().and_then(|fault| fault.warp);
    let mut places = BTreeSet::new();
    let is_wanted =
        |warp: &&Warp| if at_fault.is_some() { warp.exception.is_some() } else { places.insert(warp.active_pc()) };
    let wanted: Vec<WarpId> =
        at_fault.into_iter().chain(machine.warps()?.values().filter(is_wanted).map(|warp| warp.id)).collect();
    let mut warps: Vec<Warp> = Vec::new();
    for id in wanted {
        let block = machine.block_of(id)?;
        if warps.is_empty()
            || (warps.len() + block.len() <= MOST_DUMPED_WARPS && warps.iter().all(|known| known.id != id))
        {
            warps.extend(block);
        }
    }
    if warps.is_empty() {
        return Err(Error::Dump("no warp is left on the GPU, so there is nothing to dump".into()));
    }
    let mut writer = DeltaWriter::begin(machine, path, &warps)?;
    writer.save_findings(diagnose(machine, None)?)?;
    writer.finish()
}
