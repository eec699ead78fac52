//! Lays out the trampolines of a section.

use std::collections::BTreeMap;

use super::code::Code;
use super::code_map::Trampoline;
use crate::sass::{Encoder, INSTRUCTION_SIZE, Instruction, Opcode, Schedule};

/// nvcc ends a section with at least this many bytes of `NOP`, since instructions are fetched ahead.
const PADDING: u64 = 128;

/// Instructions to run around one original instruction.
///
/// They may branch among themselves, and to the end of their own list. Whatever the original instruction waits for has
/// finished when `before` starts. `after` must itself wait for the original instruction's results.
#[derive(Debug, Default, Clone)]
pub struct Patch {
    /// The original instruction's offset in its section.
    pub offset: u64,
    /// These run before it, in every lane that reaches it, whatever its guard is.
    pub before: Vec<Instruction>,
    /// These run after it, in every lane that goes on to the next instruction.
    pub after: Vec<Instruction>,
    /// The original instruction stalls for at least this many cycles.
    pub least_stall: u8,
    /// The index in `before` at which the lanes enter. What seldom runs comes first, and is reached only by a branch.
    pub entry: usize,
    /// The indices in `before` of each `MOV` that is to get a return address, and the offset that the next one calls.
    pub calls: Vec<(usize, u64)>,
}

impl Patch {
    /// Makes `later` run after this patch, around the same instruction.
    pub(super) fn append(&mut self, later: Self, encoder: Encoder) {
        self.before.extend((later.entry > 0).then(|| encoder.branch(later.entry as i64 * INSTRUCTION_SIZE as i64)));
        self.calls.extend(later.calls.iter().map(|&(index, routine)| (self.before.len() + index, routine)));
        self.before.extend(later.before);
        self.after.extend(later.after);
        self.least_stall = self.least_stall.max(later.least_stall);
    }
}

/// The offset at which the routines that a section's trampolines share start.
pub(super) fn routines_offset(code: Code) -> u64 {
    code.size() + INSTRUCTION_SIZE
}

/// A branch by this distance lands far below the addresses at which the driver loads code.
const OUT_OF_ALL_CODE: i64 = -(1 << 46);

/// What is to be done to one section.
pub(super) struct Changes {
    pub trampolines: Vec<Trampoline>,
    /// The new instructions at offsets of the original code.
    pub replaced: Vec<(u64, Instruction)>,
    pub appended: Vec<u8>,
}

/// Lays out the routines, and a trampoline for each patch. The appended code has a multiple of `granule` bytes.
///
/// The padding that ends the section is left alone. The call frame information gives it to the section's last function,
/// so a trampoline there would be unwound by another function's rules.
pub(super) fn lay_out(code: Code, routines: &[Instruction], patches: &BTreeMap<u64, Patch>, granule: u64) -> Changes {
    let encoder = Encoder { architecture: code.architecture };
    let branch = |from: u64, to: u64| encoder.branch(to as i64 - (from + INSTRUCTION_SIZE) as i64);
    // A wild jump into the padding runs off the section's end. That must still fault, and not enter a trampoline.
    let (mut trampolines, mut replaced, mut added) = (Vec::new(), Vec::new(), vec![encoder.branch(OUT_OF_ALL_CODE)]);
    added.extend(routines);
    let end = |added: &[Instruction]| code.size() + added.len() as u64 * INSTRUCTION_SIZE;
    for (patch, original) in patches.values().filter_map(|patch| Some((patch, code.instruction(patch.offset)?))) {
        let start = end(&added);
        let first = added.len();
        added.extend(&patch.before);
        for &(index, routine) in &patch.calls {
            let next = start + (index as u64 + 2) * INSTRUCTION_SIZE;
            added[first + index] = added[first + index].with_immediate(next as u32);
            added[first + index + 1] = added[first + index + 1].with_distance(routine as i64 - next as i64);
        }
        let moved = end(&added);
        added.push(moved_copy(original, patch, moved));
        if original.may_fall_through() {
            added.extend(&patch.after);
            added.push(branch(end(&added), patch.offset + INSTRUCTION_SIZE));
        }

        // Every lane takes the branch, so that the warp does not split where it did not before.
        let entry = branch(patch.offset, start + patch.entry as u64 * INSTRUCTION_SIZE);
        let waits = original.schedule().waits;
        replaced.push((patch.offset, entry.with_schedule(Schedule { waits, ..entry.schedule() })));

        let previous = patch.offset.checked_sub(INSTRUCTION_SIZE).filter(|offset| !patches.contains_key(offset));
        let previous = previous.and_then(|offset| Some((offset, code.instruction(offset)?)));
        let cleared_reuse = previous.map_or(0, |(_, instruction)| instruction.reuse_flags());
        if let Some((offset, instruction)) = previous.filter(|_| cleared_reuse != 0) {
            replaced.push((offset, instruction.with_reuse_flags(0)));
        }
        // Gates and checks are not in the record. Its reader finds them.
        let (original, range, original_bits) = (patch.offset, start..end(&added), original.bits);
        trampolines.push(Trampoline {
            original,
            range,
            moved,
            gate: None,
            store_check: None,
            original_bits,
            cleared_reuse,
        });
    }
    added.push(branch(0, 0).with_schedule(Schedule::stall(0)));
    let size = (added.len() as u64 * INSTRUCTION_SIZE + PADDING).next_multiple_of(granule);
    added.resize((size / INSTRUCTION_SIZE) as usize, encoder.nop());
    let words: Vec<_> = added.iter().map(|instruction| instruction.bits.to_le_bytes()).collect();
    Changes { trampolines, replaced, appended: words.into_flattened() }
}

/// The original instruction as it must be at offset `moved`.
fn moved_copy(original: Instruction, patch: &Patch, moved: u64) -> Instruction {
    let mut copy = original.with_reuse_flags(0);
    if matches!(copy.opcode(), Opcode::BRA | Opcode::BSSY) {
        copy = copy.with_distance(copy.branch_distance() + patch.offset as i64 - moved as i64);
    }
    let (schedule, least) = (copy.schedule(), Schedule::stall(patch.least_stall));
    if schedule.stall < least.stall {
        copy = copy.with_schedule(Schedule { stall: least.stall, yields: schedule.yields || least.yields, ..schedule });
    }
    copy
}
