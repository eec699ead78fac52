//! The decoder against nvdisasm, whose verdicts `scripts/list-instructions` has written down.

use cuda_code::sass::{Access, BulkPlace, Effect, Flow, Instruction, Quantity, Region, Wait};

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

fn without_widths(operand: &str) -> String {
    operand.replace(".64", "").replace(".U32", "").replace("+URZ", "")
}

/// The bytes that modifiers such as `.E.ADD.F16x4` stand for.
fn size(modifiers: &str) -> u32 {
    let bits = modifiers.split('.').find_map(|word| {
        let word = word.trim_start_matches(['U', 'S', 'B', 'F']);
        let (bits, count) = word.split_once('x').unwrap_or((word, "1"));
        Some(bits.parse::<u32>().ok()? * count.parse::<u32>().ok()?)
    });
    bits.unwrap_or(32) / 8
}

#[test]
fn memory_operands_agree_with_nvdisasm() {
    let mut checked = 0;
    for (instruction, words) in samples() {
        let expected = match words[0] {
            "LD" => Some((Region::Generic, Effect::Load)),
            "LDG" | "LDGSTS" => Some((Region::Global, Effect::Load)),
            "LDS" | "LDSM" => Some((Region::Shared, Effect::Load)),
            "LDL" => Some((Region::Local, Effect::Load)),
            "ST" => Some((Region::Generic, Effect::Store)),
            "STG" => Some((Region::Global, Effect::Store)),
            "STS" | "STSM" => Some((Region::Shared, Effect::Store)),
            "STL" => Some((Region::Local, Effect::Store)),
            "ATOMS" => Some((Region::Shared, Effect::Atomic)),
            "RED" | "REDG" => Some((Region::Global, Effect::Atomic)),
            "ATOM" => Some((Region::Generic, Effect::Atomic)),
            "ATOMG" => Some((Region::Global, Effect::Atomic)),
            _ => None,
        };
        let access = instruction.access();
        assert_eq!(access.map(|access| (access.region, access.effect)), expected, "{words:?}");
        let Some(access) = access else { continue };
        let size = if words[0].ends_with("SM") { 16 } else { size(words[2]) };
        let text = without_widths(words[3]);
        assert_eq!((operand(&access), access.size), (text, size), "{} {words:?}", instruction.architecture);
        let is_wide = words[2].split('.').any(|modifier| modifier == "E") && !words[3].contains(".U32");
        assert!(access.register.is_none_or(|register| register.is_wide == is_wide), "{words:?}");
        checked += 1;
    }
    assert!(checked > 400);
}

/// The samples whose mnemonics start with `prefix`, each with its mnemonic and modifiers, and its operands.
fn spelled_out(prefix: &str) -> Vec<(Instruction, String, Vec<String>)> {
    let chosen = samples().into_iter().filter(|(_, words)| words[0].starts_with(prefix));
    let split = chosen.filter_map(|(instruction, words)| {
        let text = &words[words.iter().position(|&word| word == "|")? + 1..];
        let modifiers = text.first().filter(|word| word.starts_with('.')).copied();
        let operands =
            text[usize::from(modifiers.is_some())..].iter().map(|word| without_widths(word.trim_end_matches(',')));
        Some((instruction, format!("{}{}", words[0], modifiers.unwrap_or_default()), operands.collect()))
    });
    let found: Vec<_> = split.collect();
    assert!(!found.is_empty(), "no sample of {prefix}");
    found
}

#[test]
fn a_matrix_takes_addresses_from_eight_lanes() {
    let matrices: Vec<_> = samples().into_iter().filter(|(_, words)| ["LDSM", "STSM"].contains(&words[0])).collect();
    assert!(matrices.len() > 10);
    for (instruction, words) in matrices {
        let count = words[2].rsplit('.').next().unwrap().parse().unwrap_or(1);
        assert_eq!(instruction.addressing_lanes().trailing_ones(), 8 * count, "{words:?}");
    }
}

#[test]
fn both_ends_of_a_lanes_copy_agree_with_nvdisasm() {
    for (instruction, _, operands) in spelled_out("LDGSTS") {
        assert_eq!(operand(&instruction.copy_destination().unwrap()), operands[0]);
        let condition = instruction.copy_condition();
        let text = condition.map(|(index, value)| format!("{}P{index}", if value { "" } else { "!" }));
        assert_eq!(text.as_ref(), operands.get(2));
    }
}

#[test]
fn bulk_copies_agree_with_nvdisasm() {
    for (instruction, name, operands) in spelled_out("UBLK") {
        let copy = instruction.bulk_copy().unwrap();
        let [(to_space, to), (from_space, from)] = [copy.destination, copy.source].map(|place| match place {
            BulkPlace::Shared(index) => ("S", format!("[UR{index}]")),
            BulkPlace::Global(index) => ("G", format!("[UR{index}]")),
            BulkPlace::Tensor { .. } => panic!("{name} copies no tensor"),
        });
        assert_eq!([to, from, format!("UR{}", copy.size.unwrap())], operands[..]);
        let operation = if copy.effect == Effect::Atomic { "UBLKRED" } else { "UBLKCP" };
        assert!(name.starts_with(&format!("{operation}.{to_space}.{from_space}")), "{name}");
    }
    for (instruction, name, operands) in spelled_out("UTMA") {
        let copy = instruction.bulk_copy().unwrap();
        let ends =
            if name.starts_with("UTMALDG") { (copy.destination, copy.source) } else { (copy.source, copy.destination) };
        let (BulkPlace::Shared(shared), BulkPlace::Tensor { map, dimensions, .. }) = ends else {
            panic!("{name}: {copy:?}")
        };
        assert_eq!([format!("[UR{shared}]"), format!("[UR{map}]")], operands[..]);
        assert!(name.contains(&format!(".{dimensions}D")), "{name}");
    }
}

fn quantity(quantity: Quantity) -> String {
    match quantity {
        Quantity::Immediate(value) => format!("{value:#x}"),
        Quantity::Constant { bank, offset } => format!("c[{bank:#x}][{offset:#x}]"),
        Quantity::Register { index, .. } => format!("R{index}"),
    }
}

#[test]
fn waits_agree_with_nvdisasm() {
    for (instruction, name, mut operands) in ["BAR", "BSYNC", "WARPSYNC", "SYNCS"].into_iter().flat_map(spelled_out) {
        let found = match instruction.wait() {
            Some(Wait::Block { barrier, threads }) => {
                operands.retain(|operand| !operand.contains('P'));
                [Some(barrier), threads].into_iter().flatten().map(quantity).collect()
            }
            Some(Wait::Mbarrier { address, parity, outcome, sleeps }) => {
                assert_eq!(sleeps, name.contains("TRYWAIT"));
                vec![format!("P{outcome}"), operand(&address), quantity(parity).replace("0x0", "RZ")]
            }
            Some(Wait::Lanes { mask: Quantity::Immediate(u32::MAX) }) if name.ends_with(".ALL") => Vec::new(),
            Some(Wait::Lanes { mask }) => vec![quantity(mask)],
            Some(Wait::Reconvergence { barrier }) => vec![format!("B{barrier}")],
            Some(Wait::Cluster) => panic!("{name} is not for a cluster"),
            None if name.starts_with("BAR.ARV") => continue,
            None => {
                assert!(name.starts_with("SYNCS") && !name.contains("PHASECHK"), "{name} waits");
                assert_eq!(operand(&instruction.mbarrier().unwrap()), operands[1]);
                continue;
            }
        };
        operands.retain(|operand| !operand.is_empty());
        assert_eq!(found, operands, "{name} on sm_{}", instruction.architecture);
    }
}

#[test]
fn a_constant_that_is_loaded_as_two_halves_is_known() {
    // nvdisasm prints `HFMA2.MMA R8, -RZ, RZ, 0, 3.5762786865234375e-07`. It passes line 6 to a failed assertion.
    let instruction = Instruction { bits: 0x000fe200000001ff_00000006ff087435, architecture: 90 };
    assert_eq!(instruction.result(cuda_code::ids::Bank::General, 8, &mut |_| None), Some(6));
}

#[test]
fn uniform_registers_go_above_62_from_sm_100() {
    for architecture in [100, 120] {
        let (mut in_accesses, mut in_copies) = (0, 0);
        for (instruction, words) in samples().into_iter().filter(|(found, _)| found.architecture == architecture) {
            let is_high = |index: &u32| *index > 62 && words.iter().any(|word| word.contains(&format!("UR{index}")));
            let in_access = instruction.access().and_then(|access| Some(access.uniform?.index));
            let in_copy = instruction.bulk_copy().map(|copy| match copy.source {
                BulkPlace::Shared(index) | BulkPlace::Global(index) | BulkPlace::Tensor { map: index, .. } => index,
            });
            in_accesses += in_access.filter(is_high).iter().count();
            in_copies += in_copy.filter(is_high).iter().count();
        }
        assert!(in_accesses >= 3 && in_copies >= 3, "sm_{architecture}: {in_accesses} and {in_copies}");
    }
}
