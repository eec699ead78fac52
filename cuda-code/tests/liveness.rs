//! Liveness and the registers that instructions write, against nvdisasm's life ranges.

mod samples;

use cuda_code::ids::Bank;
use cuda_code::rewrite::{FlowGraph, Liveness, Rewriter, SecondForm};
use cuda_code::sass::{Flow, Opcode, Registers};
use object::read::elf::FileHeader;
use object::{LittleEndian as LE, SectionIndex, elf};

/// The bits that are set in a hexadecimal number of any length.
fn members(mask: &str) -> Vec<u32> {
    let digits = mask.chars().rev().map(|digit| digit.to_digit(16).unwrap()).zip(0..);
    digits
        .flat_map(|(digit, place)| (0..4).filter(move |bit| digit >> bit & 1 == 1).map(move |bit| 4 * place + bit))
        .collect()
}

#[derive(Debug, Default)]
struct Tally {
    instructions: usize,
    /// Those before which a pair of registers and a predicate are free.
    with_room: usize,
    faults: Vec<String>,
}

/// Compares a cubin with the start of `lines`, and takes the lines that it has used.
fn compare<'a>(cubin: &[u8], lines: &mut std::iter::Peekable<impl Iterator<Item = &'a str>>, tally: &mut Tally) {
    let rewriter = Rewriter::new(cubin, SecondForm::Ignore).unwrap();
    let sections = elf::FileHeader64::<LE>::parse(cubin).unwrap().sections(LE, cubin).unwrap();
    for &code in rewriter.code() {
        let name = sections.section_name(LE, sections.section(SectionIndex(code.index.0 as usize)).unwrap()).unwrap();
        assert_eq!(lines.next().unwrap().as_bytes(), name);
        let (liveness, rows) =
            (Liveness::of(code), std::iter::from_fn(|| lines.next_if(|line| !line.starts_with('.'))));
        for (row, (offset, instruction)) in rows.zip(code.instructions()) {
            let row: Vec<_> = row.split(' ').map(members).collect();
            let mut fault = |what: &str, bank: Bank, index| {
                let (register, opcode) = (bank.name_of(index), instruction.opcode());
                tally.faults.push(format!("{register} {what}: {opcode:?} at {offset:#x}, {instruction:x?}"));
            };
            let (live, overwrites) = (liveness.live_before(offset), instruction.usage().overwrites);
            for (bank, needed, written) in [(Bank::General, &row[0], &row[2]), (Bank::Predicate, &row[1], &row[3])] {
                needed
                    .iter()
                    .filter(|&&index| !live.contains(bank, index))
                    .for_each(|&index| fault("is live", bank, index));
                overwrites
                    .indices(bank)
                    .filter(|index| !written.contains(index))
                    .for_each(|index| fault("is kept", bank, index));
            }
            // nvdisasm also counts what a callee may change, the condition of a copy, and a move of a register to itself.
            let is_idle_move = instruction.opcode() == Opcode::MOV && instruction.usage().reads == overwrites;
            let changes_nothing =
                is_idle_move || instruction.opcode() == Opcode::LDGSTS || instruction.flow() == Flow::Elsewhere;
            for (bank, written) in [Bank::General, Bank::Predicate, Bank::Uniform].into_iter().zip(&row[2..]) {
                let is_missed = |index: u32| !changes_nothing && !instruction.may_write(bank, index);
                written.iter().filter(|&&index| is_missed(index)).for_each(|&index| fault("is written", bank, index));
            }
            let free = liveness.free_before(offset);
            assert_eq!(free & live, Registers::NONE);
            tally.instructions += 1;
            tally.with_room +=
                usize::from(free.indices(Bank::General).count() >= 2 && free.indices(Bank::Predicate).count() >= 1);
        }
    }
}

fn conclude(tally: Tally) {
    println!("{} of {} instructions have room", tally.with_room, tally.instructions);
    assert!(tally.faults.is_empty(), "{} faults:\n{}", tally.faults.len(), tally.faults.join("\n"));
    assert!(tally.with_room > tally.instructions / 4, "the analysis gives up too often");
}

#[test]
fn no_live_register_is_called_dead() {
    let mut tally = Tally::default();
    for name in ["accesses", "exits"] {
        let text = String::from_utf8(samples::file(&format!("{name}.registers"))).unwrap();
        let lines = &mut text.lines().peekable();
        samples::cubins(name).iter().for_each(|(_, cubin)| compare(cubin, lines, &mut tally));
        assert_eq!(lines.next(), None);
    }
    conclude(tally);
}

#[test]
#[ignore = "it needs a folder of cubins: see data/make-samples"]
fn no_live_register_is_called_dead_in_other_cubins() {
    let mut tally = Tally::default();
    let paths =
        std::fs::read_dir(std::env::var("CUDA_CODE_SAMPLES").unwrap()).unwrap().map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "registers")) {
        let (cubin, text) =
            (std::fs::read(path.with_extension("cubin")).unwrap(), std::fs::read_to_string(path).unwrap());
        compare(&cubin, &mut text.lines().peekable(), &mut tally);
    }
    conclude(tally);
}

#[test]
fn the_operands_of_a_last_store_are_dead_but_not_free() {
    let cubin = samples::cubin("exits", 90);
    let rewriter = Rewriter::new(&cubin, SecondForm::Refuse).unwrap();
    let (section, _) = rewriter.kernels().unwrap().into_iter().find(|(_, name)| *name == b"guarded").unwrap();
    let code = *rewriter.code().iter().find(|code| code.index == section).unwrap();
    let (offset, store) = code.instructions().rfind(|(_, found)| found.opcode() == Opcode::STG).unwrap();
    let (liveness, address) = (Liveness::of(code), store.access().unwrap().register.unwrap().index);
    assert!(!liveness.live_before(offset + 16).contains(Bank::General, address));
    assert!(!liveness.free_before(offset + 16).contains(Bank::General, address));
}

#[test]
fn a_kernel_that_gives_registers_back_lends_only_low_ones() {
    let cubin = samples::cubin("warpgroup", 90);
    let code = Rewriter::new(&cubin, SecondForm::Refuse).unwrap().code()[0];
    let (liveness, accumulator) = (Liveness::of(code), 24);
    let (last, _) = code.instructions().rfind(|(_, found)| found.is_exit()).unwrap();
    assert!(!liveness.live_before(last).contains(Bank::General, accumulator));
    assert!(liveness.free_before(last).indices(Bank::General).max().is_some_and(|highest| highest < 22));
}

#[test]
fn an_indirect_branch_leads_to_its_listed_targets() {
    let cubin = samples::cubin("exits", 90);
    let rewriter = Rewriter::new(&cubin, SecondForm::Refuse).unwrap();
    let is_indirect = |found: &(u64, cuda_code::sass::Instruction)| found.1.opcode() == Opcode::BRXU;
    let (code, (offset, _)) =
        rewriter.code().iter().find_map(|&code| Some((code, code.instructions().find(is_indirect)?))).unwrap();
    let graph = FlowGraph::of(code);
    let block = graph.blocks.iter().find(|block| block.range.contains(&offset)).unwrap();
    assert_eq!((block.successors.len(), block.escapes), (3, false));
    assert!(block.successors.iter().all(|&next| graph.blocks[next].successors.is_empty()));
}
