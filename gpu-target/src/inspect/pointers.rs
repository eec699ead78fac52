//! The memory that a kernel was given, and how a bad address relates to it.

use std::ops::Range;

use cuda_code::cubin::arguments::{self, Kind, Scalar};
use cuda_code::names;

use super::accesses::PAGE;
use crate::device::types::{Space, Warp};
use crate::findings::{Nearest, Position};
use crate::state::faults::FaultKind;
use crate::state::machine::Machine;

/// Nothing is ever mapped below this address.
pub(super) const NULL_PAGES: u64 = 1 << 16;

/// Eight bytes among a kernel's arguments that may be a pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct ArgumentWord {
    /// The number of the argument that it is, or is part of.
    pub number: usize,
    /// Its offset in constant bank 0.
    pub offset: u64,
    pub offset_in_argument: u64,
    pub value: u64,
    /// What the signature says that it points to, if that is a number.
    pub target: Option<Scalar>,
    /// Whether the kernel's signature says that it is a pointer.
    pub is_declared: bool,
    pub is_whole_argument: bool,
}

pub(super) fn is_mapped(machine: &mut Machine, address: u64) -> bool {
    machine.source().read(Space::Global, address, 1).is_ok()
}

pub(super) fn argument_words(machine: &mut Machine, warp: &Warp) -> Vec<ArgumentWord> {
    let kernel = machine.grid(warp.id).ok().and_then(|grid| machine.code_at(warp.id.at(grid.entry)));
    let Some((kernel, function)) = kernel.as_ref().and_then(|kernel| Some((kernel, kernel.function()?))) else {
        return Vec::new();
    };
    let (types, mut words) = (names::parameter_types(&function.name), Vec::new());
    for (number, (parameter, kind)) in arguments::of(function, &types).enumerate() {
        let start = kernel.image.cubin.parameter_base + parameter.offset;
        let count = if matches!(kind, Kind::Scalar(_)) { 0 } else { parameter.size / 8 };
        let is_declared = matches!(kind, Kind::Pointer(_)) && types.len() == function.parameters.len();
        let target = if let Kind::Pointer(target) = kind { target } else { None };
        words.extend((0..count).map(|word| start + 8 * word).filter_map(|offset| {
            let bytes = machine.source().read(Space::Parameter(warp.slot), offset, 8).ok()?;
            let value = u64::from_le_bytes(*bytes.first_chunk()?);
            let (offset_in_argument, is_whole_argument) = (offset - start, parameter.size == 8);
            Some(ArgumentWord { number, offset, offset_in_argument, value, target, is_declared, is_whole_argument })
        }));
    }
    words
}

/// Each word among the kernel's arguments that points to global memory, with its argument's number.
pub(crate) fn pointer_arguments(machine: &mut Machine, warp: &Warp) -> Vec<(usize, u64)> {
    let words = argument_words(machine, warp).into_iter();
    words.filter(|word| is_mapped(machine, word.value)).map(|word| (word.number, word.value)).collect()
}

/// Relates the bytes of a bad access to the memory around `base`, whose extent is `mapped`.
pub(super) fn relate(name: String, base: i128, mapped: Range<i128>, bytes: Range<i128>) -> Nearest {
    let position = if bytes.start < mapped.start {
        Position::BeforeStart
    } else if bytes.end > mapped.end {
        Position::PastEnd
    } else {
        Position::Inside
    };
    Nearest {
        name,
        offset: (bytes.start - base) as i64,
        mapped_size: (mapped.end - mapped.start) as u64,
        distance: (bytes.start - bytes.start.clamp(mapped.start, mapped.end)) as i64,
        position: Some(position),
    }
}

/// Relates a bad access to global memory to the pointer that its address was computed from, which has that name.
pub(super) fn relate_to_pointer(machine: &mut Machine, name: String, base: u64, address: u64, size: u32) -> Nearest {
    let holds_memory = machine.source().holds_memory();
    if holds_memory && is_mapped(machine, base) {
        let below = mapped_extent(machine, |distance| base.checked_sub(distance));
        let above = mapped_extent(machine, |distance| base.checked_add(distance));
        let (base, address) = (i128::from(base), i128::from(address));
        let mapped = base - i128::from(below)..base + i128::from(above) + 1;
        return relate(name, base, mapped, address..address + i128::from(size));
    }
    let is_missing = machine.faults().current().is_some_and(|fault| fault.kind == FaultKind::BadAddress);
    let position = if base == 0 {
        Position::NullPointer
    } else if is_on_host(machine, base) {
        Position::HostPointer
    } else if is_missing
        && [address, address.wrapping_add(u64::from(size.max(1)) - 1)].iter().all(|at| at / PAGE == base / PAGE)
    {
        Position::Unmapped
    } else if holds_memory {
        Position::NotDeviceMemory
    } else {
        Position::Unknown
    };
    Nearest { name, offset: address.wrapping_sub(base) as i64, mapped_size: 0, distance: 0, position: Some(position) }
}

/// Whether an address is in the host's heap or main stack. The driver keeps its contexts in the heap, and gets the
/// addresses of device memory and code from `mmap`, whose area lies between the two.
fn is_on_host(machine: &mut Machine, address: u64) -> bool {
    const STACKS: Range<u64> = 0x7ffc_0000_0000..0x8000_0000_0000;
    const HEAPS: Range<u64> = 0x5500_0000_0000..0x6600_0000_0000;
    const NEAR: u64 = 1 << 35;
    let contexts = machine.source().contexts().unwrap_or_default();
    let code = machine.faults().current().and_then(|fault| fault.pc);
    (HEAPS.contains(&address) && contexts.iter().any(|context| context.handle.abs_diff(address) < NEAR))
        || (STACKS.contains(&address) && code.is_some_and(|code| code.abs_diff(address) > NEAR))
}

/// How far memory goes on, in the direction of `address_at`. No call lists allocations, so it is probed. The steps are
/// even, since growing ones would jump over a hole into the next allocation.
fn mapped_extent(machine: &mut Machine, address_at: impl Fn(u64) -> Option<u64>) -> u64 {
    const STEP: u64 = 2 << 20;
    const MOST_STEPS: u64 = 1 << 17;
    let mut is_mapped = |distance| address_at(distance).is_some_and(|address| is_mapped(machine, address));
    let mut beyond = STEP * (1..MOST_STEPS).find(|step| !is_mapped(step * STEP)).unwrap_or(MOST_STEPS);
    let mut within = beyond - STEP;
    while within + 1 < beyond {
        let middle = u64::midpoint(within, beyond);
        *(if is_mapped(middle) { &mut within } else { &mut beyond }) = middle;
    }
    within
}
