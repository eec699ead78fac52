//! Breakpoints in kernels.

use cuda_code::cubin::Cubin;
use cuda_code::ids::{Bank, SectionIndex};
use cuda_code::rewrite::Condition::{self, All, Any, Compare};
use cuda_code::rewrite::Reading::{Float, Signed, Unsigned};
use cuda_code::rewrite::Word::{Block, Constant, InBank, Thread};
use cuda_code::rewrite::{
    Breakpoint, Operator, Outcomes, Rewriter, SecondForm, Shift, Switchboard, Word, add_breakpoints, restore,
};
use cuda_code::sass::Registers;

use crate::launch::{Launch, Outcome};
use crate::processor::Memory;
use crate::samples;

pub const SWITCHES: Switchboard = Switchboard { address: 0x3_0200_0000 };
const NUMBER: u32 = 9;

struct Kernel {
    architecture: u32,
    cubin: Vec<u8>,
    section: SectionIndex,
    length: usize,
}

impl Kernel {
    fn of(launch: &Launch, architecture: u32) -> Self {
        let cubin = samples::cubin("checked", architecture);
        let rewriter = Rewriter::new(&cubin, SecondForm::Refuse).unwrap();
        let (section, _) =
            *rewriter.kernels().unwrap().iter().find(|own| own.1 == launch.to_string().as_bytes()).unwrap();
        let code = rewriter.code().iter().find(|code| code.index == section).unwrap();
        let length = code.instructions().count();
        Self { architecture, cubin, section, length }
    }

    fn breakpoint(&self, index: usize, condition: Condition) -> Breakpoint {
        Breakpoint {
            number: NUMBER,
            section: self.section,
            offset: 16 * index as u64,
            condition,
            shown: Registers::NONE,
        }
    }

    /// Returns `None` if none of the breakpoints can be added. Otherwise it also says whether a debugger was called.
    fn run(&self, launch: &Launch, breakpoints: &[Breakpoint], is_on: bool) -> Option<(Outcome, bool)> {
        let (rewritten, added) = add_breakpoints(&self.cubin, breakpoints, SWITCHES).unwrap();
        let (image, mut global) = (rewritten.image.unwrap(), Memory::default());
        let (original, map) = restore(&image).unwrap().unwrap();
        assert_eq!(original, self.cubin);
        assert_eq!(Vec::from_iter(map.trampolines().filter_map(|(_, own)| Some(own.gate.as_ref()?.number))), added);

        global.write(SWITCHES.address + Switchboard::CALL_OFFSET, &[1]);
        global.write(SWITCHES.address + Switchboard::switch_offset(NUMBER), &[is_on.into()]);
        let outcome = launch.run_image(self.architecture, image, self.section, Memory::default(), &mut global);
        (added.is_empty() == breakpoints.is_empty())
            .then(|| (outcome, global.word(SWITCHES.address + Switchboard::CALL_OFFSET) == 0))
    }
}

fn shift() -> Launch {
    Launch::of("shift", 64).array([0; 128]).array(100..228).number(0).number(128)
}

fn is(word: Word, value: u32) -> Condition {
    Compare(Unsigned, Outcomes::EQUAL, [word, Constant(value)])
}

#[test]
fn those_that_are_off_change_no_result_at_any_instruction() {
    let crowded = Launch::of("crowded", 32).array([0; 1024]).array(0..100).number(3);
    let never = All(vec![is(Block(0), 1), Any(vec![is(Thread(0), 64), is(Word::Register(Bank::General, 1), 3)])]);
    for (launch, architecture) in [shift(), crowded].iter().flat_map(|launch| [(launch, 80), (launch, 90)]) {
        let kernel = Kernel::of(launch, architecture);
        let (plain, _) = kernel.run(launch, &[], false).unwrap();
        for condition in [Condition::ALWAYS, never.clone()] {
            let everywhere = Vec::from_iter((0..kernel.length).map(|at| kernel.breakpoint(at, condition.clone())));
            let (outcome, has_called) = kernel.run(launch, &everywhere, false).unwrap();
            assert_eq!((outcome.has_trapped, has_called, &outcome.contents), (false, false, &plain.contents));
        }
    }
}

#[test]
fn a_warp_calls_only_where_the_condition_holds_in_some_lane() {
    let (less, greater) = (Outcomes::LESS, Outcomes::GREATER);
    let below = |number: u32| Thread(0).with(Operator::Subtract, Constant(number));
    let nan = Thread(0).with(Operator::Or, Constant(f32::NAN.to_bits()));
    let one = Block(0).with(Operator::Multiply, Constant(1f32.to_bits()));
    // The threads are 0 to 63 of block 1.
    let cases = [
        (Condition::ALWAYS, true),
        (Any(vec![]), false),
        (is(Thread(0), 63), true),
        (is(Thread(0), 64), false),
        (All(vec![is(Block(0), 1), is(Thread(0), 40)]), true),
        (All(vec![is(Thread(0), 41), is(Thread(0), 40)]), false),
        (Any(vec![is(Thread(0), 70), All(vec![is(Block(0), 1), is(Thread(0), 5)])]), true),
        (Any(vec![is(Thread(0), 5), All(vec![is(Block(0), 2), is(Thread(0), 6)])]), true),
        (Any(vec![is(Thread(0), 70), All(vec![is(Block(0), 2), is(Thread(0), 5)])]), false),
        (All(vec![is(Thread(0), 4), Any(vec![is(Thread(0), 5), is(Thread(0), 6)])]), false),
        (All(vec![is(Thread(0), 6), Any(vec![is(Thread(0), 5), is(Thread(0), 6)])]), true),
        (Compare(Signed, less, [below(1), Constant(0)]), true),
        (Compare(Unsigned, less, [below(1), Constant(0)]), false),
        (Compare(Signed, greater, [Thread(0), InBank(0)]), false),
        (is(InBank(0).with(Operator::Subtract, Thread(0)), 1), true),
        (is(InBank(0).with(Operator::Subtract, Thread(0)), 0), false),
        (is(Block(0).with(Operator::Multiply, InBank(0)).with(Operator::Add, Thread(0)), 127), true),
        (is(Thread(0).with(Operator::Xor, Constant(0x41)).with(Operator::And, Constant(0x40)), 0), false),
        (is(below(64).shifted(Shift::RightWithSign, 6), u32::MAX), true),
        (is(below(64).shifted(Shift::Right, 6), u32::MAX), false),
        (is(Thread(0).shifted(Shift::Left, 4), 0x3f0), true),
        (Compare(Float, Outcomes::UNORDERED, [nan.clone(), Constant(0)]), true),
        (Compare(Float, !Outcomes::UNORDERED, [nan.clone(), nan]), false),
        (Compare(Float, greater, [one.clone(), Constant((-2f32).to_bits())]), true),
        (Compare(Float, less, [one, Constant(0.5f32.to_bits())]), false),
    ];
    for architecture in [80, 90] {
        let kernel = Kernel::of(&shift(), architecture);
        for (condition, holds) in &cases {
            let (outcome, has_called) = kernel.run(&shift(), &[kernel.breakpoint(1, condition.clone())], true).unwrap();
            assert_eq!((outcome.has_trapped, has_called), (*holds, *holds), "sm_{architecture}: {condition:x?}");
        }
    }
}

#[test]
fn a_small_kernel_is_given_the_registers_that_the_test_needs() {
    for architecture in [80, 90] {
        let kernel = Kernel::of(&shift(), architecture);
        let shown = Registers::span(Bank::General, 0, 20);
        let breakpoint = Breakpoint { shown, ..kernel.breakpoint(1, is(Thread(0), 63)) };
        assert!(kernel.run(&shift(), std::slice::from_ref(&breakpoint), true).unwrap().1);

        // The test takes R20 and R21, and the hardware two more. `.nv.info` has the count after the kernel's symbol.
        let image = add_breakpoints(&kernel.cubin, &[breakpoint], SWITCHES).unwrap().0.image.unwrap();
        let symbol = Cubin::parse(image.clone().into())
            .unwrap()
            .functions
            .iter()
            .find(|own| own.name == "shift")
            .unwrap()
            .symbol;
        let attribute = [[4, 0x2f, 8, 0], symbol.to_le_bytes(), 24u32.to_le_bytes()].concat();
        assert!(image.windows(attribute.len()).any(|bytes| bytes == attribute), "sm_{architecture}");
    }
}

#[test]
fn one_is_refused_where_a_debugger_may_show_every_register() {
    let kernel = Kernel::of(&shift(), 90);
    let breakpoint = Breakpoint { shown: Registers::ALL, ..kernel.breakpoint(1, Condition::ALWAYS) };
    assert!(kernel.run(&shift(), &[breakpoint], true).is_none());
}
