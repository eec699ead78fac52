//! The conditions on breakpoints, and whether they have changed since warps were tested by them.

use std::collections::{BTreeMap, BTreeSet};

use crate::expression::syntax::Expression;
use crate::modules::loaded::Modules;
use crate::modules::place::Place;

/// All the conditions at one address, in a form that can be compared.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(crate) struct Terms {
    own: Vec<String>,
    forwarded: Vec<String>,
    compiled: Option<u64>,
}

/// Addresses here are stable ones.
#[derive(Debug, Default, Clone)]
pub(crate) struct Conditions {
    /// The user has set these in the stub. All that cover an address must hold.
    own: Vec<(Place, Expression)>,
    /// These are the texts of the client's conditions, one for each of its breakpoints there. Any of them may hold.
    forwarded: BTreeMap<u64, Vec<Expression>>,
    /// Each address that has had a breakpoint, with a fingerprint of the condition that the client last compiled for it.
    compiled: BTreeMap<u64, Option<u64>>,
    /// The conditions by which the warps that stand at each address have been tested.
    applied: BTreeMap<u64, Terms>,
}

impl Conditions {
    pub fn set_own(&mut self, conditions: Vec<(Place, Expression)>) {
        self.own = conditions;
    }

    pub fn set_forwarded(&mut self, conditions: BTreeMap<u64, Vec<Expression>>) {
        self.forwarded = conditions;
    }

    pub fn set_compiled(&mut self, address: u64, fingerprint: Option<u64>) {
        self.compiled.insert(address, fingerprint);
    }

    pub fn own_at(&self, modules: &Modules, address: u64) -> Vec<Expression> {
        let Some(code) = modules.code(address) else { return Vec::new() };
        self.own.iter().filter(|(place, _)| place.holds(&code)).map(|(_, condition)| condition.clone()).collect()
    }

    pub fn forwarded_at(&self, address: u64) -> &[Expression] {
        self.forwarded.get(&address).map_or(&[], Vec::as_slice)
    }

    pub fn terms(&self, modules: &Modules, address: u64) -> Terms {
        let texts = |conditions: &[Expression]| conditions.iter().map(Expression::to_string).collect::<Vec<_>>();
        let forwarded = texts(self.forwarded_at(address));
        // The text comes earlier than the compiled form of the same condition, which must not count as a second change.
        let compiled = self.compiled.get(&address).copied().flatten().filter(|_| forwarded.is_empty());
        Terms { own: texts(&self.own_at(modules, address)), forwarded, compiled }
    }

    /// Whether the address has had a breakpoint, and has conditions that the warps standing there have not been tested by.
    pub fn is_new(&self, modules: &Modules, address: u64) -> bool {
        let terms = self.terms(modules, address);
        let is_breakpoint = self.compiled.contains_key(&address) || self.forwarded.contains_key(&address);
        is_breakpoint && terms != Terms::default() && self.applied.get(&address) != Some(&terms)
    }

    pub fn note_applied(&mut self, modules: &Modules, address: u64) {
        self.applied.insert(address, self.terms(modules, address));
    }

    /// Returns the requested addresses whose conditions are new. The caller must test the warps that stand there.
    pub fn take_new(&mut self, modules: &Modules, requested: &BTreeSet<u64>) -> BTreeSet<u64> {
        let new = requested.iter().copied().filter(|&address| self.is_new(modules, address)).collect();
        self.applied = requested.iter().map(|&address| (address, self.terms(modules, address))).collect();
        new
    }
}
