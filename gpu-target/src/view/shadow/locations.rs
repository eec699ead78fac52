//! Where variables are, retold as addresses in the windows.
//!
//! A value in registers gets a slot of its own, which the stub gathers and scatters. `DW_OP_piece` is never used:
//! gdb miscompiles it in conditions, and lldb drops writes to it.

use std::ops::Range;

use cuda_code::cubin::debug_info::{Base, Location};
use cuda_code::cubin::{DataAddress, Holding, Storage};
use cuda_code::ids::Bank;
use cuda_code::sass::INSTRUCTION_SIZE;
use gimli::constants::*;
use gimli::write::{self, AttributeValue, LocationList, UnitEntryId};

use super::builder::Builder;
use super::recipes::{Recipe, RegisterVariable};
use super::types::class;
use crate::view::window::{self, Address, LINE, frame};

impl Builder<'_> {
    /// Returns the address class of a variable that lives in memory.
    pub(super) fn set_location(&mut self, index: usize, entry: UnitEntryId) -> Option<u64> {
        let info = &self.cubin.debug_info;
        let locations = &info.entries[index].locations;
        let class_of = |location: &Location| match location.base {
            Base::Frame => Some(class::LOCAL),
            Base::Address(_) => location.address_class.or(info.number(index, DW_AT_address_class)),
            _ => None,
        };
        if let [only @ Location { range: None, .. }] = locations.as_slice()
            && let Some(recipe) = self.fixed_recipe(only, class_of(only))
        {
            self.set(entry, DW_AT_location, AttributeValue::Exprloc(recipe.expression()));
            self.recipes.insert(index, vec![(self.code(), recipe)]);
            return class_of(only);
        }

        let (mut recipes, mut own_slot) = (Vec::new(), None);
        for location in locations {
            let found = match self.fixed_recipe(location, class_of(location)) {
                Some(recipe) => Some((location.range.iter().cloned().collect(), recipe)),
                None => self.register_recipe(index, location, &mut own_slot),
            };
            let Some((ranges, recipe)) = found else { continue };
            let ranges =
                ranges.into_iter().filter(|range: &Range<u64>| !range.is_empty() && range.end <= self.code().end);
            recipes.extend(ranges.map(|range| (range, recipe)));
        }
        let list = recipes.iter().map(|(range, recipe)| write::Location::OffsetPair {
            begin: range.start,
            end: range.end,
            data: recipe.expression(),
        });
        let list: Vec<_> = list.collect();
        self.recipes.insert(index, recipes);
        if !list.is_empty() {
            let list = self.dwarf.unit.locations.add(LocationList(list));
            self.set(entry, DW_AT_location, AttributeValue::LocationListRef(list));
        } else {
            // With no location, gdb would look an external variable up among the host's symbols.
            self.dwarf.unit.get_mut(entry).delete(DW_AT_external);
        }
        None
    }

    fn fixed_recipe(&self, location: &Location, address_class: Option<u64>) -> Option<Recipe> {
        let in_window = |base, address: u64| Recipe::ThroughFrame(base, location.offset.wrapping_add(address as i64));
        Some(match (&location.base, address_class) {
            (&Base::Constant(value), _) => Recipe::Constant(value),
            (Base::Frame, _) => in_window(frame::CFA, 0),
            (&Base::Address(address), Some(class::SHARED)) => in_window(frame::SHARED_BASE, address),
            (&Base::Address(address), Some(class::PARAMETER)) => {
                in_window(frame::PARAMETER_BASE, address.checked_sub(self.cubin.parameter_base)?)
            }
            // The real address differs by device and by run, so the client fetches it each time.
            (&Base::Address(address), _) => {
                let DataAddress { symbol, offset } = DataAddress::decode(address)?;
                let slot = Some(u64::from(symbol) * 8).filter(|&slot| slot < window::IMAGE_SIZE)?;
                let slot = Address::Variable { image: self.image, offset: slot }.encode();
                Recipe::Through(slot, location.offset.wrapping_add(offset.into()))
            }
            (Base::Register(_) | Base::Registers(_) | Base::Pointer(_), _) => return None,
        })
    }

    /// A variable keeps `own_slot` as it moves from register to register, so that it can be watched.
    fn register_recipe(
        &mut self,
        index: usize,
        location: &Location,
        own_slot: &mut Option<usize>,
    ) -> Option<(Vec<Range<u64>>, Recipe)> {
        let (function, variable) = self.register_variable(index, location)?;
        let (ranges, slots) = (variable.available(), &mut self.variables[function]);
        let is_indirect = matches!(location.base, Base::Pointer(_));
        let slot = own_slot.filter(|_| !is_indirect).unwrap_or(slots.len());
        let offset =
            Some(frame::VARIABLES + slot as u64 * LINE).filter(|offset| offset / LINE < window::MAX_SLOTS as u64)?;
        match slots.get_mut(slot) {
            Some(known) => known.holdings.extend(variable.holdings),
            None => slots.push(variable),
        }
        *own_slot = if is_indirect { *own_slot } else { Some(slot) };
        Some((
            ranges,
            if is_indirect { Recipe::ThroughFrame(offset, location.offset) } else { Recipe::InFrame(offset) },
        ))
    }

    /// Describes a variable that lives in registers, and returns the index of its function too.
    fn register_variable(&self, index: usize, location: &Location) -> Option<(usize, RegisterVariable)> {
        let info = &self.cubin.debug_info;
        let names = match &location.base {
            Base::Register(name) | Base::Pointer(name) => std::slice::from_ref(name),
            Base::Registers(names) => names,
            _ => return None,
        };
        let (size, is_signed, is_pointer) = match &location.base {
            Base::Register(_) | Base::Registers(_) => {
                let kind = info.underlying_type(index)?;
                let encoding = info.number(kind, DW_AT_encoding).map(|encoding| DwAte(encoding as u8));
                let is_derived = info.is_pointer(kind) || matches!(location.base, Base::Registers(_));
                let size = if is_derived { info.size_of(kind) } else { info.number(kind, DW_AT_byte_size) }?;
                let is_signed = encoding == Some(DW_ATE_signed) || encoding == Some(DW_ATE_signed_char);
                (size, is_signed, info.is_pointer(kind))
            }
            Base::Pointer(_) if matches!(info.number(index, DW_AT_address_class), None | Some(class::GENERIC)) => {
                (8, false, true)
            }
            _ => return None,
        };
        let mut ancestors = std::iter::successors(Some(index), |&entry| info.entries[entry].parent);
        let owner = ancestors.find(|&entry| info.entries[entry].tag == DW_TAG_subprogram)?;
        let function = self.cubin.function_index(info.entries[owner].code.first()?.start)?;
        let scope = location.range.as_ref().unwrap_or(&self.cubin.functions[function].range);
        let part = size.checked_div(names.len() as u64).filter(|part| (1..=16).contains(part) && size <= LINE)?;
        let mut holdings = Vec::new();
        for (name, first_word) in names.iter().zip((0..).step_by(part.div_ceil(4) as usize)) {
            holdings.extend(self.cubin.functions[function].registers.get(name)?.iter().filter_map(|held| {
                let instructions = self.first_valid_pc(held).max(scope.start)..held.instructions.end.min(scope.end);
                (!instructions.is_empty()).then_some(Holding { instructions, word: first_word + held.word, ..*held })
            }));
        }
        Some((function, RegisterVariable { size: size as usize, is_signed, is_pointer, holdings }))
    }

    /// A range starts at the instruction that makes the value, so a warp stopped there does not have it yet.
    /// The exception is a value that is already in place where a function or a branch's target begins.
    fn first_valid_pc(&self, held: &Holding) -> u64 {
        let start = held.instructions.start;
        match (held.storage, self.cubin.instruction(start)) {
            (Storage::Register { bank: Bank::General, index, .. }, Some(first))
                if !first.may_write(Bank::General, index) =>
            {
                start
            }
            _ => start.saturating_add(INSTRUCTION_SIZE),
        }
    }

    /// Records where the function's prologue ends: at its first block, or else once its parameters are in place.
    pub(super) fn find_body(&mut self, index: usize) -> Option<()> {
        let info = &self.cubin.debug_info;
        let function = self.cubin.function_index(info.entries[index].code.first()?.start)?;
        let range = &self.cubin.functions[function].range;
        let children =
            |tag| info.entries[index].children.iter().copied().filter(move |&child| info.entries[child].tag == tag);
        let first_block =
            children(DW_TAG_lexical_block).filter_map(|block| Some(info.entries[block].code.first()?.start));
        let second_line = self.cubin.lines.within(range).get(1).map(|span| span.range.start);
        // In a function of one line, the second row is the epilogue.
        let has_lines =
            self.cubin.lines.within(range).windows(2).any(|pair| pair[0].position.line != pair[1].position.line);
        let parameters_ready = children(DW_TAG_formal_parameter).filter_map(|parameter| {
            let (_, variable) = self.register_variable(parameter, info.entries[parameter].locations.first()?)?;
            Some(variable.available().first()?.start)
        });
        let body = first_block.chain(second_line.filter(|_| has_lines)).min().or(parameters_ready.max());
        self.bodies[function] = body.filter(|body| range.contains(body))?;
        Some(())
    }
}
