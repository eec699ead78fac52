//! The check that each access stays inside its own allocation.
//!
//! An address that is computed from a kernel's parameter is compared with that parameter's allocation, which the launch
//! supplies. Any other is looked up in a table of forbidden ranges, which cannot show a jump into another allocation.

use std::mem::offset_of;

use check_layout::parameter::{Filter, Pointer, Span};
use check_layout::record::Site as SiteWord;

use super::addresses::{NEAR_BITS, address_registers, is_far};
use super::bounds_routines;
use super::pointers::{Pointers, Provenance};
use super::routine::{ADDRESS, RETURN, STACK_POINTER, holds};
use super::section::{Section, site_word};
use super::site::{Needs, Site};
use super::stack::stack_top;
use super::tally::{Check, Gap};
use crate::ids::Bank;
use crate::rewrite::values::{Domain, Values, follow};
use crate::sass::encode_data::{Guard, INPUTS, Join, NEVER, Order};
use crate::sass::logic::Side;
use crate::sass::{Access, BulkCopy, BulkPlace, Effect, INSTRUCTION_SIZE, Instruction, Operand, Region};

/// From sm_90 the driver keeps this much shared memory before a kernel's own.
const RESERVED_SHARED: u32 = 1024;
/// More filters than this would make every launch slow.
const MOST_SPANS: usize = 128;
/// A bulk copy moves a multiple of this many bytes.
const BULK_UNIT: u32 = 16;

/// What an access is checked against.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Against {
    /// The allocation of one of the plan's pointers. An access outside it is a finding if the pointer `is_binding`, and is
    /// looked up in the table if the pointer `is_doubtful`.
    Pointer {
        index: u32,
        is_binding: bool,
        is_doubtful: bool,
    },
    Table,
    Shared,
    Stack,
}

#[derive(Debug, Clone, Copy)]
struct Member {
    offset: u64,
    access: Access,
}

impl Member {
    fn end(self) -> i64 {
        self.access.offset + i64::from(self.access.size)
    }
}

/// Accesses that differ only in their offsets from one base. They are all checked before the first.
#[derive(Debug, Clone, Copy)]
struct Group {
    against: Against,
    offset: u64,
    instruction: Instruction,
    /// Apart from the guard, this must hold for the access to be made.
    condition: Guard,
    /// If any member is out of bounds, one of these two is.
    lowest: Member,
    highest: Member,
    /// The uniform register that says how long a bulk copy is.
    length: Option<u32>,
}

impl Group {
    fn is_plain(&self) -> bool {
        self.against != Against::Table
            && self.condition.is_none()
            && self.length.is_none()
            && self.instruction.addressing_lanes() == u32::MAX
            && !self.instruction.fills_with_zeros()
    }

    fn can_take(&self, other: &Self) -> bool {
        let key = |group: &Self| {
            let Access { register, uniform, scale, .. } = group.lowest.access;
            (group.against, group.instruction.guard(), register, uniform, scale)
        };
        other.is_plain() && key(self) == key(other)
    }

    /// Whether the base or the guard may be different after `instruction`.
    fn ends_at(&self, instruction: Instruction) -> bool {
        let Access { register, uniform, .. } = self.lowest.access;
        let changes = |bank, operand: Option<Operand>| {
            let mut words = operand.into_iter().flat_map(|own| own.index..=own.index + u32::from(own.is_wide));
            words.any(|index| instruction.may_write(bank, index))
        };
        instruction.opcode().is_control()
            || changes(Bank::General, register)
            || changes(Bank::Uniform, uniform)
            || self.instruction.guard().is_some_and(|(index, _)| instruction.may_write(Bank::Predicate, index))
    }
}

/// Finds the groups of a section.
struct Survey<'a, 'b> {
    section: &'a mut Section<'b>,
    groups: Vec<Group>,
    /// The groups that can still take members.
    open: Vec<usize>,
    checks_shared: bool,
    skips_loads: bool,
}

impl Survey<'_, '_> {
    fn pointer_index(&mut self, pointer: Pointer) -> Option<u32> {
        let (room, plan) = (self.section.setting.room, self.section.plan());
        let known = plan.pointers.iter().position(|known| *known == pointer);
        let index = known.unwrap_or(plan.pointers.len());
        SiteWord::DETAIL.with(index as u64)?;
        plan.pointers.extend(known.is_none().then_some(pointer));
        if plan.size() > room {
            plan.pointers.pop();
            return None;
        }
        Some(index as u32)
    }

    /// `group` has one member. What it is checked against is yet to be worked out.
    fn add(&mut self, group: Group, provenance: impl FnOnce() -> Provenance) {
        let access = group.lowest.access;
        let target = match access.region {
            _ if self.skips_loads && access.effect == Effect::Load => Ok(None),
            Region::Shared if !self.checks_shared => Err(Gap::ReservedMemory),
            Region::Shared => Ok(Some(Against::Shared)),
            // The compiler itself has placed what is at a fixed distance from the stack pointer.
            Region::Local
                if access.uniform.is_none() && access.register.is_some_and(|own| own.index == STACK_POINTER) =>
            {
                Ok(None)
            }
            Region::Local => Ok(Some(Against::Stack)),
            Region::Global | Region::Generic => {
                let Provenance { pointer, is_binding } = provenance();
                let is_doubtful = pointer.as_ref().is_some_and(|own| own.is_doubtful);
                let index = pointer.and_then(|pointer| self.pointer_index(pointer));
                Ok(Some(index.map_or(Against::Table, |index| Against::Pointer { index, is_binding, is_doubtful })))
            }
        };
        let outcome = target.and_then(|target| target.map_or(Ok(()), |against| self.place(Group { against, ..group })));
        self.section.count(Check::Bounds, outcome, 1);
    }

    fn place(&mut self, new: Group) -> Result<(), Gap> {
        let joined = self.open.iter().find(|&&index| self.groups[index].can_take(&new));
        if let Some(group) = joined
            .filter(|_| SiteWord::INDEX.with(new.offset / INSTRUCTION_SIZE).is_some())
            .map(|&index| &mut self.groups[index])
        {
            group.lowest = std::cmp::min_by_key(group.lowest, new.lowest, |member| member.access.offset);
            group.highest = std::cmp::max_by_key(new.highest, group.highest, |member| member.end());
            return Ok(());
        }
        self.section.can_check(new.offset)?;
        self.open.extend((new.is_plain() && !self.section.setting.has_lines).then_some(self.groups.len()));
        self.groups.push(new);
        Ok(())
    }

    fn visit(&mut self, pointers: &mut Pointers, single: Group, before: &Values<<Pointers as Domain>::Value>) {
        let with = |access| {
            let member = Member { access, ..single.lowest };
            Group { lowest: member, highest: member, ..single }
        };
        let access = single.lowest.access;
        self.add(single, || pointers.of_access(access, before));
        if let Some(destination) = single.instruction.copy_destination() {
            self.add(Group { condition: None, ..with(destination) }, Provenance::default);
        }
    }
}

fn alone(offset: u64, instruction: Instruction, access: Access, length: Option<u32>) -> Group {
    let (member, condition) = (Member { offset, access }, instruction.read_condition());
    Group { against: Against::Table, offset, instruction, condition, lowest: member, highest: member, length }
}

/// The first bytes of one end of a bulk copy, as if a lane used them. A tensor's tile has no such address.
fn bulk_end(copy: BulkCopy, place: BulkPlace) -> Option<Access> {
    let (region, uniform) = match place {
        BulkPlace::Shared(index) => (Region::Shared, Operand { index, is_wide: false }),
        BulkPlace::Global(index) => (Region::Global, Operand { index, is_wide: true }),
        BulkPlace::Tensor { .. } => return None,
    };
    let (effect, uniform) = (if place == copy.source { Effect::Load } else { copy.effect }, Some(uniform));
    Some(Access { region, effect, size: BULK_UNIT, register: None, scale: 1, uniform, offset: 0 })
}

fn survey(section: &mut Section, checks_shared: bool, skips_loads: bool) -> Vec<Group> {
    let (code, graph, signature) = (section.code, section.graph, section.setting.signature);
    let mut pointers = Pointers::new(signature.map_or(0..0, |own| own.base..own.base + own.size));
    let first = if signature.is_some() { Pointers::UNSET } else { Pointers::UNKNOWN };
    let (wanted_bytes, mut survey) =
        (code.wanted_bytes(), Survey { section, groups: Vec::new(), open: Vec::new(), checks_shared, skips_loads });
    follow(code, graph, &mut pointers, first, |pointers, offset, instruction, before| {
        if !survey.open.is_empty() && graph.block_at(offset).is_some() {
            survey.open.clear();
        }
        if let Some(access) = instruction.access().filter(|_| instruction.guard() != NEVER) {
            let size = wanted_bytes.get(&offset).map_or(access.size, |&wanted| wanted.min(access.size));
            survey.visit(pointers, alone(offset, instruction, Access { size, ..access }, None), before);
        } else if let Some(copy) = instruction.bulk_copy() {
            match [copy.source, copy.destination].map(|place| bulk_end(copy, place)) {
                [Some(source), Some(destination)] => [source, destination]
                    .into_iter()
                    .for_each(|end| survey.visit(pointers, alone(offset, instruction, end, copy.size), before)),
                _ => survey.section.count(Check::Bounds, Err(Gap::TensorMap), 1),
            }
        }
        survey.open.retain(|&index| !survey.groups[index].ends_at(instruction));
    });
    survey.groups
}

/// Where in constant bank 0 the filter for a span is. Returns `None` if there is no room for it.
fn filter_for(section: &mut Section, span: Span) -> Option<u32> {
    let (room, parameter, plan) = (section.setting.room, section.setting.location.parameter, section.plan());
    let is_full = plan.spans.len() >= MOST_SPANS || plan.size() + size_of::<Filter>() as u32 > room;
    let covers = |known: &Span| known.pointer == span.pointer && known.start <= span.start && known.end >= span.end;
    let found = plan.spans.iter().position(|known| *known == span || is_full && covers(known));
    plan.spans.extend((found.is_none() && !is_full).then_some(span));
    Some(parameter + plan.filter_offset(found.or((!is_full).then(|| plan.spans.len() - 1))?))
}

/// Clears the first predicate in the lanes that do not make the access.
fn restrict_to_accessing_lanes(site: &mut Site, group: &Group) {
    let [own, _] = site.predicates;
    let inputs = [site.instruction.guard(), group.condition, holds(own)];
    site.push(site.encoder.combine(own, inputs, INPUTS[0] & INPUTS[1] & INPUTS[2]));
}

fn test_pointer(site: &mut Site, group: &Group, filter: u32) {
    let (encoder, [own, other]) = (site.encoder, site.predicates);
    let [low, high] = site.far_base(group.lowest.access);
    let (lowest, highest) = (filter + offset_of!(Filter, low) as u32, filter + offset_of!(Filter, high) as u32);
    let mut compare = |outcome, register, order, bound, join, lower: Option<u32>| {
        let comparison = encoder.compare(outcome, register, order, site.assembler.constant(bound), join);
        site.push(lower.map_or(comparison, |lower| comparison.extending(lower)));
    };
    compare(own, low, Order::Less, lowest, Join::Alone, None);
    compare(other, low, Order::Greater, highest, Join::Alone, None);
    compare(own, high, Order::Less, lowest + 4, Join::Alone, Some(own));
    compare(own, high, Order::Greater, highest + 4, Join::Or(holds(own)), Some(other));
    if site.instruction.guard().or(group.condition).is_some() {
        restrict_to_accessing_lanes(site, group);
    }
}

fn test_shared(site: &mut Site, group: &Group, start: u32, filter: u32) {
    let (distance, access) = (site.registers[0], group.lowest.access);
    // The shift drops the number of the block, and an address before the start becomes a huge distance.
    site.near_address(
        Access { offset: access.offset - i64::from(start), ..access },
        NEAR_BITS.leading_zeros(),
        distance,
    );
    let (count, lanes) = (site.assembler.constant(filter), Join::And(site.instruction.guard()));
    site.push(site.encoder.compare(site.predicates[0], distance, Order::NotLess, count, lanes));
}

fn test_stack(site: &mut Site, group: &Group) {
    let (encoder, [own, _], address) = (site.encoder, site.predicates, site.registers[0]);
    site.near_address(group.lowest.access, 0, address);
    site.push(encoder.and(address, address, Side::Immediate(NEAR_BITS)));
    site.push(encoder.compare(own, address, Order::Less, Side::register(STACK_POINTER), Join::Alone));
    site.push(encoder.add(
        address,
        address,
        Side::Immediate((group.highest.end() - group.lowest.access.offset) as u32),
    ));
    let top = site.assembler.constant(stack_top(encoder.architecture));
    site.push(encoder.compare(own, address, Order::Greater, top, Join::Or(holds(own))));
    if site.instruction.guard().is_some() {
        restrict_to_accessing_lanes(site, group);
    }
}

/// With `length`, it is the end of a bulk copy that is checked.
fn call_routine(site: &mut Site, group: &Group, Member { offset, access }: Member, length: Option<u32>, routine: u64) {
    let (encoder, mut size) = (site.encoder, access.size);
    site.prepare_call();
    site.address(access);
    if is_far(access) && site.instruction.fills_with_zeros() {
        site.push(encoder.and(ADDRESS, ADDRESS, Side::Immediate(!(std::mem::replace(&mut size, 1) - 1))));
    }
    if let Some(length) = length {
        site.push(encoder.copy(RETURN, Side::uniform(length)));
        site.push(encoder.and(RETURN, RETURN, Side::Immediate(BulkCopy::bytes(u32::MAX) / BULK_UNIT)));
        site.push(encoder.compare(site.predicates[0], RETURN, Order::Unequal, Side::ZERO, Join::Alone));
        site.assembler.push_if(holds(site.predicates[0]), encoder.add(RETURN, RETURN, Side::Immediate(u32::MAX)));
        site.push(encoder.multiply_add_wide(ADDRESS, RETURN, Side::Immediate(BULK_UNIT), ADDRESS));
    }
    let (lanes, pointer) = (
        site.accessing_lanes(group.condition),
        if let Against::Pointer { index, .. } = group.against { index } else { 0 },
    );
    site.describe(site_word(offset, size, pointer), lanes);
    site.call(routine, true);
}

/// The offsets of the routines that decide on an access, in the order in which they are asked.
fn routines_for(section: &mut Section, against: Against, shared_start: u32) -> Vec<u64> {
    let own = match against {
        Against::Pointer { is_binding: true, .. } => Some(section.routine("pointer", bounds_routines::in_allocation)),
        Against::Shared => Some(section.routine("shared", |own| bounds_routines::in_shared_memory(own, shared_start))),
        Against::Stack => Some(section.routine("stack", bounds_routines::in_stack)),
        Against::Pointer { .. } | Against::Table => None,
    };
    let uses_table = matches!(against, Against::Table | Against::Pointer { is_doubtful: true, .. });
    section.plan().uses_table |= uses_table;
    own.into_iter().chain(uses_table.then(|| section.routine("table", bounds_routines::not_forbidden))).collect()
}

fn check_group(section: &mut Section, group: &Group, shared_start: u32) {
    let Group { against, offset, instruction, lowest, highest, length, .. } = *group;
    let (start, end) = (lowest.access.offset as i32, highest.end() as i32);
    let (span, registers) = match against {
        Against::Pointer { index, .. } => {
            (Some(Span { pointer: Some(index), start, end }), 2 * usize::from(lowest.access.uniform.is_some()))
        }
        Against::Shared => (Some(Span { pointer: None, start: 0, end: shared_start as i32 + end - start }), 1),
        Against::Stack => (None, 1),
        Against::Table => (None, 0),
    };
    let routines = routines_for(section, against, shared_start);
    let filter = span.filter(|_| length.is_none()).and_then(|span| filter_for(section, span));
    let needs =
        Needs { registers, reads_constants: true, operands: address_registers(lowest.access), ..Needs::default() };
    let site = section.site(offset, instruction, needs);
    let decide = |site: &mut Site| {
        for routine in routines {
            call_routine(site, group, lowest, None, routine);
            if highest.offset != lowest.offset || length.is_some() {
                call_routine(site, group, highest, length, routine);
            }
        }
    };
    section.add(match (against, filter) {
        (Against::Pointer { .. }, Some(filter)) => {
            site.with_test(true, |site| test_pointer(site, group, filter), decide)
        }
        (Against::Shared, Some(filter)) => {
            site.with_test(true, |site| test_shared(site, group, shared_start, filter), decide)
        }
        (Against::Stack, _) => site.with_test(true, |site| test_stack(site, group), decide),
        _ => site.without_test(true, decide),
    });
}

/// The bytes of shared memory that come before a kernel's own.
pub fn shared_start(architecture: u32) -> u32 {
    if architecture >= 90 { RESERVED_SHARED } else { 0 }
}

pub(super) fn add(section: &mut Section, skips_loads: bool) {
    let code = section.code;
    // The reserved memory comes after the kernel's own before sm_90. From sm_100 the compiler itself uses it.
    let uses_reserved = code.instructions().any(|(_, instruction)| instruction.finds_reserved_memory());
    let is_start_known = code.architecture < 100 && !uses_reserved && section.setting.signature.is_some();
    let start = if is_start_known { shared_start(code.architecture) } else { 0 };
    for group in survey(section, code.architecture >= 90 || !uses_reserved, skips_loads) {
        check_group(section, &group, start);
    }
}
