//! The compiler's output that `data/make-samples` has stored.
#![allow(dead_code)]

use cuda_code::container::{search, slice_source};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

pub fn file(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/data/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Each cubin in a file of fat binaries, with its architecture.
pub fn cubins(name: &str) -> Vec<(u32, Vec<u8>)> {
    let fatbin = file(&format!("{name}.fatbin"));
    let source = &mut slice_source(&fatbin);
    let entries = search(&fatbin);
    assert!(!entries.is_empty());
    entries.iter().map(|entry| (entry.architecture, entry.unpack(source).unwrap())).collect()
}

pub fn cubin(name: &str, architecture: u32) -> Vec<u8> {
    cubins(name).into_iter().find(|(found, _)| *found == architecture).unwrap().1
}

pub fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

/// Places in a file, and the bytes to put there.
pub fn damage() -> impl Strategy<Value = Vec<(Index, u8)>> {
    prop::collection::vec((any::<Index>(), prop_oneof![Just(0), Just(0xff), any::<u8>()]), 1..12)
}

pub fn apply(damage: &[(Index, u8)], bytes: &mut [u8]) {
    for (place, byte) in damage {
        bytes[place.index(bytes.len())] = *byte;
    }
}
