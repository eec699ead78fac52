//! `.debug_info` as one owned tree, with references resolved and location expressions decoded.

use std::collections::HashMap;
use std::ops::Range;

use gimli::constants::*;
use gimli::{AttributeValue, Reader as _};

use super::lines::Lines;
use super::reader::{Reader, reader};

/// Deeper entries are dropped, and longer chains of references are taken for cycles.
pub const MAX_DEPTH: usize = 200;

/// What a location is counted from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Base {
    /// The value is in this PTX register.
    Register(String),
    /// The value is in these PTX registers, which each hold an equal part.
    Registers(Vec<String>),
    /// The value's address is in this PTX register.
    Pointer(String),
    /// An address in the variable's address space.
    Address(u64),
    /// The canonical frame address, in local memory.
    Frame,
    /// The value itself.
    Constant(u64),
}

/// Where a variable is, in some part of the code.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    /// The code in which this holds. With no range it holds everywhere.
    pub range: Option<Range<u64>>,
    /// What the location is counted from.
    pub base: Base,
    /// The distance from the base, in bytes.
    pub offset: i64,
    /// The address space, if clang compiled the code. nvcc gives it in an attribute instead.
    pub address_class: Option<u64>,
}

/// The value of an attribute.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    /// A string.
    Text(String),
    /// A number with no sign.
    Unsigned(u64),
    /// A number with a sign.
    Signed(i64),
    /// A flag that is set.
    Flag,
    /// An index into [`DebugInfo::entries`].
    Entry(usize),
    /// An index into [`Lines::files`].
    File(usize),
}

/// One debugging entry, such as a function, a variable or a type.
#[derive(Debug)]
pub struct Entry {
    /// What kind of thing it describes.
    pub tag: DwTag,
    /// The entry that contains it, which always comes earlier. Entries at file scope have none.
    pub parent: Option<usize>,
    /// The entries that it contains.
    pub children: Vec<usize>,
    /// Its attributes, apart from those that `code` and `locations` hold.
    pub attributes: Vec<(DwAt, Value)>,
    /// The code that it covers.
    pub code: Vec<Range<u64>>,
    /// Where its value is, if it is a variable.
    pub locations: Vec<Location>,
}

/// The entries of all units, without the units' own.
#[derive(Debug, Default)]
pub struct DebugInfo {
    /// The entries, which refer to each other by their indices here.
    pub entries: Vec<Entry>,
    /// The first unit's file and directory.
    pub source: Option<(String, String)>,
    /// The compiler that made the last unit.
    pub producer: String,
    /// The entries come from [notes on a Triton kernel](crate::triton::Notes). Its inlined calls are in the line table.
    pub is_made_up: bool,
}

impl DebugInfo {
    pub(super) fn parse(section: &dyn Fn(&str) -> Vec<u8>, lines: &Lines) -> Self {
        let mut parser = Parser { info: Self::default(), lines, by_offset: HashMap::new() };
        let parsed = gimli::DwarfSections::load(|id| gimli::Result::Ok(section(id.name())))
            .and_then(|sections| parser.units(&sections.borrow(|bytes| reader(bytes))));
        if let Err(error) = parsed {
            tracing::debug!(%error, "the rest of the debug information is unreadable");
        }
        let Parser { mut info, by_offset, .. } = parser;
        for entry in &mut info.entries {
            entry.attributes.retain_mut(|(_, value)| match value {
                Value::Entry(target) => by_offset.get(target).map(|&index| *target = index).is_some(),
                _ => true,
            });
        }
        info
    }

    /// An attribute that the entry itself has.
    pub fn own(&self, entry: usize, name: DwAt) -> Option<&Value> {
        self.entries[entry].attributes.iter().find(|(found, _)| *found == name).map(|(_, value)| value)
    }

    /// An attribute of the entry, or of the one that it is an instance or the definition of.
    pub fn attribute(&self, entry: usize, name: DwAt) -> Option<&Value> {
        let origin =
            |&entry: &usize| match self.own(entry, DW_AT_abstract_origin).or(self.own(entry, DW_AT_specification))? {
                &Value::Entry(origin) => Some(origin),
                _ => None,
            };
        std::iter::successors(Some(entry), origin).take(4).find_map(|entry| self.own(entry, name))
    }

    /// An attribute that is a string.
    pub fn text(&self, entry: usize, name: DwAt) -> Option<&str> {
        let Value::Text(text) = self.attribute(entry, name)? else { return None };
        Some(text)
    }

    /// An attribute that is a number.
    pub fn number(&self, entry: usize, name: DwAt) -> Option<u64> {
        match *self.attribute(entry, name)? {
            Value::Unsigned(number) => Some(number),
            Value::Signed(number) => Some(number as u64),
            _ => None,
        }
    }

    /// The entry's mangled name.
    pub fn linkage_name(&self, entry: usize) -> Option<&str> {
        self.text(entry, DW_AT_MIPS_linkage_name).or(self.text(entry, DW_AT_linkage_name))
    }

    /// The entry's type. It is `None` for `void`, although nvcc gives that an entry.
    pub fn type_of(&self, entry: usize) -> Option<usize> {
        let &Value::Entry(target) = self.attribute(entry, DW_AT_type)? else { return None };
        (self.entries[target].tag != DW_TAG_unspecified_type || self.text(target, DW_AT_name) != Some("void"))
            .then_some(target)
    }

    /// The entry's type with typedefs and qualifiers taken off.
    pub fn underlying_type(&self, entry: usize) -> Option<usize> {
        const TRANSPARENT: [DwTag; 4] = [DW_TAG_typedef, DW_TAG_const_type, DW_TAG_volatile_type, DW_TAG_restrict_type];
        let chain = std::iter::successors(self.type_of(entry), |&outer| self.type_of(outer));
        chain.take(MAX_DEPTH).find(|&found| !TRANSPARENT.contains(&self.entries[found].tag))
    }

    /// Whether the entry names a base class. nvcc writes one as a member with a made-up name.
    pub fn is_base_class(&self, entry: usize) -> bool {
        let has_such_a_name = self.text(entry, DW_AT_name).is_some_and(|name| name.starts_with("__b_"));
        self.entries[entry].tag == DW_TAG_inheritance || (self.entries[entry].tag == DW_TAG_member && has_such_a_name)
    }

    /// The number of elements along one dimension of an array.
    pub fn count(&self, bounds: usize) -> u64 {
        let from_bound = || self.number(bounds, DW_AT_upper_bound)?.checked_add(1);
        self.number(bounds, DW_AT_count).or_else(from_bound).unwrap_or(0)
    }

    /// The size of a type in bytes.
    pub fn size_of(&self, type_entry: usize) -> Option<u64> {
        let mut elements = 1u64;
        for kind in std::iter::successors(Some(type_entry), |&outer| self.type_of(outer)).take(MAX_DEPTH) {
            if self.entries[kind].tag == DW_TAG_array_type {
                let mut counts = self.entries[kind].children.iter().map(|&bounds| self.count(bounds));
                elements = counts.try_fold(elements, u64::checked_mul)?;
            } else if let Some(size) = self.is_pointer(kind).then_some(8).or(self.number(kind, DW_AT_byte_size)) {
                return elements.checked_mul(size);
            }
        }
        None
    }

    /// Whether a type is a pointer or a reference.
    pub fn is_pointer(&self, type_entry: usize) -> bool {
        [DW_TAG_pointer_type, DW_TAG_reference_type, DW_TAG_rvalue_reference_type]
            .contains(&self.entries[type_entry].tag)
    }
}

struct Parser<'a> {
    info: DebugInfo,
    lines: &'a Lines,
    by_offset: HashMap<usize, usize>,
}

type Unit<'a, 'data> = gimli::UnitRef<'a, Reader<'data>>;

impl Parser<'_> {
    fn units(&mut self, dwarf: &gimli::Dwarf<Reader>) -> gimli::Result<()> {
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            let unit = dwarf.unit(header)?;
            let text = |text: Option<Reader>| text.map(|text| text.to_string_lossy().into_owned()).unwrap_or_default();
            self.info.source.get_or_insert((text(unit.name), text(unit.comp_dir)));
            self.unit(unit.unit_ref(dwarf))?;
        }
        Ok(())
    }

    fn unit(&mut self, unit: Unit) -> gimli::Result<()> {
        let (mut cursor, mut ancestors) = (unit.entries(), Vec::new());
        while let Some(source) = cursor.next_dfs()? {
            let depth = source.depth();
            if let Some(name) = source.attr_value(DW_AT_producer).and_then(|name| unit.attr_string(name).ok()) {
                self.info.producer = name.to_string_lossy().into_owned();
            }
            if !(1..MAX_DEPTH as isize).contains(&depth) {
                continue;
            }
            ancestors.truncate(depth as usize - 1);
            let (index, parent) = (self.info.entries.len(), ancestors.last().copied());
            let entry = self.entry(unit, source, parent);
            self.info.entries.push(entry);
            self.by_offset.extend(source.offset().to_debug_info_offset(&unit.header).map(|offset| (offset.0, index)));
            if let Some(parent) = parent {
                self.info.entries[parent].children.push(index);
            }
            ancestors.push(index);
        }
        Ok(())
    }

    fn entry<'data>(
        &self,
        unit: Unit<'_, 'data>,
        source: &gimli::DebuggingInformationEntry<Reader<'data>>,
        parent: Option<usize>,
    ) -> Entry {
        let (children, attributes, code, locations) = Default::default();
        let mut entry = Entry { tag: source.tag(), parent, children, attributes, code, locations };
        let (mut low, mut high) = (None, None);
        for attribute in source.attrs() {
            match (attribute.name(), attribute.value()) {
                (name, value) if name == DW_AT_location => {
                    entry.locations = locations_of(unit, value).unwrap_or_default()
                }
                (name, AttributeValue::Addr(address)) if name == DW_AT_low_pc => low = Some(address),
                (name, value) if name == DW_AT_high_pc => high = Some(value),
                (name, value) if name == DW_AT_ranges => entry.code = ranges_of(unit, value).unwrap_or_default(),
                (name, _) => entry.attributes.extend(self.value(unit, attribute).map(|value| (name, value))),
            }
        }
        match (low, high) {
            (Some(low), Some(AttributeValue::Addr(high))) => entry.code.push(low..high),
            (Some(low), Some(AttributeValue::Udata(size))) => entry.code.push(low..low.saturating_add(size)),
            _ => {}
        }
        entry
    }

    fn value<'data>(&self, unit: Unit<'_, 'data>, attribute: &gimli::Attribute<Reader<'data>>) -> Option<Value> {
        if let AttributeValue::FileIndex(number) = attribute.value() {
            return self.lines.file_index(unit.line_program.as_ref()?.header().offset().0, number).map(Value::File);
        }
        Some(match attribute.raw_value() {
            AttributeValue::Flag(set) => return set.then_some(Value::Flag),
            AttributeValue::Sdata(number) => Value::Signed(number),
            AttributeValue::UnitRef(offset) => Value::Entry(offset.to_debug_info_offset(&unit.header)?.0),
            AttributeValue::DebugInfoRef(offset) => Value::Entry(offset.0),
            // DWARF 2 gives a member's offset as an expression.
            AttributeValue::Block(mut expression) if attribute.name() == DW_AT_data_member_location => {
                expression.read_u8().ok().filter(|&operation| operation == DW_OP_plus_uconst.0)?;
                Value::Unsigned(expression.read_uleb128().ok()?)
            }
            other => match other.udata_value() {
                Some(number) => Value::Unsigned(number),
                None => Value::Text(unit.attr_string(other).ok()?.to_string_lossy().into_owned()),
            },
        })
    }
}

fn ranges_of<'data>(unit: Unit<'_, 'data>, value: AttributeValue<Reader<'data>>) -> Option<Vec<Range<u64>>> {
    let mut list = unit.attr_ranges(value).ok()??;
    Some(std::iter::from_fn(|| list.next().ok()?).map(|range| range.begin..range.end).collect())
}

fn locations_of<'data>(unit: Unit<'_, 'data>, value: AttributeValue<Reader<'data>>) -> Option<Vec<Location>> {
    if let Some(expression) = value.exprloc_value() {
        return Some(vec![decode_location(expression.0, None)?]);
    }
    let mut list = unit.attr_locations(value).ok()??;
    let entries = std::iter::from_fn(|| list.next().ok()?);
    Some(entries.filter_map(|entry| decode_location(entry.data.0, Some(entry.range.begin..entry.range.end))).collect())
}

/// Reads a PTX register's name, which is spelled out in the bytes of its DWARF number.
fn ptx_register(input: &mut Reader) -> Option<String> {
    let bytes = input.read_uleb128().ok()?.to_be_bytes();
    Some(bytes.into_iter().filter(|&byte| byte != 0).map(char::from).collect())
}

/// Returns `None` for an expression that is not understood in full. The variable then has no value, and nothing else is
/// lost.
#[allow(non_upper_case_globals)]
fn decode_location(mut input: Reader, range: Option<Range<u64>>) -> Option<Location> {
    let (base, offset) = match DwOp(input.read_u8().ok()?) {
        DW_OP_regx => (Base::Register(ptx_register(&mut input)?), 0),
        DW_OP_bregx => (Base::Pointer(ptx_register(&mut input)?), input.read_sleb128().ok()?),
        DW_OP_addr => (Base::Address(input.read_u64().ok()?), 0),
        DW_OP_fbreg => (Base::Frame, input.read_sleb128().ok()?),
        DW_OP_constu => (Base::Constant(input.read_uleb128().ok()?), 0),
        DW_OP_consts => (Base::Constant(input.read_sleb128().ok()? as u64), 0),
        literal if (DW_OP_lit0..=DW_OP_lit31).contains(&literal) => {
            (Base::Constant((literal.0 - DW_OP_lit0.0).into()), 0)
        }
        _ => return None,
    };
    let mut location = Location { range, base, offset, address_class: None };
    let mut is_value = false;
    while let Ok(operation) = input.read_u8() {
        match DwOp(operation) {
            DW_OP_nop => {}
            DW_OP_plus_uconst => location.offset = location.offset.wrapping_add(input.read_uleb128().ok()? as i64),
            DW_OP_stack_value => is_value = true,
            DW_OP_constu => {
                location.address_class = Some(input.read_uleb128().ok()?);
                input.read_u16().ok().filter(|pair| pair.to_le_bytes() == [DW_OP_swap.0, DW_OP_xderef.0])?;
            }
            _ => return None,
        }
    }
    match (&location.base, is_value, location.offset) {
        (Base::Pointer(name), true, 0) => Some(Location { base: Base::Register(name.clone()), ..location }),
        (Base::Constant(_), true, 0) | (Base::Register(_), false, 0) => Some(location),
        (Base::Pointer(_) | Base::Address(_) | Base::Frame, false, _) => Some(location),
        _ => None,
    }
}
