//! Describes small floats so that a client computes with them rightly, or not at all.

use gimli::constants::*;
use gimli::write::AttributeValue::{Udata, UnitRef};
use gimli::write::UnitEntryId;

use super::builder::{Builder, text};
use super::dialect::Dialect;
use crate::expression::number::Format;
use crate::expression::small_floats::SmallFloat;

/// gdb knows bf16 by this name alone. The helpers know the others by theirs.
fn scalar_name(format: Format) -> String {
    match format {
        Format::Fp8(layout) => format!("__fp8_{}", layout.name()),
        Format::BFloat16 => "__bf16".into(),
        _ => "__half".into(),
    }
}

impl Builder<'_> {
    /// The small float that an entry of the cubin is, if the client sees it as a scalar.
    pub(super) fn scalar_float(&self, index: usize) -> Option<SmallFloat> {
        let found = SmallFloat::of_entry(&self.cubin.debug_info, index)?;
        self.dialect.is_scalar(found.name, found.format).then_some(found)
    }

    /// Adds a type under a library's name that stands for a scalar.
    pub(super) fn add_scalar_float(&mut self, parent: UnitEntryId, float: SmallFloat) -> UnitEntryId {
        // gdb has no 8-bit float. It accepts a decimal float of that size, and then refuses to compute with it.
        let encoding = if float.format.size() == 1 { DW_ATE_decimal_float } else { DW_ATE_float };
        let name = scalar_name(float.format);
        let scalar = self.base_type(&name, float.format.size(), encoding);
        if name == float.name {
            return scalar;
        }
        self.add(parent, DW_TAG_typedef, [(DW_AT_name, text(float.name)), (DW_AT_type, UnitRef(scalar))])
    }

    fn struct_around_bits(&mut self, name: &str, size: u64) -> UnitEntryId {
        if !self.plain_types.contains_key(name) {
            let bits = match size {
                1 => self.base_type("unsigned char", size, DW_ATE_unsigned_char),
                _ => self.base_type("unsigned short", size, DW_ATE_unsigned),
            };
            let attributes = [(DW_AT_name, text(name)), (DW_AT_byte_size, Udata(size))];
            let record = self.add(self.root(), DW_TAG_structure_type, attributes);
            let place = (DW_AT_data_member_location, Udata(0));
            self.add(record, DW_TAG_member, [(DW_AT_name, text("__x")), (DW_AT_type, UnitRef(bits)), place]);
            self.plain_types.insert(name.into(), record);
        }
        self.plain_types[name]
    }

    /// A struct to return in place of a scalar for which the client knows no result register. gdb would show 0.
    pub(super) fn stand_in_for_result(&mut self, result: usize) -> Option<UnitEntryId> {
        let format = self.scalar_float(result)?.format;
        (format.size() == 1 || self.dialect == Dialect::Lldb)
            .then(|| self.struct_around_bits(&format!("{}_result", scalar_name(format)), format.size()))
    }

    /// Adds those of CUDA's types that the cubin lacks, so that a pointer can be cast to them in any kernel.
    pub(super) fn add_missing_floats(&mut self) {
        let info = &self.cubin.debug_info;
        let present: Vec<_> = (0..info.entries.len()).filter_map(|index| SmallFloat::of_entry(info, index)).collect();
        for float in SmallFloat::all().filter(|float| float.namespace.is_none() && !present.contains(float)) {
            if self.dialect.is_scalar(float.name, float.format) {
                self.add_scalar_float(self.root(), float);
            } else {
                self.struct_around_bits(float.name, float.format.size());
            }
        }
    }
}
