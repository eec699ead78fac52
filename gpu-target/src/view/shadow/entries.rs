//! Copies the cubin's debugging entries, mending what a stock debugger would misread.

use cuda_code::cubin::debug_info::Value;
use cuda_code::names;
use gimli::constants::*;
use gimli::write::{AttributeValue, UnitEntryId};

use super::builder::{Builder, text};
use super::scopes::Scopes;
use super::types::{is_built_in, space_name};
use crate::expression::small_floats::SmallFloat;

/// Attributes that mean the same on any target.
const PORTABLE: [DwAt; 25] = [
    DW_AT_abstract_origin,
    DW_AT_accessibility,
    DW_AT_artificial,
    DW_AT_bit_offset,
    DW_AT_bit_size,
    DW_AT_byte_size,
    DW_AT_call_column,
    DW_AT_call_file,
    DW_AT_call_line,
    DW_AT_const_value,
    DW_AT_containing_type,
    DW_AT_count,
    DW_AT_data_bit_offset,
    DW_AT_data_member_location,
    DW_AT_decl_file,
    DW_AT_decl_line,
    DW_AT_declaration,
    DW_AT_encoding,
    DW_AT_enum_class,
    DW_AT_external,
    DW_AT_inline,
    DW_AT_lower_bound,
    DW_AT_object_pointer,
    DW_AT_specification,
    DW_AT_upper_bound,
];

impl Builder<'_> {
    pub(super) fn copy_entries(&mut self) {
        let scopes = Scopes::find(&self.cubin.debug_info, |index| self.scalar_float(index).is_some());
        for index in 0..self.entries.len() {
            self.tag(index).and_then(|tag| self.place(&scopes, index, tag));
        }
        for index in 0..self.entries.len() {
            if let Some(entry) = self.entries[index].filter(|_| self.scalar_float(index).is_none()) {
                self.fill(index, entry);
            }
        }
    }

    /// The tag that an entry has in the shadow. `None` drops the entry and all inside it.
    fn tag(&self, index: usize) -> Option<DwTag> {
        let info = &self.cubin.debug_info;
        let (entry, name) = (&info.entries[index], info.text(index, DW_AT_name).unwrap_or_default());
        let is_built_in = entry.tag == DW_TAG_variable && entry.parent.is_none() && is_built_in(name);
        let is_import = [DW_TAG_imported_declaration, DW_TAG_imported_module].contains(&entry.tag);
        if is_built_in || is_import || entry.parent.is_some_and(|parent| self.scalar_float(parent).is_some()) {
            None
        } else if info.is_base_class(index) {
            Some(DW_TAG_inheritance)
        } else {
            Some(entry.tag)
        }
    }

    #[allow(non_upper_case_globals)]
    fn fill(&mut self, index: usize, entry: UnitEntryId) {
        let info = &self.cubin.debug_info;
        let source = &info.entries[index];
        for (name, value) in source.attributes.iter().filter(|(name, _)| PORTABLE.contains(name)) {
            self.value(value).into_iter().for_each(|value| self.set(entry, *name, value));
        }
        self.set_code(entry, &source.code);
        if self.dwarf.unit.get(entry).tag() != DW_TAG_inheritance {
            self.set_name(index, entry);
        }

        let space = match source.tag {
            DW_TAG_variable | DW_TAG_formal_parameter => self.set_location(index, entry).and_then(space_name),
            _ if info.is_pointer(index) => info.number(index, DW_AT_address_class).and_then(space_name),
            _ => None,
        };
        let is_this = source.tag == DW_TAG_formal_parameter && info.text(index, DW_AT_name) == Some("this");
        let target = match space {
            _ if is_this => self.plain_pointer(index),
            Some(space @ "@shared") => {
                self.dynamic_shared_array(index).or_else(|| self.qualified(info.type_of(index), space, 0))
            }
            Some(space) => self.qualified(info.type_of(index), space, 0),
            None => info.own(index, DW_AT_type).and_then(|_| self.entries[info.type_of(index)?]),
        };
        target.into_iter().for_each(|target| self.set(entry, DW_AT_type, AttributeValue::UnitRef(target)));

        match source.tag {
            DW_TAG_subprogram => self.finish_function(index, entry),
            _ if is_this => self.set(entry, DW_AT_artificial, AttributeValue::FlagPresent),
            DW_TAG_enumeration_type if self.is_scoped_enumeration(index) => {
                self.set(entry, DW_AT_enum_class, AttributeValue::FlagPresent);
            }
            _ if info.is_pointer(index) => self.set(entry, DW_AT_byte_size, AttributeValue::Udata(8)),
            _ => {}
        }
    }

    fn value(&self, value: &Value) -> Option<AttributeValue> {
        Some(match *value {
            Value::Text(ref string) => text(string),
            Value::Unsigned(number) => AttributeValue::Udata(number),
            Value::Signed(number) => AttributeValue::Sdata(number),
            Value::Flag => AttributeValue::FlagPresent,
            Value::Entry(target) => AttributeValue::UnitRef(self.entries[target]?),
            Value::File(file) => AttributeValue::FileIndex(Some(self.files[file]?)),
        })
    }

    fn set_name(&mut self, index: usize, entry: UnitEntryId) {
        let Some(Value::Text(name)) = self.cubin.debug_info.own(index, DW_AT_name) else { return };
        let name = match name.split_once('<') {
            // nvcc spells a lambda among template arguments as prose, which debuggers cannot parse.
            Some((template, arguments)) if arguments.contains("lambda [") => template.into(),
            _ if name.starts_with("_Z") => names::split(name).1,
            _ => name.clone(),
        };
        self.set(entry, DW_AT_name, text(&name));
    }

    /// The name has no parameters, so that it differs from that of the function's stand-in on the host. gdb would take
    /// one for the other when it moves a breakpoint, and keep it disabled if its condition is invalid on the host.
    pub(super) fn set_linkage_name(&mut self, entry: UnitEntryId, mangled: &str) {
        if !names::is_internal(mangled) {
            self.set(entry, DW_AT_linkage_name, text(&names::without_parameters(mangled)));
        }
    }

    fn is_scoped_enumeration(&self, index: usize) -> bool {
        let info = &self.cubin.debug_info;
        let path = |entry| info.text(entry, DW_AT_name).map(names::split);
        let first = info.entries[index].children.first().and_then(|&enumerator| path(enumerator));
        first.zip(path(index)).is_some_and(|((scopes, _), (_, name))| scopes.last() == Some(&name))
    }

    fn finish_function(&mut self, index: usize, entry: UnitEntryId) {
        let info = &self.cubin.debug_info;
        info.linkage_name(index).inspect(|name| self.set_linkage_name(entry, name));
        // A scalar result is served in the host's result registers. For others `finish` must say that it cannot tell.
        let is_scalar = |result: usize| {
            info.is_pointer(result)
                || [DW_TAG_base_type, DW_TAG_enumeration_type].contains(&info.entries[result].tag)
                || SmallFloat::of_entry(info, result).is_some()
        };
        if info.underlying_type(index).is_some_and(|result| !is_scalar(result)) {
            self.set(entry, DW_AT_calling_convention, AttributeValue::CallingConvention(DW_CC_nocall));
        }
        if let Some(stand_in) = info.underlying_type(index).and_then(|result| self.stand_in_for_result(result)) {
            self.set(entry, DW_AT_type, AttributeValue::UnitRef(stand_in));
        }
        self.find_body(index);
    }
}
