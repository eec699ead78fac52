//! The model runs the kernels of `modelled.cu` in one warp. The expected values follow from that source.

mod samples;

use cuda_code::cubin::Cubin;
use cuda_code::ids::Bank;
use cuda_code::model::{Control, SeenResults, Surroundings, WarpRegisters, Write, execute};
use cuda_code::sass::{INSTRUCTION_SIZE, Input, Instruction, Operand, Region};
use proptest::prelude::*;

const IN: u64 = 0x1000;
const OUT: u64 = 0x2000;
const ROW: usize = 16;
const SR_TID_X: u64 = 33;

/// Shared memory lies below the input.
struct Flat {
    parameter_base: u64,
    memory: Vec<u8>,
}

impl Flat {
    fn bytes(&mut self, instruction: Instruction, lane: u32, registers: &WarpRegisters) -> Option<&mut [u8]> {
        let access = instruction.access()?;
        let low = |bank, part: Option<Operand>| part.map_or(Some(0), |own| registers.get(bank, own.index, lane));
        let base = low(Bank::General, access.register)?.wrapping_add(low(Bank::Uniform, access.uniform)?);
        let address = u64::from(base).checked_add_signed(access.offset)?;
        ((address < IN) == (access.region == Region::Shared)).then_some(())?;
        self.memory.get_mut(address as usize..)?.get_mut(..access.size as usize)
    }
}

impl Surroundings for Flat {
    fn input(&mut self, lane: u32, input: Input) -> Option<u32> {
        Some(match input {
            Input::Constant(0, offset, _) if offset == self.parameter_base => IN as u32,
            Input::Constant(0, offset, _) if offset == self.parameter_base + 8 => OUT as u32,
            Input::Special(SR_TID_X) => lane,
            _ => 0,
        })
    }

    fn load(&mut self, instruction: Instruction, lane: u32, registers: &WarpRegisters, bytes: &mut [u8]) -> Option<()> {
        self.bytes(instruction, lane, registers).map(|own| bytes.copy_from_slice(own))
    }

    fn store(&mut self, instruction: Instruction, lane: u32, registers: &WarpRegisters, bytes: &[u8]) -> Option<()> {
        self.bytes(instruction, lane, registers).map(|own| own.copy_from_slice(bytes))
    }
}

fn flat(parameter_base: u64) -> Flat {
    Flat { parameter_base, memory: vec![0; 2 * OUT as usize] }
}

/// Returns each lane's row.
fn run(kernel: &str, input: &[u32]) -> Vec<[u32; ROW]> {
    let cubin = Cubin::parse(samples::cubin("modelled", 90).into()).unwrap();
    let mut offset = cubin.functions.iter().find(|function| function.name == kernel).unwrap().range.start;
    let (mut flat, mut registers) = (flat(cubin.parameter_base), WarpRegisters::new(!0));
    let input = Vec::from_iter(input.iter().flat_map(|word| word.to_le_bytes()));
    flat.memory[IN as usize..][..input.len()].copy_from_slice(&input);
    while let Some(instruction) = cubin.instruction(offset).filter(|own| !own.is_exit()) {
        let outcome = execute(instruction, &registers, &SeenResults::default(), &mut flat);
        let outcome =
            outcome.unwrap_or_else(|| panic!("{:?} {:x} has no outcome", instruction.opcode(), instruction.bits));
        outcome.writes.iter().for_each(|write| registers.apply(write));
        let distance = if let Control::Branch(distance) = outcome.control { distance } else { 0 };
        offset = (offset + INSTRUCTION_SIZE).wrapping_add_signed(distance);
    }
    let words = Vec::from_iter(flat.memory[OUT as usize..].as_chunks().0.iter().copied().map(u32::from_le_bytes));
    words.as_chunks().0[..32].into()
}

fn few() -> ProptestConfig {
    ProptestConfig { cases: 30, ..samples::seeded() }
}

proptest! {
    #![proptest_config(few())]

    #[test]
    fn floats(input in prop::collection::vec(prop_oneof![-4f32..4.0, -3e9f32..5e9, Just(2.5f32), Just(-0f32)], 34)) {
        let rows = run("floats", &Vec::from_iter(input.iter().map(|value| value.to_bits())));
        for (row, &[x, y, z]) in rows.iter().zip(input.array_windows()) {
            let upwards = |word: u32| Some(word as f32).filter(|&near| near as u64 >= word.into()).unwrap_or((word as f32).next_up());
            let least = if x.total_cmp(&-y).is_lt() { x } else { -y };
            let reals = [
                x - y.abs(), -x * 2.5, (-x).mul_add(y, -z), x.mul_add(y.abs(), 1.5), (x + y).clamp(0.0, 1.0).abs(), least,
                x.max(0.25), if x.abs() > y { y } else { z }, x.to_bits() as i32 as f32, upwards(y.to_bits()),
            ];
            prop_assert_eq!(&row[..10], reals.map(f32::to_bits));
            let whole = [x as i32, y.round_ties_even() as i32, z.floor() as i32, x.ceil() as u32 as i32];
            prop_assert_eq!(&row[10..14], whole.map(i32::cast_unsigned));
        }
    }

    #[test]
    fn exchanges(input in prop::collection::vec(2u32.., 32)) {
        let ballot: u32 = (0..32).map(|lane| input[lane] >> 31 << lane).sum();
        for (lane, row) in run("exchanges", &input).iter().enumerate() {
            let sources = [
                5, lane / 8 * 8 + (lane + 3) % 8, if lane < 2 { lane } else { lane - 2 }, lane - usize::from(lane % 4 != 0),
                if lane % 16 < 13 { lane + 3 } else { lane }, lane ^ 9,
            ];
            prop_assert_eq!(&row[..6], sources.map(|source| input[source]));
            prop_assert_eq!(&row[6..8], [ballot, u32::from(ballot == !0) + 2 * u32::from(ballot != 0) + 4]);
        }
    }

    #[test]
    fn transfers(input in prop::collection::vec(any::<u32>(), 32)) {
        for (lane, row) in run("transfers", &input).iter().enumerate() {
            let total = input[..30].iter().fold(0u32, |total, word| total.wrapping_mul(3).wrapping_add(word ^ lane as u32));
            let half = (input[31 - lane] >> 12) as i16;
            prop_assert_eq!(&row[..4], [(input[lane] as i32 >> 24) as u32, input[lane] >> 16, half as u32, total]);
            prop_assert_eq!(&row[4..8], &input[lane % 8 * 4..][..4]);
        }
    }
}

/// Every general register and predicate has this word in the odd lanes, and zero in the even ones.
fn registers_with(word: u32) -> WarpRegisters {
    let mut registers = WarpRegisters::new(!0);
    for bank in [Bank::General, Bank::Predicate] {
        let words = std::array::from_fn(|lane| word * (lane as u32 % 2));
        (0..bank.size()).for_each(|index| registers.apply(&Write { bank, index, words }));
    }
    registers
}

#[test]
fn what_is_not_certain_has_no_outcome() {
    for (bits, text) in [
        (0x000fe20000004000_c0000002030b7221, "FADD.RM R11, R3, -|R2|"),
        (0x000fe20000410000_3f00000002147820, "FMUL.FTZ R20, R2, 0.5, which is below the normal numbers"),
        (0x000e300000001000_0000000600037308, "MUFU.RCP R3, R6"),
        (0x002ee2000c1f5900_000000040c1d7981, "LDG.E.STRONG.SYS R29, desc[UR4][R12.64]"),
        (0x003fde00000e0000_00000000080472ca, "R2UR UR4, R8, which differs by lane"),
        (0x003fde0003800000_0000000000fc0947, "@P0 BRA, which only some lanes take"),
        (0x000fea0003800000_000000000000094d, "@P0 EXIT"),
        (0x000fec0000010000_0000000000007b1d, "BAR.SYNC 0"),
        (0x008fe20000000000_0000001618167228, "DMUL R22, R24, R22"),
    ] {
        let instruction = Instruction { bits, architecture: 90 };
        let registers = registers_with(f32::MIN_POSITIVE.to_bits());
        assert!(execute(instruction, &registers, &SeenResults::default(), &mut flat(0)).is_none(), "{text}");
    }
}

#[test]
fn an_approximation_is_known_for_the_operands_that_the_hardware_has_had() {
    // MUFU.RCP R3, R6
    let instruction = Instruction { bits: 0x000e300000001000_0000000600037308, architecture: 90 };
    let (mut seen, three) = (SeenResults::default(), registers_with(3f32.to_bits()));
    seen.note(instruction, &three, &registers_with(0x3eaa_aaab));
    assert_eq!(execute(instruction, &three, &seen, &mut flat(0)).unwrap().writes[0].words[..2], [0, 0x3eaa_aaab]);
    assert!(execute(instruction, &registers_with(5f32.to_bits()), &seen, &mut flat(0)).is_none());
}

proptest! {
    #![proptest_config(samples::seeded())]

    #[test]
    fn any_bits_are_computed_or_refused(bits: u128, word: u32) {
        let instruction = Instruction { bits, architecture: 90 };
        let outcome = execute(instruction, &registers_with(word), &SeenResults::default(), &mut flat(0));
        for write in outcome.into_iter().flat_map(|outcome| outcome.writes) {
            prop_assert!(write.index < write.bank.size());
        }
    }
}
