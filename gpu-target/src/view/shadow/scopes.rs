//! Puts entries back into their namespaces and classes. nvcc leaves them all at file scope.

use std::collections::HashMap;

use cuda_code::cubin::debug_info::DebugInfo;
use cuda_code::names;
use gimli::constants::*;
use gimli::write::UnitEntryId;

use super::builder::{Builder, text};
use crate::expression::small_floats::SmallFloat;

const RECORDS: [DwTag; 3] = [DW_TAG_structure_type, DW_TAG_class_type, DW_TAG_union_type];

/// Where the file-scope entries belong.
pub(super) struct Scopes {
    paths: HashMap<usize, Vec<String>>,
    /// Classes by name; `None` where several share it.
    records: HashMap<String, Option<usize>>,
}

impl Scopes {
    /// `is_scalar` tells the classes that the shadow has as scalars. Their methods stay at file scope.
    pub fn find(info: &DebugInfo, is_scalar: impl Fn(usize) -> bool) -> Self {
        let mut scopes = Self { paths: HashMap::new(), records: HashMap::new() };
        let mut floats = Vec::new();
        for (index, entry) in info.entries.iter().enumerate().filter(|(_, entry)| entry.parent.is_none()) {
            let Some(name) = info.linkage_name(index).or(info.text(index, DW_AT_name)) else { continue };
            let (path, name) = names::split(name);
            if let Some(float) = SmallFloat::of_entry(info, index) {
                floats.push((index, Vec::from_iter(float.namespace.map(String::from)), name.clone()));
            }
            if RECORDS.contains(&entry.tag) && !is_scalar(index) {
                scopes.records.entry(name).and_modify(|found| *found = None).or_insert(Some(index));
            }
            // Anything else, such as a function around a lambda, cannot be named in an expression.
            let is_identifier = |scope: &String| scope.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
            if !path.is_empty() && path.iter().all(is_identifier) && info.own(index, DW_AT_specification).is_none() {
                scopes.paths.insert(index, path);
            }
        }
        for (index, namespace, name) in floats {
            if is_scalar(index) {
                let own_scope = [namespace.as_slice(), &[name]].concat();
                scopes.paths.retain(|_, path| !path.starts_with(&own_scope));
            }
            scopes.paths.insert(index, namespace);
        }
        // A class has no mangled name, but those of its members give its namespace away.
        let mut members: Vec<_> = scopes.paths.values().cloned().collect();
        members.sort();
        for path in members {
            for (depth, name) in path.iter().enumerate() {
                if let Some(&Some(record)) = scopes.records.get(name) {
                    scopes.paths.entry(record).or_insert_with(|| path[..depth].to_vec());
                }
            }
        }
        scopes
    }

    /// The class that `path` names, if it names one.
    fn record(&self, path: &[String]) -> Option<usize> {
        let (name, outer) = path.split_last()?;
        self.records.get(name)?.filter(|record| self.paths.get(record).is_some_and(|found| found == outer))
    }
}

impl Builder<'_> {
    /// The entry's counterpart in the shadow, made empty if it is not there yet. Its parent must be.
    pub(super) fn place(&mut self, scopes: &Scopes, index: usize, tag: DwTag) -> Option<UnitEntryId> {
        if self.entries[index].is_none() {
            let parent = match (self.cubin.debug_info.entries[index].parent, scopes.paths.get(&index)) {
                // gdb never reads the members of a type that is local to an inlined function.
                (Some(_), _) if self.is_type_of_inlined_function(index) => self.root(),
                (Some(parent), _) => self.entries[parent]?,
                (None, path) => self.scope(scopes, path.map_or(&[], Vec::as_slice))?,
            };
            self.entries[index] = Some(match self.scalar_float(index) {
                Some(float) => self.add_scalar_float(parent, float),
                None => self.add(parent, tag, []),
            });
        }
        self.entries[index]
    }

    fn is_type_of_inlined_function(&self, index: usize) -> bool {
        let entries = &self.cubin.debug_info.entries;
        let mut ancestors =
            std::iter::successors(entries[index].parent, |&entry| entries[entry].parent).map(|entry| &entries[entry]);
        let owner = ancestors.find(|entry| entry.tag != DW_TAG_lexical_block);
        let is_type = RECORDS.contains(&entries[index].tag) || entries[index].tag == DW_TAG_enumeration_type;
        is_type && owner.is_some_and(|owner| owner.tag == DW_TAG_subprogram && owner.code.is_empty())
    }

    fn scope(&mut self, scopes: &Scopes, path: &[String]) -> Option<UnitEntryId> {
        let Some((name, outer)) = path.split_last() else { return Some(self.root()) };
        if let Some(record) = scopes.record(path) {
            return self.place(scopes, record, self.cubin.debug_info.entries[record].tag);
        }
        let key = (self.scope(scopes, outer)?, name.clone());
        if !self.namespaces.contains_key(&key) {
            let namespace = self.add(key.0, DW_TAG_namespace, [(DW_AT_name, text(name))]);
            self.namespaces.insert(key.clone(), namespace);
        }
        self.namespaces.get(&key).copied()
    }
}
