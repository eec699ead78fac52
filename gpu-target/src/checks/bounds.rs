//! Findings of the check of bounds.

use std::ops::Range;

use check_layout::parameter::Allocation;
use check_layout::record::{Kind, Site};
use cuda_code::rewrite::shared_start;
use cuda_code::sass::{BulkPlace, Effect, Instruction};

use super::places::Logged;
use crate::findings::{CheckFinding, CheckKind};

const FROM_TABLE: &str = "the address is not from a kernel's argument, so this is only the allocation that it lies at";

/// Says where an access lies, as in `4 bytes before`.
fn relation(access: Range<i128>, memory: Range<i128>) -> String {
    let bytes = |count: i128| format!("{count} byte{}", if count == 1 { "" } else { "s" });
    if access.start >= memory.end {
        format!("{} past", bytes(access.start - memory.end))
    } else if access.start < memory.start {
        format!("{} before", bytes(memory.start - access.start))
    } else if access.end > memory.end {
        format!("that ends {} past", bytes(access.end - memory.end))
    } else {
        format!("at byte {} of", access.start - memory.start)
    }
}

/// A copy uses two kinds of memory, and the record is about one of them.
fn effect(instruction: Instruction, is_shared: bool) -> Option<Effect> {
    if let Some(copy) = instruction.bulk_copy() {
        let is_destination = matches!(copy.destination, BulkPlace::Shared(_)) == is_shared;
        return Some(if is_destination { copy.effect } else { Effect::Load });
    }
    Some(instruction.copy_destination().filter(|_| is_shared).or(instruction.access())?.effect)
}

pub(super) fn explain(logged: &Logged, kind: Kind) -> Option<CheckFinding> {
    let (record, code) = (logged.record, logged.code(logged.record.section, logged.record.site)?);
    let (instruction, allocation) = (code.instruction()?, Allocation::from_words(record.details));
    let (effect, size) = (effect(instruction, kind == Kind::Shared)?, Site::LAST_BYTE.get(record.site) + 1);
    let (mut address, mut memory) = (i128::from(record.address), i128::from(allocation.start)..allocation.end.into());
    let facts = matches!(kind, Kind::Pointer | Kind::Table).then(|| logged.origins.describe(allocation));
    let (space, name) = match (&facts, kind) {
        (Some(facts), _) => ("global", facts.describe()),
        (None, Kind::Shared) => {
            // An index below zero wraps round in the 24 bits of such an address.
            (address, memory.start) =
                (((address as i32) << 8 >> 8).into(), shared_start(instruction.architecture).into());
            ("shared", format!("the {} bytes of shared memory that the launch asked for", memory.end - memory.start))
        }
        (None, _) => ("local", format!("the {} bytes of the thread's stack frames", memory.end - memory.start)),
    };
    let kind_found = if allocation.freed == 0 { CheckKind::OutOfBounds } else { CheckKind::UseAfterFree };
    let mut finding = logged.finding(kind_found, &code, effect, space, size);
    let what = match instruction.bulk_copy() {
        Some(_) => format!("bulk {} with a {size}-byte part", finding.effect),
        None => format!("{size}-byte {}", finding.effect),
    };
    finding.summary = format!("{what} {} {name}", relation(address..address + i128::from(size), memory));
    finding.notes.extend((kind == Kind::Table).then(|| FROM_TABLE.into()));
    Some(CheckFinding { allocation: facts, ..finding })
}

#[cfg(test)]
mod tests {
    use super::relation;

    #[test]
    fn an_access_is_measured_from_the_nearer_end() {
        let texts = [500..504, 501..502, 96..100, 496..512, 108..112].map(|access| relation(access, 100..500));
        assert_eq!(texts, ["0 bytes past", "1 byte past", "4 bytes before", "that ends 12 bytes past", "at byte 8 of"]);
    }
}
