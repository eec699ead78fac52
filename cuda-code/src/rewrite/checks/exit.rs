//! Error barriers before each `EXIT`.
//!
//! A store's fault comes back long after the store has issued. If the warp has exited by then, a debugger is not told
//! which warp it was, or is not told at all. The barriers keep the warp until its accesses have finished, as those of
//! `nvcc -Xptxas --make-errors-visible-at-exit` do.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use crate::rewrite::code::Code;
use crate::rewrite::error::{Refusal, Result};
use crate::rewrite::rewriter::{Rewriter, SecondForm};
use crate::rewrite::trampoline::Patch;
use crate::sass::{Encoder, Flow, INSTRUCTION_SIZE, Instruction};

/// A cubin with barriers before its exits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rewritten {
    /// The new cubin, or `None` if the old one is to be loaded as it is.
    pub image: Option<Vec<u8>>,
    /// The architecture that it is for, such as 90.
    pub architecture: u32,
    /// The number of kernels that cannot exit without passing a barrier.
    pub covered: usize,
    /// The other kernels.
    pub uncovered: Vec<Uncovered>,
}

/// A kernel that may still lose a fault.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Uncovered {
    /// Its mangled name.
    pub name: String,
    /// Why it was left as it is.
    pub reason: Refusal,
}

/// Puts error barriers before every `EXIT` that lacks them. A cubin with a second form of its code is left as it is.
pub fn add_exit_barriers(cubin: &[u8]) -> Result<Rewritten> {
    add_exit_barriers_with(cubin, SecondForm::Refuse)
}

/// Does as [`add_exit_barriers`] does, with a choice about cubins that have a second form of their code.
pub fn add_exit_barriers_with(cubin: &[u8], second_form: SecondForm) -> Result<Rewritten> {
    finish_with_barriers(Rewriter::new(cubin, second_form)?)
}

/// Adds the barriers to whatever patches a rewriter has, and writes the image.
pub(in crate::rewrite) fn finish_with_barriers(mut rewriter: Rewriter) -> Result<Rewritten> {
    let mut refusals = HashMap::new();
    for code in rewriter.code().to_vec() {
        if let Err(refusal) = patches(code).into_iter().try_for_each(|patch| rewriter.add(code.index, patch)) {
            refusals.insert(code.index, refusal);
        }
    }

    let kernels = rewriter.kernels()?;
    let own_sections: HashSet<_> = kernels.iter().map(|&(section, _)| section).collect();
    // Any kernel may call a device function that exits.
    let of_callee = refusals.iter().find(|(section, _)| !own_sections.contains(section)).map(|(_, &refusal)| refusal);
    let of_all = of_callee.or(rewriter.refusal().filter(|_| rewriter.code().is_empty()));
    let uncovered = kernels.iter().filter_map(|(section, name)| {
        let reason = refusals.get(section).copied().or(of_all)?;
        Some(Uncovered { name: String::from_utf8_lossy(name).into_owned(), reason })
    });
    let uncovered: Vec<_> = uncovered.collect();
    let (architecture, covered) = (rewriter.architecture(), kernels.len() - uncovered.len());
    Ok(Rewritten { image: rewriter.finish()?, architecture, covered, uncovered })
}

/// A patch for each `EXIT` of a section that lacks its barriers.
fn patches(code: Code) -> Vec<Patch> {
    let encoder = Encoder { architecture: code.architecture };
    let barriers: Vec<_> = std::iter::once(encoder.error_barrier()).chain(encoder.cluster_error_barrier()).collect();
    // Where `ERRBAR` comes directly before it, nvcc gives `EXIT` a longer stall.
    let least_stall = match code.architecture {
        ..80 => 7,
        80..90 => 6,
        _ => 0,
    };
    let targets = LazyCell::new(|| branch_targets(code));
    let exits = code.instructions().filter(|(_, instruction)| instruction.is_exit());
    let bare =
        exits.filter(|&(offset, exit)| !is_behind(code, offset, exit, &barriers, |place| targets.contains(&place)));
    let patch = |(offset, exit): (u64, Instruction)| {
        let before = barriers.iter().map(|barrier| barrier.with_guard(exit.guard())).collect();
        Patch { offset, before, least_stall, ..Patch::default() }
    };
    bare.map(patch).collect()
}

/// Whether every lane that executes `exit` has just executed `barriers`.
fn is_behind(
    code: Code,
    offset: u64,
    exit: Instruction,
    barriers: &[Instruction],
    is_target: impl Fn(u64) -> bool,
) -> bool {
    let places = (1..=offset / INSTRUCTION_SIZE).rev().map(|index| index * INSTRUCTION_SIZE);
    let matching = barriers.iter().rev().zip(places).take_while(|&(barrier, next)| {
        let found = code.instruction(next - INSTRUCTION_SIZE).filter(|found| found.opcode() == barrier.opcode());
        // A fence ends in the same barriers, and a branch may skip it.
        found.is_some_and(|found| found.guard().is_none() || found.guard() == exit.guard()) && !is_target(next)
    });
    matching.count() == barriers.len()
}

fn branch_targets(code: Code) -> HashSet<u64> {
    let direct = code.instructions().filter_map(|(offset, instruction)| match instruction.flow() {
        Flow::Branch(distance) => (offset + INSTRUCTION_SIZE).checked_add_signed(distance),
        _ => None,
    });
    direct.chain(code.indirect_targets().into_values().flatten()).collect()
}
