//! The element that fails each assertion of `assertions.cu`, in the code for every architecture.

mod samples;

use cuda_code::cubin::Cubin;
use cuda_code::rerun::Number::{Real, Whole};
use cuda_code::rerun::{Culprit, Lane, Number, Relation, rerun};
use cuda_code::sass::{Instruction, Opcode, Region};

const CELLS: u64 = 0x7f00_ffff_fff0;
const LIMIT: i128 = 1000;
const THREAD: u32 = 7;
const SR_TID_X: u64 = 33;

struct Launch<'a> {
    cubin: &'a Cubin,
    cells: &'a [u8],
    divisor: u64,
}

impl Lane for Launch<'_> {
    fn instruction(&mut self, offset: u64) -> Option<(Instruction, bool)> {
        Some((self.cubin.instruction(offset)?, true))
    }

    fn constant(&mut self, bank: u32, offset: u64, _: u32) -> Option<u32> {
        let at = offset.checked_sub(self.cubin.parameter_base).filter(|_| bank == 0)?;
        Some(([CELLS, LIMIT as u64, self.divisor].get(at as usize / 8)? >> (at % 8 * 8)) as u32)
    }

    fn special(&mut self, number: u64) -> Option<u32> {
        Some(if number == SR_TID_X { THREAD } else { 0 })
    }

    fn global(&mut self, address: u64, size: u32) -> Option<Vec<u8>> {
        Some(self.cells.get(address.checked_sub(CELLS)? as usize..)?.get(..size as usize)?.into())
    }

    fn resolve(&self, generic: u64) -> Option<(Region, u64)> {
        Some((Region::Global, generic))
    }

    fn is_pointer(&self, offset: u64) -> bool {
        offset == self.cubin.parameter_base
    }

    fn points_to_unsigned(&self, _: u64) -> bool {
        false
    }
}

/// The verdict for each architecture, when the cells are zero but for one.
fn verdicts(kernel: &str, index: usize, cell: &[u8], divisor: u64) -> Vec<Option<Culprit>> {
    verdicts_in("assertions", kernel, &[&vec![0; index * cell.len()], cell, &[0; 64]].concat(), divisor)
}

fn verdicts_in(sample: &str, kernel: &str, cells: &[u8], divisor: u64) -> Vec<Option<Culprit>> {
    let verdict = |(_, image): (u32, Vec<u8>)| {
        let cubin = Cubin::parse(image.into()).unwrap();
        let range = cubin.functions.iter().find(|function| function.name == kernel).unwrap().range.clone();
        let (call, _) = cubin.instructions(range.clone()).find(|found| found.1.opcode() == Opcode::CALL_ABS).unwrap();
        let culprit = rerun(&mut Launch { cubin: &cubin, cells, divisor }, range.start, &[call])?;
        Some(Culprit { pointer: culprit.pointer.map(|offset| offset - cubin.parameter_base), ..culprit })
    };
    samples::cubins(sample).into_iter().map(verdict).collect()
}

#[track_caller]
fn check(kernel: &str, (index, cell): (usize, &[u8]), divisor: u64, expected: (Number, Relation, Number)) {
    let ((value, relation, limit), size) = (expected, cell.len() as u32);
    let address = CELLS + (index * cell.len()) as u64;
    let expected = Culprit { address, size, pointer: Some(0), value, computed: None, relation, limit };
    assert_eq!(verdicts(kernel, index, cell, divisor), vec![Some(expected); 5]);
}

const OWN: usize = THREAD as usize;
const TOO_LARGE: (Number, Relation, Number) = (Whole(31337), Relation::AtLeast, Whole(LIMIT));
const LARGE: &[u8] = &31337i64.to_le_bytes();

#[test]
fn either_end_of_a_range() {
    check("range", (OWN, LARGE), 1, TOO_LARGE);
    check("range", (OWN, &(1i64 << 40).to_le_bytes()), 1, (Whole(1 << 40), Relation::AtLeast, Whole(LIMIT)));
    check("range", (OWN, &(-7i64).to_le_bytes()), 1, (Whole(-7), Relation::Below, Whole(0)));
}

#[test]
fn outcomes_that_are_kept_in_words() {
    check("label", (OWN, LARGE), 1, TOO_LARGE);
    check("label", (OWN, &(-1i64).to_le_bytes()), 1, (Whole(-1), Relation::Below, Whole(0)));
}

#[test]
fn other_types() {
    check("constant", (OWN, &10i32.to_le_bytes()), 1, (Whole(10), Relation::AtLeast, Whole(10)));
    check("narrow", (OWN, &(-3i8).to_le_bytes()), 1, (Whole(-3), Relation::Below, Whole(LIMIT)));
    check("real", (OWN, &1.5f32.to_le_bytes()), 1, (Real(1.5), Relation::Above, Real(1.0)));
    check("real", (OWN, &(-0.25f32).to_le_bytes()), 1, (Real(-0.25), Relation::Below, Real(0.0)));
}

#[test]
fn divisions_and_loops_are_followed() {
    check("divided", (OWN / 3, LARGE), 3, TOO_LARGE);
    check("divided_long", (((OWN << 33) + 5) / 3_000_000_019, LARGE), 3_000_000_019, TOO_LARGE);
    check("looped", (41, LARGE), 64, TOO_LARGE);
}

#[test]
fn a_value_is_told_from_what_was_computed_from_it() {
    for verdict in verdicts("wrapped", OWN, &(-2500i64).to_le_bytes(), 1) {
        let Culprit { value, computed, relation, limit, .. } = verdict.unwrap();
        assert_eq!((value, computed, relation, limit), (Whole(-2500), Some(Whole(-1500)), Relation::Below, Whole(0)));
    }
}

#[test]
fn there_is_no_answer_unless_one_element_is_to_blame() {
    for kernel in ["two_elements", "neighbours", "enabled", "overwritten", "shifted"] {
        assert_eq!(verdicts(kernel, OWN, LARGE, 1), vec![None; 5], "{kernel}");
    }
}

#[test]
fn there_is_no_answer_if_the_memory_has_changed() {
    assert_eq!(verdicts("range", OWN, &5i64.to_le_bytes(), 1), vec![None; 5]);
}

/// The verdict for each size of the block, when the ids are all in range but for these.
fn verdicts_on_ids(bad: &[(usize, i64)]) -> Vec<Option<(u64, Number, Relation, Number)>> {
    let mut ids = Vec::from_iter((0..1024).map(|row| row * 37 % 1000 - row % 3 * 500));
    bad.iter().for_each(|&(row, id)| ids[row] = id);
    let cells = Vec::from_iter(ids.into_iter().flat_map(i64::to_le_bytes));
    let describe = |found: Culprit| ((found.address - CELLS) / 8, found.value, found.relation, found.limit);
    verdicts_in("triton-assertions", "embedding", &cells, 0).into_iter().map(|found| found.map(describe)).collect()
}

#[test]
fn a_thread_that_tests_several_ids_at_once_names_the_bad_one() {
    // In the smallest block this thread has one row, and in the others a pair in every 256.
    for (id, relation, limit) in
        [(31337, Relation::AtLeast, LIMIT), (1000, Relation::AtLeast, LIMIT), (-1001, Relation::Below, 0)]
    {
        let found = |row| Some((row as u64, Whole(id.into()), relation, Whole(limit)));
        assert_eq!(verdicts_on_ids(&[(OWN, id)]), [found(OWN), None, None, None, None]);
        for row in [2 * OWN, 2 * OWN + 1] {
            assert_eq!(verdicts_on_ids(&[(row, id)]), [None, found(row), found(row), found(row), found(row)]);
        }
        let row = 768 + 2 * OWN + 1;
        assert_eq!(verdicts_on_ids(&[(row, id)]), [None, None, None, found(row), None]);
    }
}

#[test]
fn of_several_bad_ids_one_is_named() {
    let bad = [(2 * OWN, 5000), (2 * OWN + 1, 6000)];
    for (row, value, ..) in verdicts_on_ids(&bad).into_iter().skip(1).map(Option::unwrap) {
        assert!(bad.iter().any(|&(own, id)| (own as u64, Whole(id.into())) == (row, value)));
    }
}
