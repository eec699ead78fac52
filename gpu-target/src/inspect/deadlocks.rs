//! Waits that cannot end, because those who are awaited wait themselves or have left.

use std::collections::{BTreeMap, BTreeSet};

use cuda_code::ids::{Bank, Dim3, WARP_SIZE, lanes_in};
use cuda_code::sass::{Quantity, Wait};

use super::accesses::access_of_lane;
use super::frames::{CallFrame, RegisterPlace, load};
use super::rows::ranges;
use super::waits::{Waiting, grid_counter, loops_around};
use crate::device::types::{Grid, Space, Warp};
use crate::findings::{Barrier, Deadlock};
use crate::state::machine::Machine;

/// The lanes of a warp that are at one instruction.
#[derive(Debug, Clone)]
pub(super) struct Strand {
    pub warp: Warp,
    pub lanes: u32,
    pub waiting: Option<Waiting>,
    /// The user's line, as `file:line`, or else the function.
    pub place: String,
    /// Whether an earlier sample found it the same. This is `None` if the two cannot be compared.
    pub is_unchanged: Option<bool>,
}

impl Strand {
    pub fn leader(&self) -> u32 {
        self.lanes.trailing_zeros() % WARP_SIZE
    }

    fn barrier(&self) -> Option<Barrier> {
        self.waiting.as_ref().map(|waiting| waiting.barrier)
    }
}

/// The state of an mbarrier that some lanes wait on.
struct Mbarrier {
    has_completed: bool,
    expected: u32,
    pending: u32,
    awaits_bytes: bool,
}

/// `strands` are all those of one launch, in the order of their warps.
pub(super) fn deadlocks(machine: &mut Machine, grid: &Grid, strands: &[Strand]) -> Vec<Deadlock> {
    let blocks: Vec<&[Strand]> = strands.chunk_by(|one, next| one.warp.id.block == next.warp.id.block).collect();
    let is_moving = |strand: &Strand| strand.waiting.is_none() || strand.is_unchanged == Some(false);
    // The blocks of a cluster can arrive at each other's barriers.
    let moving: BTreeSet<Dim3> =
        strands.iter().filter(|strand| is_moving(strand)).map(|strand| grid.cluster_of(strand.warp.id.block)).collect();
    let mut found: Vec<Deadlock> = Vec::from_iter(at_grid_sync(machine, grid, &blocks));
    for block in blocks.iter().filter(|block| !moving.contains(&grid.cluster_of(block[0].warp.id.block))) {
        let Some(deadlock) = in_block(machine, grid, block) else { continue };
        let is_alike = |known: &&mut Deadlock| {
            (&known.description, known.is_certain) == (&deadlock.description, deadlock.is_certain)
        };
        match found.iter_mut().find(is_alike) {
            Some(known) => known.blocks.extend(deadlock.blocks),
            None => found.push(deadlock),
        }
    }
    found
}

/// Every block of a cooperative launch is resident from the start, so one that is not has left.
fn at_grid_sync(machine: &mut Machine, grid: &Grid, blocks: &[&[Strand]]) -> Option<Deadlock> {
    const MOST_BLOCKS: u32 = 1 << 16;
    const PHASE: u32 = 1 << 31;
    fn at_sync(block: &[Strand]) -> Option<&Strand> {
        block.iter().find(|strand| strand.barrier() == Some(Barrier::Grid))
    }
    let waiting: Vec<&Strand> = blocks.iter().filter_map(|block| at_sync(block)).collect();
    // A recording holds only some of the blocks.
    let first = waiting.first().filter(|_| !machine.is_recording())?;
    let resident: BTreeSet<Dim3> = blocks.iter().map(|block| block[0].warp.id.block).collect();
    let size = grid.grid_dim;
    let count = size.x.checked_mul(size.y)?.checked_mul(size.z).filter(|&count| count <= MOST_BLOCKS)?;
    let is_size_known = resident.iter().all(|&block| size.contains(block));
    let exited: Vec<Dim3> =
        (0..count).map(|index| size.unflatten(index)).filter(|block| !resident.contains(block)).collect();
    let counter = grid_counter(machine, &first.warp).and_then(|address| {
        Some(u32::from_le_bytes(*machine.source().read(Space::Global, address, 4).ok()?.first_chunk()?))
    });
    // The arrivals of all the blocks add up to a change of the top bit alone.
    if !is_size_known || exited.is_empty() || counter.is_some_and(|counter| counter % PHASE == 0) {
        return None;
    }
    let arrived: Vec<Dim3> = waiting.iter().map(|strand| strand.warp.id.block).collect();
    let description = format!(
        "{} {} in a grid sync at {} for {}, which {} left",
        blocks_text(&arrived),
        if arrived.len() == 1 { "waits" } else { "wait" },
        first.place,
        blocks_text(&exited),
        if exited.len() == 1 { "has" } else { "have" }
    );
    let is_certain = counter.is_some() || waiting.iter().any(|strand| strand.is_unchanged == Some(true));
    let [blocks, exited_blocks] = [arrived, exited].map(|blocks| blocks.into_iter().map(Into::into).collect());
    Some(Deadlock { blocks, exited_blocks, is_certain, description })
}

fn blocks_text(blocks: &[Dim3]) -> String {
    const MOST_LISTED: usize = 8;
    let list = if blocks.iter().all(|block| (block.y, block.z) == (0, 0)) {
        ranges(blocks.iter().map(|block| block.x))
    } else {
        let more =
            blocks.get(MOST_LISTED..).filter(|rest| !rest.is_empty()).map(|rest| format!("and {} more", rest.len()));
        blocks.iter().take(MOST_LISTED).map(Dim3::to_string).chain(more).collect::<Vec<_>>().join(" ")
    };
    format!("block{} {list}", if blocks.len() == 1 { "" } else { "s" })
}

/// The deadlock of a block in which every lane waits.
fn in_block(machine: &mut Machine, grid: &Grid, block: &[Strand]) -> Option<Deadlock> {
    let at = |barrier| block.iter().filter(move |strand| strand.barrier() == Some(barrier));
    let waits = || block.iter().filter_map(|strand| strand.waiting.as_ref());
    let is_confirmed = block.iter().any(|strand| strand.is_unchanged == Some(true));
    let split = at(Barrier::Warp).filter(|strand| {
        block.iter().filter(|other| other.warp.id == strand.warp.id).all(|other| other.barrier() == Some(Barrier::Warp))
    });
    let split = split.min_by_key(|strand| strand.warp.pc(strand.leader()));
    let mut detail = String::new();
    let (first, is_proven) = if let Some(first) = split {
        let whole_warp = Some(Wait::Lanes { mask: Quantity::Immediate(u32::MAX) });
        let mut own =
            block.iter().filter(|other| other.warp.id == first.warp.id).filter_map(|own| own.waiting.as_ref());
        (first, own.all(|waiting| waiting.instruction_wait() == whole_warp))
    } else if at(Barrier::Grid).next().is_some() {
        return None;
    } else if let Some(first) = at(Barrier::Mbarrier).next() {
        let states: Vec<Option<Mbarrier>> =
            at(Barrier::Mbarrier).map(|strand| mbarrier(machine, grid, strand)).collect();
        if states.iter().flatten().any(|state| state.has_completed) {
            return None;
        }
        detail = match &states[0] {
            Some(Mbarrier { pending: 0, awaits_bytes: true, .. }) => "; the mbarrier awaits the bytes of a copy".into(),
            Some(Mbarrier { pending, expected, .. }) => {
                format!("; the mbarrier lacks {pending} of its {expected} arrivals")
            }
            None => String::new(),
        };
        let lacks_threads = states.iter().all(|state| state.as_ref().is_some_and(|state| !state.awaits_bytes));
        // A warp looks the same just after a barrier has let it go. It cannot have if the others are still to get there.
        let is_held = |waiting: &Waiting| {
            let is_earlier = |other: &Waiting| {
                other.code.is_in_function_of(&waiting.code) && other.code.offset < waiting.code.offset
            };
            loops_around(&waiting.code).is_empty()
                && waits().any(|other| other.barrier == Barrier::Mbarrier && is_earlier(other))
        };
        let are_held = waits()
            .filter(|waiting| waiting.barrier != Barrier::Mbarrier && waiting.barrier != Barrier::Warp)
            .all(is_held);
        // A kernel that copies in the background has all its warps waiting much of the time.
        let code = &first.waiting.as_ref()?.code;
        let works_unseen = code
            .image
            .cubin
            .instructions(code.function()?.range.clone())
            .any(|(_, instruction)| instruction.bulk_copy().is_some() || instruction.copy_destination().is_some());
        if works_unseen && !is_confirmed {
            return None;
        }
        (first, lacks_threads && are_held && grid.blocks_in_cluster() == 1)
    } else {
        // Warps that are all at the barriers of the block are about to go on, unless those differ.
        let kinds: BTreeSet<String> = waits().map(|waiting| format!("{:?}", waiting.instruction_wait())).collect();
        (block.first().filter(|_| is_confirmed && kinds.len() > 1)?, false)
    };
    let description = describe(grid, block, first) + &detail;
    let blocks = vec![first.warp.id.block.into()];
    Some(Deadlock { blocks, exited_blocks: Vec::new(), is_certain: is_proven || is_confirmed, description })
}

fn mbarrier(machine: &mut Machine, grid: &Grid, strand: &Strand) -> Option<Mbarrier> {
    // The counts have 20 bits, and are negated.
    const COUNT: u64 = (1 << 20) - 1;
    let test = strand.waiting.as_ref()?.code.instruction()?;
    let Wait::Mbarrier { address, parity, .. } = test.wait()? else { return None };
    let frame = CallFrame::innermost(&strand.warp, strand.leader());
    let mut register = |bank, index| load(machine, frame, RegisterPlace::Register(bank, index));
    let parity = match parity {
        Quantity::Immediate(parity) => parity,
        Quantity::Register { index, shift, mask } => register(Bank::General, index).ok()? >> shift & mask,
        Quantity::Constant { .. } => return None,
    };
    let address = access_of_lane(test, address, strand.leader(), grid, register).ok()??.address;
    let state =
        u64::from_le_bytes(*machine.source().read(Space::Shared(strand.warp.slot), address, 8).ok()?.first_chunk()?);
    let count = |first: u32| ((state >> first).wrapping_neg() & COUNT) as u32;
    Some(Mbarrier {
        has_completed: state >> 63 != u64::from(parity),
        expected: count(1),
        pending: count(43),
        awaits_bytes: count(21) != 0,
    })
}

/// Says where the lanes like `first` wait, and then where all the others are.
fn describe(grid: &Grid, block: &[Strand], first: &Strand) -> String {
    let mut places: BTreeMap<_, BTreeMap<u32, (u32, u32)>> = BTreeMap::new();
    for strand in block {
        let is_like_first = (&strand.place, strand.barrier()) == (&first.place, first.barrier());
        let barrier = strand.barrier().filter(|&barrier| barrier == Barrier::Mbarrier);
        let warps = places.entry((!is_like_first, &strand.place, barrier)).or_default();
        warps.entry(strand.warp.id.rank).or_insert((0, strand.warp.valid)).0 |= strand.lanes;
    }
    let mut parts = places.into_iter().map(|((_, place, barrier), warps)| {
        let whole: Vec<u32> =
            warps.iter().filter(|(_, (lanes, valid))| lanes == valid).map(|(&rank, _)| rank).collect();
        let split = warps.iter().filter(|(_, (lanes, valid))| lanes != valid);
        let mut who: Vec<String> =
            split.map(|(rank, &(lanes, _))| format!("{} of warp {rank}", numbered("lane", lanes_in(lanes)))).collect();
        who.splice(..0, (!whole.is_empty()).then(|| numbered("warp", whole)));
        (who.join(" and "), format!("{}at {place}", if barrier.is_some() { "on an mbarrier " } else { "" }))
    });
    let is_plural = |who: &str| who.contains(['-', ',']) || who.contains(" and ");
    let verb = |who: &str| if is_plural(who) { "wait" } else { "waits" };
    let (who, place) = parts.next().unwrap_or_default();
    let mut awaited: Vec<String> = parts.map(|(who, place)| format!("{who}, which {} {place}", verb(&who))).collect();
    let size = grid.block_dim;
    let threads = size.x.saturating_mul(size.y).saturating_mul(size.z);
    let count = threads.div_ceil(WARP_SIZE).min(WARP_SIZE);
    if first.barrier() == Some(Barrier::Mbarrier) {
        let valid = |rank| block.iter().find(|strand| strand.warp.id.rank == rank).map(|strand| strand.warp.valid);
        let whole: Vec<u32> = (0..count).filter(|&rank| valid(rank).is_none()).collect();
        let partly = (0..count).filter_map(|rank| {
            let gone = lanes_in(!valid(rank)?).filter(|lane| rank * WARP_SIZE + lane < threads).collect::<Vec<_>>();
            (!gone.is_empty()).then(|| format!("{} of warp {rank}", numbered("lane", gone)))
        });
        let who: Vec<String> = (!whole.is_empty()).then(|| numbered("warp", whole)).into_iter().chain(partly).collect();
        let who = who.join(" and ");
        awaited.extend(
            (!who.is_empty()).then(|| format!("{who}, which {} exited", if is_plural(&who) { "have" } else { "has" })),
        );
    }
    let awaited = if awaited.is_empty() {
        ", and no other thread of the block is left".into()
    } else {
        format!(" for {}", awaited.join(", and "))
    };
    format!("{who} {} {place}{awaited}", verb(&who))
}

fn numbered(thing: &str, numbers: impl IntoIterator<Item = u32>) -> String {
    let list = ranges(numbers);
    format!("{thing}{} {list}", if list.contains(['-', ',']) { "s" } else { "" })
}
