//! The names of types in casts.

use super::number::Format;
use super::small_floats::SmallFloat;

/// Words that change nothing about a value.
const QUALIFIERS: [&str; 7] = ["const", "volatile", "__restrict__", "struct", "class", "union", "enum"];

/// A type, behind some number of pointers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TypeName {
    pub base: Base,
    pub pointers: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Base {
    Void,
    Scalar(Format),
    /// The program's debug information may define it.
    Declared(String),
}

impl TypeName {
    /// Reads all of the tokens between a pair of parentheses.
    pub fn parse(tokens: &[&str]) -> Option<Self> {
        let tokens: Vec<&str> = tokens.iter().copied().filter(|token| !QUALIFIERS.contains(token)).collect();
        let (words, stars) = tokens.split_at(tokens.iter().position(|token| *token == "*").unwrap_or(tokens.len()));
        let base = match (built_in(words), words) {
            (Some(format), _) => Base::Scalar(format),
            (None, ["void"]) => Base::Void,
            (None, [name]) if name.starts_with(|first: char| first.is_alphabetic() || first == '_') => {
                Base::Declared(name.to_string())
            }
            _ => return None,
        };
        stars.iter().all(|token| *token == "*").then_some(Self { base, pointers: stars.len() })
    }
}

fn built_in(words: &[&str]) -> Option<Format> {
    match *words {
        ["float"] => Some(Format::Single),
        ["double"] => Some(Format::Double),
        ["bool"] => Some(Format::Boolean),
        ["size_t" | "uintptr_t"] => Some(Format::ADDRESS),
        ["ptrdiff_t" | "intptr_t"] => Some(Format::LONG),
        [name] => small_float(name).or_else(|| fixed_width(name)).or_else(|| integer(words)),
        _ => integer(words),
    }
}

fn small_float(name: &str) -> Option<Format> {
    let wanted = name.rsplit_once("::").map_or((None, name), |(namespace, name)| (Some(namespace), name));
    SmallFloat::all().find(|float| (float.namespace, float.name) == wanted).map(|float| float.format)
}

/// Reads a name such as `uint16_t`.
fn fixed_width(name: &str) -> Option<Format> {
    let bits = name.strip_prefix('u').unwrap_or(name).strip_prefix("int")?.strip_suffix("_t")?;
    let size = 1 << ["8", "16", "32", "64"].iter().position(|known| *known == bits)?;
    Some(Format::Integer { size, is_signed: !name.starts_with('u') })
}

fn integer(words: &[&str]) -> Option<Format> {
    let (signs, mut rest): (Vec<&str>, Vec<&str>) =
        words.iter().partition(|word| ["signed", "unsigned"].contains(word));
    rest.sort_unstable();
    let size = match rest[..] {
        ["char"] => 1,
        ["short"] | ["int", "short"] => 2,
        [] | ["int"] => 4,
        ["long"] | ["int", "long"] | ["long", "long"] | ["int", "long", "long"] => 8,
        _ => return None,
    };
    (signs.len() <= 1 && !words.is_empty()).then_some(Format::Integer { size, is_signed: signs != ["unsigned"] })
}
