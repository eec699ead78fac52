//! What Triton's stages add to its cubin. The kernel is `triton_kernel.py`, with 512 elements for 128 threads.

mod samples;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use cuda_code::cubin::Cubin;
use cuda_code::cubin::debug_info::Base;
use cuda_code::triton::{self, Notes, Stages};
use gimli::constants::*;
use proptest::prelude::*;

const PYTHON: &str = include_str!("triton_kernel.py");
static PARTS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let all = zstd::decode_all(&samples::file("triton.zst")[..]).unwrap();
    all.splitn(4, |&byte| byte == 0).map(Vec::from).collect()
});

/// The three stages, and the Python file.
fn texts() -> [String; 4] {
    [&PARTS[0], &PARTS[1], &PARTS[2], PYTHON.as_bytes()].map(|bytes| String::from_utf8_lossy(bytes).into())
}

fn cubin() -> Cubin {
    Cubin::parse(PARTS[3].clone().into()).unwrap()
}

fn notes([source, ttgir, ptx, python]: &[String; 4]) -> Notes {
    triton::read(&cubin(), Stages { source, ttgir, ptx }, |_| Some(python.clone()))
}

fn described(notes: &Notes) -> Cubin {
    let mut cubin = cubin();
    triton::describe(&mut cubin, Some(notes));
    cubin
}

fn line_of(text: &str) -> u64 {
    PYTHON.lines().position(|line| line.contains(text)).unwrap() as u64 + 1
}

/// The inlined functions at an instruction, innermost first, and its line in the kernel.
fn stack(cubin: &Cubin, offset: u64) -> (Vec<&str>, u64) {
    let (mut position, mut names) = (cubin.lines.position(offset).unwrap(), Vec::new());
    while let Some(call) = position.inside.map(|call| &cubin.lines.calls[call]) {
        names.push(call.name.as_str());
        position = call.site;
    }
    (names, position.line)
}

fn arguments(cubin: &Cubin) -> Vec<String> {
    let info = &cubin.debug_info;
    let all = (0..info.entries.len()).filter(|&entry| info.entries[entry].tag == DW_TAG_formal_parameter);
    let described = all.map(|entry| {
        let kind = info.type_of(entry).unwrap();
        let (named, star) = if info.is_pointer(kind) { (info.type_of(kind), "*") } else { (Some(kind), "") };
        let kind = named.map_or("void", |named| info.text(named, DW_AT_name).unwrap());
        format!("{kind} {star}{}", info.text(entry, DW_AT_name).unwrap())
    });
    described.collect()
}

/// Where a name is said to be during a line of the kernel: at an address, or in the results of these opcodes of PTX.
fn places(cubin: &Cubin, name: &str, statement: &str) -> BTreeSet<Vec<String>> {
    let ([_, _, ptx, _], info) = (texts(), &cubin.debug_info);
    let maker = |register: &String| {
        let lines = ptx.lines().map(|line| line.split([' ', '\t', ',', ';']).filter(|word| !word.is_empty()));
        let mut uses = lines.map(Vec::from_iter).filter(|words| words.contains(&register.as_str()));
        // The results of a load are cleared first.
        uses.find(|words| !words.contains(&"0x0")).unwrap()[0].to_owned()
    };
    let starts = cubin.lines.spans.iter().map(|span| span.range.start);
    let starts = Vec::from_iter(starts.filter(|&offset| stack(cubin, offset).1 == line_of(statement)));
    let locations = info.entries[info.local(name, starts[0]).unwrap()].locations.iter();
    let there = locations.filter(|at| at.range.as_ref().is_none_or(|range| starts.iter().any(|at| range.contains(at))));
    let spelled = there.map(|location| match &location.base {
        Base::Registers(registers) => registers.iter().map(maker).collect(),
        _ => vec!["address".into()],
    });
    spelled.collect()
}

#[test]
fn each_inlined_call_has_its_name_and_the_kernels_line() {
    let cubin = described(&notes(&texts()));
    let stacks = cubin.lines.spans.iter().map(|span| stack(&cubin, span.range.start));
    let inlined = BTreeSet::from_iter(stacks.clone().filter(|(names, _)| !names.is_empty()));
    let (reduction, store) = (line_of("tl.max"), line_of("tl.store"));
    let expected = [(vec!["max"], reduction), (vec!["_elementwise_max", "max"], reduction), (vec!["halve"], store)];
    assert_eq!(inlined, expected.into());
    assert_eq!(stacks.clone().find(|(_, line)| *line == reduction), Some((vec![], reduction)));
}

#[test]
fn the_arguments_are_those_that_are_not_constants() {
    let cubin = described(&notes(&texts()));
    assert_eq!(arguments(&cubin), ["float *source", "__half *halves", "int count", "float scale"]);
    assert_eq!((cubin.functions[0].parameters.len(), cubin.functions[0].hidden_parameters.len()), (4, 2));
}

#[test]
fn a_variable_has_the_result_of_its_statement_until_it_may_have_another() {
    let cubin = described(&notes(&texts()));
    let expected = [
        ("row", "source +=", "mov.u32", 1),
        ("loaded", "tl.max", "ld.global.v4.b32", 4),
        ("largest", "- largest", "ld.shared.b32", 1),
        ("shifted", "tl.exp", "sub.f32", 4),
        ("source", "tl.program_id", "address", 1),
        ("halves", "tl.store", "address", 1),
    ];
    for (name, statement, maker, count) in expected {
        assert_eq!(places(&cubin, name, statement), [vec![maker.to_owned(); count]].into(), "{name}");
    }
    let unknown = [
        ("source", "tl.load"),
        ("loaded", "tl.load"),
        ("columns", "tl.store"),
        ("alias", "tl.max"),
        ("carried", "tl.store"),
    ];
    for (name, statement) in unknown {
        assert_eq!(places(&cubin, name, statement), [].into(), "{name}");
    }
    assert!(places(&cubin, "shifted", "tl.store").iter().flatten().all(|maker| maker.starts_with("ex2")));
}

#[test]
fn tritons_own_variables_are_dropped() {
    let mut cubin = cubin();
    assert!(cubin.debug_info.local("loaded", cubin.functions[0].range.start).is_some());
    triton::describe(&mut cubin, None);
    assert!(cubin.debug_info.entries.is_empty());
}

#[test]
fn a_python_file_that_has_changed_gives_no_variables() {
    let mut changed = texts();
    changed[3].insert(0, '\n');
    let cubin = described(&notes(&changed));
    assert!(cubin.debug_info.entries.iter().all(|entry| entry.tag != DW_TAG_variable));
    assert_eq!(["source", "halves"].map(|name| places(&cubin, name, "tl.load").len()), [0, 1]);
}

#[test]
fn two_sources_of_one_cubin_leave_what_they_agree_on() {
    let other = texts().map(|text| text.replace("\"count\"", "\"rounds\"").replace("ptr<f16>", "ptr<bf16>"));
    let cubin = described(&notes(&texts()).common(notes(&other)));
    assert_eq!(arguments(&cubin), ["float *source", "void *halves", "int arg2", "float scale"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, ..samples::seeded() })]

    #[test]
    fn damaged_texts_keep_every_instructions_line(damage in samples::damage(), marks in "[(){}<>\"'#@%:,=\\\\\n0é]{12}") {
        let damaged = texts().map(|text| {
            let mut letters = Vec::from_iter(text.chars());
            for ((place, _), mark) in damage.iter().zip(marks.chars()) {
                *place.get_mut(&mut letters) = mark;
            }
            String::from_iter(letters)
        });
        let (plain, cubin) = (cubin(), described(&notes(&damaged)));
        for span in &plain.lines.spans {
            prop_assert!(cubin.lines.position(span.range.start).is_some());
        }
    }
}
