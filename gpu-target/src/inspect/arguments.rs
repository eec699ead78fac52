//! A kernel's arguments, as a report shows them.

use std::ops::Range;

use cuda_code::cubin::arguments::{self, ArrayArgument};
use cuda_code::names;
use gimli::constants::{DW_AT_name, DW_TAG_formal_parameter};

use super::evaluate::launch_arguments;
use super::pointers::{NULL_PAGES, is_mapped};
use super::value_reader::{MAX_ELEMENTS_SHOWN, ValueReader};
use super::values::{Type, Value};
use crate::device::types::{Space, Warp};
use crate::error::Result;
use crate::expression::number::Format;
use crate::findings::RawLaunch;
use crate::modules::code::Code;
use crate::state::lane::Lane;
use crate::state::machine::Machine;

/// An argument as the source has it.
struct Argument {
    name: String,
    /// The numbers of the launch's parameters that it consists of.
    parameters: Range<usize>,
    array: Option<ArrayArgument>,
    /// Its entry in the debug information.
    entry: Option<usize>,
}

fn arguments_of(kernel: &Code) -> Vec<Argument> {
    let Some(function) = kernel.function() else { return Vec::new() };
    let groups = arguments::groups(function, &names::parameter_types(&function.name));
    let info = &kernel.image.cubin.debug_info;
    let scope = info.scopes_at(kernel.offset).first().map(|&function| &info.entries[function].children);
    let declared = scope.into_iter().flatten().filter(|&&entry| info.entries[entry].tag == DW_TAG_formal_parameter);
    let (declared, count) = (Vec::from_iter(declared.copied()), groups.len());
    let described = groups.into_iter().enumerate().map(|(number, (parameters, array))| {
        let entry = declared.get(number).copied().filter(|_| declared.len() == count);
        // An argument with no name has the one under which a client shows its pointer.
        let shown = parameters.start + array.as_ref().map_or(0, |_| ArrayArgument::DATA);
        let name = entry.and_then(|entry| info.text(entry, DW_AT_name)).map_or(format!("arg{shown}"), String::from);
        Argument { name, parameters, array, entry }
    });
    described.collect()
}

/// The name of the argument that a parameter is, or is part of.
pub(super) fn argument_name(kernel: &Code, parameter: usize) -> String {
    let found = arguments_of(kernel).into_iter().find(|argument| argument.parameters.contains(&parameter));
    found.map_or(format!("arg{parameter}"), |argument| argument.name)
}

/// The kernel's arguments, by name. They are read from the launch, since the kernel may have changed its own copies.
pub(crate) fn kernel_arguments(machine: &mut Machine, lane: Lane) -> Result<Vec<(String, Result<String>)>> {
    let (kernel, values) = launch_arguments(machine, lane)?;
    let mut reader = ValueReader::new(machine, lane);
    let described = arguments_of(&kernel).into_iter().filter_map(|Argument { name, parameters, array, entry }| {
        let text = match (values.get(parameters)?, array, entry) {
            (parts, Some(array), _) => array_text(&mut reader, &array, parts),
            (&[Value::Stored(_, address)], _, Some(entry)) => {
                reader.describe(&Value::Stored(Type::of(&kernel.image, entry, 0), address), 0)
            }
            ([Value::Stored(Type::Array(word, count), address)], ..) if word.size() == Some(4) => {
                struct_text(&mut reader, *address, *count)
            }
            (parts, ..) => reader.describe(parts.first()?, 0),
        };
        Some((name, text))
    });
    Ok(described.collect())
}

/// Returns `None` unless every parameter can be read.
pub(super) fn raw_launch(machine: &mut Machine, warp: &Warp) -> Option<RawLaunch> {
    let kernel = machine.grid(warp.id).ok().and_then(|grid| machine.code_at(warp.id.at(grid.entry)))?;
    let function = kernel.function()?;
    let parameters =
        function.parameters.iter().chain(&function.hidden_parameters).enumerate().map(|(number, parameter)| {
            let start = kernel.image.cubin.parameter_base + parameter.offset;
            let bytes = machine.source().read(Space::Parameter(warp.slot), start, parameter.size as _).ok()?;
            Some((argument_name(&kernel, number), bytes.to_vec()))
        });
    Some(RawLaunch { symbol: function.name.to_string(), parameters: parameters.collect::<Option<_>>()? })
}

/// Such as `float[8, 32] at 0x7f0000000000`.
fn array_text(reader: &mut ValueReader, array: &ArrayArgument, parts: &[Value]) -> Result<String> {
    let shown = parts.iter().skip(ArrayArgument::DATA).take(1 + array.dimensions);
    let texts: Vec<String> = shown.map(|part| reader.describe(part, 0)).collect::<Result<_>>()?;
    Ok(format!("{}[{}] at {}", array.element, texts[1..].join(", "), texts[0]))
}

/// The words of a struct whose type is unknown. Two that together lead to device memory are shown as a pointer.
fn struct_text(reader: &mut ValueReader, address: u64, count: u64) -> Result<String> {
    let (mut parts, mut word) = (Vec::new(), 0);
    while word < count && (parts.len() as u64) < MAX_ELEMENTS_SHOWN {
        let at = address + 4 * word;
        let pair = (at.is_multiple_of(8) && word + 1 < count).then(|| reader.read(at, 8)).transpose()?;
        let pointer = pair.filter(|&pair| pair >= NULL_PAGES && is_mapped(reader.machine, pair));
        parts.push(match pointer {
            Some(pointer) => format!("{pointer:#x}"),
            None => reader.describe(&Value::Stored(Type::Scalar(Format::UNSIGNED), at), 0)?,
        });
        word += 1 + u64::from(pointer.is_some());
    }
    parts.extend((word < count).then(|| "...".into()));
    Ok(format!("{{{}}}", parts.join(", ")))
}
