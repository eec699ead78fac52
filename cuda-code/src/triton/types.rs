//! The types of Triton's IR, and how many elements of a tensor each thread holds.

use gimli::constants::*;

use super::ir::{Module, Operation, split_list};

/// A type of number.
#[derive(Debug, Clone, Copy)]
pub(super) struct Number {
    /// Its name in CUDA C++.
    pub name: &'static str,
    pub size: u64,
    /// A small float has none, because CUDA declares it as a struct.
    pub encoding: Option<DwAte>,
}

/// The IR does not say whether an integer has a sign. Bytes are left out, since tensors of them mostly have none.
pub(super) fn number(spelling: &str) -> Option<Number> {
    let (name, size, encoding) = match spelling {
        "i1" => ("bool", 1, Some(DW_ATE_boolean)),
        "i16" => ("short", 2, Some(DW_ATE_signed)),
        "i32" => ("int", 4, Some(DW_ATE_signed)),
        "i64" => ("long", 8, Some(DW_ATE_signed)),
        "f32" => ("float", 4, Some(DW_ATE_float)),
        "f64" => ("double", 8, Some(DW_ATE_float)),
        "f16" => ("__half", 2, None),
        "bf16" => ("__nv_bfloat16", 2, None),
        "f8E4M3FN" => ("__nv_fp8_e4m3", 1, None),
        "f8E5M2" => ("__nv_fp8_e5m2", 1, None),
        _ => return None,
    };
    Some(Number { name, size, encoding })
}

/// The type that a pointer points to.
pub(super) fn target(spelling: &str) -> Option<&str> {
    spelling.strip_prefix("!tt.ptr<")?.strip_suffix('>')
}

pub(super) fn size(spelling: &str) -> Option<u64> {
    target(spelling).map(|_| 8).or_else(|| Some(number(spelling)?.size))
}

/// The type of the elements of an operation's result, and how many of them a thread holds.
pub(super) fn result<'a>(module: &Module<'a>, operation: &Operation<'a>) -> Option<(&'a str, u64)> {
    let types = split_list(operation.types);
    let printed = if operation.name == "tt.addptr" { types.first() } else { types.last() }?;
    let (element, count) = match printed.strip_prefix("tensor<").map(split_list).as_deref() {
        None => (*printed, 1),
        Some(&[mut element, layout]) => {
            let mut shape = Vec::new();
            while let Some((Ok(length), rest)) = element.split_once('x').map(|(first, rest)| (first.parse(), rest)) {
                shape.push(Some(length));
                element = rest;
            }
            (element, elements_of_thread(module, shape, layout)?)
        }
        Some(_) => return None,
    };
    // These print the type of their operands.
    let element = match operation.name {
        "arith.cmpi" | "arith.cmpf" => "i1",
        "tt.load" => target(element)?,
        _ => element,
    };
    Some((element, count))
}

/// Only blocked layouts and their slices are known. A dimension that is sliced away has no length.
fn elements_of_thread<'a>(module: &Module<'a>, mut shape: Vec<Option<u64>>, mut layout: &'a str) -> Option<u64> {
    const MOST_DIMENSIONS: usize = 8;
    while shape.len() <= MOST_DIMENSIONS {
        let (kind, fields) = module.aliases.get(layout).unwrap_or(&layout).split_once("<{")?;
        let fields = split_list(fields);
        let field = |name| fields.iter().find_map(|field| field.strip_prefix(name)?.strip_prefix(" = "));
        if kind == "#ttg.slice" {
            shape.insert(field("dim")?.parse().ok().filter(|&at| at <= shape.len())?, None);
            layout = field("parent")?;
            continue;
        }
        let along = |name, at: usize| split_list(field(name)?.strip_prefix('[')?).get(at)?.parse::<u64>().ok();
        let mut lengths = shape.iter().enumerate().filter_map(|(at, length)| Some((at, (*length)?)));
        return lengths.try_fold(1u64, |count, (at, length)| {
            let threads = along("threadsPerWarp", at)?.checked_mul(along("warpsPerCTA", at)?)?;
            count.checked_mul(length.checked_div(threads)?.max(along("sizePerThread", at)?))
        });
    }
    None
}
