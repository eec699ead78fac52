//! Seeded property tests: a real dump and a real cubin, damaged at random, give a result or an error, never a panic.

mod exercise;

use std::sync::LazyLock;

use gpu_target::Error;
use gpu_target::device::dump::Dump;
use gpu_target::device::{Device, Event};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

static DUMP: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let (mut packed, mut dump) = (include_bytes!("../../tests/data/language.nvcudmp.xz").as_slice(), Vec::new());
    lzma_rs::xz_decompress(&mut packed, &mut dump).unwrap();
    dump
});

static CUBIN: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut dump = Dump::parse(Box::new(DUMP.clone())).unwrap();
    let modules = dump.events().unwrap().into_iter().filter_map(|event| match event {
        Event::ModuleLoaded(module, _) => Some(module),
        _ => None,
    });
    let mut images = modules.map(|module| dump.image(module, false).unwrap());
    images.find(|image| image.windows(6).any(|name| name == b"survey")).unwrap()
});

/// Each is a section, a place in it and the byte to put there.
fn damage(file: &[u8], changes: &[(Index, Index, u8)], is_target: impl Fn(&str) -> bool) -> Vec<u8> {
    let elf = ElfFile64::<object::Endianness>::parse(file).unwrap();
    let sections = elf.sections().filter(|section| is_target(section.name().unwrap()));
    let mut ranges: Vec<(u64, u64)> =
        sections.filter_map(|section| section.file_range()).filter(|range| range.1 > 0).collect();
    let headers = elf.elf_header().e_shoff.get(elf.endian());
    ranges.push((headers, elf.elf_section_table().len() as u64 * 64));
    let mut damaged = file.to_vec();
    for (section, place, byte) in changes {
        let &(start, size) = section.get(&ranges);
        damaged[start as usize + place.index(size as usize)] = *byte;
    }
    damaged
}

#[test]
fn the_whole_files_are_read() {
    assert!(exercise::dump(DUMP.clone()).unwrap() > 30);
    assert!(exercise::cubin(&CUBIN).unwrap().elf.windows(6).any(|name| name == b"survey"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 150, ..Default::default() })]

    #[test]
    fn damaged_debug_information_costs_no_more_than_itself(changes in vec(any::<(Index, Index, u8)>(), 1..12)) {
        let damaged = damage(&CUBIN, &changes, |name| name.contains("debug") || name.contains("tab"));
        match exercise::cubin(&damaged) {
            Ok(shadow) => prop_assert!(ElfFile64::<object::Endianness>::parse(shadow.elf.as_slice()).is_ok()),
            Err(error) => prop_assert!(error.to_string().starts_with("unreadable GPU code object")),
        }
    }

    #[test]
    fn a_damaged_dump_is_read_or_refused(changes in vec(any::<(Index, Index, u8)>(), 1..40)) {
        let damaged = damage(&DUMP, &changes, |name| !name.contains("global") && !name.contains(".ln") || name.contains("lntbl") || name.ends_with("ln21"));
        if let Err(error) = exercise::dump(damaged) {
            let names_the_cause = match &error {
                Error::Dump(text) => text.starts_with("the core dump is truncated or damaged"),
                // The damage may have taken away every warp, or the one that is looked at.
                Error::NoSuchThread(text) => text == "no kernel is running on the GPU",
                Error::Unavailable(what) => ["that warp", "that lane"].contains(&what.as_str()),
                _ => false,
            };
            prop_assert!(names_the_cause, "{error:?}");
        }
    }
}
