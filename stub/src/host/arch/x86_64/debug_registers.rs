//! Hardware breakpoints and watchpoints.

use std::io;
use std::mem::offset_of;

use protocol_ext::request::{Point, PointKind};

use crate::os::ptrace;

pub const WATCHPOINT_COUNT: usize = 4;
const STATUS: usize = 6;
const CONTROL: usize = 7;
const USER_SPACE_END: u64 = (1 << 47) - 4096;

/// What one register watches: an aligned run of 1, 2, 4 or 8 bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Slot {
    kind: PointKind,
    address: u64,
    length: u64,
}

/// What one thread's debug registers hold.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct DebugValues(Vec<Slot>);

/// What every thread of a process should have in its debug registers.
#[derive(Debug, Default, Clone)]
pub struct DebugRegisters {
    points: Vec<Point>,
    values: DebugValues,
}

fn offset(register: usize) -> usize {
    offset_of!(nix::libc::user, u_debugreg) + 8 * register
}

fn slots(point: &Point) -> impl Iterator<Item = Slot> {
    let end = point.address.saturating_add(if point.kind == PointKind::Hardware { 1 } else { point.length });
    let from = move |address: u64| {
        let length =
            [8, 4, 2, 1].into_iter().find(|&length| address.is_multiple_of(length) && length <= end - address)?;
        Some(Slot { kind: point.kind, address, length })
    };
    std::iter::successors(from(point.address), move |slot| from(slot.address + slot.length))
}

fn assign(points: &[Point]) -> Option<DebugValues> {
    let mut assigned = Vec::new();
    for slot in points.iter().flat_map(slots) {
        if !assigned.contains(&slot) {
            assigned.push(slot);
        }
        if assigned.len() > WATCHPOINT_COUNT {
            return None;
        }
    }
    Some(DebugValues(assigned))
}

impl DebugRegisters {
    fn without(&self, point: &Point) -> Vec<Point> {
        let key = |point: &Point| (point.kind, point.address, point.length);
        self.points.iter().filter(|other| key(other) != key(point)).cloned().collect()
    }

    pub(in crate::host) fn insert(&mut self, point: Point) -> io::Result<()> {
        if point.address.saturating_add(point.length) > USER_SPACE_END {
            return Err(io::Error::other("that address is outside the process"));
        }
        let points = [self.without(&point), vec![point]].concat();
        self.values = assign(&points).ok_or_else(|| io::Error::other("all four debug registers are in use"))?;
        self.points = points;
        Ok(())
    }

    pub(in crate::host) fn remove(&mut self, point: &Point) {
        self.points = self.without(point);
        self.values = assign(&self.points).unwrap_or_default();
    }

    pub(in crate::host) fn is_empty(&self) -> bool {
        self.points.is_empty()
    }

    pub(in crate::host) fn breakpoint(&self, address: u64) -> Option<&Point> {
        self.points.iter().find(|point| (point.kind, point.address) == (PointKind::Hardware, address))
    }

    /// Brings a stopped thread, which has `current`, up to date.
    pub(in crate::host) fn apply(&self, tid: i32, current: &mut DebugValues) -> io::Result<()> {
        if *current == self.values {
            return Ok(());
        }
        // The kernel checks each address against the length that the control register gives it at the time.
        ptrace::write_user_word(tid, offset(CONTROL), 0)?;
        *current = DebugValues::default();
        let mut control = 0;
        for (index, slot) in self.values.0.iter().enumerate() {
            ptrace::write_user_word(tid, offset(index), slot.address)?;
            let condition = match slot.kind {
                PointKind::Software | PointKind::Hardware => 0,
                PointKind::Write => 1,
                PointKind::Read | PointKind::Access => 3,
            };
            let length = if slot.length == 8 { 2 } else { slot.length - 1 };
            control |= 1 << (2 * index) | (length << 2 | condition) << (16 + 4 * index);
        }
        ptrace::write_user_word(tid, offset(CONTROL), control)?;
        *current = self.values.clone();
        Ok(())
    }

    /// The point that made a thread trap, and the address within it. Watchpoints come first.
    pub(in crate::host) fn triggered(&self, tid: i32, current: &DebugValues) -> io::Result<Option<(&Point, u64)>> {
        if current.0.is_empty() {
            return Ok(None);
        }
        let status = ptrace::read_user_word(tid, offset(STATUS))?;
        ptrace::write_user_word(tid, offset(STATUS), 0)?;
        let fired = current.0.iter().enumerate().filter(|(index, _)| status >> index & 1 == 1);
        let owners = fired.filter_map(|(_, slot)| {
            Some((self.points.iter().find(|point| slots(point).any(|own| own == *slot))?, slot.address))
        });
        Ok(owners.min_by_key(|(point, _)| point.kind == PointKind::Hardware))
    }
}
