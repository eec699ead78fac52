//! The checks of stores, for watchpoints.

use std::ops::Range;

use cuda_code::ids::SectionIndex;
use cuda_code::rewrite::{
    Borrowed, CodeMap, Rewriter, SecondForm, Switchboard, add_breakpoints_and_store_checks, restore,
};

use crate::breakpoints::SWITCHES;
use crate::launch::{Launch, Outcome, address};
use crate::processor::Memory;
use crate::samples;

fn rewritten(launch: &Launch, architecture: u32) -> (Vec<u8>, SectionIndex, CodeMap) {
    let (cubin, name) = (samples::cubin("checked", architecture), launch.to_string());
    let kernels = Rewriter::new(&cubin, SecondForm::Refuse).unwrap().kernels().unwrap();
    let image = add_breakpoints_and_store_checks(&cubin, &[], SWITCHES).unwrap().0.image.unwrap();
    let (original, map) = restore(&image).unwrap().unwrap();
    assert_eq!(original, cubin);
    (image, kernels.iter().find(|own| own.1 == name.as_bytes()).unwrap().0, map)
}

/// Also says whether a debugger was called.
fn run(launch: &Launch, architecture: u32, watched: Option<Range<u64>>, is_on: bool) -> (Outcome, bool) {
    let ((image, section, _), mut global) = (rewritten(launch, architecture), Memory::default());
    global.write(SWITCHES.address + Switchboard::CALL_OFFSET, &[1]);
    global.write(SWITCHES.address + Switchboard::switch_offset(Switchboard::STORES), &[is_on.into()]);
    global.write(SWITCHES.address + Switchboard::WATCH_OFFSET, &Switchboard::watching(watched));
    let outcome = launch.run_image(architecture, image, section, Memory::default(), &mut global);
    (outcome, global.word(SWITCHES.address + Switchboard::CALL_OFFSET) == 0)
}

fn crowded() -> Launch {
    Launch::of("crowded_store", 32).array([0; 1024]).array(0..100).number(3)
}

#[test]
fn a_warp_is_held_only_before_a_store_that_touches_the_range() {
    // It writes the words 128 to 139, of which the first is at a multiple of 4 GiB.
    let (launch, out) = (Launch::of("shift", 128).array([0; 256]).array(0..256).number(0).number(140), address(0));
    let (first, end) = (out + 4 * 128, out + 4 * 140);
    let cases = [
        (first..first + 1, true),
        (first - 1..first + 1, true),
        (first - 100..first, false),
        (end - 1..end + 50, true),
        (end..end + 50, false),
        (first - 1000..end + 1000, true),
        (first + (1 << 32)..end + (1 << 32), false),
        (first + 8 - (1 << 32)..end - (1 << 32), false),
    ];
    for architecture in [80, 90] {
        for (range, touches) in cases.clone() {
            for is_on in [false, true] {
                let (outcome, has_called) = run(&launch, architecture, Some(range.clone()), is_on);
                assert_eq!((outcome.has_trapped, has_called), (touches, touches && is_on), "{range:x?}");
                // All the words are one warp's.
                assert_eq!(outcome.contents[0][4 * 139], if touches { 0 } else { 140 });
            }
        }
    }
}

#[test]
fn the_checks_change_no_result_even_where_they_borrow_registers() {
    for architecture in [80, 90] {
        let (_, section, _) = rewritten(&crowded(), architecture);
        let cubin = samples::cubin("checked", architecture);
        let plain = crowded().run_image(architecture, cubin, section, Memory::default(), &mut Memory::default());
        let alias = address(0) + (1 << 32);
        for watched in [None, Some(alias..alias + 4096)] {
            let (outcome, _) = run(&crowded(), architecture, watched, true);
            assert_eq!((outcome.has_trapped, &outcome.contents), (false, &plain.contents));
        }
    }
}

#[test]
fn a_debugger_can_tell_what_is_borrowed_until_the_store() {
    let (.., map) = rewritten(&crowded(), 90);
    let checks =
        map.trampolines().filter_map(|(_, trampoline)| Some((trampoline.store_check.as_ref()?, trampoline.moved)));
    let (check, store) = checks.max_by_key(|(check, _)| check.borrowed_at(check.caught()).count()).unwrap();
    let place = |own| if let Borrowed::Register { place, .. } = own { Some(place) } else { None };
    assert!(
        [&[-16][..], &[-16, -12]].contains(&&Vec::from_iter(check.borrowed_at(check.caught()).filter_map(place))[..])
    );
    assert_eq!(check.borrowed_at(store).count(), 0);
    // A warp enters after the branch that follows the last trap, and has saved nothing yet.
    assert_eq!(check.borrowed_at(check.caught() + 16).count(), 0);
}
