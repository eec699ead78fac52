//! The types and values of expressions.

use std::rc::Rc;

use cuda_code::cubin::arguments::{Kind, Scalar};
use gimli::constants::*;

use crate::expression::number::{Format, Number};
use crate::expression::small_floats::SmallFloat;
use crate::modules::image::Image;

/// How deeply types, base classes and printed values may nest.
pub(super) const MAX_NESTING: usize = 8;

#[derive(Debug, Clone)]
pub(super) enum Type {
    Scalar(Format),
    Pointer(Box<Type>),
    Reference(Box<Type>),
    Array(Box<Type>, u64),
    Record(Rc<Image>, usize),
    /// The type of `threadIdx` and the other built-in coordinates.
    Triple,
    Unknown,
}

#[derive(Debug, Clone)]
pub(super) enum Value {
    Number(Number),
    /// A number that is stored nowhere, and keeps the type that it was cast to.
    Bits(Format, u64),
    /// A pointer that is stored nowhere, with the type that it points to.
    Pointer(Type, u64),
    /// An object at an address, as the client would see it.
    Stored(Type, u64),
}

#[allow(non_upper_case_globals)]
fn scalar(size: u64, encoding: DwAte) -> Type {
    match (encoding, size) {
        (DW_ATE_float, 2) => Type::Scalar(Format::Half),
        (DW_ATE_float, 4) => Type::Scalar(Format::Single),
        (DW_ATE_float, 8) => Type::Scalar(Format::Double),
        (DW_ATE_boolean, 1) => Type::Scalar(Format::Boolean),
        (DW_ATE_signed | DW_ATE_signed_char, 1..=8) => Type::Scalar(Format::Integer { size, is_signed: true }),
        (DW_ATE_unsigned | DW_ATE_unsigned_char, 1..=8) => Type::Scalar(Format::Integer { size, is_signed: false }),
        _ => Type::Unknown,
    }
}

impl Type {
    /// The type of a variable or a member, or the one that a pointer or an array is made of.
    pub fn of(image: &Rc<Image>, entry: usize, nesting: usize) -> Self {
        let kind = image.cubin.debug_info.underlying_type(entry).filter(|_| nesting < MAX_NESTING);
        kind.map_or(Self::Unknown, |kind| Self::described_by(image, kind, nesting))
    }

    /// `kind` is the entry of a type, and not of a typedef or a qualifier.
    #[allow(non_upper_case_globals)]
    pub fn described_by(image: &Rc<Image>, kind: usize, nesting: usize) -> Self {
        let info = &image.cubin.debug_info;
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
            DW_TAG_structure_type | DW_TAG_class_type | DW_TAG_union_type => SmallFloat::of_entry(info, kind)
                .map_or_else(|| Self::Record(image.clone(), kind), |found| Self::Scalar(found.format)),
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
