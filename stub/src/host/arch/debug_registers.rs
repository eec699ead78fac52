//! Hardware breakpoints and watchpoints.

use std::io;

use protocol_ext::request::{Point, PointKind};

use super::native::debug_hardware as hardware;
use super::slot::Slot;

/// What one thread's debug registers hold.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct DebugValues(Vec<Slot>);

/// What every thread of a process should have in its debug registers.
#[derive(Debug, Default, Clone)]
pub struct DebugRegisters {
    points: Vec<Point>,
    values: DebugValues,
}

fn slots(point: &Point) -> impl Iterator<Item = Slot> {
    let end = point.address.saturating_add(if point.kind == PointKind::Hardware { 1 } else { point.length });
    let from = move |address: u64| {
        (address < end).then(|| Slot { kind: point.kind, address, length: hardware::run_at(address, end - address) })
    };
    std::iter::successors(from(point.address), move |slot| from(slot.address + slot.length))
}

fn assign(points: &[Point]) -> Option<DebugValues> {
    let mut assigned = Vec::new();
    for slot in points.iter().flat_map(slots) {
        if !assigned.contains(&slot) {
            assigned.push(slot);
        }
        if !hardware::has_room_for(&assigned) {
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
        if point.address.saturating_add(point.length) > hardware::USER_SPACE_END {
            return Err(io::Error::other("that address is outside the process"));
        }
        let points = [self.without(&point), vec![point]].concat();
        self.values = assign(&points).ok_or_else(|| io::Error::other(hardware::NO_ROOM))?;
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
        *current = DebugValues::default();
        hardware::write(tid, &self.values.0)?;
        *current = self.values.clone();
        Ok(())
    }

    /// The point that made a thread trap, and the address within it. Watchpoints come first.
    pub(in crate::host) fn triggered(&self, tid: i32, current: &DebugValues) -> io::Result<Option<(&Point, u64)>> {
        if current.0.is_empty() {
            return Ok(None);
        }
        let owners = hardware::fired(tid, &current.0)?.into_iter().filter_map(|slot| {
            Some((self.points.iter().find(|point| slots(point).any(|own| own == slot))?, slot.address))
        });
        Ok(owners.min_by_key(|(point, _)| point.kind == PointKind::Hardware))
    }
}
