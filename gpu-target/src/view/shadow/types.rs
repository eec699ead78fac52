//! Types that the cubin lacks: address spaces, and CUDA's built-in variables.

use cuda_code::cubin::debug_info::MAX_DEPTH;
use cuda_code::names;
use gimli::constants::*;
use gimli::write::AttributeValue::{Encoding, Exprloc, Udata, UnitRef};
use gimli::write::UnitEntryId;

use super::builder::{Builder, text};
use super::unwinding::in_frame;
use crate::view::window::{LINE, frame};

pub(super) fn is_built_in(name: &str) -> bool {
    name == "warpSize" || frame::TRIPLES.contains(&name)
}

/// The values of `DW_AT_address_class`.
pub(super) mod class {
    pub const CONSTANT: u64 = 4;
    pub const GLOBAL: u64 = 5;
    pub const LOCAL: u64 = 6;
    pub const PARAMETER: u64 = 7;
    pub const SHARED: u64 = 8;
    pub const GENERIC: u64 = 12;
}

pub(super) fn space_name(address_class: u64) -> Option<&'static str> {
    Some(match address_class {
        class::CONSTANT => "@constant",
        class::GLOBAL => "@global",
        class::LOCAL => "@local",
        class::PARAMETER => "@parameter",
        class::SHARED => "@shared",
        class::GENERIC => "@generic",
        _ => return None,
    })
}

impl Builder<'_> {
    /// The type as it is in an address space. Debuggers ignore address classes, but do print a typedef's name.
    #[allow(non_upper_case_globals)]
    pub(super) fn qualified(&mut self, index: Option<usize>, space: &'static str, depth: usize) -> Option<UnitEntryId> {
        if let Some(&known) = self.qualified_types.get(&(index, space)) {
            return known;
        }
        let (info, root) = (&self.cubin.debug_info, self.root());
        let plain = index.and_then(|index| self.entries[index]);
        let name = index.map_or(Some("void"), |index| info.text(index, DW_AT_name));
        let qualified = match (index.map(|index| (index, info.entries[index].tag)), name) {
            (Some((index, tag @ (DW_TAG_array_type | DW_TAG_const_type | DW_TAG_volatile_type))), _)
                if depth < MAX_DEPTH =>
            {
                let inner = self.qualified(info.type_of(index), space, depth + 1);
                let wrapper = self.add(root, tag, []);
                inner.into_iter().for_each(|inner| self.set(wrapper, DW_AT_type, UnitRef(inner)));
                for &bounds in &info.entries[index].children {
                    let copy = self.add(wrapper, DW_TAG_subrange_type, []);
                    for name in [DW_AT_count, DW_AT_upper_bound] {
                        info.number(bounds, name).into_iter().for_each(|number| self.set(copy, name, Udata(number)));
                    }
                }
                Some(wrapper)
            }
            (_, Some(name)) => {
                let typedef =
                    self.add(root, DW_TAG_typedef, [(DW_AT_name, text(&format!("{space} {}", names::demangle(name))))]);
                plain.into_iter().for_each(|plain| self.set(typedef, DW_AT_type, UnitRef(plain)));
                Some(typedef)
            }
            (_, None) => plain,
        };
        self.qualified_types.insert((index, space), qualified);
        qualified
    }

    /// A pointer variable's type with no address space. gdb fails on every name in a method whose `this` has one.
    pub(super) fn plain_pointer(&mut self, variable: usize) -> Option<UnitEntryId> {
        let info = &self.cubin.debug_info;
        let target = self.entries[info.type_of(info.underlying_type(variable)?)?]?;
        Some(self.pointer_to(Some(target)))
    }

    /// The type of an `extern __shared__` array, which nvcc gives no elements. It has as many as the launch has room for.
    pub(super) fn dynamic_shared_array(&mut self, variable: usize) -> Option<UnitEntryId> {
        let info = &self.cubin.debug_info;
        let array = info.underlying_type(variable).filter(|&kind| info.entries[kind].tag == DW_TAG_array_type)?;
        let &[bounds] = info.entries[array].children.as_slice() else { return None };
        let size = info.size_of(info.type_of(array)?).filter(|&size| size > 0 && info.count(bounds) == 0)?;
        let element = self.qualified(info.type_of(array), "@shared", 0)?;
        let mut count = in_frame(frame::DYNAMIC_SHARED_SIZE);
        count.op_deref_size(4);
        count.op_constu(size);
        count.op(DW_OP_div);
        let array = self.add(self.root(), DW_TAG_array_type, [(DW_AT_type, UnitRef(element))]);
        self.add(array, DW_TAG_subrange_type, [(DW_AT_count, Exprloc(count))]);
        Some(array)
    }

    pub(super) fn base_type(&mut self, name: &str, size: u64, encoding: DwAte) -> UnitEntryId {
        if !self.plain_types.contains_key(name) {
            let attributes =
                [(DW_AT_name, text(name)), (DW_AT_byte_size, Udata(size)), (DW_AT_encoding, Encoding(encoding))];
            let made = self.add(self.root(), DW_TAG_base_type, attributes);
            self.plain_types.insert(name.into(), made);
        }
        self.plain_types[name]
    }

    /// Adds a pointer type. With no target, it points to `void`.
    pub(super) fn pointer_to(&mut self, target: Option<UnitEntryId>) -> UnitEntryId {
        let pointer = self.add(self.root(), DW_TAG_pointer_type, [(DW_AT_byte_size, Udata(8))]);
        target.into_iter().for_each(|target| self.set(pointer, DW_AT_type, UnitRef(target)));
        pointer
    }

    /// Adds CUDA's built-in variables at file scope, where `print` finds them and `info locals` does not.
    ///
    /// The GPU's registers are among them, since gdb looks `$R2` up as a variable when it knows no such register. As
    /// real registers, hundreds would be listed and saved on every host thread.
    pub(super) fn add_built_ins(&mut self) {
        let root = self.root();
        let (unsigned, int) =
            (self.base_type("unsigned int", 4, DW_ATE_unsigned), self.base_type("int", 4, DW_ATE_signed));
        let [index, size] = ["uint3", "dim3"].map(|name| {
            let triple =
                self.add(root, DW_TAG_structure_type, [(DW_AT_name, text(name)), (DW_AT_byte_size, Udata(12))]);
            for (axis, offset) in [("x", 0), ("y", 4), ("z", 8)] {
                let place = (DW_AT_data_member_location, Udata(offset));
                self.add(triple, DW_TAG_member, [(DW_AT_name, text(axis)), (DW_AT_type, UnitRef(unsigned)), place]);
            }
            triple
        });
        let triples = frame::TRIPLES.into_iter().zip(0..).map(|(name, position)| {
            (name.to_owned(), if name.ends_with("Idx") { index } else { size }, frame::BUILT_INS + 12 * position)
        });
        let registers = frame::registers()
            .zip(0..)
            .map(|((name, ..), line)| (format!("${name}"), unsigned, frame::REGISTERS + line * LINE));
        let others = [
            ("warpSize", int, frame::WARP_SIZE),
            ("$shared_base", self.pointer_to(None), frame::SHARED_BASE),
            ("$shared_size", unsigned, frame::SHARED_SIZE),
        ];
        for (name, kind, offset) in
            triples.chain(others.map(|(name, kind, at)| (name.into(), kind, at))).chain(registers)
        {
            let location = (DW_AT_location, Exprloc(in_frame(offset)));
            self.add(root, DW_TAG_variable, [(DW_AT_name, text(&name)), (DW_AT_type, UnitRef(kind)), location]);
        }
    }
}
