//! What a kernel's mangled name and its parameters' sizes say of their types.

use gimli::constants::*;

use super::layout::Function;
use super::parameters::Parameter;

/// One of C's arithmetic types.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scalar {
    /// Its name in C.
    pub name: &'static str,
    /// Its size in bytes.
    pub size: u64,
    /// How DWARF describes its bits.
    pub encoding: DwAte,
}

/// As much of a parameter's type as can be told with no debug information.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A number.
    Scalar(Scalar),
    /// A pointer to a number, or else to `void`.
    Pointer(Option<Scalar>),
    /// A struct or an unknown type, which is shown as an array of this element.
    Opaque(Scalar),
}

fn scalar(spelling: &str) -> Option<Scalar> {
    const ALL: [(&str, u64, DwAte); 14] = [
        ("bool", 1, DW_ATE_boolean),
        ("char", 1, DW_ATE_signed_char),
        ("signed char", 1, DW_ATE_signed_char),
        ("unsigned char", 1, DW_ATE_unsigned_char),
        ("short", 2, DW_ATE_signed),
        ("unsigned short", 2, DW_ATE_unsigned),
        ("int", 4, DW_ATE_signed),
        ("unsigned int", 4, DW_ATE_unsigned),
        ("long", 8, DW_ATE_signed),
        ("unsigned long", 8, DW_ATE_unsigned),
        ("long long", 8, DW_ATE_signed),
        ("unsigned long long", 8, DW_ATE_unsigned),
        ("float", 4, DW_ATE_float),
        ("double", 8, DW_ATE_float),
    ];
    let plain = spelling.replace(" const", "").replace(" volatile", "");
    ALL.into_iter().find(|(name, ..)| *name == plain).map(|(name, size, encoding)| Scalar { name, size, encoding })
}

/// Pairs each parameter of a kernel with its type, given the `types` in its signature. A Triton or `extern "C"` kernel
/// has no signature, so its values are shown as bits.
pub fn of<'a>(function: &'a Function, types: &'a [String]) -> impl Iterator<Item = (Parameter, Kind)> + 'a {
    let types = Some(types).filter(|types| types.len() == function.parameters.len());
    function.parameters.iter().enumerate().filter_map(move |(index, &parameter)| {
        let spelling = types.map(|types| types[index].as_str());
        let kind = match (spelling.map(|spelling| (spelling.strip_suffix('*'), scalar(spelling))), parameter.size) {
            (Some((Some(target), _)), 8) => Kind::Pointer(scalar(target)),
            (Some((_, Some(known))), size) if size == known.size => Kind::Scalar(known),
            (None, 8) => Kind::Pointer(None),
            (None, 4) => Kind::Scalar(scalar("unsigned int")?),
            (_, size) => Kind::Opaque(scalar(if size % 4 == 0 { "unsigned int" } else { "unsigned char" })?),
        };
        Some((parameter, kind))
    })
}
