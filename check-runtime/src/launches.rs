//! Fills in the parameter that a checked kernel has gained.

use std::sync::atomic::{AtomicU64, Ordering};

use check_layout::parameter::{Allocation, Header, Plan, Pointer, SHADOW_PER_WORD, Source};

use crate::allocations::{Allocations, Target};
use crate::contexts::{Buffers, Context};
use crate::foreign::bytes::bytes_of;
use crate::foreign::driver::{self, Handle};
use crate::kernels::Kernel;
use crate::settings::{self, lock};
use crate::{origins, tracking};

/// Blocks beyond these share the shadow's parts, which only makes a race between their own warps easier to miss.
const MOST_SHADOW_PARTS: u64 = 4096;
const LARGEST_SHADOW: u64 = 128 << 20;
/// The intervals of two blocks that share a part are this far apart.
const INTERVALS_PER_BLOCK: u32 = 1 << 20;

static LAUNCHES: AtomicU64 = AtomicU64::new(0);

#[derive(Debug, Clone, Copy)]
pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    /// A node that is put in a graph has none.
    pub stream: Option<Handle>,
}

/// The allocation that a pointer leads to. Returns `None` if it cannot be judged.
fn resolve(pointer: &Pointer, target: impl Fn(&u32) -> Target) -> Option<Allocation> {
    if pointer.subtracted.iter().any(|offset| target(offset) != Target::NotAnAddress) {
        return None;
    }
    pointer.added.iter().try_fold(None, |all: Option<Allocation>, offset| match (all, target(offset)) {
        (_, Target::Unknown) => None,
        (_, Target::NotAnAddress) => Some(all),
        (Some(all), Target::In(own)) if all != own => {
            let (start, end) = (all.start.min(own.start), all.end.max(own.end));
            Some(Some(Allocation::new(start, end - start, Source::Several, 0)))
        }
        (_, Target::In(own)) => Some(Some(own)),
    })?
}

/// The bytes that follow the header. With no map, nothing is checked.
fn describe_memory(plan: &Plan, arguments: &[u8], map: Option<&Allocations>, shared_end: u32) -> Vec<u8> {
    let target = |offset: &u32| {
        let word = arguments.get(*offset as usize..).and_then(<[u8]>::first_chunk).copied().map(u64::from_le_bytes);
        map.zip(word).map_or(Target::Unknown, |(map, word)| map.target(word, driver::is_in_use))
    };
    let found = Vec::from_iter(plan.pointers.iter().map(|pointer| resolve(pointer, target)));
    let mut inputs = Vec::new();
    for offset in (0..arguments.len() as u32).step_by(8).take_while(|_| plan.inputs > 0) {
        if let Target::In(own @ Allocation { freed: 0, .. }) = target(&offset)
            && !inputs.contains(&own)
        {
            inputs.push(own);
        }
    }
    inputs.resize(plan.inputs as usize, Allocation::default());
    let allocations = Vec::from_iter(found.iter().map(|own| own.unwrap_or(Allocation::EVERYTHING)).chain(inputs));
    let filters = plan.spans.iter().map(|span| match span.pointer.map(|index| index as usize) {
        Some(index) if map.is_some() && plan.pointers[index].is_doubtful => {
            span.filter(found[index].filter(|own| own.source() != Source::Several))
        }
        Some(index) => span.filter(Some(allocations[index])),
        None => span.shared_filter(shared_end),
    });
    [bytes_of(&allocations), bytes_of(&Vec::from_iter(filters))].concat()
}

fn upload_table(header: &mut Header, buffers: &mut Buffers, stream: Handle) -> Option<()> {
    let map = tracking::allocations();
    let generation = map.generation();
    if buffers.table_contents.is_none_or(|(uploaded, _)| uploaded != generation) {
        let table = map.forbidden(driver::is_in_use);
        drop(map);
        buffers.table_contents = None;
        driver::upload(buffers.table.with_room_for(size_of_val(&*table))?, bytes_of(&table), stream)?;
        buffers.table_contents = Some((generation, table.len() as u32));
    }
    (header.table, header.table_length) = (buffers.table.with_room_for(0)?, buffers.table_contents?.1);
    Some(())
}

fn clear_shadow(header: &mut Header, launch: Launch, buffers: &mut Buffers, stream: Handle) -> Option<()> {
    // The counter comes first, and the widest access may start in the last word.
    let stride = u64::from((header.shared_end.div_ceil(4) + 5) * SHADOW_PER_WORD).next_multiple_of(128);
    let blocks: u64 = launch.grid.map(u64::from).iter().product();
    let parts = blocks.min(MOST_SHADOW_PARTS).next_power_of_two().min(1 << (LARGEST_SHADOW / stride).checked_ilog2()?);
    let address = buffers.shadow.with_room_for((parts * stride) as usize)?;
    driver::clear(address, (parts * stride) as usize, stream)?;
    (header.shadow, header.shadow_stride) = (address, stride as u32);
    (header.shadow_mask, header.shadow_factor) = (parts as u32 - 1, INTERVALS_PER_BLOCK / parts as u32);
    Some(())
}

/// Calls `start` with the added parameter, for a launch whose own parameters have these bytes.
pub fn with_parameter<T>(kernel: &Kernel, launch: Launch, arguments: &[u8], start: impl FnOnce(&[u8]) -> T) -> T {
    const NO_MEMORY: &str = "the GPU has no memory left for the checks";
    let (settings, number) = (settings::get(), LAUNCHES.load(Ordering::Relaxed));
    let size = kernel.added.map_or(0, |(_, size)| size as usize);
    let Some(plan) = &kernel.plan else { return start(&vec![0; size]) };
    let finish = |header: Header| {
        let map = (header.state != 0).then(tracking::allocations);
        let mut parameter = bytes_of(&[header]).to_vec();
        parameter.extend(describe_memory(plan, arguments, map.as_deref(), header.shared_end));
        drop(map);
        parameter.resize(size, 0);
        start(&parameter)
    };
    let shared_end = (plan.shared_start + kernel.static_shared).saturating_add(launch.dynamic_shared).min(1 << 24);
    let mut header = Header { shared_end, ..Header::default() };
    if plan.is_skipped || number <= settings.skipped_launches {
        return finish(header);
    }
    let Some(context) = Context::current() else {
        kernel.note_gap(NO_MEMORY);
        return finish(header);
    };
    (header.state, header.log, header.launch, header.origin) =
        (context.state, context.log, number as u32, origins::of_launch());
    header.key_mask = if settings.keeps_going != 0 { u32::MAX } else { 0 };
    [header.grid, header.block] = [launch.grid, launch.block].map(|[x, y, _]| [x, y]);
    if !plan.uses_table && !plan.uses_shadow {
        return finish(header);
    }

    // A graph runs at other times, and perhaps beside itself.
    let stream = launch.stream.filter(|&stream| !driver::is_capturing(stream));
    let Some((stream, buffers)) = stream.and_then(|stream| Some((stream, context.buffers(stream)?))) else {
        let of_table = plan.uses_table.then_some("in a graph, a pointer that is read from memory is not checked");
        let of_shadow = plan.uses_shadow.then_some("in a graph, races are not checked");
        of_table.into_iter().chain(of_shadow).for_each(|reason| kernel.note_gap(reason));
        return finish(header);
    };
    let mut buffers = lock(&buffers);
    let lacks_table = plan.uses_table && upload_table(&mut header, &mut buffers, stream).is_none();
    let lacks_shadow = plan.uses_shadow && clear_shadow(&mut header, launch, &mut buffers, stream).is_none();
    if lacks_table || lacks_shadow {
        kernel.note_gap(NO_MEMORY);
    }
    finish(header)
}

/// Every launch counts, whether it is checked or not.
pub fn count() {
    LAUNCHES.fetch_add(1, Ordering::Relaxed);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_is_judged_only_where_its_parameters_settle_it() {
        let [low, high] = [4096, 8192].map(|start| Allocation::new(start, 100, Source::Device, 1));
        let targets = [Target::In(low), Target::NotAnAddress, Target::In(high), Target::Unknown];
        let resolved = |added: &[u32], subtracted: &[u32]| {
            let pointer = Pointer { added: added.into(), subtracted: subtracted.into(), is_doubtful: false };
            resolve(&pointer, |&index| targets[index as usize])
        };
        assert_eq!(resolved(&[0, 1], &[1]), Some(low));
        assert_eq!(resolved(&[0, 2], &[]), Some(Allocation::new(4096, 4196, Source::Several, 0)));
        assert_eq!([resolved(&[1], &[]), resolved(&[0, 3], &[]), resolved(&[0], &[2])], [None; 3]);
    }
}
