//! The decoder against nvdisasm, whose verdicts `scripts/list-instructions` has written down.

use cuda_code::sass::{Access, Effect, Flow, Instruction, Region};

fn samples() -> Vec<(Instruction, Vec<&'static str>)> {
    let lines = include_str!("../../tests/data/instructions.txt").lines().skip(1);
    let samples = lines.map(|line| line.split(' ').collect::<Vec<_>>()).map(|words| {
        let bits = u128::from_str_radix(words[1], 16).unwrap();
        (Instruction { bits, architecture: words[0].parse().unwrap() }, words[2..].to_vec())
    });
    samples.collect()
}

#[test]
fn every_sample_has_the_name_that_nvdisasm_gives_it() {
    for (instruction, words) in samples() {
        assert_eq!(instruction.opcode().mnemonic(), Some(words[0]), "{instruction:x?}");
    }
}

#[test]
fn control_flow_agrees_with_nvdisasm() {
    assert!(samples().len() > 300);
    for (instruction, words) in samples() {
        let expected = match words[0] {
            "BRA" => Flow::Branch(words[1].parse().unwrap()),
            "BSYNC" | "WARPSYNC" => Flow::Converge,
            "BAR" | "UCGABAR_WAIT" => Flow::Barrier,
            "BPT" => Flow::Trap,
            "CALL" | "RET" | "EXIT" | "BRX" | "BRXU" | "JMP" | "JMX" => Flow::Elsewhere,
            _ => Flow::Straight,
        };
        assert_eq!(instruction.flow(), expected, "{words:?}");
    }
}

/// As nvdisasm writes it, without the marks of width.
fn operand(access: &Access) -> String {
    let scale = if access.scale == 1 { String::new() } else { format!(".X{}", access.scale) };
    let register = access.register.map(|register| format!("R{}{scale}", register.index));
    let uniform = access.uniform.map(|uniform| format!("UR{}", uniform.index));
    let sign = if access.offset < 0 { "-" } else { "" };
    let offset = (access.offset != 0).then(|| format!("{sign}{:#x}", access.offset.abs()));
    let terms: Vec<String> = [register, uniform, offset].into_iter().flatten().collect();
    format!("[{}]", if terms.is_empty() { "RZ".into() } else { terms.join("+") })
}

#[test]
fn memory_operands_agree_with_nvdisasm() {
    let mut checked = 0;
    for (instruction, words) in samples() {
        let expected = match words[0] {
            "LD" => Some((Region::Generic, Effect::Load)),
            "LDG" | "LDGSTS" => Some((Region::Global, Effect::Load)),
            "LDS" => Some((Region::Shared, Effect::Load)),
            "LDL" => Some((Region::Local, Effect::Load)),
            "ST" => Some((Region::Generic, Effect::Store)),
            "STG" => Some((Region::Global, Effect::Store)),
            "STS" => Some((Region::Shared, Effect::Store)),
            "STL" => Some((Region::Local, Effect::Store)),
            "ATOMS" => Some((Region::Shared, Effect::Atomic)),
            "RED" | "REDG" => Some((Region::Global, Effect::Atomic)),
            "ATOM" if instruction.architecture < 100 => Some((Region::Generic, Effect::Atomic)),
            "ATOMG" if instruction.architecture < 100 => Some((Region::Global, Effect::Atomic)),
            _ => None,
        };
        let access = instruction.access();
        assert_eq!(access.map(|access| (access.region, access.effect)), expected, "{words:?}");
        let Some(access) = access else { continue };
        let sizes = [("8", 1), ("16", 2), ("64", 8), ("128", 16)];
        let modifiers: Vec<&str> = words[2].split('.').map(|word| word.trim_start_matches(['U', 'S', 'F'])).collect();
        let size = sizes.iter().find(|(bits, _)| modifiers.contains(bits)).map_or(4, |size| size.1);
        let text = words[3].replace(".64", "").replace(".U32", "").replace("+URZ", "");
        assert_eq!((operand(&access), access.size), (text, size), "{} {words:?}", instruction.architecture);
        let is_wide = words[2].contains(".E") && !words[3].contains(".U32");
        assert!(access.register.is_none_or(|register| register.is_wide == is_wide), "{words:?}");
        checked += 1;
    }
    assert!(checked > 150);
}
