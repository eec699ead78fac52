//! Reading values in one lane: as numbers, as pointers, member by member, and as text.

use std::rc::Rc;

use bytes::Buf;
use gimli::constants::*;

use super::memory::ClientMemory;
use super::values::{MAX_NESTING, Type, Value};
use crate::error::{Error, Result};
use crate::expression::number::{Format, Number};
use crate::expression::style::Style;
use crate::modules::image::Image;
use crate::state::lane::Lane;
use crate::state::machine::Machine;
use crate::view::window::is_same_in_every_lane;

pub(super) const MAX_ELEMENTS_SHOWN: u64 = 8;

/// A member's name; a base class has none.
type Member = (Option<String>, Result<Value>);

pub(super) struct ValueReader<'a> {
    pub machine: &'a mut Machine,
    pub lane: Lane,
    pub style: Style,
    depends_on_lane: bool,
}

impl<'a> ValueReader<'a> {
    pub fn new(machine: &'a mut Machine, lane: Lane) -> Self {
        Self { machine, lane, style: Style::default(), depends_on_lane: false }
    }

    /// Whether it has read something that may differ in another lane of the warp.
    pub fn depends_on_lane(&self) -> bool {
        self.depends_on_lane
    }

    /// Reads a number of up to eight bytes at one of the client's addresses.
    pub fn read(&mut self, address: u64, size: u64) -> Result<u64> {
        self.depends_on_lane |= !is_same_in_every_lane(address);
        let bytes = ClientMemory::new(self.machine, &self.lane).read(address, size as usize, Some(self.lane.view))?;
        bytes.as_slice().try_get_uint_le(size as usize).map_err(|_| Error::unavailable("that memory"))
    }

    pub fn as_number(&mut self, value: &Value) -> Result<Number> {
        self.as_bits(value).map(|(format, bits)| format.decode(bits))
    }

    fn as_bits(&mut self, value: &Value) -> Result<(Format, u64)> {
        match value {
            Value::Number(number) => Ok(number.stored()),
            &Value::Bits(format, bits) => Ok((format, bits)),
            Value::Pointer(_, address) | Value::Stored(Type::Array(..), address) => Ok((Format::ADDRESS, *address)),
            Value::Stored(Type::Unknown, _) => {
                Err(Error::Request("the type there is unknown; cast the pointer, as in *(float *) arg0".into()))
            }
            Value::Stored(kind, address) => {
                let format = kind.format().ok_or_else(|| Error::Request("that is not a number".into()))?;
                Ok((format, self.read(*address, format.size())?))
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

    /// The members whose names are wanted, and the base classes.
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
            Value::Pointer(..) | Value::Stored(Type::Pointer(_) | Type::Array(..), _)
                if self.style == Style::Natural =>
            {
                return Ok(format!("{:#x}", self.as_number(value)?.whole()?));
            }
            _ => return self.as_bits(value).and_then(|(format, bits)| self.style.show(format, bits)),
        };
        Ok(format!("{{{}}}", parts?.join(", ")))
    }
}
