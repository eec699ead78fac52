//! Seeded property tests: a real recording, damaged beneath its checksum, is refused or plays, and never panics.

use std::io::{Read, Write};
use std::sync::LazyLock;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use gpu_target::device::Bank;
use gpu_target::recording::Replay;
use gpu_target::recording::format::Entry;
use gpu_target::{Client, Error, Goal, Gpu, Selection, Stop, Table, Verdict, Viewpoint};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const RECORDING: &[u8] = include_bytes!("../../tests/data/bitreverse.rec");
const HEADER_SIZE: usize = 16;
const KEPT_WARPS: u32 = 2;
const LARGEST_KEPT_MEMORY: usize = 4096;

/// Most warps and the large constant banks are left out, since they only make each case slow.
static ENTRIES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let mut stream = Vec::new();
    GzDecoder::new(&RECORDING[HEADER_SIZE..]).read_to_end(&mut stream).unwrap();
    let mut rest = stream.as_slice();
    let entries = std::iter::from_fn(|| {
        let (length, after) = rest.split_first_chunk()?;
        let entry;
        (entry, rest) = after.split_at(u32::from_le_bytes(*length) as usize);
        Some(entry.to_vec())
    });
    let is_kept = |entry: &Vec<u8>| match postcard::from_bytes(entry).unwrap() {
        Entry::Warp { rank: warp, .. }
        | Entry::Status { warp, .. }
        | Entry::Callers { warp, .. }
        | Entry::Register { warp, .. } => warp < KEPT_WARPS,
        Entry::Memory { bytes, .. } => bytes.len() <= LARGEST_KEPT_MEMORY,
        _ => true,
    };
    entries.filter(is_kept).collect()
});

fn pack(entries: &[Vec<u8>]) -> Vec<u8> {
    let stream: Vec<Vec<u8>> =
        entries.iter().map(|entry| [&(entry.len() as u32).to_le_bytes(), entry.as_slice()].concat()).collect();
    let mut packer = GzEncoder::new(RECORDING[..HEADER_SIZE].to_vec(), Compression::none());
    packer.write_all(&stream.concat()).unwrap();
    packer.finish().unwrap()
}

#[derive(Debug, Clone)]
enum Change {
    Number(Index, u64),
    Remove,
    CopyTo(Index),
}

/// Each is a kind of entry, one of that kind and what happens to it. Kinds come first, or rare ones would be spared.
fn changes() -> impl Strategy<Value = Vec<(Index, Index, Change)>> {
    let number = prop_oneof![0..40u64, select(&[1 << 31, u32::MAX as u64, 1 << 63, u64::MAX]), any::<u64>()];
    let change = prop_oneof![
        8 => (any::<Index>(), number).prop_map(|(place, number)| Change::Number(place, number)),
        1 => Just(Change::Remove),
        1 => any::<Index>().prop_map(Change::CopyTo),
    ];
    vec((any::<Index>(), any::<Index>(), change), 1..16)
}

/// Replaces a whole varint, so that the fields after it stay in step.
fn with_number(entry: &[u8], place: Index, number: u64) -> Vec<u8> {
    let number = postcard::to_stdvec(&number).unwrap();
    let mut varints: Vec<&[u8]> = entry.split_inclusive(|byte| byte & 0x80 == 0).collect();
    *place.get_mut(&mut varints) = &number;
    varints.concat()
}

/// Changes that leave an entry which `is_allowed` refuses are skipped.
fn damage(changes: &[(Index, Index, Change)], is_allowed: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let mut entries = ENTRIES.clone();
    let end = entries.pop().unwrap();
    for (kind, which, change) in changes {
        let kind = kind.index(end[0].into()) as u8;
        let of_kind: Vec<usize> = (0..entries.len()).filter(|&index| entries[index][0] == kind).collect();
        if of_kind.is_empty() {
            continue;
        }
        let index = *which.get(&of_kind);
        match *change {
            Change::Number(place, number) => {
                let changed = with_number(&entries[index], place, number);
                if is_allowed(&changed) {
                    entries[index] = changed;
                }
            }
            Change::Remove => drop(entries.remove(index)),
            Change::CopyTo(place) => entries.insert(place.index(entries.len()), entries[index].clone()),
        }
    }
    entries.push(end);
    pack(&entries)
}

struct Unconditional;

impl Client for Unconditional {
    fn test(&mut self, _: &mut Gpu, _: Viewpoint, _: u64) -> Verdict {
        Verdict::Stop
    }

    fn interrupted(&mut self) -> bool {
        false
    }
}

/// A failure to show one thing must not keep the others from being tried.
fn look_around(gpu: &mut Gpu) {
    gpu.explain_fault();
    for table in [Table::Devices, Table::Warps, Table::Kernels, Table::Threads { coalesce: true }] {
        let _ = gpu.table(table, Selection::default());
    }
    if let Some(view) = gpu.focus() {
        let _ = (gpu.registers(view, Bank::General), gpu.host_registers(view), gpu.arguments(view));
    }
}

/// Steps, goes to the end, back to a breakpoint where the step ended, and on to the start. Returns the stops.
fn play(replay: Replay) -> gpu_target::Result<Vec<Stop>> {
    let (mut gpu, mut stops) = (Gpu::default(), Vec::new());
    gpu.connect(replay);
    gpu.take_events()?;
    gpu.interrupt()?;
    let mut travel = |gpu: &mut Gpu, mover, is_backward| {
        stops.push(gpu.travel_in_time(mover, true, is_backward, &mut Unconditional)?);
        look_around(gpu);
        gpu.select(Selection::default())
    };
    let start = gpu.select(Selection::default())?;
    let stepped = travel(&mut gpu, Some((start.warp, Some(Goal::Instruction))), false)?;
    let address = gpu.host_registers(stepped)?.pc;
    let end = travel(&mut gpu, None, false)?;
    travel(&mut gpu, Some((end.warp, Some(Goal::Instruction))), true)?;
    gpu.insert_breakpoint(address, false);
    travel(&mut gpu, None, true)?;
    gpu.remove_breakpoint(address);
    travel(&mut gpu, None, true)?;
    Ok(stops)
}

#[test]
fn the_undamaged_entries_play_both_ways() {
    let stops = play(Replay::parse(pack(&ENTRIES).as_slice()).unwrap()).unwrap();
    let is_expected = matches!(
        stops.as_slice(),
        [
            Stop::Stepped(_),
            Stop::EndOfHistory { is_start: false, .. },
            Stop::Stepped(_),
            Stop::Breakpoint(_),
            Stop::EndOfHistory { is_start: true, .. }
        ]
    );
    assert!(is_expected, "{stops:?}");
}

fn is_refused_or_plays(file: &[u8]) -> Result<(), TestCaseError> {
    match Replay::parse(file).map(play) {
        Err(error) => prop_assert!(error.to_string().starts_with("the recording is damaged"), "{error}"),
        Ok(Err(error)) => {
            // Entries that are each well formed can still leave no warp alive at some round.
            let causes = [
                Error::NoSuchThread("no kernel is running on the GPU".into()),
                Error::NoSuchThread("that GPU thread has exited".into()),
                Error::Unavailable("a warp to show".into()),
            ];
            prop_assert!(causes.contains(&error), "{error:?}");
        }
        Ok(Ok(stops)) => {
            let has_ended =
                matches!(stops.last(), Some(Stop::EndOfHistory { is_start: true, .. } | Stop::Fault { .. }));
            prop_assert!(has_ended, "{stops:?}");
        }
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 30, max_shrink_iters: 60, ..Default::default() })]

    #[test]
    fn any_entries_are_refused_or_play(changes in changes()) {
        is_refused_or_plays(&damage(&changes, |_| true))?;
    }

    #[test]
    fn well_formed_entries_are_refused_or_play(changes in changes()) {
        is_refused_or_plays(&damage(&changes, |entry| postcard::from_bytes::<Entry>(entry).is_ok()))?;
    }
}
