//! Gives a Triton kernel the debug information that nvcc would: a function with its arguments and variables.

use std::collections::HashMap;
use std::ops::Range;

use gimli::constants::*;

use super::inlining::add_calls;
use super::notes::{Argument, Assigned, Local, Notes};
use super::types::{self, Number};
use crate::cubin::debug_info::{Base, DebugInfo, Entry, Location, Value};
use crate::cubin::lines::Lines;
use crate::cubin::{Cubin, Parameter};

/// Triton adds pointers to scratch memory after the kernel's own arguments.
const MOST_ADDED_PARAMETERS: usize = 2;
/// The value of `DW_AT_address_class` for a kernel's parameters.
const PARAMETER_SPACE: u64 = 7;

/// Adds what the notes say to a cubin. Triton's own entries are dropped even with no notes, because they give variables
/// values that are not theirs, and inlined calls the kernel's name.
pub fn describe(cubin: &mut Cubin, notes: Option<&Notes>) {
    if cubin.debug_info.producer == "triton" {
        cubin.debug_info.entries.clear();
    }
    let Some(notes) = notes.filter(|_| cubin.debug_info.entries.is_empty()) else { return };
    let ptx = cubin.ptx_lines();
    add_calls(cubin, notes, &ptx);

    let Some(kernel) = cubin.functions.iter_mut().find(|function| function.is_kernel) else { return };
    let added = |arguments: &&Vec<Argument>| kernel.parameters.len().checked_sub(arguments.len());
    let arguments = notes.arguments.as_ref();
    let Some(arguments) = arguments.filter(|all| added(all).is_some_and(|count| count <= MOST_ADDED_PARAMETERS)) else {
        return;
    };
    kernel.hidden_parameters = kernel.parameters.split_off(arguments.len());
    cubin.debug_info.is_made_up = true;
    let (info, lines, code) = (&mut cubin.debug_info, &cubin.lines, kernel.range.clone());
    let mut builder = Builder { info, lines, ptx, code, types: HashMap::new() };
    let names = [DW_AT_name, DW_AT_linkage_name].map(|attribute| (attribute, Value::Text(kernel.name.clone())));
    let function = builder.add(None, DW_TAG_subprogram, names.into_iter().chain([(DW_AT_external, Value::Flag)]));
    builder.info.entries[function].code.push(kernel.range.clone());
    for (number, (argument, &parameter)) in arguments.iter().zip(&kernel.parameters).enumerate() {
        builder.add_argument(function, number, argument, parameter, cubin.parameter_base);
    }
    notes.locals.iter().for_each(|local| builder.add_local(function, local));
}

struct Builder<'a> {
    info: &'a mut DebugInfo,
    lines: &'a Lines,
    ptx: Lines,
    /// The kernel's instructions.
    code: Range<u64>,
    types: HashMap<&'static str, usize>,
}

impl Builder<'_> {
    fn add(&mut self, parent: Option<usize>, tag: DwTag, attributes: impl IntoIterator<Item = (DwAt, Value)>) -> usize {
        let (index, attributes) = (self.info.entries.len(), Vec::from_iter(attributes));
        self.info.entries.push(Entry { tag, parent, children: vec![], attributes, code: vec![], locations: vec![] });
        parent.into_iter().for_each(|parent| self.info.entries[parent].children.push(index));
        index
    }

    fn add_variable(&mut self, function: usize, tag: DwTag, name: String, kind: usize, locations: Vec<Location>) {
        let entry = self.add(Some(function), tag, [(DW_AT_name, Value::Text(name)), (DW_AT_type, Value::Entry(kind))]);
        self.info.entries[entry].locations = locations;
    }

    fn add_argument(&mut self, function: usize, number: usize, argument: &Argument, at: Parameter, base: u64) {
        let spelling = argument.kind.as_deref().filter(|&kind| types::size(kind) == Some(at.size));
        let kind = spelling.and_then(|spelling| self.kind(spelling)).unwrap_or_else(|| self.bits(at.size));
        let ranges = match argument.last_line {
            Some(last) => self.code_on(self.code.start, |line| (1..=last).contains(&line)).map(Some).collect(),
            None => vec![None],
        };
        let locations = ranges.into_iter().map(|range| Location {
            range,
            base: Base::Address(base + at.offset),
            offset: 0,
            address_class: Some(PARAMETER_SPACE),
        });
        let name = argument.name.clone().unwrap_or(format!("arg{number}"));
        self.add_variable(function, DW_TAG_formal_parameter, name, kind, locations.collect());
    }

    /// An entry has one type, so it gets only the values that have the type of the first.
    fn add_local(&mut self, function: usize, local: &Local) {
        let typed = local.values.first().and_then(|first| Some((first, self.kind(&first.kind)?)));
        let Some((first, element)) = typed else {
            let kind = self.bits(4);
            return self.add_variable(function, DW_TAG_variable, local.name.clone(), kind, Vec::new());
        };
        let kind = if first.count == 1 { element } else { self.array(element, first.count) };
        let alike = local.values.iter().filter(|value| (&value.kind, value.count) == (&first.kind, first.count));
        let locations = alike.flat_map(|value| self.locations(value)).collect();
        self.add_variable(function, DW_TAG_variable, local.name.clone(), kind, locations);
    }

    fn locations(&self, value: &Assigned) -> Vec<Location> {
        // LLVM may have moved the statement past later lines, and a register may still hold the value of a loop's last round.
        let made = self.ptx.within(&self.code).iter().rfind(|span| span.position.line == value.made_at);
        let ranges = made.into_iter().flat_map(|made| self.code_on(made.range.end, |line| value.lines.contains(&line)));
        let base = Base::Registers(value.registers.clone());
        ranges
            .map(|range| Location { range: Some(range), base: base.clone(), offset: 0, address_class: None })
            .collect()
    }

    /// The kernel's code from `start` on that belongs to those of its lines, with what is inlined there.
    fn code_on(&self, start: u64, is_wanted: impl Fn(u64) -> bool) -> std::vec::IntoIter<Range<u64>> {
        let spans = self.lines.within(&self.code).iter().filter(|span| {
            let sites = self.lines.with_call_sites(span.position);
            span.range.end > start && sites.last().is_some_and(|site| is_wanted(site.line))
        });
        let mut ranges = Vec::from_iter(spans.map(|span| span.range.start.max(start)..span.range.end));
        ranges.dedup_by(|later, earlier| (earlier.end == later.start).then(|| earlier.end = later.end).is_some());
        ranges.into_iter()
    }

    fn kind(&mut self, spelling: &str) -> Option<usize> {
        let Some(target) = types::target(spelling) else { return Some(self.number(types::number(spelling)?)) };
        let target = types::number(target).map(|number| (DW_AT_type, Value::Entry(self.number(number))));
        Some(self.add(None, DW_TAG_pointer_type, target))
    }

    /// A type for a value of which only the size is known.
    fn bits(&mut self, size: u64) -> usize {
        match size {
            8 => self.add(None, DW_TAG_pointer_type, []),
            1 | 2 | 4 => self.unsigned(size),
            _ => {
                let word = self.unsigned(4);
                self.array(word, size / 4)
            }
        }
    }

    fn unsigned(&mut self, size: u64) -> usize {
        let (name, encoding) = match size {
            1 => ("unsigned char", DW_ATE_unsigned_char),
            2 => ("unsigned short", DW_ATE_unsigned),
            _ => ("unsigned int", DW_ATE_unsigned),
        };
        self.number(Number { name, size, encoding: Some(encoding) })
    }

    fn array(&mut self, element: usize, count: u64) -> usize {
        let array = self.add(None, DW_TAG_array_type, [(DW_AT_type, Value::Entry(element))]);
        self.add(Some(array), DW_TAG_subrange_type, [(DW_AT_count, Value::Unsigned(count))]);
        array
    }

    fn number(&mut self, Number { name, size, encoding }: Number) -> usize {
        if let Some(&known) = self.types.get(name) {
            return known;
        }
        let shared = [(DW_AT_name, Value::Text(name.into())), (DW_AT_byte_size, Value::Unsigned(size))];
        let entry = if let Some(encoding) = encoding {
            let encoding = (DW_AT_encoding, Value::Unsigned(encoding.0.into()));
            self.add(None, DW_TAG_base_type, shared.into_iter().chain([encoding]))
        } else {
            let (bits, record) = (self.unsigned(size), self.add(None, DW_TAG_structure_type, shared));
            let place = (DW_AT_data_member_location, Value::Unsigned(0));
            let member = [(DW_AT_name, Value::Text("__x".into())), (DW_AT_type, Value::Entry(bits)), place];
            self.add(Some(record), DW_TAG_member, member);
            record
        };
        self.types.insert(name, entry);
        entry
    }
}
