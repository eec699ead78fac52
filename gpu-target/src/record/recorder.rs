//! Making a recording: stepping a block in rounds, and writing down what each round changes.

use std::collections::BTreeSet;
use std::path::Path;

use super::computed::Runs;
use super::delta_writer::DeltaWriter;
use super::moves::{Mover, is_at_barrier, step_each, with_instruction};
use super::turns::{Excerpt, Turn, Turns};
use crate::device::recording::format::{Coverage, Writer};
use crate::device::types::{Warp, WarpId};
use crate::error::{Error, Result};
use crate::inspect::diagnosis::diagnose;
use crate::state::machine::Machine;

/// A small dump holds this many warps, or one whole block.
const MOST_DUMPED_WARPS: usize = 64;

enum Output {
    /// An excerpt starts when a warp comes to its lines.
    Waiting(Box<Writer>),
    Begun(Box<DeltaWriter>),
    /// The first state could not be written.
    Lost,
}

impl Output {
    fn writer(&mut self) -> Option<&mut DeltaWriter> {
        if let Self::Begun(writer) = self { Some(writer) } else { None }
    }
}

/// A recording in progress.
pub struct Recorder {
    output: Output,
    /// This is set for an excerpt.
    turns: Option<Turns>,
    /// Warps have moved unseen since their state was written.
    is_in_gap: bool,
    /// This is set if steps are to be computed, up to that many in all.
    computing: Option<(Runs, u64)>,
    computed_steps: u64,
    /// How many instructions the warps have executed between them, not counting those that ran at full speed.
    pub steps: u64,
}

impl Recorder {
    /// Starts to record the block of `warp`. With `aligns`, its warps that are still in the prologue first catch up.
    pub(crate) fn start(
        machine: &mut Machine,
        warp: &Warp,
        path: &Path,
        aligns: bool,
        excerpt: &Excerpt,
    ) -> Result<Self> {
        let is_whole = excerpt.lines.is_none() && excerpt.warp.is_none();
        let turns = (!is_whole).then(|| Turns::new(machine, warp, excerpt)).transpose()?;
        let late =
            machine.block_of(warp.id)?.into_iter().filter(|other| aligns && other.active_pc() < warp.active_pc());
        if let slots @ [_, ..] = Vec::from_iter(late.map(|other| other.slot)).as_slice() {
            machine.run_until(slots, warp.active_pc(), false)?;
            machine.refresh(slots)?;
        }
        let output = if is_whole {
            let warps = machine.block_of(warp.id)?;
            Output::Begun(DeltaWriter::begin(machine, Writer::create(path)?, &warps)?.into())
        } else {
            let coverage = Coverage { warp: excerpt.warp, lines: excerpt.lines.as_ref().map(ToString::to_string) };
            Output::Waiting(Writer::create_excerpt(path, coverage)?.into())
        };
        Ok(Self { output, turns, is_in_gap: false, computing: None, computed_steps: 0, steps: 0 })
    }

    /// From now on steps are computed where they can be, and a round may have many. It adds none past about `limit`.
    pub fn compute_up_to(&mut self, limit: u64) {
        self.computing = Some((Runs::default(), limit));
    }

    /// How many of the steps were computed.
    pub fn computed_steps(&self) -> u64 {
        self.computed_steps
    }

    /// Moves each warp that can by one instruction, or for an excerpt makes one run at full speed instead. Returns false
    /// once all have exited, or one has faulted.
    pub(crate) fn record_round(&mut self, machine: &mut Machine) -> Result<bool> {
        let turn = match &mut self.turns {
            _ if machine.faults().current().is_some() => Turn::End,
            Some(turns) => turns.take(machine)?,
            None => turn_of_whole_block(
                machine,
                self.output.writer().iter().flat_map(|writer| writer.live_warps()).collect(),
            ),
        };
        match turn {
            Turn::End => return self.end_gap(machine).map(|()| false),
            Turn::Ran => self.is_in_gap = true,
            Turn::Cross { movers, chosen: 0, .. } => {
                self.is_in_gap = true;
                step_each(machine, &movers)?;
            }
            Turn::Step(movers) if self.compute(machine, &movers)? => {}
            Turn::Step(movers) | Turn::Cross { movers, is_all_seen: true, .. } => {
                let writer = self.prepare_to_step(machine)?;
                writer.before_round(machine, &movers)?;
                step_each(machine, &movers)?;
                let written = writer.after_round(machine, &movers);
                self.steps += movers.len() as u64;
                written?;
                self.computing.iter_mut().try_for_each(|(runs, _)| runs.note_results(machine))?;
            }
            // The driver may move warps that are not recorded by any distance.
            Turn::Cross { movers, chosen, .. } => {
                let writer = self.prepare_to_step(machine)?;
                step_each(machine, &movers)?;
                writer.after_gap(machine)?;
                self.steps += chosen as u64;
            }
        }
        Ok(true)
    }

    /// Records as many steps as can be computed. Returns false if the warps are to be stepped instead.
    fn compute(&mut self, machine: &mut Machine, movers: &[Mover]) -> Result<bool> {
        if self.computing.is_some() {
            self.prepare_to_step(machine)?;
        }
        let (Some((runs, limit)), Some(writer)) = (&mut self.computing, self.output.writer()) else { return Ok(false) };
        let includes =
            |machine: &mut Machine, stack: &[u64]| self.turns.iter().all(|turns| turns.includes(machine, stack));
        let Some(plan) = runs.plan(machine, movers, limit.saturating_sub(self.steps), &includes)? else {
            return Ok(false);
        };
        writer.before_paths(machine, plan.paths())?;
        let paths = runs.run(machine, plan)?;
        writer.after_paths(&paths)?;
        let made: u64 = paths.iter().map(|path| path.steps.len() as u64).sum();
        (self.steps, self.computed_steps) = (self.steps + made, self.computed_steps + made);
        Ok(true)
    }

    fn end_gap(&mut self, machine: &mut Machine) -> Result<()> {
        let was_in_gap = std::mem::take(&mut self.is_in_gap);
        self.output.writer().filter(|_| was_in_gap).map_or(Ok(()), |writer| writer.after_gap(machine))
    }

    /// Brings the file up to the present, and lifts the breakpoints of the last run.
    fn prepare_to_step(&mut self, machine: &mut Machine) -> Result<&mut DeltaWriter> {
        self.end_gap(machine)?;
        if let Some(turns) = &self.turns {
            machine.plant(BTreeSet::new())?;
            self.output = match std::mem::replace(&mut self.output, Output::Lost) {
                Output::Waiting(file) => {
                    let warps = turns.recorded_warps(machine)?;
                    Output::Begun(DeltaWriter::begin(machine, *file, &warps)?.into())
                }
                other => other,
            };
        }
        self.output.writer().ok_or_else(nothing_recorded)
    }

    /// Whether there is anything to save. An excerpt has nothing until a warp comes to its lines.
    pub fn has_begun(&self) -> bool {
        matches!(self.output, Output::Begun(_))
    }

    /// Ends the recording, and returns the file's size.
    pub fn finish(self) -> Result<u64> {
        if let Output::Begun(writer) = self.output { writer.finish() } else { Err(nothing_recorded()) }
    }
}

fn nothing_recorded() -> Error {
    Error::Request("nothing was recorded".into())
}

fn turn_of_whole_block(machine: &mut Machine, warps: Vec<Warp>) -> Turn {
    let mut movers: Vec<Mover> = warps.into_iter().map(|warp| with_instruction(machine, warp)).collect();
    // Warps wait at a barrier for the others. One step then takes them all across.
    let is_crossing = movers.iter().all(is_at_barrier);
    movers.retain(|mover| is_crossing || !is_at_barrier(mover));
    if movers.is_empty() { Turn::End } else { Turn::Step(movers) }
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
    let mut writer = DeltaWriter::begin(machine, Writer::create(path)?, &warps)?;
    writer.save_findings(diagnose(machine, None)?)?;
    writer.finish()
}
