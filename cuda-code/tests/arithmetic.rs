//! The results of the instructions that addresses are made with. Each is given with nvdisasm's reading of its bits.

use cuda_code::ids::Bank::{self, General, Predicate, Uniform};
use cuda_code::sass::{Input, Instruction};

/// Runs an instruction on pairs of registers, and returns the pair or the predicate at `output`. A constant's value is
/// its offset, and every predicate is false.
fn run(architecture: u32, bits: u128, pairs: &[(Bank, u32, u64)], (bank, index): (Bank, u32)) -> u64 {
    let instruction = Instruction { bits, architecture };
    let read = &mut |input| match input {
        Input::Register(bank, _) if bank.is_predicate() => Some(0),
        Input::Register(bank, index) => {
            let &(.., value) = pairs.iter().find(|pair| (pair.0, pair.1) == (bank, index & !1))?;
            Some((value >> (32 * (index & 1))) as u32)
        }
        Input::Constant(_, offset, _) => Some(offset as u32),
        Input::Special(_) => None,
    };
    assert!(instruction.may_write(bank, index));
    let words = (0..2).filter(|word| instruction.may_write(bank, index + word));
    words.map(|word| u64::from(instruction.result(bank, index + word, read).unwrap()) << (32 * word)).sum()
}

#[test]
fn sums_of_pairs_carry() {
    let pairs = [(General, 4, 0x7f00_ffff_fff0), (General, 12, 0x20), (Uniform, 4, 0x1_ffff_ffc0)];
    // IADD.64 R8, R4, R12
    assert_eq!(run(120, 0x001fca00078e0200_0000000c04087235, &pairs, (General, 8)), 0x7f01_0000_0010);
    // IADD.64 R8, R4, -R12
    assert_eq!(run(120, 0x001fca00078e0200_8000000c04087235, &pairs, (General, 8)), 0x7f00_ffff_ffd0);
    // IADD.64 R4, R4, -0x7ffffff8
    assert_eq!(run(120, 0x004fe400078e0200_8000000804047835, &pairs, (General, 4)), 0x7f00_7fff_fff8);
    // IADD R8, R4, R12
    assert_eq!(run(120, 0x001fca00078e0000_0000000c04087235, &pairs, (General, 8)), 0x10);
    // UIADD3.64 UR4, UPT, UPT, UR4, 0x40, URZ
    assert_eq!(run(100, 0x004fe4000fffe0ff_0000004004047897, &pairs, (Uniform, 4)), 0x2_0000_0000);
    // UIADD3.64 UR4, UR4, 0x40, URZ
    assert_eq!(run(90, 0x000fe4000fffe03f_0000004004047897, &pairs, (Uniform, 4)), 0x2_0000_0000);
}

#[test]
fn pairs_are_moved_compared_and_chosen() {
    let pairs = [(General, 4, 5 << 32), (General, 8, 1 << 32), (General, 10, u64::MAX), (General, 12, 7 << 32)];
    // MOV.64 R6, R4
    assert_eq!(run(120, 0x010fcc0000010f00_0000000400067202, &pairs, (General, 6)), 5 << 32);
    // MOV.64 R6, 0x112233445566
    assert_eq!(run(120, 0x000fcc0000000011_2233445566067402, &pairs, (General, 6)), 0x1122_3344_5566);
    // SEL.64 R12, R4, R12, !P0
    assert_eq!(run(120, 0x000fc60004000000_0000000c040c7607, &pairs, (General, 12)), 5 << 32);
    // USEL.64 UR16, UR22, UR20, !UP1
    assert_eq!(
        run(120, 0x008fe2000c800000_0000001416107c87, &[(Uniform, 22, 9 << 32), (Uniform, 20, 1)], (Uniform, 16)),
        9 << 32
    );
    // IMNMX.U64 PT, PT, R6, R10, R8, PT, !PT
    assert_eq!(run(120, 0x001fcc0003ffe400_000000080a067217, &pairs, (General, 6)), 1 << 32);
    // IMNMX.S64 PT, PT, R6, R10, R8, PT, !PT
    assert_eq!(run(120, 0x001fcc0003ffe600_000000080a067217, &pairs, (General, 6)), u64::MAX);
    // ISETP.GE.U64.AND P0, PT, R10, R8, PT
    assert_eq!(run(120, 0x004fdc0003f16070_000000080a00720c, &pairs, (Predicate, 0)), 1);
    // ISETP.GE.S64.AND P0, PT, R10, R8, PT
    assert_eq!(run(120, 0x004fdc0003f16270_000000080a00720c, &pairs, (Predicate, 0)), 0);
}

#[test]
fn constants_and_high_uniform_registers_are_read() {
    // LDCU.64 UR6, c[0x0][0x358]
    assert_eq!(run(100, 0x000e220008000a00_00006b00ff0677ac, &[], (Uniform, 6)), 0x35c_0000_0358);
    // LDCU UR70, c[0x0][0x398]
    assert_eq!(run(120, 0x000e620008000800_00007300ff4677ac, &[], (Uniform, 70)), 0x398);
    // IMAD R5, R5, UR63, R0
    let pairs = [(General, 4, 3 << 32), (General, 0, 1), (Uniform, 62, 100 << 32)];
    assert_eq!(run(100, 0x002fca000f8e0200_0000003f05057c24, &pairs, (General, 5)), 301);
    // IMAD.WIDE R6, R11, -0x3, R6
    let pairs = [(General, 10, 2 << 32), (General, 6, 1 << 32)];
    assert_eq!(run(100, 0x010fe200078e0206_fffffffd0b067825, &pairs, (General, 6)), 0xffff_fffa);
}
