//! The check for two warps that use the same shared memory with nothing to order them, where one of them writes.

use check_layout::record::SharedAccess;

use super::addresses::address_registers;
use super::race_routines::{Use, VALUE, WORDS, end_interval, note_access};
use super::section::Section;
use super::site::Needs;
use super::tally::{Check, Gap};
use crate::ids::Bank;
use crate::rewrite::assembler::Assembler;
use crate::rewrite::code::Code;
use crate::rewrite::trampoline::Patch;
use crate::sass::encode_data::{NEVER, RZ};
use crate::sass::logic::Side;
use crate::sass::{Access, Effect, Flow, INSTRUCTION_SIZE, Instruction, Opcode, Quantity, Region, Registers};

/// A loop that waits for a flag, and a fence with the store that it is for, have no more instructions than this.
const SHORT: u64 = 8;

/// The offsets of the loads, stores and atomics on shared memory. The shadow names each by its position here.
pub fn shared_accesses(instructions: impl Iterator<Item = (u64, Instruction)>) -> Vec<u64> {
    let is_shared = |instruction: Instruction| instruction.access().is_some_and(|own| own.region == Region::Shared);
    let all = instructions.filter(|&(_, instruction)| is_shared(instruction) && instruction.guard() != NEVER);
    all.map(|(offset, _)| offset).collect()
}

/// Whether another warp may be waiting to go on once this has been executed.
fn may_release(instruction: Instruction) -> bool {
    match instruction.opcode() {
        Opcode::BAR | Opcode::MEMBAR | Opcode::SYNCS | Opcode::SYNCS_UNIFORM | Opcode::UCGABAR_ARV => true,
        // This is how a thread arrives at an mbarrier there.
        Opcode::ATOMS => instruction.architecture < 90 && instruction.access().is_some_and(|own| own.size == 8),
        other => other.is_memory() && other.mnemonic().is_none(),
    }
}

/// Whether it is a load in a loop that waits for a flag, or the store of a flag after a fence.
///
/// Such accesses are meant to race, and nothing in the instruction says so.
fn uses_flag(code: Code, offset: u64, access: Access) -> bool {
    let near = |step: i64| {
        let offsets = (1..=SHORT as i64).filter_map(move |count| offset.checked_add_signed(count * step));
        offsets.filter_map(|offset| Some((offset, code.instruction(offset)?)))
    };
    let step = INSTRUCTION_SIZE as i64;
    if access.effect != Effect::Load {
        let mut before = near(-step).map(|(_, instruction)| instruction).take_while(|own| own.access().is_none());
        return before.any(|instruction| instruction.opcode() == Opcode::MEMBAR);
    }
    let moves_on = |instruction: Instruction| {
        instruction.written().meets(address_registers(access))
            || access.uniform.is_some_and(|own| instruction.may_write(Bank::Uniform, own.index))
            || instruction.opcode() == Opcode::BAR
    };
    near(step).any(|(end, instruction)| {
        let Flow::Branch(distance) = instruction.flow() else { return false };
        let start = (end + INSTRUCTION_SIZE).wrapping_add_signed(distance);
        let mut body = (start..end).step_by(INSTRUCTION_SIZE as usize).filter_map(|offset| code.instruction(offset));
        start <= offset && offset - start <= SHORT * INSTRUCTION_SIZE && !body.any(moves_on)
    })
}

fn check_access(section: &mut Section, offset: u64, ordinal: usize, atomics_differ: bool) -> Result<(), Gap> {
    let instruction = section.code.instruction(offset).ok_or(Gap::Unusual)?;
    let access = instruction.access().ok_or(Gap::Unusual)?;
    let ordinal = SharedAccess::ORDINAL.with(ordinal as u64).ok_or(Gap::TooLong)?;
    if uses_flag(section.code, offset, access) {
        return Ok(());
    }
    section.can_check(offset)?;
    let stored = instruction.stored_registers().map_or(RZ, |registers| registers.start);
    let (name, kind, value) = match access.effect {
        Effect::Store if access.size < 4 => ("narrow store", Use::NarrowStore, Side::register(stored)),
        Effect::Store => ("shared store", Use::Store, Side::register(stored)),
        effect => ("shared load", Use::Load, Side::Immediate((effect == Effect::Atomic && atomics_differ).into())),
    };
    let routine = section.routine(name, |routine| note_access(routine, kind));
    let bytes = (1 << access.size.min(4)) - 1;
    let word = ordinal | bytes << SharedAccess::BYTES.shift | access.size.div_ceil(4) << WORDS.shift;
    let operands = address_registers(access) | Registers::span(Bank::General, stored, 1);
    let site = section.site(offset, instruction, Needs { operands, ..Needs::default() });
    section.add(site.without_test(true, |site| {
        site.prepare_call();
        site.address_and_value(access, value, VALUE);
        let lanes = site.accessing_lanes(None);
        site.describe(word, lanes);
        site.call(routine, true);
    }));
    Ok(())
}

/// Whether the whole block waits at each use of the barrier that `instruction` uses.
fn stops_whole_block(instruction: Instruction, barriers: &[Instruction]) -> bool {
    let may_be_same = |other: &&Instruction| match [instruction, **other].map(Instruction::barrier_number) {
        [Quantity::Immediate(one), Quantity::Immediate(other)] => one == other,
        _ => true,
    };
    let is_named_by_register = |own: &Instruction| !matches!(own.barrier_number(), Quantity::Immediate(_));
    let judged = barriers.iter().filter(|other| may_be_same(other) || barriers.iter().any(is_named_by_register));
    instruction.opcode() == Opcode::BAR && judged.copied().all(Instruction::awaits_whole_block)
}

fn end_interval_at(section: &mut Section, offset: u64, instruction: Instruction, barriers: &[Instruction]) {
    // Between two barriers no warp is in an interval, so none is cut short while other warps are still in it.
    if stops_whole_block(instruction, barriers) {
        let mut assembler = Assembler::new(section.setting.location.encoder, None);
        assembler.push(instruction.without_reduction());
        section.add(Patch { offset, before: assembler.finish(), ..Patch::default() });
    }
    let (routine, site) =
        (section.routine("interval", end_interval), section.site(offset, instruction, Needs::default()));
    section.add(site.without_test(false, |site| {
        site.prepare_call();
        site.describe(0, instruction.guard().filter(|_| !instruction.is_uniform()));
        site.call(routine, false);
    }));
}

pub(super) fn add(section: &mut Section) {
    let (code, accesses) = (section.code, shared_accesses(section.code.instructions()));
    let count = |is_counted: fn(Instruction) -> bool| code.instructions().filter(|&(_, own)| is_counted(own)).count();
    let releases = Vec::from_iter(code.instructions().filter(|&(_, instruction)| may_release(instruction)));
    let barriers = Vec::from_iter(releases.iter().map(|&(_, own)| own).filter(|own| own.opcode() == Opcode::BAR));
    let copies = count(|own| own.copy_destination().is_some() || own.bulk_copy().is_some());
    section.count(Check::Races, Err(Gap::AsyncCopy), copies);
    if !accesses.is_empty() || !barriers.is_empty() || section.setting.has_separate_functions {
        let generic = count(|own| own.access().is_some_and(|access| access.region == Region::Generic));
        section.count(Check::Races, Err(Gap::GenericPointer), generic);
    }

    let calls_out = section.setting.signature.is_none() || count(|own| own.opcode() == Opcode::CALL_ABS) > 0;
    let whole = match calls_out && section.setting.has_separate_functions {
        true => Err(Gap::SeparateFunctions),
        false => releases.iter().try_for_each(|&(offset, _)| section.can_check(offset)),
    };
    let writes =
        count(|own| own.access().is_some_and(|own| own.region == Region::Shared && own.effect != Effect::Load));
    if whole.is_err() || writes == 0 {
        return section.count(Check::Races, whole, accesses.len());
    }
    section.plan().uses_shadow = true;
    // An atomic that the hardware lacks becomes a plain load and a compare-and-swap.
    let atomics_differ = count(|own| own.opcode() == Opcode::ATOMS_CAS) == 0;
    for (ordinal, &offset) in accesses.iter().enumerate() {
        let outcome = check_access(section, offset, ordinal, atomics_differ);
        section.count(Check::Races, outcome, 1);
    }
    releases.into_iter().for_each(|(offset, instruction)| end_interval_at(section, offset, instruction, &barriers));
}
