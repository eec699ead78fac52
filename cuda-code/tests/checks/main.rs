//! The checks and breakpoints in real kernels, on a model of the processor. That shows their logic, and nothing of the hardware.

mod breakpoints;
mod launch;
mod processor;
#[path = "../samples/mod.rs"]
mod samples;
mod stores;

use check_layout::parameter::Allocation;
use check_layout::record::{Kind, Record, SharedAccess, Site};
use cuda_code::cubin::Cubin;
use cuda_code::rewrite::{Checks, Request, SecondForm, add_checks, restore, shared_start};
use launch::{ARCHITECTURES, Launch, address};
use proptest::prelude::*;

const NONE: Checks = Checks { bounds: false, nan: false, races: false, skips_loads: false };
const ALL: Checks = Checks { bounds: true, nan: true, races: true, ..NONE };

/// The launch must find nothing, and compute what it does with no checks.
fn assert_clean(launch: &Launch) {
    for architecture in ARCHITECTURES {
        let (checked, plain) = (launch.run(architecture, ALL), launch.run(architecture, NONE));
        assert_eq!((checked.has_trapped, checked.records.len()), (false, 0), "sm_{architecture}");
        assert_eq!(checked.contents, plain.contents, "sm_{architecture}");
    }
}

/// The launch must trap at its one finding. Where it keeps going, it must log that kind and compute as with no checks.
fn findings(launch: &Launch, kind: Kind) -> impl Iterator<Item = (u32, Record)> {
    ARCHITECTURES.into_iter().map(move |architecture| {
        let going_on = launch.clone().keep_going().run(architecture, ALL);
        assert!(
            !going_on.has_trapped && going_on.records.iter().any(|own| own.kind() == Some(kind)),
            "{launch} on sm_{architecture}"
        );
        if kind != Kind::Race && kind != Kind::Local {
            assert_eq!(going_on.contents, launch.run(architecture, NONE).contents, "sm_{architecture}");
        }
        let outcome = launch.run(architecture, ALL);
        let [record] = outcome.records[..] else { panic!("sm_{architecture} has {:?}", outcome.records) };
        assert_eq!((outcome.has_trapped, record.kind(), record.module, record.origin), (true, Some(kind), 5, 77));
        assert_eq!(record.block, [1, 0, 0]);
        (architecture, record)
    })
}

fn shift(by: i32, count: u32) -> Launch {
    Launch::of("shift", 64).array([0; 128]).array(0..128).number(by as u32).number(count)
}

fn floats(values: impl IntoIterator<Item = f32>) -> impl Iterator<Item = u32> {
    values.into_iter().map(f32::to_bits)
}

#[test]
fn accesses_up_to_each_end_pass() {
    [shift(0, 128), shift(-64, 128), shift(28, 100)].iter().for_each(assert_clean);
    assert_clean(&Launch::of("staged", 64).array([0; 64]).number(0));
    assert_clean(&Launch::of("stacked", 32).array([0; 33]).number(9));
    assert_clean(&Launch::of("either", 32).array([0; 4]).array([0; 4]).number(3));
}

#[test]
fn the_first_lane_outside_is_named_with_its_allocation() {
    // The last lands in the allocation before.
    for (by, thread, offset) in [(3, 61, 512), (-65, 0, -4), (-1088, 0, -4096)] {
        for (_, record) in findings(&shift(by, 128), Kind::Pointer) {
            let allocation = Allocation::from_words(record.details);
            assert_eq!((allocation.start, allocation.end, allocation.origin()), (address(1), address(1) + 512, 2));
            assert_eq!(
                record.address.wrapping_sub(address(1)) as i64,
                offset + 4 * i64::from(record.thread[0] - thread)
            );
            assert_eq!((record.thread[0] % 32, Site::LAST_BYTE.get(record.site)), (thread % 32, 3));
        }
    }
}

#[test]
fn a_freed_allocation_is_out_of_bounds_everywhere() {
    for (_, record) in findings(&shift(0, 65).free(0), Kind::Pointer) {
        assert_eq!((record.address, Allocation::from_words(record.details).freed), (address(0) + 256, 9));
    }
}

#[test]
fn accesses_that_are_checked_together_are_told_apart() {
    for (_, record) in findings(&Launch::of("window", 32).array([0; 32]).array(0..40), Kind::Pointer) {
        assert_eq!((record.address, record.lanes), (address(1) - 4, 1));
    }
}

#[test]
fn a_pointer_from_memory_is_looked_up() {
    let rows = [1, 2].map(address).into_iter().flat_map(|row| [row as u32, (row >> 32) as u32]);
    let launch =
        |index| Launch::of("indirect", 32).array(rows.clone()).allocate([0; 20]).allocate([0; 10]).number(index);
    assert_clean(&launch(9));
    for (_, record) in findings(&launch(10), Kind::Table) {
        assert_eq!((record.address, record.lanes), (address(2) + 40, 0xaaaa_aaaa));
        assert_eq!(Allocation::from_words(record.details).start, address(2));
    }
}

#[test]
fn shared_memory_and_the_stack_have_their_own_sizes() {
    for (architecture, record) in findings(&Launch::of("staged", 64).array([0; 64]).number(37), Kind::Shared) {
        assert_eq!((record.address, record.thread[0]), (u64::from(shared_start(architecture)) + 400, 63));
    }
    for (_, record) in findings(&Launch::of("stacked", 32).array([0; 33]).number(10), Kind::Local) {
        assert_eq!(record.address, processor::STACK_TOP.into());
    }
}

#[test]
fn borrowed_registers_come_back() {
    assert_clean(&Launch::of("crowded", 32).array([0; 21 * 32]).array(0..34).number(3));
    for (_, record) in findings(&Launch::of("crowded", 32).array([0; 21 * 32]).array(0..34).number(4), Kind::Pointer) {
        assert_eq!((record.address, record.thread[0]), (address(1) + 4 * 34, 31));
    }
}

fn product(name: &'static str, fifth: f32, factor: f32) -> Launch {
    let values = (0..64).map(|index| if index == 5 { fifth } else { 2.0 });
    Launch::of(name, 64).array([0; 64]).array(floats(values)).number(factor.to_bits())
}

#[test]
fn masks_and_values_that_are_thrown_away_are_no_findings() {
    assert_clean(&product("product", f32::NEG_INFINITY, 3.0).number(0));
    assert_clean(&product("product", 1.0, 3.0).number(f32::NEG_INFINITY.to_bits()));
    assert_clean(&product("discarded", 1e30, 1e20));
}

#[test]
fn a_stored_nan_or_infinity_comes_with_its_maker() {
    for addend in [1.0, f32::NEG_INFINITY] {
        for (_, record) in findings(&product("product", 1e30, 1e20).number(addend.to_bits()), Kind::Nan) {
            let operands = [1, 3].map(|word| f32::from_bits(record.maker.operands[word]));
            assert_eq!((record.address, record.maker.thread, operands), (address(0) + 20, 5, [1e30, 1e20]));
            assert_eq!(
                (Site::FLAG.get(record.maker.site), f32::from_bits(record.details[0]).is_nan()),
                (1, addend < 0.0)
            );
        }
    }
    for (_, record) in findings(&product("product", f32::INFINITY, 0.0).number(0), Kind::Nan) {
        assert_eq!((Site::FLAG.get(record.maker.site), record.maker.operands[1]), (0, f32::INFINITY.to_bits()));
    }
    for (_, record) in findings(&product("handed_on", 1e30, 1e20), Kind::Nan) {
        assert_eq!((record.thread[0], record.maker.thread), (58, 5));
    }
}

#[test]
fn a_race_has_both_threads() {
    let cases = [("reverse", 1, 0), ("flag", 0, 1), ("bytes", 1, 0), ("produced", 0, 1)];
    for (name, good, bad) in cases {
        assert_clean(&Launch::of(name, 64).array([0; 64]).number(good));
        for (_, record) in findings(&Launch::of(name, 64).array([0; 64]).number(bad), Kind::Race) {
            let (own, other) = (record.thread[0], SharedAccess::THREAD.get(record.details[0]));
            assert!(own / 32 != other / 32 && (name != "reverse" || own + other == 63), "{name}: {own} and {other}");
        }
    }
}

fn request() -> Request<'static> {
    Request {
        checks: ALL,
        module: 0,
        second_form: SecondForm::Ignore,
        is_wanted: &|_| true,
        earlier_plan: &|_, _| None,
    }
}

#[test]
fn users_see_the_original_code_and_parameters() {
    for (_, original) in ["checked", "accesses", "exits-debug", "exits-linked"].into_iter().flat_map(samples::cubins) {
        let image = add_checks(&original, &request()).unwrap().rewritten.image.unwrap();
        let [before, after] =
            [original, restore(&image).unwrap().unwrap().0].map(|own| Cubin::parse(own.into()).unwrap());
        for (old, new) in before.functions.iter().zip(&after.functions) {
            assert_eq!((&old.name, &old.range, &old.parameters), (&new.name, &new.range, &new.parameters));
            assert!(
                before
                    .instructions(old.range.clone())
                    .map(|own| own.1.bits)
                    .eq(after.instructions(new.range.clone()).map(|own| own.1.bits))
            );
        }
    }
}

#[test]
fn as_many_blocks_fit_on_a_device_as_before() {
    // The hardware hands out registers in eights, and has 32 for each thread that it can hold.
    let allotments = |cubin: &[u8]| {
        let counts = cubin.windows(12).filter(|attribute| attribute.starts_with(&[4, 0x2f, 8, 0]));
        Vec::from_iter(counts.map(|attribute| attribute[8].max(32).div_ceil(8)))
    };
    for (_, original) in ["checked", "accesses", "many-registers"].into_iter().flat_map(samples::cubins) {
        let image = add_checks(&original, &request()).unwrap().rewritten.image.unwrap();
        assert!(!allotments(&original).is_empty());
        assert_eq!(allotments(&image), allotments(&original));
    }
}

#[test]
fn kernels_of_one_name_with_other_plans_get_other_sizes() {
    let (cubin, other) = (samples::cubin("checked", 90), Default::default());
    let size = |request: &Request| add_checks(&cubin, request).unwrap().kernels[0].parameter.unwrap().1;
    let first = size(&request());
    assert_eq!(size(&Request { earlier_plan: &|_, size| (size == first).then_some(&other), ..request() }), first + 8);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, ..samples::seeded() })]

    #[test]
    fn a_damaged_cubin_is_refused_or_rewritten(damage in samples::damage()) {
        let mut cubin = samples::cubin("checked", 90);
        samples::apply(&damage, &mut cubin);
        if let Some(image) = add_checks(&cubin, &request()).ok().and_then(|checked| checked.rewritten.image) {
            prop_assert!(cuda_code::rewrite::is_rewritten(&image));
        }
    }
}
