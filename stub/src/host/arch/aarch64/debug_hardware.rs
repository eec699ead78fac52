//! The debug registers. Breakpoints and watchpoints each have their own, and both trap before the instruction.

use std::io;

use bytes::{Buf, BufMut};
use nix::libc::TRAP_HWBKPT;
use object::elf::{NT_ARM_HW_BREAK, NT_ARM_HW_WATCH};
use protocol_ext::request::PointKind;

use super::processor::Processor;
use super::registers::General;
use crate::host::arch::slot::Slot;
use crate::os::ptrace;

/// lldb asks before there is a thread to learn from. Arm's server processors have this many.
pub const WATCHPOINT_COUNT: usize = 4;
/// Whether a thread that is resumed at a hardware breakpoint goes past it.
pub const PASSES_HARDWARE_BREAKPOINTS: bool = false;
pub const NO_ROOM: &str = "all the debug registers are in use";
pub const USER_SPACE_END: u64 = 1 << 52;
/// The most that one instruction touches: a cache line that it clears, or four vector registers.
const WIDEST_ACCESS: u64 = 64;

/// How many of the `wanted` bytes at `address` one register can watch: any run within an aligned word.
pub fn run_at(address: u64, wanted: u64) -> u64 {
    wanted.min(8 - address % 8)
}

fn breakpoints_and_watchpoints(slots: &[Slot]) -> (Vec<Slot>, Vec<Slot>) {
    slots.iter().partition(|slot| slot.kind == PointKind::Hardware)
}

pub fn has_room_for(slots: &[Slot]) -> bool {
    let (processor, (breakpoints, watchpoints)) = (Processor::known(), breakpoints_and_watchpoints(slots));
    breakpoints.len() <= processor.breakpoints && watchpoints.len() <= processor.watchpoints
}

/// A register's address and its control word.
fn encode(slot: Slot) -> (u64, u64) {
    const ENABLED_IN_USER_MODE: u64 = 0b101;
    let bytes = ((1 << slot.length) - 1) << (slot.address % 8);
    let (address, bytes, accesses) = match slot.kind {
        PointKind::Software | PointKind::Hardware => (slot.address & !3, 0xf, 0),
        PointKind::Read => (slot.address & !7, bytes, 1),
        PointKind::Write => (slot.address & !7, bytes, 2),
        PointKind::Access => (slot.address & !7, bytes, 3),
    };
    (address, bytes << 5 | accesses << 3 | ENABLED_IN_USER_MODE)
}

pub fn write(tid: i32, slots: &[Slot]) -> io::Result<()> {
    let (processor, (breakpoints, watchpoints)) = (Processor::known(), breakpoints_and_watchpoints(slots));
    for (set, count, slots) in
        [(NT_ARM_HW_BREAK, processor.breakpoints, breakpoints), (NT_ARM_HW_WATCH, processor.watchpoints, watchpoints)]
    {
        // The set starts with a word that is only read.
        let mut values = vec![0; 8];
        for (address, control) in slots.into_iter().map(encode) {
            values.put_u64_ne(address);
            values.put_u64_ne(control);
        }
        values.resize(8 + 16 * count, 0);
        // The kernel checks each address against the control word that its register has at the time.
        ptrace::write_register_set(tid, set, &vec![0; values.len()])?;
        ptrace::write_register_set(tid, set, &values)?;
    }
    Ok(())
}

/// The slot that made a thread trap. The kernel gives only an address, which for a wide access may lie beside the slot.
pub fn fired(tid: i32, slots: &[Slot]) -> io::Result<Vec<Slot>> {
    const TAG: u64 = 0xff << 56;
    if ptrace::signal_code(tid)? != TRAP_HWBKPT {
        return Ok(Vec::new());
    }
    let (address, pc) = ((&ptrace::read_signal_info(tid)?[16..]).get_u64_ne() & !TAG, General::read(tid)?.pc());
    let (mut breakpoints, watchpoints) = breakpoints_and_watchpoints(slots);
    breakpoints.retain(|slot| slot.address == pc && address == pc);
    // An access reaches upwards from its address, so a slot that lies below is the last choice.
    let rank = |slot: &Slot| {
        let is_out_of_reach = address >= slot.address + slot.length || slot.address >= address + WIDEST_ACCESS;
        (is_out_of_reach, slot.address.abs_diff(address))
    };
    Ok(Vec::from_iter(breakpoints.pop().or_else(|| watchpoints.into_iter().min_by_key(rank))))
}
