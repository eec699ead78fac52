//! The rewriter, on cubins as nvcc makes them.

mod samples;

use std::sync::LazyLock;

use cuda_code::cubin::Cubin;
use cuda_code::ids::SectionIndex;
use cuda_code::rewrite::*;
use cuda_code::sass::{Encoder, Flow, Instruction, Opcode, Schedule};
use object::read::elf::{FileHeader, Rela, SectionHeader, Sym};
use object::{LittleEndian as LE, elf};
use proptest::prelude::*;

type Header = elf::FileHeader64<LE>;

fn with_barriers(cubin: &[u8]) -> Vec<u8> {
    add_exit_barriers_with(cubin, SecondForm::Ignore).unwrap().image.unwrap()
}

fn code(cubin: &[u8]) -> Vec<Code<'_>> {
    Rewriter::new(cubin, SecondForm::Ignore).unwrap().code().to_vec()
}

fn all_cubins() -> impl Iterator<Item = Vec<u8>> {
    ["exits", "exits-linked", "accesses"].into_iter().flat_map(samples::cubins).map(|(_, cubin)| cubin)
}

/// Where a section's contents are in the file.
fn place(cubin: &[u8], name: &str) -> std::ops::Range<usize> {
    let sections = Header::parse(cubin).unwrap().sections(LE, cubin).unwrap();
    let (start, size) = sections.section_by_name(LE, name.as_bytes()).unwrap().1.file_range(LE).unwrap();
    start as usize..(start + size) as usize
}

fn kernel<'a>(cubin: &'a [u8], name: &str) -> Code<'a> {
    let kernels = Rewriter::new(cubin, SecondForm::Ignore).unwrap().kernels().unwrap();
    let (section, _) = kernels.into_iter().find(|kernel| kernel.1 == name.as_bytes()).unwrap();
    code(cubin).into_iter().find(|code| code.index == section).unwrap()
}

/// Patches every instruction that can move.
fn with_everything_moved(cubin: &[u8]) -> (Vec<u8>, Vec<(Opcode, Refusal)>) {
    let (mut rewriter, mut refused) = (Rewriter::new(cubin, SecondForm::Ignore).unwrap(), Vec::new());
    for code in code(cubin) {
        let nop = Encoder { architecture: code.architecture }.nop();
        for (offset, instruction) in code.instructions() {
            let patch = Patch { offset, before: vec![nop], after: vec![nop], ..Patch::default() };
            refused.extend(rewriter.add(code.index, patch).err().map(|refusal| (instruction.opcode(), refusal)));
        }
    }
    (rewriter.finish().unwrap().unwrap(), refused)
}

#[test]
fn the_barriers_are_those_that_nvcc_makes_bit_for_bit() {
    for ((architecture, plain), (_, reference)) in
        samples::cubins("exits").into_iter().zip(samples::cubins("exits-with-barriers"))
    {
        let exits = |cubin: &[u8]| {
            let all: Vec<Instruction> = kernel(cubin, "guarded").instructions().map(|(_, found)| found).collect();
            let runs = all.windows(if architecture >= 90 { 3 } else { 2 }).filter(|run| run[run.len() - 1].is_exit());
            runs.map(|run| run.iter().map(|instruction| instruction.bits).collect()).collect::<Vec<Vec<_>>>()
        };
        assert_eq!(exits(&reference).len(), 3);
        assert_eq!(exits(&with_barriers(&plain)), exits(&reference), "sm_{architecture}");
    }
}

#[test]
fn every_exit_moves_and_nothing_else_changes() {
    for cubin in all_cubins() {
        let image = with_barriers(&cubin);
        let map = code_map(&image).unwrap().unwrap();
        for (old, new) in code(&cubin).into_iter().zip(code(&image)) {
            for (offset, before) in old.instructions() {
                let after = new.instruction(offset).unwrap();
                assert_eq!(map.to_original(old.index, offset), offset);
                let Some(trampoline) = map.trampoline_for(old.index, offset) else {
                    assert_eq!(after.bits, before.bits);
                    assert!(
                        !before.is_exit()
                            || old.instruction(offset - 16).unwrap().opcode().mnemonic().unwrap().ends_with("ERRBAR")
                    );
                    continue;
                };
                assert!(before.is_exit() && new.instruction(trampoline.moved).unwrap().is_exit());
                assert_eq!(
                    (after.flow(), after.guard()),
                    (Flow::Branch((trampoline.range.start - offset - 16) as i64), None)
                );
                assert_eq!(after.schedule().waits, before.schedule().waits);
                assert!(trampoline.range.clone().all(|inside| map.to_original(old.index, inside) == offset));
                if before.guard().is_some() {
                    let back = new.instruction(trampoline.moved + 16).unwrap();
                    assert_eq!(back.flow(), Flow::Branch(offset as i64 - trampoline.moved as i64 - 16));
                }
            }
        }
    }
}

#[test]
fn restoring_gives_the_original_byte_for_byte() {
    for cubin in all_cubins() {
        assert!(!is_rewritten(&cubin) && restore(&cubin) == Ok(None) && code_map(&cubin) == Ok(None));
        for image in [with_barriers(&cubin), with_everything_moved(&cubin).0] {
            let (restored, map) = restore(&image).unwrap().unwrap();
            assert!(is_rewritten(&image) && restored == cubin && Some(map) == code_map(&image).unwrap());
        }
    }
}

#[test]
fn exits_that_have_barriers_are_left_alone() {
    // nvcc adds them to `-G` code unasked.
    let compiled = ["exits-with-barriers", "exits-debug"].into_iter().flat_map(samples::cubins).map(|(_, cubin)| cubin);
    for cubin in compiled.chain(all_cubins().map(|cubin| with_barriers(&cubin))) {
        let again = add_exit_barriers_with(&cubin, SecondForm::Ignore).unwrap();
        assert!(again.image.is_none() && again.uncovered.is_empty() && again.covered >= 4, "{:?}", again.uncovered);
    }
}

#[test]
fn a_barrier_that_a_branch_skips_does_not_count() {
    let mut cubin = samples::cubin("exits-with-barriers", 90);
    let (last, _) = kernel(&cubin, "guarded").instructions().rfind(|(_, found)| found.is_exit()).unwrap();
    let (branch, start) = (Encoder { architecture: 90 }.branch(last as i64 - 16), place(&cubin, ".text.guarded").start);
    cubin[start..start + 16].copy_from_slice(&branch.with_guard(Some((0, true))).bits.to_le_bytes());
    let map = code_map(&with_barriers(&cubin)).unwrap().unwrap();
    assert_eq!(map.trampolines().map(|(_, trampoline)| trampoline.original).collect::<Vec<_>>(), [last]);
}

#[test]
fn what_is_left_as_it_is_is_named_with_a_reason() {
    let mut unknown = samples::cubin("exits", 90);
    unknown[49] = 200;
    for (cubin, reason) in [
        (samples::cubin("exits", 120), Refusal::SecondForm),
        (samples::cubin("exits-unlinked", 90), Refusal::NotLinked),
        (unknown, Refusal::Architecture(200)),
    ] {
        let rewritten = add_exit_barriers(&cubin).unwrap();
        assert_eq!((rewritten.image, rewritten.covered, rewritten.uncovered.len()), (None, 0, 4));
        assert!(rewritten.uncovered.contains(&Uncovered { name: "guarded".into(), reason }));
    }
}

#[test]
fn segments_and_symbols_span_the_grown_code() {
    for image in all_cubins().map(|cubin| with_barriers(&cubin)) {
        let header = Header::parse(&*image).unwrap();
        let (sections, segments) =
            (header.sections(LE, &*image).unwrap(), header.program_headers(LE, &*image).unwrap());
        let loaded = sections.iter().filter(|section| section.sh_flags(LE) & u64::from(elf::SHF_ALLOC) != 0);
        for section in loaded.filter(|section| section.sh_type(LE) == elf::SHT_PROGBITS) {
            let (start, size) = section.file_range(LE).unwrap();
            let mut ranges = segments.iter().map(|segment| (segment.p_offset.get(LE), segment.p_filesz.get(LE)));
            assert!(start.is_multiple_of(section.sh_addralign(LE)));
            assert!(ranges.any(|(first, length)| first <= start && start + size <= first + length));
        }
        let symbols = sections.symbols(LE, &*image, elf::SHT_SYMTAB).unwrap();
        for kernel in symbols.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC && symbol.st_other() & 0x10 != 0)
        {
            assert_eq!(kernel.st_size(LE), sections.iter().nth(kernel.st_shndx(LE).into()).unwrap().sh_size(LE));
        }
        assert_eq!(header.e_phoff(LE) as usize + size_of_val(segments), image.len());
    }
}

#[test]
fn the_line_table_stays_true() {
    let cubin = samples::cubin("exits-debug", 90);
    let (image, _) = with_everything_moved(&cubin);
    assert_eq!(image[place(&image, ".debug_line")], cubin[place(&cubin, ".debug_line")]);
    let names =
        |bytes: Vec<u8>| Cubin::parse(bytes.into()).unwrap().functions.into_iter().map(|function| function.name);
    assert!(names(image).eq(names(cubin)));
}

#[test]
fn the_list_of_exits_follows_them() {
    let image = with_barriers(&samples::cubin("exits", 90));
    let exits = kernel(&image, "guarded").instructions().filter(|(_, found)| found.is_exit());
    let list: Vec<u8> =
        [4, 0x1c, 12, 0].into_iter().chain(exits.flat_map(|(offset, _)| (offset as u32).to_le_bytes())).collect();
    assert!(image[place(&image, ".nv.info.guarded")].windows(list.len()).any(|found| found == list));
}

#[test]
fn a_moved_branch_keeps_its_target_and_calls_stay() {
    let (mut branches, mut refused) = (0, Vec::new());
    for cubin in all_cubins().chain([samples::cubin("exits-debug", 90)]) {
        let (image, refusals) = with_everything_moved(&cubin);
        let (map, old, new) = (code_map(&image).unwrap().unwrap(), code(&cubin), code(&image));
        for (section, trampoline) in map.trampolines() {
            let at = |all: &[Code], offset| {
                all.iter().find(|code| code.index == section).unwrap().instruction(offset).unwrap()
            };
            let (before, after) = (at(&old, trampoline.original), at(&new, trampoline.moved));
            assert_eq!((after.reuse_flags(), after.schedule()), (0, before.schedule()));
            if let (Flow::Branch(from_old), Flow::Branch(from_new)) = (before.flow(), after.flow()) {
                assert_eq!(trampoline.original as i64 + from_old, trampoline.moved as i64 + from_new);
                branches += 1;
            }
        }
        refused.extend(refusals);
    }
    assert!(branches > 100);
    for opcode in [Opcode::CALL_REL, Opcode::CALL_ABS, Opcode::RET, Opcode::BRX] {
        assert!(
            refused.iter().any(|found| found.0 == opcode && matches!(found.1, Refusal::FixedAddress(_))),
            "{opcode:?}"
        );
    }
}

#[test]
fn a_run_of_warpgroup_products_stays_whole() {
    let cubin = samples::cubin("warpgroup", 90);
    let refused: Vec<_> = with_everything_moved(&cubin).1.into_iter().map(|(opcode, _)| opcode).collect();
    let run = [Opcode::WARPGROUP, Opcode::HGMMA, Opcode::ULDC, Opcode::UIADD3_64, Opcode::HGMMA, Opcode::WARPGROUP];
    assert_eq!(refused, run);
    assert_eq!(add_exit_barriers(&cubin).unwrap().covered, 1);
}

#[test]
fn the_instruction_before_a_moved_one_keeps_no_operand() {
    let cubin = samples::cubin("accesses", 90);
    let keeps = |code: &Code| Some((code.index, code.instructions().find(|(_, found)| found.reuse_flags() != 0)?.0));
    let (section, offset) = code(&cubin).iter().find_map(keeps).unwrap();
    let mut rewriter = Rewriter::new(&cubin, SecondForm::Refuse).unwrap();
    rewriter.add(section, Patch { offset: offset + 16, ..Patch::default() }).unwrap();
    assert_eq!(rewriter.add(section, Patch { offset: 8, ..Patch::default() }), Err(Refusal::NoInstruction(8)));
    let image = rewriter.finish().unwrap().unwrap();
    let changed = code(&image).into_iter().find(|code| code.index == section).unwrap();
    assert_eq!(changed.instruction(offset).unwrap().reuse_flags(), 0);
    assert!(restore(&image).unwrap().unwrap().0 == cubin);
}

#[test]
fn what_the_loader_fills_in_follows_an_instruction_there_and_back() {
    let cubin = samples::cubin("exits-debug", 90);
    let first_relocation = |bytes: &[u8]| {
        let table = &bytes[place(bytes, ".rela.text.caller")];
        let offsets =
            object::slice_from_all_bytes::<elf::Rela64<LE>>(table).unwrap().iter().map(|entry| entry.r_offset(LE));
        offsets
            .into_iter()
            .find(|&offset| kernel(bytes, "caller").instruction(offset).unwrap().opcode() == Opcode::MOV)
            .unwrap()
    };
    let (mut image, _) = with_everything_moved(&cubin);
    let (original, moved, section) =
        (first_relocation(&cubin), first_relocation(&image), kernel(&cubin, "caller").index);
    assert_eq!(code_map(&image).unwrap().unwrap().trampoline_for(section, original).unwrap().moved, moved);

    let operand = place(&image, ".text.caller").start + moved as usize + 4;
    image[operand..operand + 4].copy_from_slice(&0x1234_5678u32.to_le_bytes());
    let (restored, _) = restore(&image).unwrap().unwrap();
    let expected = kernel(&cubin, "caller").instruction(original).unwrap().with_immediate(0x1234_5678);
    assert_eq!(kernel(&restored, "caller").instruction(original).unwrap().bits, expected.bits);
}

#[test]
fn the_added_section_can_be_the_one_that_needs_extended_numbering() {
    for count in [0xfeff_usize, 0xff10] {
        let mut cubin = samples::cubin("exits", 90);
        let header = *Header::parse(&*cubin).unwrap();
        let (table, old) = (header.e_shoff(LE) as usize, usize::from(header.e_shnum(LE)));
        cubin.splice(table + 64 * old..table + 64 * old, vec![0; 64 * (count - old)]);
        let (header, _) = object::from_bytes_mut::<Header>(&mut cubin).unwrap();
        header.e_shnum.set(LE, if count < 0xff00 { count as u16 } else { 0 });
        header.e_phoff.set(LE, (table + 64 * count) as u64);
        for segment in [0, 1] {
            cubin[table + 64 * count + 56 * segment + 8..][..8].copy_from_slice(&(table + 64 * count).to_le_bytes());
        }
        cubin[table + 32..][..8].copy_from_slice(&(if count < 0xff00 { 0 } else { count }).to_le_bytes());

        let image = with_barriers(&cubin);
        let header = Header::parse(&*image).unwrap();
        assert_eq!((header.e_shnum(LE), header.shnum(LE, &*image).unwrap()), (0, count + 1));
        assert!(restore(&image).unwrap().unwrap().0 == cubin);
    }
}

#[test]
fn a_damaged_map_is_an_error() {
    let image = with_barriers(&samples::cubin("exits", 90));
    let with = |position: usize, byte| {
        let mut image = image.clone();
        image[position] = byte;
        restore(&image).unwrap_err()
    };
    let record = place(&image, ".warpstub.map").start;
    assert_eq!(with(record, 9), Error::MapVersion(9));
    for word in [1, 2, 3, 4, 6, 7, 8, 9, 10] {
        assert!(matches!(with(record + 4 * word + 1, 0x7f), Error::DamagedMap(_)), "word {word}");
    }
    let (map, section) = (code_map(&image).unwrap().unwrap(), kernel(&image, "guarded").index);
    let (_, trampoline) = map.trampolines().find(|found| found.0 == section).unwrap();
    assert!(matches!(
        with(place(&image, ".text.guarded").start + trampoline.original as usize, 0),
        Error::DamagedMap(_)
    ));
    assert_eq!(map.to_original(SectionIndex(0), trampoline.moved), trampoline.moved);
}

#[test]
fn the_encoder_makes_what_nvcc_does() {
    let mut seen = std::collections::BTreeSet::new();
    for line in include_str!("../../tests/data/instructions.txt").lines().skip(1) {
        let words: Vec<_> = line.split(' ').collect();
        let (architecture, bits) = (words[0].parse().unwrap(), u128::from_str_radix(words[1], 16).unwrap());
        let (encoder, found) = (Encoder { architecture }, Instruction { bits, architecture });
        let made = match found.opcode() {
            Opcode::BRA if found.has_one_condition() && bits & 0xfff == 0x947 && bits >> 84 & 0x87 == 0 => {
                encoder.branch(words[3].parse().unwrap())
            }
            Opcode::MOV if bits & 0xfff == 0x802 => encoder.move_immediate((bits >> 16) as u8, (bits >> 32) as u32),
            Opcode::BPT => encoder.trap(),
            Opcode::NOP => encoder.nop(),
            _ => continue,
        };
        let schedule: Schedule = found.schedule();
        assert_eq!(made.with_guard(found.guard()).with_schedule(schedule).bits, bits, "{line}");
        seen.insert((architecture, words[2]));
    }
    assert_eq!(seen.len(), 5 * 4);
}

proptest! {
    #![proptest_config(samples::seeded())]

    #[test]
    fn a_damaged_cubin_gives_an_error_or_a_bounded_image(in_tables: bool, is_rewritten: bool, damage in samples::damage()) {
        static CUBINS: LazyLock<[Vec<u8>; 2]> =
            LazyLock::new(|| [samples::cubin("exits", 90), with_barriers(&samples::cubin("exits", 90))]);
        let mut cubin = CUBINS[usize::from(is_rewritten)].clone();
        let start = if in_tables { Header::parse(&*cubin).unwrap().e_shoff(LE) as usize } else { 0 };
        samples::apply(&damage, &mut cubin[start..]);
        if let Ok(Some((restored, _))) = restore(&cubin) {
            prop_assert!(restored.len() < cubin.len());
        }
        if let Ok(Rewritten { image: Some(image), .. }) = add_exit_barriers(&cubin) {
            prop_assert!(image.len() < 4 * cubin.len());
        }
        for code in Rewriter::new(&cubin, SecondForm::Ignore).iter().flat_map(Rewriter::code).take(1) {
            prop_assert!(Liveness::of(*code).live_before(0).contains(cuda_code::ids::Bank::General, 1));
        }
    }
}
