//! The decoder against nvdisasm, whose verdicts `scripts/list-instructions` has written down.

use gpu_target::sass::{Flow, Instruction};

#[test]
fn control_flow_agrees_with_nvdisasm() {
    let listing = include_str!("../../tests/data/instructions.txt");
    let samples: Vec<Vec<&str>> = listing.lines().skip(1).map(|line| line.split(' ').collect()).collect();
    assert!(samples.len() > 300);
    for sample in samples {
        let expected = match sample[2] {
            "BRA" => Flow::Branch(sample[3].parse().unwrap()),
            "BSYNC" | "WARPSYNC" => Flow::Converge,
            "BAR" | "UCGABAR_WAIT" => Flow::Barrier,
            "BPT" => Flow::Trap,
            "CALL" | "RET" | "EXIT" | "BRX" | "BRXU" | "JMP" | "JMX" => Flow::Elsewhere,
            _ => Flow::Straight,
        };
        let bits = u128::from_str_radix(sample[1], 16).unwrap();
        assert_eq!(Instruction { bits, architecture: sample[0].parse().unwrap() }.flow(), expected, "{sample:?}");
    }
}
