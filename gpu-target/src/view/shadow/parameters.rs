//! The arguments of a kernel that has no debug information, named `arg0`, `arg1` and so on.

use cuda_code::cubin::Function;
use cuda_code::cubin::arguments::{self, Kind, Scalar};
use cuda_code::names;
use gimli::constants::*;
use gimli::write::AttributeValue::{Exprloc, Udata, UnitRef};
use gimli::write::UnitEntryId;

use super::builder::{Builder, text};
use super::recipes::Recipe;
use crate::view::window::frame;

impl Builder<'_> {
    pub(super) fn add_parameters(&mut self, entry: UnitEntryId, tag: DwTag, function: &Function) {
        for (number, (parameter, kind)) in arguments::of(function, &names::parameter_types(&function.name)).enumerate()
        {
            let kind = match kind {
                Kind::Scalar(scalar) => self.scalar(scalar),
                Kind::Pointer(target) => {
                    let target = target.map(|scalar| self.scalar(scalar));
                    self.pointer_to(target)
                }
                Kind::Opaque(word) => {
                    let element = self.scalar(word);
                    let array = self.add(self.root(), DW_TAG_array_type, [(DW_AT_type, UnitRef(element))]);
                    self.add(array, DW_TAG_subrange_type, [(DW_AT_count, Udata(parameter.size / word.size))]);
                    array
                }
            };
            let location = Recipe::ThroughFrame(frame::PARAMETER_BASE, parameter.offset as i64).expression();
            let name = text(&format!("arg{number}"));
            let attributes = [(DW_AT_name, name), (DW_AT_type, UnitRef(kind)), (DW_AT_location, Exprloc(location))];
            self.add(entry, tag, attributes);
        }
    }

    fn scalar(&mut self, Scalar { name, size, encoding }: Scalar) -> UnitEntryId {
        self.base_type(name, size, encoding)
    }
}
