//! Snapshots of tables and of a shadow.

use std::fmt::Write;

use gimli::constants::*;
use gpu_target::recording::Replay;
use gpu_target::{Gpu, Selection, Table};
use object::{Object, ObjectSection};

use crate::cubin::Op::*;
use crate::session::Session;

/// Of three warps, the first two are at the barrier, which is instruction 2. The last is at instruction 0.
#[test]
fn tables() {
    let mut session = Session::new(&[Nop, Nop, Barrier, Exit], &[2, 2, 0]);
    let tables = [
        Table::Devices,
        Table::Sms,
        Table::Kernels,
        Table::Blocks { coalesce: true },
        Table::Warps,
        Table::Threads { coalesce: true },
        Table::Barriers,
    ];
    let texts = tables.map(|table| format!("{table:?}\n{}", session.gpu.table(table, Selection::default()).unwrap()));
    insta::assert_snapshot!(texts.join("\n"));
}

/// Lists what a shadow declares in the file at `path`, each with its line there.
fn declarations(shadow: &[u8], path: &str) -> gimli::Result<String> {
    let file = object::File::parse(shadow).unwrap();
    let dwarf = gimli::Dwarf::load(|id| {
        let bytes = file.section_by_name(id.name()).map_or(&[][..], |section| section.data().unwrap());
        gimli::Result::Ok(gimli::EndianSlice::new(bytes, gimli::LittleEndian))
    })?;
    let unit = dwarf.unit(dwarf.units().next()?.unwrap())?;
    let text_of = |value| dwarf.attr_string(&unit, value).unwrap().to_string_lossy().into_owned();
    let (mut entries, mut text) = (unit.entries(), String::new());
    while let Some(entry) = entries.next_dfs()? {
        let Some(gimli::AttributeValue::FileIndex(index)) = entry.attr_value(DW_AT_decl_file) else { continue };
        let source = text_of(unit.line_program.as_ref().unwrap().header().file(index).unwrap().path_name());
        let line = entry.attr_value(DW_AT_decl_line).and_then(|line| line.udata_value());
        let (Some(name), Some(line), true) = (entry.attr_value(DW_AT_name), line, source.ends_with(path)) else {
            continue;
        };
        let indent = "  ".repeat(entry.depth() as usize - 1);
        let located = if entry.attr_value(DW_AT_location).is_some() { ", has a location" } else { "" };
        writeln!(text, "{indent}{} {}, line {line}{located}", entry.tag(), text_of(name)).unwrap();
    }
    Ok(text)
}

/// The recording is of `tests/programs/gpu/bitreverse.cu`, against which the snapshot can be read.
#[test]
fn shadow() {
    let mut gpu = Gpu::default();
    gpu.connect(Replay::parse(include_bytes!("../../../tests/data/bitreverse.rec").as_slice()).unwrap());
    gpu.take_events().unwrap();
    insta::assert_snapshot!(declarations(gpu.shadow(0).unwrap(), "bitreverse.cu").unwrap());
}
