//! Choosing which warps move next in a recording of some lines or of one warp, and how.
//!
//! The chosen warps are stepped while they are in the chosen code. The others stand still, and run at full speed only
//! when they are waited for. So between two such runs every write is seen.

use std::collections::BTreeSet;

use cuda_code::ids::{Bank, WARP_SIZE};
use cuda_code::sass::{Quantity, Wait};

use super::chosen_code::ChosenCode;
use super::moves::{Mover, is_at_barrier, run_to_barriers, with_instruction};
use crate::device::types::{Warp, WarpId};
use crate::error::{Error, Result};
use crate::modules::line_range::LineRange;
use crate::state::machine::Machine;

/// A stepped warp may be polling for another. So after this many rounds the others run, whether or not it is.
const MOST_ROUNDS_ALONE: u32 = 128;

/// The part of a block's work that is to be recorded. The default is all of it.
#[derive(Debug, Default, Clone)]
pub struct Excerpt {
    /// Only these lines are stepped, with the functions that they call.
    pub lines: Option<LineRange>,
    /// Only the warp with this number in its block is recorded.
    pub warp: Option<u32>,
}

/// What is to happen next.
pub(super) enum Turn {
    /// These warps are to be stepped, and all that they do is seen.
    Step(Vec<Mover>),
    /// These warps are to cross a barrier. `chosen` of them are recorded and in the chosen code.
    Cross { movers: Vec<Mover>, chosen: usize, is_all_seen: bool },
    /// Warps have run at full speed.
    Ran,
    /// The recorded warps have exited.
    End,
}

/// How the last turn went, if it was a run of recorded warps towards the chosen code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Approach {
    Progressing,
    Stuck,
}

pub(super) struct Turns {
    /// Any warp of the block.
    block: WarpId,
    only_rank: Option<u32>,
    code: Option<ChosenCode>,
    rounds_alone: u32,
    approach: Option<Approach>,
}

impl Turns {
    /// Fails if the block of `warp` has no such warp, or its kernel no such lines.
    pub fn new(machine: &mut Machine, warp: &Warp, excerpt: &Excerpt) -> Result<Self> {
        let grid = machine.grid(warp.id)?;
        let threads = grid.block_dim.x.saturating_mul(grid.block_dim.y).saturating_mul(grid.block_dim.z);
        let last = threads.saturating_sub(1) / WARP_SIZE;
        if let Some(rank) = excerpt.warp.filter(|&rank| rank > last) {
            return Err(Error::Request(format!(
                "there is no warp {rank} in a block of {threads} threads; choose one from 0 to {last}"
            )));
        }
        let kernel = machine.code_at(warp.id.at(grid.entry)).ok_or_else(|| Error::unavailable("the kernel's code"))?;
        let code = excerpt.lines.as_ref().map(|lines| ChosenCode::new(lines, &kernel)).transpose()?;
        Ok(Self { block: warp.id, only_rank: excerpt.warp, code, rounds_alone: 0, approach: None })
    }

    fn is_recorded(&self, warp: &Warp) -> bool {
        self.only_rank.is_none_or(|rank| rank == warp.id.rank)
    }

    /// The live warps that the recording is to hold.
    pub fn recorded_warps(&self, machine: &mut Machine) -> Result<Vec<Warp>> {
        Ok(machine.block_of(self.block)?.into_iter().filter(|warp| self.is_recorded(warp)).collect())
    }

    /// Says which warps are to be stepped next, or else makes one run at full speed. That takes a bounded time.
    pub fn take(&mut self, machine: &mut Machine) -> Result<Turn> {
        let block = machine.block_of(self.block)?;
        if !block.iter().any(|warp| self.is_recorded(warp)) {
            return Ok(Turn::End);
        }
        let (live, is_all_seen) = (block.len(), block.iter().all(|warp| self.is_recorded(warp)));
        let (mut waiting, mut inside, mut outside, mut unrecorded) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for warp in block {
            match with_instruction(machine, warp) {
                mover if is_at_barrier(&mover) => waiting.push(mover),
                mover if self.is_chosen(machine, &mover.0)? => inside.push(mover),
                (warp, _) if self.is_recorded(&warp) => outside.push(warp),
                (warp, _) => unrecorded.push(warp),
            }
        }
        let approach = self.approach.take();
        // Warps that come to the lines together are stepped together, which costs no more than stepping one.
        let are_more_coming = approach == Some(Approach::Progressing) && !outside.is_empty();
        if !inside.is_empty() && self.rounds_alone < MOST_ROUNDS_ALONE && !are_more_coming {
            self.rounds_alone += 1;
            return Ok(Turn::Step(inside));
        }
        self.rounds_alone = 0;

        let movers = if waiting.len() == live { waiting } else { released_by_count(machine, &waiting) };
        if !movers.is_empty() {
            let mut chosen = 0;
            for (warp, _) in &movers {
                chosen += usize::from(self.is_chosen(machine, warp)?);
            }
            return Ok(Turn::Cross { movers, chosen, is_all_seen });
        }
        match &self.code {
            Some(code) if !outside.is_empty() && (approach != Some(Approach::Stuck) || unrecorded.is_empty()) => {
                let has_progressed = run_to_barriers(machine, &outside, &code.entrances)?;
                self.approach = Some(if has_progressed { Approach::Progressing } else { Approach::Stuck });
            }
            _ if unrecorded.is_empty() => return Ok(Turn::Step(inside)),
            _ => drop(run_to_barriers(machine, &unrecorded, &BTreeSet::new())?),
        }
        Ok(Turn::Ran)
    }

    /// Whether a lane with this real PC and these return addresses is in the chosen code.
    pub fn includes(&self, machine: &mut Machine, stack: &[u64]) -> bool {
        self.code.as_ref().is_none_or(|code| code.holds_stack(machine, self.block, stack))
    }

    fn is_chosen(&self, machine: &mut Machine, warp: &Warp) -> Result<bool> {
        Ok(self.is_recorded(warp) && self.code.as_ref().map_or(Ok(true), |code| code.holds(machine, warp))?)
    }
}

/// The warps whose barrier does not need the whole block: it only counts their arrival, or enough threads are at it.
fn released_by_count(machine: &mut Machine, waiting: &[Mover]) -> Vec<Mover> {
    let mut terms_of = |(warp, instruction): &Mover| {
        let mut value = |quantity| match quantity {
            Quantity::Immediate(number) => Some(number),
            Quantity::Register { index, shift, mask } => Some(
                machine.registers(warp.slot, warp.leader(), Bank::General).ok()?.get(index as usize)? >> shift & mask,
            ),
            Quantity::Constant { .. } => None,
        };
        match instruction.as_ref()?.wait() {
            None => Some((None, 0)),
            Some(Wait::Block { barrier, threads }) => {
                Some((Some(value(barrier)?), value(threads?).filter(|&threads| threads > 0)?))
            }
            Some(_) => None,
        }
    };
    // Each is the barrier's number, unless the warp only arrives, and the threads that it waits for.
    let terms: Vec<Option<(Option<u32>, u32)>> = waiting.iter().map(&mut terms_of).collect();
    let is_met = |own: &(Option<u32>, u32)| {
        terms.iter().flatten().filter(|other| other.0 == own.0).count() as u32 * WARP_SIZE >= own.1
    };
    waiting
        .iter()
        .zip(&terms)
        .filter(|(_, own)| own.as_ref().is_some_and(is_met))
        .map(|found| found.0.clone())
        .collect()
}
