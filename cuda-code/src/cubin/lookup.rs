//! What a name means at a place in the code.

use std::collections::BTreeSet;

use gimli::constants::*;

use super::debug_info::DebugInfo;
use crate::names;

impl DebugInfo {
    /// The function, blocks and inlined calls around `offset`, outermost first.
    pub fn scopes_at(&self, offset: u64) -> Vec<usize> {
        let covers = |&entry: &usize| self.entries[entry].code.iter().any(|range| range.contains(&offset));
        let function = (0..self.entries.len()).find(covers);
        std::iter::successors(function, |&outer| self.entries[outer].children.iter().copied().find(covers)).collect()
    }

    /// The innermost variable or parameter of this name that is in scope at `offset`.
    pub fn local(&self, name: &str, offset: u64) -> Option<usize> {
        let mut candidates =
            self.scopes_at(offset).into_iter().rev().flat_map(|scope| &self.entries[scope].children).copied();
        candidates.find(|&entry| {
            [DW_TAG_variable, DW_TAG_formal_parameter].contains(&self.entries[entry].tag)
                && self.text(entry, DW_AT_name) == Some(name)
        })
    }

    /// The distinct types that have this name, with typedefs taken off. nvcc does not say which namespace a type is in.
    pub fn types_named(&self, name: &str) -> Vec<usize> {
        const DEFINITIONS: [DwTag; 4] =
            [DW_TAG_structure_type, DW_TAG_class_type, DW_TAG_union_type, DW_TAG_enumeration_type];
        let is_named = |&entry: &usize| {
            self.text(entry, DW_AT_name).is_some_and(|found| names::ends_with_name(&names::demangle(found), name))
        };
        let types = (0..self.entries.len()).filter_map(|entry| match self.entries[entry].tag {
            tag if tag == DW_TAG_typedef && is_named(&entry) => self.underlying_type(entry),
            tag => Some(entry).filter(|_| DEFINITIONS.contains(&tag)).filter(is_named),
        });
        types.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// A variable at file scope, or an enumerator. Its namespaces may be left out.
    pub fn global(&self, name: &str) -> Option<usize> {
        let candidates = self.entries.iter().enumerate().filter(|(_, entry)| {
            entry.tag == DW_TAG_enumerator || (entry.tag == DW_TAG_variable && entry.parent.is_none())
        });
        let named = candidates.filter_map(|(index, _)| Some((names::demangle(self.text(index, DW_AT_name)?), index)));
        named
            .filter(|(full, _)| names::ends_with_name(full, name))
            .min_by_key(|(full, _)| full.len())
            .map(|found| found.1)
    }
}
