//! Comparing a warp that the GPU has run with its computed path.

use std::collections::BTreeMap;

use cuda_code::sass::Region;

use super::memory::StoredWord;
use super::path::Path;
use super::state::WarpState;
use crate::device::types::Warp;
use crate::error::Result;
use crate::state::faults::LaneAccess;
use crate::state::machine::Machine;

/// Cuts a path to the steps that the warp has made from `start`. Returns what differs, in words, if it has gone another way.
pub(super) fn compare(machine: &mut Machine, path: &mut Path, start: WarpState) -> Result<Option<String>> {
    let Some(warp) = machine.find(path.warp.id)?.filter(|now| now.valid == path.warp.valid) else {
        return Ok(Some("some of its lanes have exited".into()));
    };
    let Some(found) = WarpState::read(machine, &warp)?.filter(|now| now.waiting == start.waiting) else {
        return Ok(Some("its lanes have parted, or it has faulted".into()));
    };
    let mut pcs = [start.stack[0]].into_iter().chain(path.steps.iter().map(|step| step.stack[0]));
    let Some(made) = pcs.position(|pc| pc == warp.active_pc()) else {
        return Ok(Some("it is at another place".into()));
    };
    path.steps.truncate(made);

    let WarpState { stack, mut registers, .. } = start;
    path.steps.iter().flat_map(|step| &step.writes).for_each(|write| registers.apply(write));
    if *path.steps.last().map_or(&stack, |step| &step.stack) != found.stack {
        return Ok(Some("it is in other calls".into()));
    }
    if let Some((bank, index)) = registers.first_difference(&found.registers) {
        return Ok(Some(format!("{} has another value", bank.name_of(index))));
    }
    let stores = path.steps.iter().flat_map(|step| &step.memory.stores);
    let difference = first_other_word(machine, &warp, stores)?;
    Ok(difference.map(|place| format!("the memory at {:#x} has another value", place.address)))
}

/// Reads each stretch of the words that were stored, and finds one that does not have its last value.
fn first_other_word<'a>(
    machine: &mut Machine,
    warp: &Warp,
    stores: impl Iterator<Item = &'a StoredWord>,
) -> Result<Option<LaneAccess>> {
    let key = |place: LaneAccess| {
        (place.region as u8, if place.region == Region::Local { place.lane } else { 0 }, place.address)
    };
    let last = Vec::from_iter(BTreeMap::from_iter(stores.map(|word| (key(word.place), word))));
    for stretch in last.chunk_by(|((region, lane, address), _), (next, _)| (*region, *lane, address + 4) == *next) {
        let first = stretch[0].1.place;
        let bytes = machine.source().read(first.space(warp), first.address, 4 * stretch.len())?;
        if let Some(((_, word), _)) =
            stretch.iter().zip(bytes.as_chunks().0).find(|((_, word), read)| word.bytes != **read)
        {
            return Ok(Some(word.place));
        }
    }
    Ok(None)
}
