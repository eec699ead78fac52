//! The four debug registers, which serve breakpoints and watchpoints alike.

use std::io;
use std::mem::offset_of;

use protocol_ext::request::PointKind;

use crate::host::arch::slot::Slot;
use crate::os::ptrace;

pub const WATCHPOINT_COUNT: usize = 4;
/// Whether a thread that is resumed at a hardware breakpoint goes past it.
pub const PASSES_HARDWARE_BREAKPOINTS: bool = true;
pub const NO_ROOM: &str = "all four debug registers are in use";
pub const USER_SPACE_END: u64 = (1 << 47) - 4096;
const STATUS: usize = 6;
const CONTROL: usize = 7;

fn offset(register: usize) -> usize {
    offset_of!(nix::libc::user, u_debugreg) + 8 * register
}

/// How many of the `wanted` bytes at `address` one register can watch: an aligned run of 1, 2, 4 or 8.
pub fn run_at(address: u64, wanted: u64) -> u64 {
    [8, 4, 2].into_iter().find(|&length| address.is_multiple_of(length) && length <= wanted).unwrap_or(1)
}

pub fn has_room_for(slots: &[Slot]) -> bool {
    slots.len() <= WATCHPOINT_COUNT
}

pub fn write(tid: i32, slots: &[Slot]) -> io::Result<()> {
    // The kernel checks each address against the length that the control register gives it at the time.
    ptrace::write_user_word(tid, offset(CONTROL), 0)?;
    let mut control = 0;
    for (index, slot) in slots.iter().enumerate() {
        ptrace::write_user_word(tid, offset(index), slot.address)?;
        let condition = match slot.kind {
            PointKind::Software | PointKind::Hardware => 0,
            PointKind::Write => 1,
            PointKind::Read | PointKind::Access => 3,
        };
        let length = if slot.length == 8 { 2 } else { slot.length - 1 };
        control |= 1 << (2 * index) | (length << 2 | condition) << (16 + 4 * index);
    }
    ptrace::write_user_word(tid, offset(CONTROL), control)
}

/// Those of a thread's slots that made it trap.
pub fn fired(tid: i32, slots: &[Slot]) -> io::Result<Vec<Slot>> {
    let status = ptrace::read_word(ptrace::Area::User, tid, offset(STATUS))?;
    ptrace::write_user_word(tid, offset(STATUS), 0)?;
    Ok(slots.iter().zip(0..).filter(|(_, index)| status >> index & 1 == 1).map(|(slot, _)| *slot).collect())
}
