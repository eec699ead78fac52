//! What a kernel's mangled name and its parameters' sizes say of their types.

use std::ops::Range;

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

/// An array of Numba's, which is passed as several parameters.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ArrayArgument {
    /// The type of its elements.
    pub element: String,
    /// How many dimensions it has.
    pub dimensions: usize,
}

impl ArrayArgument {
    /// Which of its parameters points to the elements. The shape follows that, and then the strides.
    pub const DATA: usize = 4;

    /// Reads a type such as `Array<float, 2, C, mutable, aligned>`.
    fn parse(spelling: &str) -> Option<Self> {
        let inner = spelling.strip_prefix("Array<")?.strip_suffix("aligned>")?;
        let [_, _, _, dimensions, element] = *Vec::from_iter(inner.rsplitn(5, ", ")) else { return None };
        Some(Self { element: element.into(), dimensions: dimensions.parse::<u8>().ok()?.into() })
    }

    /// The types of its parameters. Its owners, its count and its elements' size come first.
    fn parts(&self) -> Vec<String> {
        let first = ["void*", "void*", "long", "long", &format!("{}*", self.element)].map(String::from);
        first.into_iter().chain(std::iter::repeat_n("long".into(), 2 * self.dimensions)).collect()
    }
}

/// The numbers of the parameters that each argument in a kernel's source consists of, given the `types` in its signature.
pub fn groups(function: &Function, types: &[String]) -> Vec<(Range<usize>, Option<ArrayArgument>)> {
    let mut end = 0;
    let groups = Vec::from_iter(types.iter().map(|spelling| {
        let (array, start) = (ArrayArgument::parse(spelling), end);
        end += array.as_ref().map_or(1, |array| array.parts().len());
        (start..end, array)
    }));
    match function.parameters.len() {
        count if count == end => groups,
        count => (0..count).map(|number| (number..number + 1, None)).collect(),
    }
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
    let types = types
        .iter()
        .flat_map(|spelling| ArrayArgument::parse(spelling).map_or(vec![spelling.clone()], |array| array.parts()));
    let types = Some(Vec::from_iter(types)).filter(|types| types.len() == function.parameters.len());
    function.parameters.iter().enumerate().filter_map(move |(index, &parameter)| {
        let spelling = types.as_ref().map(|types| types[index].as_str());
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
