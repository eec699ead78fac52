//! Which PTX registers hold a kernel's variables.
//!
//! Triton's own debug information gives a variable's name to every step of its statement, such as the address of a load,
//! and keeps one element of a tensor. So the statement's last operation is followed through the stages instead, by its
//! line and column. A variable has a value only if that leads to just as many registers as a thread has elements.

use std::collections::{HashMap, HashSet};

use gimli::constants::DW_AT_name;

use super::ir::{Function, Module, Operation, Site, split_symbol};
use super::notes::{Assigned, Local};
use super::ptx::{self, Run};
use super::statements::{Statement, last_line};
use super::types;
use crate::cubin::debug_info::{Base, DebugInfo};

const MOST_CALLS: usize = 16;
/// LLVM cannot rearrange these, so their instructions give their result.
const OPAQUE: [&str; 3] = ["tt.load", "tt.reduce", "tt.get_program_id"];
/// LLVM may make these compute something else, so its debug information must name their registers too.
const ARITHMETIC: [&str; 8] =
    ["arith.", "math.", "tt.addptr", "tt.clampf", "tt.extern_elementwise", "tt.fp_to_fp", "tt.get_num_", "tt.precise_"];

pub(super) struct Kernel<'a> {
    pub statements: &'a [Statement],
    /// The IR before any optimisation.
    pub first: &'a Module<'a>,
    /// The IR with its calls inlined and its layouts chosen.
    pub last: &'a Module<'a>,
    pub runs: &'a [Run<'a>],
    pub debug_info: &'a DebugInfo,
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

impl<'a> Kernel<'a> {
    /// Every name that the kernel assigns to, other than its arguments.
    pub fn locals(&self) -> Vec<Local> {
        let arguments = self.first.kernel().map_or(&[][..], |kernel| &kernel.arguments);
        // Only a cubin with debug information says where registers are.
        let has_values = !self.debug_info.entries.is_empty();
        let mut locals: Vec<Local> = Vec::new();
        for (number, statement) in self.statements.iter().enumerate() {
            for name in statement.targets() {
                if arguments.iter().all(|argument| argument.0 != Some(name)) {
                    let at = locals.iter().position(|local| local.name == name).unwrap_or(locals.len());
                    locals.extend((at == locals.len()).then(|| Local { name: name.into(), values: Vec::new() }));
                    locals[at].values.extend(has_values.then(|| self.assigned(number)).flatten());
                }
            }
        }
        locals
    }

    fn assigned(&self, number: usize) -> Option<Assigned> {
        let statement = &self.statements[number];
        let (name, kernel) = (statement.only_target()?, self.first.kernel()?);
        let is_in_statement = |operation: &&Operation| {
            operation.result.is_some()
                && operation.location.sites.first().is_some_and(|site| statement.lines.contains(&site.line))
        };
        let result = kernel.operations.iter().rfind(is_in_statement).filter(|last| last.location.name == Some(name))?;
        let (operation, sites) = self.inlined(kernel, result)?;

        // An operation that is repeated, as for another layout or for a loop's next round, has no one value.
        let optimised = self.last.kernel()?.operations.iter();
        let optimised = only(optimised.filter(|found| found.name == operation && found.location.sites == sites))?;
        let (kind, count) = types::result(self.last, optimised)?;
        let (registers, made_at) = self.results(&sites)?;

        let size = only(HashSet::<_>::from_iter(registers.iter().map(|name| ptx::register_size(name))).into_iter())??;
        let fits = Some(size * registers.len() as u64) == types::size(kind)?.checked_mul(count)
            && (size >= 4 || registers.len() == 1);
        let is_sure = OPAQUE.contains(&operation)
            || (ARITHMETIC.iter().any(|start| operation.starts_with(start)) && self.are_named(&registers, name));
        let lines = statement.lines.end() + 1..=last_line(self.statements, number, name).0;
        (fits && is_sure && !lines.is_empty()).then(|| Assigned { kind: kind.into(), count, registers, made_at, lines })
    }

    /// Follows calls to the operation that makes their result. Returns its name, and its place once it is inlined.
    fn inlined(
        &self,
        mut within: &'a Function<'a>,
        mut operation: &'a Operation<'a>,
    ) -> Option<(&'a str, Vec<Site<'a>>)> {
        let mut sites = Vec::new();
        while sites.len() < MOST_CALLS {
            let (place, kind) = (&operation.location.sites, (operation.name, operation.types));
            only(
                within
                    .operations
                    .iter()
                    .filter(|other| (other.name, other.types) == kind && other.location.sites == *place),
            )?;
            sites.insert(0, *place.first()?);
            if operation.name != "tt.call" {
                return Some((operation.name, sites));
            }
            let (symbol, _) = split_symbol(operation.operands)?;
            within = self.first.functions.iter().find(|function| function.symbol == symbol)?;
            // With no branches, the first return is the one that is reached.
            let mut straight = within.operations.iter().take_while(|found| !found.name.starts_with("cf."));
            let returned = straight.find(|found| found.name == "tt.return")?.operands.split(" : ").next();
            // A name in a region may be used again after it.
            operation = within.operations.iter().rfind(|found| found.result == returned)?;
        }
        None
    }

    /// The registers that the instructions of a place write and do not read, and the line of the last write.
    fn results(&self, sites: &[Site]) -> Option<(Vec<String>, u64)> {
        let sites = Vec::from_iter(sites.iter().map(|site| site.short()));
        let (own, others): (Vec<_>, Vec<_>) = self.runs.iter().partition(|run| run.sites.ends_with(&sites));
        let own = || own.iter().flat_map(|run| &run.instructions);
        let read: HashSet<_> = own().flat_map(|instruction| &instruction.reads).collect();
        let (mut registers, mut lines) = (Vec::new(), HashMap::new());
        for instruction in own() {
            for register in instruction.writes.iter().filter(|register| !read.contains(register)) {
                registers.extend(lines.insert(register, instruction.line).is_none().then(|| register.to_string()));
            }
        }
        // Across a branch the elements may be out of order, and a register that a loop carries has other values too.
        let stretch = own().next()?.line..*lines.values().max()?;
        let mut all = self.runs.iter().flat_map(|run| &run.instructions);
        let is_straight = !all.any(|instruction| instruction.is_branch && stretch.contains(&instruction.line));
        let mut written = others.iter().flat_map(|run| &run.instructions).flat_map(|instruction| &instruction.writes);
        (is_straight && written.all(|register| !lines.contains_key(register))).then_some((registers, stretch.end))
    }

    fn are_named(&self, registers: &[String], name: &str) -> bool {
        let entries = self.debug_info.entries.iter().enumerate();
        let named = entries.filter(|&(index, _)| self.debug_info.text(index, DW_AT_name) == Some(name));
        let bases = Vec::from_iter(named.flat_map(|(_, entry)| &entry.locations).map(|location| &location.base));
        registers.iter().all(|register| bases.contains(&&Base::Register(register.clone())))
    }
}
