//! The values of expressions: their types, their parts, and how they are written.

use std::rc::Rc;

use gimli::constants::*;

use super::evaluate::Evaluator;
use crate::expression::{Format, Number};
use crate::image::Image;
use crate::{Error, Result};
use cuda_code::cubin::arguments::{Kind, Scalar};

/// How deeply types, base classes and printed values may nest.
const MAX_NESTING: usize = 8;
const MAX_ELEMENTS_SHOWN: u64 = 8;

#[derive(Debug, Clone)]
pub(super) enum Type {
    Scalar(Format),
    Pointer(Box<Type>),
    Reference(Box<Type>),
    Array(Box<Type>, u64),
    Record(Rc<Image>, usize),
    /// `threadIdx` and its kin.
    Triple,
    Unknown,
}

#[derive(Debug, Clone)]
pub(super) enum Value {
    Number(Number),
    /// One that points to this type.
    Pointer(Type, u64),
    /// An object at an address, as the client would see it.
    Stored(Type, u64),
}

#[allow(non_upper_case_globals)]
fn scalar(size: u64, encoding: DwAte) -> Type {
    match (encoding, size) {
        (DW_ATE_float, 2) => Type::Scalar(Format::HALF),
        (DW_ATE_float, 4) => Type::Scalar(Format::SINGLE),
        (DW_ATE_float, 8) => Type::Scalar(Format::DOUBLE),
        (DW_ATE_boolean, 1) => Type::Scalar(Format::Boolean),
        (DW_ATE_signed | DW_ATE_signed_char, 1..=8) => Type::Scalar(Format::Integer { size, is_signed: true }),
        (DW_ATE_unsigned | DW_ATE_unsigned_char, 1..=8) => Type::Scalar(Format::Integer { size, is_signed: false }),
        _ => Type::Unknown,
    }
}

impl Type {
    /// The type of a variable or a member, or the one that a pointer or an array is made of.
    #[allow(non_upper_case_globals)]
    pub fn of(image: &Rc<Image>, entry: usize, nesting: usize) -> Self {
        let info = &image.cubin.debug_info;
        let Some(kind) = info.underlying_type(entry).filter(|_| nesting < MAX_NESTING) else { return Self::Unknown };
        let (inner, size) = (|| Self::of(image, kind, nesting + 1), info.number(kind, DW_AT_byte_size).unwrap_or(0));
        match info.entries[kind].tag {
            DW_TAG_pointer_type => Self::Pointer(Box::new(inner())),
            DW_TAG_reference_type | DW_TAG_rvalue_reference_type => Self::Reference(Box::new(inner())),
            DW_TAG_array_type => {
                let counts =
                    info.entries[kind].children.iter().take(MAX_NESTING).rev().map(|&bounds| info.count(bounds));
                counts.fold(inner(), |element, count| Self::Array(Box::new(element), count))
            }
            DW_TAG_base_type => scalar(size, DwAte(info.number(kind, DW_AT_encoding).unwrap_or(0) as u8)),
            DW_TAG_enumeration_type => scalar(size, if size < 4 { DW_ATE_unsigned } else { DW_ATE_signed }),
            DW_TAG_structure_type | DW_TAG_class_type | DW_TAG_union_type => {
                let small_float =
                    info.text(kind, DW_AT_name).and_then(Format::of_struct).filter(|format| format.size() == size);
                small_float.map_or_else(|| Self::Record(image.clone(), kind), Self::Scalar)
            }
            _ => Self::Unknown,
        }
    }

    pub fn of_argument(kind: Kind, size: u64) -> Self {
        let plain = |found: Scalar| scalar(found.size, found.encoding);
        match kind {
            Kind::Scalar(found) => plain(found),
            Kind::Pointer(target) => Self::Pointer(Box::new(target.map_or(Self::Unknown, plain))),
            Kind::Opaque(word) => Self::Array(Box::new(plain(word)), size / word.size),
        }
    }

    pub fn format(&self) -> Option<Format> {
        match self {
            Self::Scalar(format) => Some(*format),
            Self::Pointer(_) | Self::Reference(_) => Some(Format::ADDRESS),
            _ => None,
        }
    }

    pub fn size(&self) -> Option<u64> {
        match self {
            Self::Array(element, count) => element.size()?.checked_mul(*count),
            Self::Record(image, entry) => image.cubin.debug_info.size_of(*entry),
            Self::Triple => Some(12),
            _ => self.format().map(Format::size),
        }
    }
}

/// A member's name; a base class has none.
type Member = (Option<String>, Result<Value>);

impl Evaluator<'_> {
    pub fn as_number(&mut self, value: &Value) -> Result<Number> {
        match value {
            Value::Number(number) => Ok(*number),
            Value::Pointer(_, address) | Value::Stored(Type::Array(..), address) => {
                Ok(Format::ADDRESS.decode(*address))
            }
            Value::Stored(kind, address) => {
                let format = kind.format().ok_or_else(|| Error::Request("that is not a number".into()))?;
                Ok(format.decode(self.read(*address, format.size())?))
            }
        }
    }

    /// What it points to, if it is a pointer or an array.
    pub fn as_pointer(&mut self, value: &Value) -> Result<Option<(Type, u64)>> {
        Ok(match value {
            Value::Pointer(target, address) => Some((target.clone(), *address)),
            Value::Stored(Type::Array(element, _), address) => Some((*element.clone(), *address)),
            Value::Stored(Type::Pointer(target), address) => Some((*target.clone(), self.read(*address, 8)?)),
            _ => None,
        })
    }

    pub fn follow_reference(&mut self, value: Value) -> Result<Value> {
        let Value::Stored(Type::Reference(target), address) = value else { return Ok(value) };
        Ok(Value::Stored(*target, self.read(address, 8)?))
    }

    /// Those that `is_wanted`, and the base classes.
    fn members(&mut self, record: &Value, is_wanted: impl Fn(&str) -> bool) -> Vec<Member> {
        match record {
            &Value::Stored(Type::Triple, address) => {
                let axes = ["x", "y", "z"].into_iter().zip(0..).filter(|(axis, _)| is_wanted(axis));
                axes.map(|(axis, index)| {
                    (Some(axis.into()), Ok(Value::Stored(Type::Scalar(Format::UNSIGNED), address + 4 * index)))
                })
                .collect()
            }
            Value::Stored(Type::Record(image, entry), address) => {
                let info = &image.cubin.debug_info;
                let members = info.entries[*entry].children.iter().filter_map(|&member| {
                    let name = info.text(member, DW_AT_name).filter(|_| !info.is_base_class(member));
                    let is_data = [DW_TAG_member, DW_TAG_inheritance].contains(&info.entries[member].tag)
                        && info.attribute(member, DW_AT_declaration).is_none();
                    (is_data && name.is_none_or(&is_wanted))
                        .then(|| (name.map(String::from), self.field(image, member, *address)))
                });
                members.collect()
            }
            _ => Vec::new(),
        }
    }

    fn field(&mut self, image: &Rc<Image>, member: usize, record: u64) -> Result<Value> {
        let number = |name| image.cubin.debug_info.number(member, name);
        let (kind, address) =
            (Type::of(image, member, 0), record.wrapping_add(number(DW_AT_data_member_location).unwrap_or(0)));
        let (Some(width @ 1..=64), Some(format)) = (number(DW_AT_bit_size), kind.format()) else {
            return self.follow_reference(Value::Stored(kind, address));
        };
        // DWARF 2 counts from the top of the word.
        let from_top = || (format.size() * 8).checked_sub(number(DW_AT_bit_offset)?.checked_add(width)?);
        let first = number(DW_AT_data_bit_offset).or_else(from_top).filter(|first| first % 8 + width <= 64);
        let first = first.ok_or_else(|| Error::unavailable("that bit field"))?;
        let top =
            self.read(address.wrapping_add(first / 8), (first % 8 + width).div_ceil(8))? << (64 - first % 8 - width);
        let is_signed = matches!(format, Format::Integer { is_signed: true, .. });
        Ok(Value::Number(format.decode(if is_signed {
            (top as i64 >> (64 - width)) as u64
        } else {
            top >> (64 - width)
        })))
    }

    pub fn member(&mut self, record: &Value, name: &str, nesting: usize) -> Result<Option<Value>> {
        let (own, inherited): (Vec<Member>, _) =
            self.members(record, |found| found == name).into_iter().partition(|member| member.0.is_some());
        if let Some((_, value)) = own.into_iter().next() {
            return value.map(Some);
        }
        for (_, base) in inherited.into_iter().filter(|_| nesting < MAX_NESTING) {
            if let Some(found) = self.member(&base?, name, nesting + 1)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    pub fn describe(&mut self, value: &Value, nesting: usize) -> Result<String> {
        let parts: Result<Vec<String>> = match value {
            Value::Stored(Type::Array(..) | Type::Record(..), _) if nesting == MAX_NESTING / 2 => {
                Ok(vec!["...".into()])
            }
            Value::Stored(Type::Array(element, count @ 1..), address) => {
                let size = element.size().ok_or_else(|| Error::unavailable("the size of that type"))?;
                let shown = (0..MAX_ELEMENTS_SHOWN.min(*count)).map(|index| {
                    self.describe(
                        &Value::Stored(*element.clone(), address.wrapping_add(size.wrapping_mul(index))),
                        nesting + 1,
                    )
                });
                shown.chain((*count > MAX_ELEMENTS_SHOWN).then(|| Ok("...".into()))).collect()
            }
            Value::Stored(Type::Record(..) | Type::Triple, _) => {
                let members = self.members(value, |_| true).into_iter().map(|(name, member)| {
                    let text = self.describe(&member?, nesting + 1)?;
                    Ok(name.map_or(text.clone(), |name| format!("{name} = {text}")))
                });
                members.collect()
            }
            Value::Pointer(..) | Value::Stored(Type::Pointer(_) | Type::Array(..), _) => {
                return Ok(format!("{:#x}", self.as_number(value)?.whole()?));
            }
            _ => return Ok(self.as_number(value)?.to_string()),
        };
        Ok(format!("{{{}}}", parts?.join(", ")))
    }
}
