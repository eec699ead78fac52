//! What programs hand to the driver, as nvcc makes it.

mod samples;

use std::sync::LazyLock;

use cuda_code::container::*;
use proptest::prelude::*;

fn listed(fatbin: &[u8]) -> Vec<Entry> {
    entries(&mut slice_source(fatbin), 0).unwrap()
}

/// Tells what `bytes` is when other bytes follow it, as they do in a program's memory.
fn identified(bytes: &[u8]) -> Result<Container> {
    identify(&mut slice_source(&[&[0xaa; 8], bytes, &[0xaa; 100]].concat()), 8)
}

#[test]
fn each_container_is_measured() {
    for (_, cubin) in ["exits", "exits-debug", "exits-linked", "exits-unlinked"].into_iter().flat_map(samples::cubins) {
        assert_eq!(identified(&cubin), Ok(Container::Cubin { size: cubin.len() as u64 }));
    }
    let fatbin = samples::file("targets.fatbin");
    assert_eq!(identified(&fatbin), Ok(Container::Fatbin { size: fatbin.len() as u64 }));
    let text = format!("//\n.version 8.0\n{}\0", " ".repeat(9000));
    assert_eq!(identified(text.as_bytes()), Ok(Container::Ptx { size: text.len() as u64 - 1 }));
}

#[test]
fn other_things_are_refused() {
    assert_eq!(identified(&[1, 2, 3, 4]), Err(Error::Unknown));
    assert_eq!(identified(&std::fs::read(std::env::current_exe().unwrap()).unwrap()[..64]), Err(Error::Unknown));
    assert!(matches!(identified(b"text with no end"), Err(Error::Unreadable(_))));
}

#[test]
fn a_wrapper_gives_its_pointers() {
    let mut memory = Wrapper::pointing_to(0x1000).to_vec();
    assert_eq!(identified(&memory), Ok(Container::Wrapper(Wrapper { fatbin: 0x1000, prelinked: vec![] })));
    (memory[4], memory[16]) = (2, 24);
    memory.extend([0x2000u64, 0x3000, 0].iter().flat_map(|address| address.to_le_bytes()));
    let expected = Wrapper { fatbin: 0x1000, prelinked: vec![0x2000, 0x3000] };
    assert_eq!(identify(&mut slice_source(&memory), 0), Ok(Container::Wrapper(expected)));
}

#[test]
fn the_drivers_entry_is_chosen() {
    let entries = listed(&samples::file("targets.fatbin"));
    let chosen = |device| choose(&entries, device).map(|entry| (entry.kind, entry.target()));
    assert_eq!(chosen(75), None);
    for (device, kind, target) in [
        (80, Kind::Cubin, "sm_80"),
        (89, Kind::Cubin, "sm_80"),
        (90, Kind::Cubin, "sm_90a"),
        (103, Kind::Cubin, "sm_100f"),
        (120, Kind::Ptx, "sm_80"),
    ] {
        assert_eq!(chosen(device), Some((kind, target.into())), "sm_{device}");
    }
}

#[test]
fn only_headers_and_the_chosen_entry_are_read() {
    let (fatbin, mut total) = (samples::file("accesses.fatbin"), 0);
    let source = &mut |address, length| {
        total += length;
        slice_source(&fatbin)(address, length)
    };
    let entry = choose(&entries(source, 0).unwrap(), 90).unwrap().clone();
    assert_eq!(entry.unpack(source).unwrap().len() as u64, entry.size);
    assert!((total as u64) < entry.stored.end - entry.stored.start + 1000);
}

#[test]
fn entries_that_were_compressed_together_are_taken_apart() {
    let entries = listed(&samples::file("exits-concat.fatbin"));
    assert!(entries.windows(2).any(|pair| pair[0].stored == pair[1].stored));
    let mut cubins = samples::cubins("exits-concat");
    cubins.sort();
    assert!(cubins == samples::cubins("exits"));
}

#[test]
fn a_wrapped_cubin_has_the_header_that_nvcc_writes() {
    let fatbin = samples::file("targets.fatbin");
    for entry in listed(&fatbin).iter().filter(|entry| entry.kind == Kind::Cubin) {
        let cubin = entry.unpack(&mut slice_source(&fatbin)).unwrap();
        let wrapped = wrap(&cubin, Some(entry)).unwrap();
        assert!(fatbin[..entry.stored.end as usize].ends_with(&wrapped[16..]));
        // From sm_100 a header also repeats attributes of the cubin.
        assert_eq!(wrap(&cubin, None).unwrap() == wrapped, entry.architecture < 100, "{}", entry.target());
    }
}

#[test]
fn a_compressed_entry_is_wrapped_uncompressed() {
    for name in ["exits.fatbin", "exits-linked.fatbin", "exits-concat.fatbin"] {
        let fatbin = samples::file(name);
        for entry in listed(&fatbin) {
            let cubin = entry.unpack(&mut slice_source(&fatbin)).unwrap();
            let wrapped = wrap(&cubin, Some(&entry)).unwrap();
            let [only] = &listed(&wrapped)[..] else { panic!("{name} has become several entries") };
            assert_ne!(entry.compression, Compression::None);
            assert_eq!((only.compression, only.target()), (Compression::None, entry.target()));
            assert!(only.unpack(&mut slice_source(&wrapped)).unwrap() == cubin);
        }
    }
}

#[test]
fn an_entry_that_cannot_be_unpacked_says_why() {
    let with = |name, offset: usize, value: u64| {
        let mut fatbin = samples::file(name);
        fatbin[16 + offset..][..8].copy_from_slice(&value.to_le_bytes());
        listed(&fatbin)[0].unpack(&mut slice_source(&fatbin)).unwrap_err()
    };
    assert_eq!(with("exits.fatbin", 48, 0x1234), Error::Opaque);
    assert_eq!(with("exits.fatbin", 56, 1 << 40), Error::TooLarge(1 << 40));
    assert!(matches!(with("exits.fatbin", 56, 1 << 29), Error::Decompression(_)));
    assert!(matches!(with("exits-linked.fatbin", 56, 1 << 29), Error::Decompression(_)));
}

proptest! {
    #![proptest_config(samples::seeded())]

    #[test]
    fn a_damaged_fat_binary_gives_an_error_or_entries_of_the_stated_size(which in 0..3usize, damage in samples::damage()) {
        static FILES: LazyLock<[Vec<u8>; 3]> =
            LazyLock::new(|| ["exits-concat.fatbin", "exits-linked.fatbin", "targets.fatbin"].map(samples::file));
        let mut fatbin = FILES[which].clone();
        samples::apply(&damage[..damage.len().min(3)], &mut fatbin[..400]);
        let source = &mut slice_source(&fatbin);
        for entry in entries(source, 0).unwrap_or_default() {
            prop_assert!(entry.stored.end <= fatbin.len() as u64);
            if let Ok(contents) = entry.unpack(source) {
                prop_assert_eq!(contents.len() as u64, entry.size);
            }
        }
    }

    #[test]
    fn a_damaged_cubin_is_given_no_huge_size(damage in samples::damage()) {
        static CUBIN: LazyLock<Vec<u8>> = LazyLock::new(|| samples::cubin("exits", 90));
        let mut cubin = CUBIN.clone();
        samples::apply(&damage[..1], &mut cubin[..64]);
        samples::apply(&damage[1..], &mut cubin);
        if let Ok(Container::Cubin { size }) = identified(&cubin) {
            prop_assert!(size <= MAX_SIZE);
        }
    }
}
